//! Keeps a platform's sets running for one term, as writer or as standby, and gives each its turn.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    future::pending,
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, LocalBoxFuture, abortable},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::{
    leaving::keep_removing,
    member::Member,
    source::{FollowedSource, SourceState},
    turns::{Turns, record_of},
    view::PlatformPod,
};
use crate::{
    cluster::Subscription,
    inventory::{PlatformRecord, Record},
    notify::CurrentEvents,
    plan::{
        Trust,
        platform::{SetOrder, record},
    },
    platform::{
        loaded::Platform,
        members::{MemberSettings, Members},
    },
    reconcile::{PassError, watch_records},
    report::{Role, SetState, one_line},
    set::source_error,
};

/// Between steps while a set waits, or the platform is not yet known to be ready.
const POLL: Duration = Duration::from_millis(100);
const IDLE_POLL: Duration = Duration::from_secs(10);
const ERROR_RETRY: Duration = Duration::from_secs(2);
/// Steps get at most this share of the time.
const REST_PER_WORK: u32 = 10;

/// What a process that is not elected remembers from one term to the next.
#[derive(Default)]
pub struct Written {
    record: Option<PlatformRecord>,
    /// Whether another process has recorded something else since.
    is_replaced: bool,
}

pub struct Supervisor<'a> {
    pub members: &'a Members<'a>,
    pub source: &'a FollowedSource,
    pub pod: &'a PlatformPod,
    /// `None` for a standby.
    pub term: Option<u64>,
    /// `None` for an elected pod, which never yields to another writer.
    pub written: Option<&'a RefCell<Written>>,
    pub poll: Duration,
}

/// The futures that run beside the steps. Each ends when its handle is dropped.
struct Tasks<'a> {
    new: mpsc::UnboundedSender<LocalBoxFuture<'a, ()>>,
    sets: BTreeMap<String, Task>,
    removal: Option<(Arc<Platform>, Task)>,
    records: Subscription,
    /// The platform that the engines were last given, and what its record should say.
    platform: Option<(Arc<Platform>, PlatformRecord)>,
}

struct Task(AbortHandle);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl<'a> Tasks<'a> {
    fn start(&self, work: impl Future<Output = ()> + 'a) -> Task {
        let (work, handle) = abortable(work);
        // The receiver outlives the steps.
        let _ = self.new.send(work.map(drop).boxed_local());
        Task(handle)
    }
}

impl<'a> Supervisor<'a> {
    pub async fn run(&'a self) -> ! {
        let (new, mut started) = mpsc::unbounded_channel();
        let running =
            futures::stream::poll_fn(|it| started.poll_recv(it)).for_each_concurrent(None, |it| it);
        let (reads, owner) = (&self.members.membership.reads, self.members.owner());
        let tasks = Tasks {
            new,
            sets: BTreeMap::new(),
            removal: None,
            records: watch_records(reads, owner, None),
            platform: None,
        };
        let (notifier, cluster) = (&self.members.process.notifier, &self.members.cluster);
        self.stop_all(None);
        tokio::select! {
            biased;
            never = self.keep_stepping(tasks) => never,
            () = running => pending().await,
            never = Box::pin(notifier.follow(cluster, owner, || self.current_events())) => never,
        }
    }

    fn current_events(&self) -> Option<CurrentEvents> {
        let (root, mut current) = (&self.members.root, CurrentEvents::default());
        self.term.filter(|_| root.role() == Role::Writer)?;
        root.record(|record| {
            current.add_source_error(record);
            record.platform.iter().for_each(|it| current.add_list(it));
        })?;
        let platform = self.pod.0.lock().source.platform.clone();
        for (name, member) in self.pod.running() {
            let set = platform.as_ref().and_then(|it| it.sets.get(&name));
            member.add_events(set, &mut current);
        }
        Some(current)
    }

