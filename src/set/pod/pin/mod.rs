//! What `--pinned` adds to the pod of a set or a platform: it follows the record's pin, and answers it.

mod answer;
mod verdict;

use std::{cell::RefCell, future::pending, sync::Arc, time::Duration};

use serde_json::Value;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

pub use self::answer::PinVerdict;
use self::answer::{Facts, Load, answer};
use crate::{
    bundle::Problems,
    cluster::{ApiError, Cause, Cluster, Lease, Query, Reflector},
    inventory::{Owner, Pin, PinRequest, PinState, PinStatus, Record},
    object::{Live, apis},
    runtime::{PollTrigger, Process},
    set::{
        bundle::InputError,
        error::{Fatal, bad_input, failure},
        spec::SetSpec,
    },
    source::{PinFailure, SourcePin},
};

/// How often the answer is worked out again, from memory: while a pin is progressing, and otherwise.
const BUSY_LOOK: Duration = Duration::from_millis(25);
const IDLE_LOOK: Duration = Duration::from_secs(1);
/// The loop rests for this many times as long as it has worked, which bounds its share of the CPU.
const BUSY_REST_PER_WORK: u32 = 10;
const IDLE_REST_PER_WORK: u32 = 1000;
/// A write can conflict with the engine's write of the record, so a change of only the causes waits this long.
const CAUSES_REST: Duration = Duration::from_secs(1);
const ERROR_RETRY: Duration = Duration::from_secs(1);

pub struct Pinned {
    cluster: Cluster,
    owner: Owner,
    source: Arc<SourcePin>,
    trigger: PollTrigger,
    record: Reflector,
    request: RefCell<Option<PinRequest>>,
    load: RefCell<Option<Load>>,
}

/// One version of the record.
struct Seen {
    live: Arc<Live>,
    object: Value,
    status: Option<PinStatus>,
    /// `None` if the ConfigMap is not a valid record of this set, or the set is being uninstalled.
    record: Option<Record>,
}

impl Seen {
    fn new(owner: &Owner, live: Arc<Live>) -> Self {
        let object = live.value();
        let record = Record::read(owner, &object).ok();
        Self {
            status: PinStatus::of(&object),
            record: record.filter(|it| !it.is_uninstalling),
            object,
            live,
        }
    }
}

impl Pinned {
    /// Reads the pin, and so must come before the first pull. `None` without `--pinned`.
    pub async fn start(spec: &SetSpec, process: &Process) -> Result<Option<Self>, Fatal> {
        if !spec.is_pinned {
            return Ok(None);
        }
        let bundle = &spec.bundle;
        let source = bundle.sources.pin(&bundle.render.remote);
        let source = source.map_err(bad_input)?;
        let owner = bundle.given_owner().ok_or_else(|| {
            bad_input("--pinned reads the pin before it pulls, so sync.yaml cannot name the set; give a valid --name and --namespace")
        })?;
        let cluster = process.cluster().await.map_err(bad_input)?;
        let cluster = spec.handle(&cluster, &owner, process);
        let query = Query::one(&apis::config_maps(), &owner.record_key());
        let pinned = Self {
            record: Reflector::start(&cluster, query, Some(mpsc::unbounded_channel().0)),
            trigger: process.trigger.clone(),
            request: RefCell::default(),
            load: RefCell::default(),
            cluster,
            owner,
            source,
        };
        let may_pass = |error: &ApiError| error.is_transient() || error.is_outage();
        until_answered(&pinned.owner, async || pinned.read().await, may_pass).await?;
        Ok(Some(pinned))
    }

    /// A pod that lost `--pinned` would take its ref's newest commit, which no canary has tried.
    pub async fn check_unpinned(
        spec: &SetSpec,
        cluster: &Cluster,
        owner: &Owner,
    ) -> Result<(), Fatal> {
        if spec.is_pinned || spec.bundle.sources.followed_remotes().is_empty() {
            return Ok(());
        }
        let key = owner.record_key();
        let read = async || cluster.get(&apis::config_maps(), &key).await;
        // Every error is retried: the right to read may be granted later, and a failed read does not show that
        // there is no pin.
        let record = until_answered(owner, read, |_| true).await?;
        match record.and_then(|it| PinRequest::of(&it).pin) {
            None => Ok(()),
            Some(_) => Err(bad_input(format!(
                "{owner} is pinned, so a rollout decides what it runs; give --pinned with a branch or tag in -f, or stop the pinned pod and run: kubectl -n {} annotate configmap {} syncpod.dev/pin-",
                owner.namespace,
                key.name()
            ))),
        }
    }

