//! When the engine works: passes, repairs on what the watches report, and retries.

use std::{cell::RefCell, collections::HashMap, future::pending, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{Engine, Notice, PassError, converge::Trigger, ledger::LiveFingerprint};
use crate::{
    cluster::{Backoff, Change, Seen},
    object::{Key, Live},
    plan::State,
};

const SERVER_RETRY: Backoff = Backoff::millis(250, 5000);
const PASS_RETRY: Backoff = Backoff::millis(1000, 30_000);
/// Lets a burst of reasons for a pass end in one pass.
const GATHER: Duration = Duration::from_millis(50);
const READY_POLL: Duration = Duration::from_millis(100);
const DISCOVERY_POLL: Duration = Duration::from_secs(3);

impl Engine {
    /// One pass. It is repeated, up to the timeout, only if the server got in its way.
    pub async fn run_once(&self) -> Result<(), PassError> {
        self.until_answered(async || self.pass().await).await
    }

    pub(super) async fn until_answered(
        &self,
        work: impl AsyncFn() -> Result<(), PassError>,
    ) -> Result<(), PassError> {
        let (mut deadline, mut round) = (None, 0);
        loop {
            let began = Instant::now();
            let result = work().await;
            let trouble = match &result {
                Err(error) => error.is_transient().then(|| error.to_string()),
                Ok(()) => self.transient_trouble(),
            };
            let Some(trouble) = trouble else {
                return result;
            };
            let delay = SERVER_RETRY.after(round);
            // A pass that never got an answer was all waiting; a longer one only ended in it.
            let since = if self
                .ledger
                .lock()
                .slots
                .values()
                .all(|slot| slot.outcome.is_none())
            {
                began
            } else {
                Instant::now()
            };
            if Instant::now() + delay > *deadline.get_or_insert(since + self.config.timeout) {
                return result;
            }
            if round == 0 {
                tracing::warn!(
                    "{trouble}; trying again for up to {}",
                    humantime::format_duration(self.config.timeout)
                );
            }
            sleep(delay).await;
            round += 1;
        }
    }

    fn transient_trouble(&self) -> Option<String> {
        let unlisted = self
            .cache
            .failed_lists()
            .into_iter()
            .find(|(.., error)| error.is_transient());
        let ledger = self.ledger.lock();
        let failed = ledger
            .outcomes()
            .find(|outcome| outcome.transient && outcome.state == State::Failed);
        let record = ledger
            .record_error
            .as_ref()
            .filter(|error| error.is_transient());
        let failed = failed.and_then(|outcome| outcome.explanation());
        record
            .map(ToString::to_string)
            .or(failed)
            .or(unlisted.map(|(.., error)| error.to_string()))
    }

    /// Retries and waits until everything is applied and ready, or cannot be, or the time is up.
    pub async fn run_until_ready(&self) -> Result<(), PassError> {
        self.run_once().await?;
        let done = async {
            let mut count = 0;
            loop {
                let problems = self.problems();
                let is_applied = self
                    .ledger
                    .lock()
                    .last_pass
                    .as_ref()
                    .is_some_and(|pass| pass.succeeded);
                if is_applied && problems.is_empty() || self.has_terminal_failure() {
                    // A pass that is cut short may have made a write that it never reports.
                    return drop(self.pass_turn.lock().await);
                }
                if std::mem::replace(&mut count, problems.len()) != count {
                    self.tell(Notice::NotReady(&problems));
                }
                sleep(READY_POLL).await;
            }
        };
        tokio::select! {
            never = self.run() => never,
            () = sleep(self.config.timeout) => Ok(()),
            // The old pods have gone, and so may what only they were using.
            () = done => if self.is_unfinished() { self.pass().await } else { Ok(()) },
        }
    }

    /// Keeps the cluster converged for as long as this runs.
    pub async fn run(&self) -> ! {
        tokio::select! {
            never = self.keep_passing() => never,
            never = self.keep_repairing() => never,
            never = self.keep_checking() => never,
        }
    }

    async fn keep_passing(&self) -> ! {
        let mut troubled = 0;
        loop {
            let superseded = self.superseded.notified();
            let work = async {
                let is_unfinished = self.pass().await.is_err() || self.is_unfinished();
                let pause = if is_unfinished {
                    PASS_RETRY.after(troubled).min(self.config.interval)
                } else {
                    self.config.interval
                };
                troubled = if is_unfinished { troubled + 1 } else { 0 };
                tokio::select! {
                    () = sleep(pause) => {}
                    () = self.pass_wanted.notified() => sleep(GATHER).await,
                    () = self.catalog_changed() => {}
                }
            };
            tokio::select! {
                // Not one more step: the pass would take the new bundle for the one that it has applied.
                biased;
                () = superseded => {}
                () = work => {}
            }
        }
    }

    /// Objects that failed have retries of their own; this is what only a pass can finish.
    fn is_unfinished(&self) -> bool {
        let ledger = self.ledger.lock();
        ledger.record_error.is_some()
            || ledger
                .orphans
                .values()
                .any(|(outcome, _)| outcome.transient || outcome.state == State::Failed)
    }

    /// Ends when the cluster serves something new, as long as the bundle lacks a kind.
    async fn catalog_changed(&self) {
        let (known, lacks_kind) = {
            let ledger = self.ledger.lock();
            (
                ledger.catalog.clone(),
                ledger
                    .wanted()
                    .any(|(_, slot)| ledger.api(&slot.object).is_none()),
            )
        };
        if !lacks_kind {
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

    async fn keep_repairing(&self) -> ! {
        // A Job's last state may be all that we ever see of its end.
        let last_seen = RefCell::new(HashMap::<Key, Arc<Live>>::new());
        let listen = async {
            let mut changes = self.changes.lock().await;
            while let Some(change) = changes.recv().await {
                let Some(key) = change.key() else {
                    if self.ledger.lock().last_pass.is_some() {
                        self.request_pass();
                    }
                    continue;
                };
                self.tell(Notice::Touched(key));
                if self.concerns_repair(key) {
                    if let Change::Gone(last) = &change {
                        last_seen.borrow_mut().insert(key.clone(), last.clone());
                    }
                    self.repairs.push(key.clone());
                }
            }
            pending().await
        };
        let repair = async |key: &Key| {
            let farewell = last_seen.borrow_mut().remove(key);
            if *key == self.config.owner.record_key() {
                return self.check_record().await;
            }
            if let Some(last) = farewell {
                // If it cannot be written now, it is remembered and written later.
                let _ = self.note_job(key, &last).await;
            }
            self.reconcile(key, Trigger::Event).await;
        };
        tokio::select! {
            never = listen => never,
            never = self.repairs.work(self.cluster.concurrency(), repair) => never,
        }
    }

    /// A change to an object that is not desired is a matter for a pass, if for anything.
    fn concerns_repair(&self, key: &Key) -> bool {
        let (seen, ledger) = (self.cache.get(key), self.ledger.lock());
        if ledger.wants(key) || *key == self.config.owner.record_key() {
            return true;
        }
        let known = ledger.orphans.get(key);
        let needs_pass = match seen {
            Seen::Present(live) => {
                self.config.owner.owns(&live)
                    && !live.terminating
                    && known.is_none_or(|(_, stamp)| *stamp != LiveFingerprint::of(&live))
            }
            Seen::Absent => known.is_some_and(|(outcome, _)| !outcome.state.is_write()),
            Seen::Unknown(_) => false,
        };
        if needs_pass {
            self.request_pass();
        }
        false
    }
}