    async fn keep_stepping(&'a self, mut tasks: Tasks<'a>) -> ! {
        let (sender, mut record_changes) = mpsc::unbounded_channel();
        let record = watch_records(
            &self.members.membership.reads,
            self.members.owner(),
            Some(sender),
        );
        let (mut states, mut must_read) = (self.source.state.subscribe(), true);
        loop {
            let (state, began) = (states.borrow_and_update().clone(), Instant::now());
            let stepped = Box::pin(self.step(&mut tasks, state, must_read)).await;
            let rest = match &stepped {
                Ok(true) => IDLE_POLL,
                Ok(false) => (began.elapsed() * REST_PER_WORK).clamp(POLL, POLL * 20),
                Err(_) => ERROR_RETRY,
            };
            // A pause must also be seen while the watch is down.
            must_read = stepped.is_err() || record.check().is_err();
            if let Err(error) = stepped {
                let earlier = self.pod.0.lock().obstacle.replace(error.to_string());
                if earlier != Some(error.to_string()) {
                    tracing::warn!("{}", one_line(&error.to_string()));
                }
            }
            tokio::select! {
                () = sleep(rest) => {}
                _ = states.changed() => {}
                Some(_) = record_changes.recv() => must_read = true,
            }
        }
    }

    /// Returns whether nothing is left to do until the source or the record changes.
    async fn step(
        &'a self,
        tasks: &mut Tasks<'a>,
        state: SourceState,
        must_read: bool,
    ) -> Result<bool, PassError> {
        let members = self.members;
        if must_read && members.load_record().await? {
            self.pod
                .running()
                .values()
                .for_each(|it| it.engine().request_pass());
        }
        if self.term.is_some_and(|term| state.tried < term) {
            return Ok(true);
        }
        tasks.records.started().await;
        let operation = "list the records of the platform's sets";
        tasks
            .records
            .check()
            .map_err(|error| PassError::Api { operation, error })?;
        members.membership.reads.drop_unused();

        // Until its source has answered, a new writer keeps what is recorded.
        let platform = state
            .platform
            .clone()
            .filter(|_| self.term.is_none_or(|term| state.confirmed >= term));
        self.follow(tasks, platform.as_ref(), &state);
        if self.is_replaced(tasks) {
            (tasks.sets, tasks.removal) = Default::default();
            self.stop_all(Some("replaced by a later run; this process writes nothing more until its source changes"));
            return Ok(true);
        }
        let is_ready = self.pod.readiness(platform.as_ref());
        let is_all_ready =
            |it: &&Arc<Platform>| it.only.is_none() && it.sets.keys().all(|name| is_ready(name));
        let hash = platform
            .as_ref()
            .and_then(|it| it.hash())
            .map(|it| it.to_string());
        let is_noted =
            hash.is_none() || members.root.record(|it| it.ready_hash == hash) == Some(true);
        let ready_hash =
            hash.filter(|_| !is_noted && platform.as_ref().filter(is_all_ready).is_some());
        let recorded = self.record(tasks, &state, ready_hash.clone()).await;

        self.start_members(tasks, platform.as_ref());
        let mut is_waiting = false;
        let stage_of = self.pod.stages(platform.as_ref());
        for (name, member) in self.pod.running() {
            let set = platform.as_ref().and_then(|it| it.sets.get(&name));
            if let Some((platform, set)) = platform.as_ref().zip(set)
                && recorded.is_ok()
                && !member.was_offered(set)
            {
                let turns = Turns {
                    members,
                    source: self.source,
                    pod: self.pod,
                    platform,
                    records: &tasks.records,
                };
                is_waiting |= !turns.give(&member, set, &stage_of);
            }
            let has_it = set.is_some_and(|it| {
                member.was_offered(it) && it.bundle().is_some() && member.error(Some(it)).is_none()
            });
            member.trust(if has_it {
                &state.trust
            } else {
                &Trust::Rejected
            });
        }
        recorded?;
        if let Some(platform) = platform.filter(|_| {
            tasks.removal.is_none()
                && state.trust == Trust::Full
                && members.root.role() == Role::Writer
        }) {
            tasks.removal = Some((
                platform.clone(),
                tasks.start(keep_removing(members, self.pod, platform, self.poll)),
            ));
        }
        let mut pod = self.pod.0.lock();
        // Without its source, a set that has no record yet cannot be started.
        let is_running = |name: &String| {
            pod.members.contains_key(name)
                || pod.suspended.contains(name)
                || !members.spec.only.is_empty()
        };
        let has_started = pod.order.levels().into_iter().flatten().all(is_running)
            && (tasks.platform.is_some() || !pod.members.is_empty());
        (pod.has_started, pod.obstacle) = (has_started, None);
        Ok(!is_waiting && (is_noted || ready_hash.is_some() || self.term.is_none()))
    }

