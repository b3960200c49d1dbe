//! Follows a platform's source: its files, its server, and what its sets take from other servers.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    future::pending,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use crate::{
    bundle::Problems,
    cluster::Cluster,
    inventory::{Owner, Pin, SeenCapabilities},
    plan::{SourceEvent, Trust},
    platform::{
        load::{Loader, ReloadReason},
        loaded::Platform,
    },
    render::Capabilities,
    runtime::{PollRequests, blocking, poll_interval},
    set::{FilePoll, InputError, Pinned, pull_all, with_commits},
    source::{QUIET, Snapshot},
};

#[derive(Clone, Default)]
pub struct SourceState {
    /// The last platform that could be loaded.
    pub platform: Option<Arc<Platform>>,
    pub trust: Trust,
    pub load_error: Option<String>,
    pub pull_error: Option<String>,
    /// By the name of each server of a set that does not answer.
    pub set_pull_errors: BTreeMap<String, String>,
    /// The last term since whose start a pull and a load have succeeded.
    pub confirmed: u64,
    /// The last term in which a pull or a load was tried.
    pub tried: u64,
}

pub struct FollowedSource {
    loader: Loader,
    poll: Duration,
    pub pinned: Option<Pinned>,
    is_loading: Cell<bool>,
    pub state: watch::Sender<SourceState>,
    snapshot: RefCell<Snapshot>,
    /// Counts the times that this process has become the writer.
    term: Cell<u64>,
    /// The last term in which a pull has succeeded.
    pulled: Cell<u64>,
    pub is_standby: Cell<bool>,
    pull_is_due: Notify,
    load_is_due: Notify,
}

impl SourceState {
    pub fn error(&self) -> Option<&String> {
        self.pull_error.as_ref().or(self.load_error.as_ref())
    }
}

impl FollowedSource {
    /// Makes the first load, once no file can be half written.
    pub async fn start(
        loader: Loader,
        poll: Duration,
        pinned: Option<Pinned>,
    ) -> (Self, Result<Owner, InputError>) {
        let sources = &loader.spec.sources;
        sleep(sources.snapshot().time_until_quiet(SystemTime::now())).await;
        let (loaded, snapshot) = loop {
            if let Err(problems) = sources.poll().await {
                break (Err(problems.into()), sources.snapshot());
            }
            let (loaded, as_read) = loader.load().await;
            if !sources.can_reload() || sources.snapshot() == as_read {
                break (loaded, as_read);
            }
            sleep(QUIET).await;
        };
        let owner = loaded
            .as_ref()
            .map(|it| it.owner().clone())
            .map_err(Clone::clone);
        let source = Self {
            loader,
            poll,
            pinned,
            is_loading: Cell::default(),
            state: Default::default(),
            snapshot: snapshot.into(),
            term: Cell::default(),
            pulled: Cell::default(),
            is_standby: Cell::default(),
            pull_is_due: Notify::new(),
            load_is_due: Notify::new(),
        };
        source.publish(loaded, 0, source.held());
        (source, owner)
    }

    /// Makes the next poll pull and render again: the last writer may have released a newer commit, or other
    /// random passwords.
    pub fn begin_term(&self) -> u64 {
        self.term.update(|it| it + 1);
        self.loader.remotes.invalidate();
        for set in self.platform().iter().flat_map(|it| it.sets.values()) {
            if set.bundle().is_none_or(|it| it.source.render.is_some())
                || !set.spec.render.remote.bases.is_empty()
            {
                self.loader.invalidate(set.name(), ReloadReason::MayDiffer);
            }
        }
        self.pull_is_due.notify_one();
        self.term.get()
    }

    pub fn render_again(&self, name: &str) {
        self.loader.invalidate(name, ReloadReason::TooEarly);
        self.load_is_due.notify_one();
    }

    /// The triggers are for the platform's own source, and for those of its sets.
    pub async fn follow(&self, owner: &Owner, cluster: &Cluster, triggers: [PollRequests; 2]) -> ! {
        let [own, of_sets] = triggers;
        tokio::select! {
            never = self.keep_loaded(owner) => never,
            never = self.keep_pulled(own) => never,
            never = self.follow_sets(cluster, of_sets) => never,
        }
    }

    /// Whether another load of this set is due or under way.
    pub fn is_loading(&self, name: &str) -> bool {
        self.is_loading.get() || self.loader.has_work_for(name)
    }

    fn held(&self) -> Option<Pin> {
        self.pinned.as_ref()?.held()
    }

