//! Decides when the engine works: passes, repairs on what the watches report, and retries.

use std::{cell::RefCell, collections::HashMap, future::pending, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::{
    sync::{Mutex, mpsc::UnboundedReceiver},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    apply::Applier,
    config::{Config, Mode, Notice, SharedDesiredSet},
    deadlines::Wait,
    error::PassError,
    executor::Executor,
    gates::Gates,
    identity::OwnIdentity,
    jobs::JobRuns,
    object_state::{LiveFingerprint, Trigger},
    observer::Observer,
    outcomes::Outcomes,
    pass_state::PassState,
    readiness::Readiness,
    record_store::RecordStore,
    stuck_pods::StuckPods,
    triggers::Triggers,
    verdicts::Verdicts,
};
use crate::{
    cluster::{Backoff, Change, Cluster, Seen, in_pod},
    object::{Key, Live},
    plan::{State, Wording},
};

const SERVER_RETRY: Backoff = Backoff::millis(250, 5000);
const PASS_RETRY: Backoff = Backoff::millis(1000, 30_000);
/// Lets a burst of requests for a pass end in one pass.
const DEBOUNCE: Duration = Duration::from_millis(50);
const READY_POLL: Duration = Duration::from_millis(100);
const DISCOVERY_POLL: Duration = Duration::from_secs(3);
const CHECK_WHEN_READY: Duration = Duration::from_secs(5);
const CHECK_WHEN_NOT_READY: Duration = Duration::from_secs(1);

pub struct Scheduler {
    pub config: Arc<Config>,
    pub cluster: Cluster,
    pub desired: SharedDesiredSet,
    pub observer: Arc<Observer>,
    pub records: Arc<RecordStore>,
    pub outcomes: Arc<Outcomes>,
    pub jobs: Arc<JobRuns>,
    pub passes: Arc<PassState>,
    pub identity: Arc<OwnIdentity>,
    pub gates: Arc<Gates>,
    pub verdicts: Arc<Verdicts>,
    pub triggers: Arc<Triggers>,
    pub applier: Arc<Applier>,
    pub executor: Arc<Executor>,
    pub readiness: Arc<Readiness>,
    /// What the watches report.
    pub changes: Mutex<UnboundedReceiver<Change>>,
}

impl Scheduler {
    /// Runs a pass, and repeats it up to the timeout for as long as the server gets in its way.
    pub async fn retry_while_server_fails(
        &self,
        pass: impl AsyncFn() -> Result<(), PassError>,
    ) -> Result<(), PassError> {
        let timeout = self.config.timeout;
        let mut deadline = None;
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let result = pass().await;
            let error = match &result {
                Err(error) => error.is_transient().then(|| error.to_string()),
                Ok(()) => self.transient_error(),
            };
            let Some(error) = error else { return result };
            // Count the timeout from the start of the pass only if no object was tried.
            let has_tried = self.outcomes.count(|_| true) > 0;
            let since = if has_tried { Instant::now() } else { began };
            let delay = SERVER_RETRY.after(failures);
            if Instant::now() + delay > *deadline.get_or_insert(since + timeout) {
                return result;
            }
            if failures == 0 {
                tracing::warn!(
                    "{error}; trying again for up to {}",
                    humantime::format_duration(timeout)
                );
            }
            sleep(delay).await;
            failures += 1;
        }
    }

    /// A failure in the last pass whose cause lay with the server.
    fn transient_error(&self) -> Option<String> {
        if let Some(error) = self.records.error().filter(PassError::is_transient) {
            return Some(error.to_string());
        }
        let failed = self
            .outcomes
            .select(|_, outcome| outcome.state == State::Failed && outcome.is_transient());
        if let Some((_, outcome)) = failed.first() {
            return outcome.explanation(Wording::Flags);
        }
        let mut list_errors = self
            .observer
            .cache()
            .failed_lists()
            .into_iter()
            .map(|(.., error)| error);
        list_errors
            .find(|error| error.is_transient())
            .map(|error| error.to_string())
    }

    /// Runs `work` beside the repairs and checks that its gates rely on.
    pub async fn while_watching<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            never = self.watch(), if self.config.watches() => never,
            done = work => done,
        }
    }

    /// After a first pass: retries and waits until all is applied and ready, or cannot be, or the
    /// time is up. It has to run within `while_watching`.
    pub async fn run_until_ready(&self) -> Result<(), PassError> {
        let is_stopped = self.gates.failure().is_some() || self.gates.has_refusal();
        if is_stopped || !self.passes.history().stuck.is_empty() {
            return Ok(());
        }
        tokio::select! {
            never = self.run_passes() => never,
            () = sleep_until(self.executor.deadline(Wait::Ready)) => return Ok(()),
            () = self.wait_until_ready() => {}
        }
        // The old pods have ended, so the orphans that only they were using can be deleted now.
        match self.needs_another_pass() {
            true => self.executor.sync().await,
            false => Ok(()),
        }
    }

    async fn wait_until_ready(&self) {
        let mut reported = 0;
        loop {
            let problems = self.readiness.problems();
            let is_applied = self
                .passes
                .history()
                .last
                .is_some_and(|pass| pass.succeeded);
            let is_ready = is_applied && problems.is_empty();
            if is_ready || self.readiness.has_terminal_failure() {
                // A pass that is cut short may have made a write that it never reports.
                return self.executor.idle().await;
            }
            if problems.len() != reported {
                reported = problems.len();
                self.config.notify(Notice::NotReady(&problems));
            }
            sleep(READY_POLL).await;
        }
    }

    /// Keeps the cluster matching the desired set for as long as this runs.
    pub async fn run(&self) -> ! {
        tokio::select! {
            never = self.run_passes() => never,
            never = self.apply_changes() => never,
            never = self.watch() => never,
        }
    }

    async fn watch(&self) -> ! {
        let stuck_pods = StuckPods {
            cluster: &self.cluster,
            records: &self.records,
            verdicts: &self.verdicts,
        };
        tokio::select! {
            never = Box::pin(stuck_pods.run()) => never,
            never = self.run_repairs() => never,
            never = self.run_checks() => never,
            never = self.end_status_waits() => never,
        }
    }

    async fn run_passes(&self) -> ! {
        let mut unfinished_passes = 0;
        loop {
            let superseded = self.triggers.pass_superseded();
            let pass_and_pause = async {
                let mut pause = self.config.interval;
                let result = self.passes.catching_up(self.executor.sync()).await;
                if result.is_err() || self.needs_another_pass() {
                    pause = pause.min(PASS_RETRY.after(unfinished_passes));
                    unfinished_passes += 1;
                } else {
                    unfinished_passes = 0;
                }
                tokio::select! {
                    () = sleep(pause) => {}
                    () = self.triggers.pass_requested() => sleep(DEBOUNCE).await,
                    () = self.catalog_changed() => {}
                }
            };
            tokio::select! {
                // One more step of the old pass could record the new bundle's hash as applied.
                biased;
                () = superseded => {}
                () = pass_and_pause => {}
            }
        }
    }

    /// Whether work is left that only a pass can do. Objects that failed have retries of their own.
    fn needs_another_pass(&self) -> bool {
        let mut orphans = self.outcomes.orphans().into_values();
        self.records.error().is_some()
            || self.gates.has_refusal()
            || self
                .gates
                .failure()
                .is_some_and(|blockage| blockage.needs_retry)
            || self.passes.history().has_unplanned_orphans
            || orphans.any(|outcome| outcome.is_transient() || outcome.state == State::Failed)
    }

    /// Ends when the cluster serves something new, provided that a desired kind is not served.
    async fn catalog_changed(&self) {
        let known = self.desired.read().catalog().clone();
        if self.desired.read().is_fully_served() {
            return pending().await;
        }
        loop {
            sleep(DISCOVERY_POLL).await;
            if self
                .cluster
                .catalog()
                .await
                .is_ok_and(|catalog| catalog != *known)
            {
                return;
            }
        }
    }

    /// Groups of changes run side by side, so that a write that hangs delays only its own group.
    async fn apply_changes(&self) -> ! {
        let groups = stream::repeat(()).then(|()| self.triggers.requested_applies());
        let apply = async |keys| {
            if self.executor.apply_changes(&keys).await.is_err() {
                self.triggers.request_pass();
            }
        };
        groups
            .for_each_concurrent(self.cluster.concurrency(), apply)
            .await;
        pending().await
    }

    async fn run_repairs(&self) -> ! {
        // The last state of a deleted Job may be all that we ever see of its end.
        let last_seen = RefCell::new(HashMap::<Key, Arc<Live>>::new());
        let listen = async {
            let mut changes = self.changes.lock().await;
            while let Some(change) = changes.recv().await {
                let Some(key) = self.key_to_repair(&change) else {
                    continue;
                };
                if let Change::Gone(last) = &change {
                    last_seen.borrow_mut().insert(key.clone(), last.clone());
                }
                self.triggers.repairs.push(key.clone());
            }
            pending().await
        };
        let repair = async |key: &Key| {
            let last = last_seen.borrow_mut().remove(key);
            self.repair(key, last).await;
        };
        tokio::select! {
            never = listen => never,
            never = self.triggers.repairs.work(self.cluster.concurrency(), repair) => never,
        }
    }

    /// The object to look at after this change, if any. Other changes may ask for a pass.
    fn key_to_repair<'a>(&self, change: &'a Change) -> Option<&'a Key> {
        self.triggers.note_change();
        let Some(key) = change.key() else {
            self.config.notify(Notice::CacheState);
            if self.passes.history().last.is_some() {
                self.passes.note_cache_change();
                self.triggers.request_pass();
            }
            return None;
        };
        self.config.notify(Notice::Touched(key));
        self.resume_release_for(key);
        if self.desired.read().wants(key) || *key == self.config.owner.record_key() {
            return Some(key);
        }
        if self.is_orphan_changed(key) {
            self.triggers.request_pass();
        }
        None
    }

    /// A pass that has stopped at a gate is not waiting any more, so a change behind it needs a new one.
    fn resume_release_for(&self, key: &Key) {
        if self
            .gates
            .failure()
            .is_some_and(|blockage| blockage.depends_on(key))
        {
            self.triggers.request_pass();
        }
    }

    /// Whether this unwanted object is not as the last pass left it.
    fn is_orphan_changed(&self, key: &Key) -> bool {
        let known = self.outcomes.of_orphan(key);
        match self.observer.cache().get(key) {
            Seen::Present(live) => {
                let is_new_state =
                    known.is_none_or(|(_, known)| known != LiveFingerprint::of(&live));
                let is_hook_run = self
                    .records
                    .read(|record| Some(record.revision.as_ref()?.has_run_as(key)))
                    == Some(Some(true));
                is_new_state
                    && self.config.owner.includes(&live)
                    && !live.terminating
                    && !is_hook_run
            }
            Seen::Absent => known.is_some_and(|(outcome, _)| !outcome.state.is_write()),
            Seen::Unknown(_) => false,
        }
    }

    async fn repair(&self, key: &Key, last_seen: Option<Arc<Live>>) {
        if *key == self.config.owner.record_key() {
            if self.records.refresh().await {
                self.triggers.request_pass();
                self.triggers.note_change();
            }
            return;
        }
        if let Some(last) = last_seen {
            // If the record cannot be written now, the run is remembered and written later.
            let _ = self.jobs.note(key, &last).await;
        }
        self.applier.apply(key, Trigger::Repair).await;
    }

    async fn end_status_waits(&self) -> ! {
        loop {
            for key in self.verdicts.status_waits.next_over().await {
                self.triggers.note_change();
                self.config.notify(Notice::Touched(&key));
                self.resume_release_for(&key);
            }
        }
    }

    async fn run_checks(&self) -> ! {
        let Some(prober) = &self.config.prober else {
            pending().await
        };
        loop {
            if self.config.mode == Mode::Forever && in_pod() {
                // Until this succeeds, our own workload counts for readiness like any other.
                let is_new = self.identity.known().is_none();
                if matches!(self.identity.fetch().await, Ok(Some(_))) && is_new {
                    self.triggers.note_change();
                }
            }
            let on_change = |key: &Key| {
                self.triggers.note_change();
                self.resume_release_for(key);
            };
            self.verdicts.checks.refresh(prober, on_change).await;
            let is_ready = self.readiness.problems().is_empty();
            let pause = if is_ready {
                CHECK_WHEN_READY
            } else {
                CHECK_WHEN_NOT_READY
            };
            let _ = timeout(pause, self.triggers.checks_requested()).await;
        }
    }
}
