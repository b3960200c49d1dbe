//! Jobs that their TTL removes. Their absence is not drift, so the record remembers that they ran.

use super::{Engine, Mode, PassError, ledger::Ledger};
use crate::{
    cluster::Seen,
    inventory::JobRun,
    object::{Health, Key, Live},
    plan::{Outcome, State, update::ApplyInput},
};

impl Ledger {
    /// The run of the version that is desired.
    pub fn job_run(&self, key: &Key) -> Option<JobRun> {
        let slot = self
            .slots
            .get(key)
            .filter(|_| key.kind_str() == "Job.batch")?;
        let recorded = || self.record.as_ref()?.record.jobs.get(key);
        slot.job
            .as_ref()
            .or_else(recorded)
            .filter(|run| run.digest == slot.object.digest.to_string())
            .cloned()
    }
}

impl Engine {
    /// The outcome for a Job that is gone, if this version of it has already run.
    pub(super) fn finished_job(&self, subject: ApplyInput) -> Option<Outcome> {
        let run = self.ledger.lock().job_run(subject.key)?;
        Some(State::Finished.because(match run.succeeded {
            Some(true) => "it succeeded, and its TTL removed it".into(),
            Some(false) => format!("it failed, and its TTL removed it: {}", run.message),
            None => "it ran and is gone; its outcome is unknown".into(),
        }))
    }

    /// Whether a Job has ended and the record does not say so yet. `--wait` must not exit before it does.
    pub(super) fn owes_job_outcome(&self, ledger: &Ledger, key: &Key) -> bool {
        let Some(run) = ledger
            .job_run(key)
            .filter(|_| self.config.mode == Mode::UntilReady)
        else {
            return false;
        };
        let has_ended = run.succeeded.is_some()
            || matches!(self.cache.get(key), Seen::Present(live)
                if matches!(live.health, Some(Health::Ready | Health::Failed(_))));
        let recorded = ledger
            .record
            .as_ref()
            .and_then(|stored| stored.record.jobs.get(key));
        has_ended && recorded.is_some_and(|recorded| recorded.succeeded.is_none())
    }

    /// Remembers what this state of a Job shows, if it is one with a TTL.
    pub(super) async fn note_job(&self, key: &Key, live: &Live) -> Result<(), PassError> {
        let known = self
            .ledger
            .lock()
            .job_run(key)
            .filter(|run| run.succeeded.is_some());
        let run = {
            let mut ledger = self.ledger.lock();
            let Some(slot) = ledger
                .slots
                .get_mut(key)
                .filter(|_| key.kind_str() == "Job.batch")
            else {
                return Ok(());
            };
            if live.digest != Some(slot.object.digest)
                || slot.object.value()["spec"]["ttlSecondsAfterFinished"].is_null()
            {
                return Ok(());
            }
            let run = |succeeded, message: &str| JobRun {
                digest: slot.object.digest.to_string(),
                succeeded,
                message: message.into(),
            };
            let run = match &live.health {
                Some(Health::Ready) => run(Some(true), ""),
                Some(Health::Failed(why)) => run(Some(false), why),
                _ => known.unwrap_or_else(|| run(None, "")),
            };
            slot.job.insert(run).clone()
        };
        // Without a record there is nothing to add to; the next pass rebuilds it.
        if self.ledger.lock().record.is_none() {
            return Ok(());
        }
        self.edit_record(|record| drop(record.jobs.insert(key.clone(), run.clone())))
            .await
    }
}