    fn stop_all(&self, obstacle: Option<&str>) {
        let mut pod = self.pod.0.lock();
        (pod.members, pod.leaving, pod.just_left, pod.has_started) = Default::default();
        (pod.heading, pod.obstacle) = (self.members.report(), obstacle.map(Into::into));
    }

    /// Takes in a new load. It never awaits, so every engine learns of an object that moves between sets before
    /// any acts on it.
    fn follow(&self, tasks: &mut Tasks<'a>, platform: Option<&Arc<Platform>>, state: &SourceState) {
        let is_current = |known: &Arc<Platform>| platform.is_some_and(|it| Arc::ptr_eq(it, known));
        let may_remove = state.trust == Trust::Full && self.members.root.role() == Role::Writer;
        tasks
            .removal
            .take_if(|(known, _)| !is_current(known) || !may_remove);
        let mut pod = self.pod.0.lock();
        if let Some(error) = state.error().filter(|it| pod.source.error() != Some(it)) {
            tracing::warn!("the last good bundle stays in use: {}", one_line(error));
        }
        self.members
            .process
            .metrics
            .set_bundle_valid(state.error().is_none());
        pod.source = SourceState {
            platform: platform.cloned(),
            ..state.clone()
        };
        pod.heading.role = self.members.root.role();
        match platform {
            None => {
                let listed = self.members.listed();
                pod.order = SetOrder::recorded(listed.staying());
                let suspended = listed.staying().filter(|(_, it)| it.is_suspended);
                pod.suspended = suspended.map(|(name, _)| name.clone()).collect();
                pod.heading.source = listed.source;
            }
            Some(platform)
                if tasks
                    .platform
                    .as_ref()
                    .is_none_or(|(known, _)| !is_current(known)) =>
            {
                let is_same = |name: &str, member: &Member| {
                    let settings = platform.sets.get(name).map(|set| {
                        MemberSettings::in_force(
                            set,
                            record_of(&tasks.records, &set.owner).as_ref(),
                        )
                    });
                    settings.is_some_and(|it| it == member.settings)
                };
                pod.members.retain(|name, it| is_same(name, it));
                let suspended = platform.sets.values().filter(|it| it.is_suspended());
                pod.suspended = suspended.map(|it| it.name().to_owned()).collect();
                let note = platform.note().filter(|it| !pod.heading.notes.contains(it));
                note.inspect(|it| tracing::info!("{it}"));
                pod.heading.notes = Vec::from_iter(platform.note());
                tasks.sets.retain(|name, _| pod.members.contains_key(name));
                pod.leaving.retain(|name, it| {
                    !platform.sets.contains_key(name) && it.row.status != SetState::Failed
                });
                let mut left = self.members.listed().sets;
                left.retain(|name, _| {
                    platform.only.is_none()
                        && !platform.sets.contains_key(name)
                        && !pod.leaving.contains_key(name)
                });
                let row = |name: String| {
                    (
                        name.clone(),
                        self.members.set_report(&name, SetState::Leaving, ""),
                    )
                };
                pod.just_left = left.into_keys().map(row).collect();
                pod.members
                    .values()
                    .for_each(|it| it.engine().set_claims(platform.claims.clone()));
                pod.order = platform.order_after(&self.members.listed());
                pod.heading.hash = platform.hash().map(|it| it.to_string());
                pod.heading
                    .source
                    .clone_from(&platform.outline.source.source.description);
                tracing::info!(
                    source = pod.heading.source,
                    hash = pod.heading.hash,
                    sets = platform.sets.len(),
                    "loaded the platform"
                );
                tasks.platform = Some((platform.clone(), platform.to_record(&pod.order)));
            }
            Some(_) => {}
        }
    }