    /// Refuses a bundle whose record is another than the one that the pin was read from.
    pub fn check_owner(&self, loaded: &Owner) -> Result<(), Fatal> {
        match self.owner.id == loaded.id {
            true => Ok(()),
            false => Err(bad_input(format!(
                "--pinned reads the pin before it pulls, so sync.yaml cannot name the Namespace; give --namespace {}",
                loaded.namespace
            ))),
        }
    }

    /// Reads the pin afresh. A new leader's watch may still show a pin older than the one that was last released.
    pub async fn catch_up(&self) -> Result<(), Problems> {
        self.read()
            .await
            .map_err(|error| unread(&self.owner, &error))
    }

    /// The revision that was pulled last, which a load that begins now reads.
    pub fn held(&self) -> Option<Pin> {
        self.source.held()
    }

    /// `began_with` is [`Self::held`] before that load. If a pull has moved it since, another load follows.
    pub fn note_load(&self, began_with: Option<Pin>, failure: Option<PinFailure>) {
        let pin = began_with.filter(|it| self.held().as_ref() == Some(it));
        self.load.replace(pin.map(|pin| Load { pin, failure }));
    }

    pub fn failure_of(error: &InputError) -> PinFailure {
        PinFailure::new(error, !matches!(error, InputError::Cluster(_)))
    }

    /// `verdict` judges the bundles of the last load, and `changed` ends when it may say something else.
    async fn follow(
        &self,
        lease: Option<&Lease>,
        verdict: impl Fn() -> PinVerdict,
        changed: impl AsyncFn(),
    ) -> ! {
        let (sender, mut changes) = mpsc::unbounded_channel();
        self.record.subscribe(sender);
        let mut leader = lease.map(Lease::leader_state);
        let writer = lease.map(|it| self.cluster.fenced(it.fence()));
        let (mut seen, mut last, mut last_error) = (None::<Seen>, None::<PinStatus>, None);
        let mut causes_due = Instant::now();
        loop {
            let began = Instant::now();
            while changes.try_recv().is_ok() {}
            if self.record.check().is_ok() {
                let live = self.record.get(&self.owner.record_key());
                seen = live.map(|live| {
                    let same = seen.take().filter(|it| Arc::ptr_eq(&it.live, &live));
                    same.unwrap_or_else(|| Seen::new(&self.owner, live))
                });
                self.take_request(seen.as_ref().map(|it| &it.object));
            }
            let is_leading =
                (leader.as_mut()).is_some_and(|it| it.borrow_and_update().is_leading());
            let writable = seen.as_ref().zip(writer.as_ref()).filter(|_| is_leading);
            last = writable.and_then(|(seen, _)| {
                let facts = self.facts(seen, verdict())?;
                Some(answer(last.as_ref().or(seen.status.as_ref()), &facts))
            });
            let work = began.elapsed();
            let mut is_busy = (last.as_ref()).is_some_and(|it| it.state == PinState::Progressing);
            if let Some(((seen, writer), status)) = writable.zip(last.as_ref())
                && is_news(seen.status.as_ref(), status, began >= causes_due)
            {
                match self.write(writer, seen, status).await {
                    Ok(()) => {
                        (causes_due, last_error) = (Instant::now() + CAUSES_REST, None);
                        is_busy = true;
                    }
                    // The watch brings the version that has won.
                    Err(error) if matches!(error.cause, Cause::Conflict | Cause::NotFound) => {}
                    Err(error) => {
                        if last_error.replace(error.cause) != Some(error.cause) {
                            tracing::warn!("the answer to the pin cannot be written: {error}");
                        }
                        sleep(ERROR_RETRY).await;
                        is_busy = true;
                    }
                }
            }
            let patience = match is_busy {
                true => BUSY_LOOK,
                false => (work * IDLE_REST_PER_WORK).clamp(IDLE_LOOK, IDLE_LOOK * 30),
            };
            let rest = sleep(work * BUSY_REST_PER_WORK);
            let woken = async { tokio::join!(rest, timeout(patience, changed())) };
            tokio::select! {
                _ = woken => {}
                Some(_) = changes.recv() => {}
                Some(()) = async { leader.as_mut()?.changed().await.ok() } => {}
            }
        }
    }