    pub fn platform(&self) -> Option<Arc<Platform>> {
        self.state.borrow().platform.clone()
    }

    fn note(&self, event: SourceEvent) {
        self.state
            .send_modify(|it| it.trust = it.trust.clone().step(event));
    }

    fn publish(&self, loaded: Result<Platform, InputError>, term: u64, began_with: Option<Pin>) {
        if let Some(pinned) = &self.pinned {
            pinned.note_load(began_with, loaded.as_ref().err().map(Pinned::failure_of));
        }
        let sources = &self.loader.spec.sources;
        self.state.send_modify(|state| {
            state.tried = state.tried.max(term);
            let platform = match loaded {
                Ok(platform) => platform,
                Err(error) => {
                    state.load_error = Some(with_commits(error.to_string(), sources.remotes()));
                    state.trust = Trust::Rejected;
                    return;
                }
            };
            if state.platform.is_none() || state.trust != Trust::Full {
                // A commit is whole, so only files need time to settle.
                state.trust = if self.snapshot.borrow().has_files() {
                    Trust::Settling
                } else {
                    Trust::Full
                };
            }
            if state
                .platform
                .as_ref()
                .is_none_or(|it| !it.is_same_as(&platform))
            {
                state.platform = Some(platform.into());
            }
            (state.load_error, state.confirmed) = (None, term);
        });
    }

    async fn keep_loaded(&self, owner: &Owner) -> ! {
        let sources = &self.loader.spec.sources;
        let trust = || self.state.borrow().trust.clone();
        let (mut scans, mut is_asked) = (FilePoll::start(), false);
        loop {
            let rest = scans.rest(&trust());
            is_asked |= tokio::select! {
                () = sleep(rest) => false,
                () = self.load_is_due.notified() => true,
                () = self.loader.late_load(), if trust() != Trust::Changing && trust() != Trust::Rejected => true,
            };
            let (snapshot, took) = self.look().await;
            if scans.note_scan(&self.snapshot.borrow(), &snapshot, took, &trust()) {
                self.note(SourceEvent::Changed);
                self.snapshot.replace(snapshot);
            }
            let is_due = match trust() {
                Trust::Changing => scans.may_load(),
                _ => is_asked,
            };
            if is_due {
                let (term, held) = (self.pulled.get(), self.held());
                self.is_loading.set(true);
                self.invalidate_bases_behind_pin();
                let (loaded, as_read) = self.loader.load().await;
                // With a pipe, a later load does not read all that the first one did.
                let now = self.look().await.0;
                self.is_loading.set(false);
                // If the pin has moved, the sets may be of two commits, and another load is due.
                if (now == as_read || sources.has_pipe()) && held == self.held() {
                    is_asked = false;
                    self.snapshot.replace(now);
                    self.publish(
                        loaded.and_then(|it| {
                            InputError::check_same_set(owner, it.owner()).map(|()| it)
                        }),
                        term,
                        held,
                    );
                }
            }
            if trust() == Trust::Settling && scans.has_settled() {
                self.note(SourceEvent::Settled);
            }
        }
    }

    /// A remote base in the platform's own repository moves with the pin, although no file of its set may.
    fn invalidate_bases_behind_pin(&self) {
        for set in self.platform().iter().flat_map(|it| it.sets.values()) {
            if set.spec.render.remote.bases.is_behind_pin() {
                self.loader.invalidate(set.name(), ReloadReason::MayDiffer);
            }
        }
    }

    /// The local files as they are now, and how long it took to find out.
    async fn look(&self) -> (Snapshot, Duration) {
        let sources = self.loader.spec.sources.clone();
        blocking(move || {
            let began = std::time::Instant::now();
            (sources.snapshot(), began.elapsed())
        })
        .await
    }

