//! Remembers the Jobs that their TTL removes, so that their absence is not taken for drift.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::{PassError, config::SharedDesiredSet, record_store::RecordStore};
use crate::{
    inventory::JobRun,
    object::{Health, Key, Live, Object},
};

/// The runs that this process has seen. The record may not have them yet.
#[derive(Default)]
pub struct SeenRuns(Mutex<HashMap<Key, JobRun>>);

pub struct JobRuns<'a> {
    pub desired: &'a SharedDesiredSet,
    pub records: RecordStore<'a>,
    pub seen: &'a SeenRuns,
}

impl JobRuns<'_> {
    /// The run of the version that is desired.
    pub fn run(&self, key: &Key) -> Option<JobRun> {
        let digest = self.desired_job(key)?.digest.to_string();
        let seen = self.seen.0.lock().get(key).cloned();
        let run = seen.or_else(|| self.recorded(key));
        run.filter(|run| run.digest == digest)
    }

    pub fn has_succeeded(&self, key: &Key) -> bool {
        self.run(key).is_some_and(|run| run.succeeded == Some(true))
    }

    /// Whether this process has seen the Job start, but not end.
    pub fn is_running(&self, key: &Key) -> bool {
        let seen = self.seen.0.lock();
        seen.get(key).is_some_and(|run| run.succeeded.is_none())
    }

    /// Whether the Job has ended and the record does not say so yet.
    pub fn is_end_unrecorded(&self, key: &Key, health: Option<&Health>) -> bool {
        let Some(run) = self.run(key) else {
            return false;
        };
        let has_ended =
            run.succeeded.is_some() || matches!(health, Some(Health::Ready | Health::Failed(_)));
        has_ended
            && self
                .recorded(key)
                .is_some_and(|run| run.succeeded.is_none())
    }

    /// Remembers what this state of an object shows, if it is a desired Job with a TTL.
    pub async fn note(&self, key: &Key, live: &Live) -> Result<(), PassError> {
        let job = self
            .desired_job(key)
            .filter(|job| live.digest == Some(job.digest));
        let has_ttl = |job: &Arc<Object>| !job.value()["spec"]["ttlSecondsAfterFinished"].is_null();
        let Some(job) = job.filter(has_ttl) else {
            return Ok(());
        };
        let (succeeded, message) = match &live.health {
            Some(Health::Ready) => (Some(true), String::new()),
            Some(Health::Failed(why)) => (Some(false), why.to_string()),
            _ => (None, String::new()),
        };
        let known = self
            .run(key)
            .filter(|known| succeeded.is_none() || known.succeeded == succeeded);
        let run = known.unwrap_or_else(|| {
            let desired = self.desired.read();
            let matters_later = succeeded != Some(true);
            let bundle = desired
                .hash()
                .filter(|_| matters_later)
                .map(|hash| hash.to_string());
            JobRun {
                digest: job.digest.to_string(),
                succeeded,
                message,
                bundle,
            }
        });
        self.seen.0.lock().insert(key.clone(), run.clone());
        // Without a record there is nothing to add to. The next pass rebuilds it.
        if self.records.uid().is_none() {
            return Ok(());
        }
        self.records
            .edit(|record| drop(record.jobs.insert(key.clone(), run.clone())))
            .await
    }

    /// Forgets the runs of versions that are no longer desired. A failed run is left to the record,
    /// which drops it when a new revision begins.
    pub fn retain_desired(&self) {
        let desired = self.desired.read();
        self.seen.0.lock().retain(|key, run| {
            let is_desired = desired
                .get(key)
                .is_some_and(|job| job.digest.to_string() == run.digest);
            is_desired && run.succeeded != Some(false)
        });
    }

    /// Forgets the failed or unfinished runs that a retry has dropped from the record, so that those Jobs run
    /// again.
    pub fn forget_unproven(&self) {
        let is_recorded = |key: &Key| self.recorded(key).is_some();
        self.seen
            .0
            .lock()
            .retain(|key, run| !run.is_unproven() || is_recorded(key));
    }

    fn desired_job(&self, key: &Key) -> Option<Arc<Object>> {
        let is_job = key.kind_str() == "Job.batch";
        let job = is_job.then(|| self.desired.read().get(key).cloned())?;
        // The revision remembers the runs of hooks.
        job.filter(|job| job.directives.hook.is_none())
    }

    fn recorded(&self, key: &Key) -> Option<JobRun> {
        self.records.read(|record| record.jobs.get(key).cloned())?
    }
}