    fn is_replaced(&self, tasks: &Tasks) -> bool {
        let Some(mut written) = self.written.map(RefCell::borrow_mut) else {
            return false;
        };
        let only = tasks.platform.as_ref().and_then(|(it, _)| it.only.as_ref());
        let wanted = tasks.platform.as_ref().map(|(_, wanted)| wanted);
        let Some(ours) = written
            .record
            .take()
            .filter(|ours| wanted.is_none_or(|it| !record::differs(ours, it, only)))
        else {
            *written = Written::default();
            return false;
        };
        let is_other = |it: &Record| {
            it.is_uninstalling
                || it
                    .platform
                    .as_ref()
                    .is_some_and(|it| record::differs(it, &ours, only))
        };
        // A record that was lost is rebuilt, but not one that was uninstalled.
        written.is_replaced = self
            .members
            .root
            .record(is_other)
            .unwrap_or(written.is_replaced);
        written.record = Some(ours);
        written.is_replaced
    }

    async fn record(
        &self,
        tasks: &Tasks<'a>,
        state: &SourceState,
        ready_hash: Option<String>,
    ) -> Result<(), PassError> {
        let members = self.members;
        let error = state.error().map(|it| source_error(it, self.poll));
        let note = |record: &mut Record| {
            record.source_error.clone_from(&error);
            record.ready_hash = ready_hash.clone().or(record.ready_hash.take());
        };
        let Some((platform, wanted)) = &tasks.platform else {
            return match members.root.record_uid() {
                Some(_) => members.root.edit_record(note).await,
                None => Ok(()),
            };
        };
        // The watch may still show the record of a set that was just uninstalled. That set is then removed from
        // the list again.
        let records = tasks.records.all();
        let names = records
            .iter()
            .filter_map(|it| members.owner().member_with_record(&it.key));
        let names = BTreeSet::from_iter(names.map(String::from));
        members
            .record(wanted, &names, platform.only.as_ref(), note)
            .await?;
        if let Some(written) = self.written.filter(|_| members.root.role() == Role::Writer) {
            written.borrow_mut().record = Some(wanted.clone());
        }
        Ok(())
    }

    fn start_members(&'a self, tasks: &mut Tasks<'a>, platform: Option<&Arc<Platform>>) {
        let (members, only) = (self.members, &self.members.spec.only);
        let names = Vec::from_iter(
            self.pod
                .0
                .lock()
                .order
                .levels()
                .into_iter()
                .flatten()
                .cloned(),
        );
        let (running, suspended) = (self.pod.running(), self.pod.0.lock().suspended.clone());
        for name in names.into_iter().filter(|it| {
            !running.contains_key(it)
                && !suspended.contains(it)
                && (only.is_empty() || only.contains(it))
        }) {
            let owner = members.owner().member(&name);
            let record = record_of(&tasks.records, &owner);
            let settings = match platform.and_then(|it| it.sets.get(&name)) {
                Some(set) => Some(MemberSettings::in_force(set, record.as_ref())),
                None => record.as_ref().map(MemberSettings::recorded),
            };
            let Some(settings) = settings else { continue };
            let member = Arc::new(Member::new(members, owner, settings));
            if let Some(platform) = platform {
                member.engine().set_claims(platform.claims.clone());
            }
            self.pod
                .0
                .lock()
                .members
                .insert(name.clone(), member.clone());
            let task = tasks.start(async move {
                member.run(members).await;
                self.pod
                    .0
                    .lock()
                    .members
                    .remove(member.engine().owner().set_name());
            });
            tasks.sets.insert(name, task);
        }
    }
}
