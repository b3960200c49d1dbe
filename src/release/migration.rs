//! Finds the ordinary Jobs that an automatic rollback must not go back past.

use std::collections::HashSet;

use parking_lot::Mutex;

use crate::{
    history::LoadError,
    inventory::{HistoryEntry, Record},
    object::{Health, Key},
    reconcile::Engine,
};

#[derive(Default)]
pub struct Migrations {
    /// The hash of the last rollback target, and the digests of its Jobs. They are cached because a pod asks
    /// again for as long as a Job runs.
    earlier: Mutex<(String, HashSet<String>)>,
}

/// One version of an ordinary Job that has not failed.
struct Job {
    key: Key,
    digest: String,
    has_succeeded: bool,
}

impl Migrations {
    /// A Job that `target` does not have in that form, and that has succeeded or may yet.
    pub async fn since(
        &self,
        engine: &Engine,

        target: &HistoryEntry,
    ) -> Result<Option<Key>, LoadError> {
        let mut jobs = jobs(engine, target);
        if !jobs.is_empty() && self.earlier.lock().0 != target.hash {
            let objects = engine.chunks().load(target).await?.objects;
            let of_jobs = objects.iter().filter(|it| it.key.kind_str() == "Job.batch");
            let digests = of_jobs.map(|job| job.digest.to_string()).collect();
            *self.earlier.lock() = (target.hash.clone(), digests);
        }
        jobs.retain(|job| !self.earlier.lock().1.contains(&job.digest));
        let Some(job) = jobs.into_iter().max_by_key(|job| job.has_succeeded) else {
            return Ok(None);
        };
        if job.has_succeeded {
            let note = |record: &mut Record| record.note_migration(target.revision, &job.key);
            // The Job itself still holds the rollback if this write fails.
            let _ = engine.edit_record(note).await;
        }
        Ok(Some(job.key))
    }
}

/// The set's Jobs on the cluster, and those that their TTL has removed.
fn jobs(engine: &Engine, target: &HistoryEntry) -> Vec<Job> {
    let mut jobs = Vec::new();
    let mut failed = HashSet::new();
    let live = engine.cache().all();
    for live in live
        .iter()
        .filter(|live| live.key.kind_str() == "Job.batch")
    {
        let digest = live
            .digest
            .filter(|_| engine.owner().owns(live) && live.hook_run.is_none());
        match (&live.health, digest) {
            (Some(Health::Failed(_)), _) => _ = failed.insert(&live.key),
            (health, Some(digest)) => jobs.push(Job {
                key: live.key.clone(),
                digest: digest.to_string(),
                has_succeeded: *health == Some(Health::Ready),
            }),
            (_, None) => {}
        }
    }
    let newest = engine.record(|record| {
        let runs = record.jobs.iter();
        let runs = runs.filter(|(key, run)| run.succeeded != Some(false) && !failed.contains(key));
        jobs.extend(runs.map(|(key, run)| Job {
            key: key.clone(),
            digest: run.digest.clone(),
            has_succeeded: run.succeeded == Some(true),
        }));
        record.history.current().map(|entry| entry.revision)
    });
    // An orphan that the target does not have is older than it, unless a revision lies in between.
    let follows_target = newest.flatten() == target.revision.checked_add(1);
    jobs.retain(|job| !follows_target || engine.desired(|desired| desired.wants(&job.key)));
    jobs
}
