//! One full pass: survey, widen the record, apply in stages, prune, narrow the record.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{Engine, Mode, Notice, converge::Trigger, survey::Survey};
use crate::{
    cluster::{ApiError, Backoff},
    inventory::RecordError,
    object::Object,
    plan::{self, Duplicate, Stage, State, Unserved},
    report::PassSummary,
};

const DISCOVERY_POLL: Backoff = Backoff::millis(50, 2000);

/// What ends a pass early. The failure of one object does not.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PassError {
    #[error("could not {operation}: {error}")]
    Api {
        operation: &'static str,
        error: ApiError,
    },
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(transparent)]
    Duplicate(#[from] Duplicate),
}

impl PassError {
    pub(super) fn during(operation: &'static str) -> impl Fn(ApiError) -> Self {
        move |error| Self::Api { operation, error }
    }

    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Api { error, .. } if error.is_transient())
    }
}

impl Engine {
    pub(super) async fn pass(&self) -> Result<(), PassError> {
        let _turn = self.pass_turn.lock().await;
        let (began, _in_flight) = (Instant::now(), self.config.metrics.start_pass());
        let mut notes = Vec::new();
        let result = self.try_pass(&mut notes).await;

        let mut ledger = self.ledger.lock();
        let succeeded = result.is_ok() && !ledger.has_failures();
        let (finished, took) = (Timestamp::now(), began.elapsed());
        ledger.last_pass = Some(PassSummary {
            finished,
            seconds: took.as_secs_f64(),
            succeeded,
        });
        ledger.aborted = result.as_ref().err().map(ToString::to_string);
        if self.config.mode == Mode::Forever {
            ledger.notes.clear();
        }
        notes.retain(|note| !ledger.notes.contains(note));
        ledger.notes.extend(notes);
        let (errors, notes) = (ledger.errors(), ledger.notes.clone());
        drop(ledger);
        self.config
            .metrics
            .count_pass(finished.as_second(), took, succeeded);
        self.tell(Notice::PassEnded {
            errors: &errors,
            notes: &notes,
        });
        result
    }

    async fn try_pass(&self, notes: &mut Vec<String>) -> Result<(), PassError> {
        let Survey {
            record,
            mut circumstances,
        } = self.survey(false).await?;
        if circumstances.record_lost {
            notes.push(format!(
                "{} was lost and is rebuilt; this pass deletes nothing",
                self.config.owner.record_key()
            ));
        }
        self.widen(&record, circumstances).await;
        self.apply_all().await?;

        {
            let ledger = self.ledger.lock();
            let failed = ledger
                .slots
                .values()
                .any(|slot| slot.state().is_some_and(State::is_failure));
            circumstances.failures = failed || ledger.record_error.is_some();
            circumstances.unsettled = ledger.unsettled;
        }
        self.prune(&mut circumstances).await;
        self.narrow(&record, circumstances, notes).await;
        Ok(())
    }

    async fn apply_all(&self) -> Result<(), PassError> {
        let count = |test: fn(State) -> bool| {
            self.ledger
                .lock()
                .slots
                .values()
                .filter(|slot| slot.state().is_some_and(test))
                .count()
        };
        let written = count(State::is_write);
        self.apply_stages().await?;
        // What failed may have needed something written beside or after it, or a moment for the
        // server to take in a new CRD or role.
        if self.config.mode == Mode::Once
            && count(|state| state == State::Failed) > 0
            && count(State::is_write) > written
        {
            sleep(DISCOVERY_POLL.after(4)).await;
            self.apply_stages().await?;
        }
        Ok(())
    }

    async fn apply_stages(&self) -> Result<(), PassError> {
        let mut stages = BTreeMap::<Stage, Vec<Arc<Object>>>::new();
        {
            let ledger = self.ledger.lock();
            for slot in ledger.slots.values() {
                stages
                    .entry(ledger.providers.stage(&slot.object, &ledger.catalog))
                    .or_default()
                    .push(slot.object.clone());
            }
        }
        let mut current = None;
        for (stage, objects) in &stages {
            let phase = stage.phase();
            if current.replace(phase) != Some(phase) {
                let objects = stages
                    .iter()
                    .filter(|(stage, _)| stage.phase() == phase)
                    .map(|(_, objects)| objects.len())
                    .sum();
                self.ledger.lock().first_run_done |= !phase.gates_readiness();
                self.tell(Notice::Phase { phase, objects });
            }
            let (awaited, ready) = objects
                .iter()
                .cloned()
                .partition(|object| self.must_wait(object));
            tokio::try_join!(self.apply_each(ready), self.apply_when_served(awaited))?;
        }
        self.ledger.lock().first_run_done = true;
        Ok(())
    }

    async fn apply_each(&self, objects: Vec<Arc<Object>>) -> Result<(), PassError> {
        let checking = &Cell::new(false);
        let apply = |object: Arc<Object>| async move {
            let key = {
                let ledger = self.ledger.lock();
                plan::key_on_cluster(
                    &object,
                    &ledger.catalog,
                    &ledger.providers,
                    &self.config.owner.namespace,
                )
            };
            let server_failed = self.reconcile(&key, Trigger::Pass).await;
            self.tell(Notice::Tried);
            // If it is the server that has gone, each further object would only wait in vain.
            if server_failed && !checking.replace(true) {
                self.cluster
                    .check_ready()
                    .await
                    .map_err(PassError::during("finish the pass"))?;
                checking.set(false);
            }
            Ok(())
        };
        stream::iter(objects)
            .map(Ok)
            .try_for_each_concurrent(self.cluster.concurrency(), apply)
            .await
    }

    fn must_wait(&self, object: &Object) -> bool {
        let may_write = !self.is_preview() && self.write_blocked().is_none();
        let mut ledger = self.ledger.lock();
        if !may_write || !object.directives.apply || ledger.api(object).is_some() {
            return false;
        }
        let Unserved::Await(provider) = ledger.providers.unserved(object) else {
            return false;
        };
        if provider.is_some_and(|provider| ledger.state(&provider).is_some_and(State::is_failure)) {
            return false;
        }
        Instant::now()
            < *ledger
                .waits
                .entry(object.key.kind())
                .or_insert_with(|| Instant::now() + self.config.timeout)
    }

    async fn apply_when_served(&self, mut awaited: Vec<Arc<Object>>) -> Result<(), PassError> {
        let mut round = 0;
        while !awaited.is_empty() {
            self.discover().await?;
            self.track_new_kinds().await;
            let ready;
            (awaited, ready) = awaited
                .into_iter()
                .partition(|object| self.must_wait(object));
            self.apply_each(ready).await?;
            // A CRD takes a moment as a rule; only a longer wait is worth a word.
            if round == 5 {
                let kinds: BTreeSet<_> = awaited.iter().map(|object| object.key.kind()).collect();
                kinds
                    .iter()
                    .for_each(|kind| self.tell(Notice::Waiting(kind)));
            }
            if !awaited.is_empty() {
                sleep(DISCOVERY_POLL.after(round)).await;
            }
            round += 1;
        }
        Ok(())
    }
}