    /// [`Self::follow`], for a pod that may not be pinned.
    pub async fn follow_if_any(
        pinned: Option<&Self>,
        lease: Option<&Lease>,
        verdict: impl Fn() -> PinVerdict,
        changed: impl AsyncFn(),
    ) -> ! {
        match pinned {
            Some(pinned) => Box::pin(pinned.follow(lease, verdict, changed)).await,
            None => pending().await,
        }
    }

    async fn read(&self) -> Result<(), ApiError> {
        let key = self.owner.record_key();
        let found = self.cluster.get(&apis::config_maps(), &key).await?;
        // The watch may have brought a later version meanwhile, and must not bring back an earlier one.
        found.iter().for_each(|it| self.note(it.clone()));
        let watched = self
            .record
            .get(&key)
            .filter(|_| self.record.check().is_ok());
        self.take_request(watched.map(|it| it.value()).or(found).as_ref());
        Ok(())
    }

    fn note(&self, record: Value) {
        let live = self.record.query().summarize(record);
        self.record.note(Arc::new(live));
    }

    fn take_request(&self, record: Option<&Value>) {
        let request = record.map(PinRequest::of).unwrap_or_default();
        let earlier = self.request.replace(Some(request.clone()));
        if earlier.as_ref() == Some(&request) {
            return;
        }
        // The cause of a failed load may be gone, so a rollout's request makes the pod load again.
        let is_outdated = |it: &mut Load| it.failure.is_some() && request.rollout.is_some();
        let must_load = self.load.borrow_mut().take_if(is_outdated).is_some();
        if !self.source.ask_for(request.pin()) && !must_load {
            return;
        }
        if let Some(Ok(pin)) = request.pin() {
            tracing::info!("pinned to {pin}");
        }
        self.trigger.fire();
    }

    fn facts(&self, seen: &Seen, sets: PinVerdict) -> Option<Facts> {
        let record = seen.record.as_ref()?;
        let ids = match &record.platform {
            Some(platform) => Some(&platform.source_ids),
            None => record.history.on_cluster().map(|it| &it.source_ids),
        };
        let mut facts = Facts {
            writer: Lease::identity().into(),
            request: self.request.borrow().clone()?,
            held: self.held(),
            pull_failure: self.source.failure(),
            load: self.load.borrow().clone(),
            // An artifact's ids are its commit and then its digest, so the last id is the pin.
            recorded: ids.and_then(|it| it.last()?.parse().ok()),
            is_paused: record.paused,
            sets,
        };
        if let Some(found) = facts.found() {
            facts.request.pin = Some(found.to_string());
        }
        Some(facts)
    }

    /// Fails with a conflict if the record has changed, so a newer pin is never overwritten.
    async fn write(
        &self,
        writer: &Cluster,
        seen: &Seen,
        status: &PinStatus,
    ) -> Result<(), ApiError> {
        let (before, mut after) = (&seen.object, seen.object.clone());
        if PinRequest::of(before).pin.is_none() {
            let (pin, rollout) = (status.request.pin.clone(), None);
            PinRequest { pin, rollout }.write_to(&mut after);
        }
        status.write_to(&mut after);
        let (api, key) = (apis::config_maps(), self.owner.record_key());
        self.note(writer.edit(&api, &key, "", before, &after).await?);
        Ok(())
    }
}

async fn until_answered<T>(
    owner: &Owner,
    read: impl AsyncFn() -> Result<T, ApiError>,
    may_pass: impl Fn(&ApiError) -> bool,
) -> Result<T, Fatal> {
    let mut last_error = None;
    loop {
        match read().await {
            Err(error) if may_pass(&error) => {
                let words = unread(owner, &error).to_string();
                if last_error.replace(words.clone()).as_ref() != Some(&words) {
                    tracing::warn!("{words}");
                }
                sleep(ERROR_RETRY).await;
            }
            answer => return answer.map_err(|error| failure(unread(owner, &error))),
        }
    }
}

fn unread(owner: &Owner, error: &ApiError) -> Problems {
    let place = format!("the pin in {} cannot be read", owner.record_key());
    Problems::one(place, error)
}

/// Digits in a cause do not count, because times and ports differ at each try.
fn is_news(stored: Option<&PinStatus>, new: &PinStatus, counts_causes: bool) -> bool {
    let gist = |status: &PinStatus| {
        let causes = status.causes.iter().filter(|_| counts_causes);
        let causes = causes.map(|it| it.replace(|it: char| it.is_ascii_digit(), ""));
        PinStatus {
            causes: causes.collect(),
            ..status.clone()
        }
    };
    stored.map(gist) != Some(gist(new))
}