    async fn keep_pulled(&self, mut triggers: PollRequests) -> ! {
        let mut ticks = poll_interval(self.poll);
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                () = self.pull_is_due.notified() => {}
                () = triggers.next() => {}
            }
            let term = self.term.get();
            let unconfirmed = self.pinned.as_ref().filter(|_| self.pulled.get() != term);
            let (has_moved, failures) =
                pull_all(self.loader.spec.sources.remotes(), unconfirmed).await;
            let error = (!failures.is_empty()).then(|| failures.to_string());
            // What made a load fail may lie outside the source, so each poll tries it again.
            let is_rejected = self.state.borrow().load_error.is_some();
            if error.is_none() && (self.pulled.replace(term) != term || has_moved || is_rejected) {
                self.load_is_due.notify_one();
            }
            self.state.send_if_modified(|state| {
                let tried = if error.is_some() { term } else { state.tried };
                let earlier = (state.pull_error.take(), state.tried);
                (state.pull_error, state.tried) = (error, tried);
                earlier != (state.pull_error.clone(), tried)
            });
        }
    }

    /// Polls the sets' own sources, remote bases and charts side by side, so a server that hangs holds up no other.
    async fn follow_sets(&self, cluster: &Cluster, mut triggers: PollRequests) -> ! {
        let mut ticks = poll_interval(self.poll);
        let seen = RefCell::default();
        let (mut polls, mut under_way) = (FuturesUnordered::new(), BTreeSet::new());
        // A poll that was under way at a trigger may have missed the push, so it is made again.
        let mut owed = BTreeSet::new();
        loop {
            let mut only = None;
            let ended = async {
                match polls.next().await {
                    Some(key) => key,
                    None => pending().await,
                }
            };
            tokio::select! {
                key = ended => {
                    under_way.remove(&key);
                    only = owed.take(&key);
                    if only.is_none() {
                        continue;
                    }
                }
                () = triggers.next() => owed.clone_from(&under_way),
                _ = ticks.tick() => {}
            }
            let Some(platform) = self.platform() else {
                continue;
            };
            let remotes = self.loader.remotes.all();
            let is_followed =
                |name: &String| remotes.iter().any(|(_, it)| it.remote.name() == *name);
            self.state.send_if_modified(|it| {
                it.set_pull_errors
                    .extract_if(.., |name, _| !is_followed(name))
                    .count()
                    > 0
            });
            let mut due = vec![(
                String::new(),
                self.check_charts(platform.clone(), cluster, &seen)
                    .boxed_local(),
            )];
            for (key, shared) in remotes {
                due.push((
                    key,
                    async move { self.note_pull(shared.remote.name(), shared.pull().await) }
                        .boxed_local(),
                ));
            }
            for set in platform
                .sets
                .values()
                .filter(|it| !it.spec.render.remote.bases.is_empty())
                .cloned()
            {
                let name = set.name().to_owned();
                let poll = async move {
                    if set.spec.render.remote.bases.have_moved().await {
                        self.invalidate(set.name());
                    }
                };
                due.push((name, poll.boxed_local()));
            }
            due.retain(|(key, _)| only.as_ref().is_none_or(|it| it == key));
            due.retain(|(key, _)| under_way.insert(key.clone()));
            polls.extend(due.into_iter().map(|(key, poll)| poll.map(|()| key)));
        }
    }

    fn note_pull(&self, name: String, pulled: Result<bool, Problems>) {
        if pulled == Ok(true) {
            self.load_is_due.notify_one();
        }
        self.state
            .send_if_modified(|state| match pulled.map_err(|it| it.to_string()) {
                Ok(_) => state.set_pull_errors.remove(&name).is_some(),
                Err(error) => state.set_pull_errors.insert(name, error.clone()) != Some(error),
            });
    }

    fn invalidate(&self, name: &str) {
        self.loader.invalidate(name, ReloadReason::MayDiffer);
        self.load_is_due.notify_one();
    }

    /// Asks for another load of the sets that may give other objects although their files are the same.
    async fn check_charts(
        &self,
        platform: Arc<Platform>,
        cluster: &Cluster,
        seen: &RefCell<BTreeMap<String, SeenCapabilities>>,
    ) {
        if self.loader.has_new_answers(&platform, cluster).await {
            self.load_is_due.notify_one();
        }
        let mut now = None;
        if platform
            .sets
            .values()
            .any(|it| it.bundle().is_some() && it.may_depend_on_apis())
        {
            now = Capabilities::read(cluster).await.ok();
        }
        let earlier = seen.take();
        for (name, set) in &platform.sets {
            let source = set.bundle().map(|it| &it.source);
            let stamp = source.and_then(|it| it.render.as_ref());
            let has_other_apis = stamp.zip(now.as_ref()).is_some_and(|(stamp, now)| {
                let now = now.seen_like(&stamp.capabilities);
                seen.borrow_mut().insert(name.clone(), now.clone());
                now != stamp.capabilities && earlier.get(name) != Some(&now)
            });
            // A standby has to take the render that the leader has recorded.
            let may_be_leaders = stamp.is_some() && self.is_standby.get();
            if set.error().is_some()
                || has_other_apis
                || may_be_leaders
                || source.is_some_and(|it| it.has_version_range)
            {
                self.invalidate(name);
            }
        }
    }
}
