//! The edits of the record that take a set from one revision to another. Each is one write, so a
//! process may be killed before or after it.

use std::collections::BTreeMap;

use super::{
    Attempt, HistoryEntry, Record, Revision, RevisionState, SourceInfo, history::Rollback,
};
use crate::object::{HookEvent, Key};

impl Record {
    /// Makes `entry` the newest revision, under the next number. It has to come before the edit
    /// that replaces the progress of the revision before.
    pub fn begin_revision(&mut self, entry: HistoryEntry, limit: usize) {
        self.note_upgrade_hook();
        self.note_stop_at_hooks();
        let history = &mut self.history;
        let last = history.revisions.last().map_or(0, |last| last.revision);
        let in_force = history.on_cluster().map(|it| it.revision);
        let last_ready = history
            .revisions
            .iter()
            .rfind(|it| it.was_ready && !it.rejected);
        let kept = [in_force, last_ready.map(|it| it.revision)];
        let others = history
            .revisions
            .iter_mut()
            .filter(|it| !kept.contains(&Some(it.revision)));
        others.for_each(|it| it.render = None);
        history.rollback = None;
        // To keep the record small, an earlier revision keeps only its `causes`.
        for earlier in &mut history.revisions {
            earlier.failures.clear();
            earlier.changes = None;
        }
        history.revisions.push(HistoryEntry {
            revision: last.saturating_add(1),
            ..entry
        });
        history.trim(limit);
    }

    /// Notes a new commit, or a new input of its chart, that has changed no object of the current revision.
    pub fn follow_source(&mut self, hash: &str, source: &SourceInfo) {
        let Some(entry) = self.history.current_mut().filter(|it| it.hash == hash) else {
            return;
        };
        if entry.source_ids != source.ids && !source.is_platforms {
            entry.source.clone_from(&source.description);
            entry.source_ids.clone_from(&source.ids);
        }
        if source.has_units == entry.unit_places.is_empty() {
            entry.unit_places = source.unit_places();
        }
        if source.render.is_some() {
            entry.render.clone_from(&source.render);
        }
    }

    /// The hash of the bundle that the cluster has, unless gates or hooks of it are still to come.
    pub fn hash_in_force(&self) -> Option<String> {
        let Some(current) = self.history.current() else {
            return self.applied_hash.clone();
        };
        let is_halfway = self.revision.as_ref().is_some_and(|it| !it.complete);
        match &current.refusal {
            Some(refusal) => refusal.in_force.clone(),
            None => (!is_halfway).then(|| current.hash.clone()),
        }
    }

    /// Lets a revision that was refused start after all.
    pub fn end_refusal(&mut self, hash: &str) {
        let current = self.history.current_mut().filter(|it| it.hash == hash);
        if let Some(entry) = current.filter(|it| it.refusal.is_some()) {
            entry.refusal = None;
            entry.state = RevisionState::Progressing;
            entry.failures.clear();
            entry.causes.clear();
        }
    }

    /// Stores a verdict, unless the set has moved on. The words of `failures` may differ at each try,
    /// so they are replaced only if other objects fail.
    pub fn judge_revision(
        &mut self,
        attempt: Attempt,
        state: RevisionState,
        failures: &BTreeMap<Key, String>,
    ) {
        let current = self.history.current_mut();
        let Some(entry) = current.filter(|entry| entry.attempt() == attempt) else {
            return;
        };
        entry.state = state;
        if !entry.has_failures(failures) {
            entry.failures.clone_from(failures);
        }
        if state == RevisionState::Ready {
            entry.was_ready = true;
            entry.causes.clear();
            entry.hook_since = None;
            self.ready_hash = Some(entry.hash.clone());
        }
    }

    /// Stores why this attempt has failed, unless that is known already. Every revision may keep its
    /// causes, so they are cut to fit the record.
    pub fn explain_failure(&mut self, attempt: Attempt, causes: &[String]) {
        const COUNT: usize = 3;
        const BYTES: usize = 500;
        let current = self.history.current_mut();
        let is_unexplained =
            |entry: &&mut HistoryEntry| entry.attempt() == attempt && entry.causes.is_empty();
        if let Some(entry) = current.filter(is_unexplained) {
            let cut = |cause: &String| cause[..cause.floor_char_boundary(BYTES)].to_owned();
            entry.causes = causes.iter().take(COUNT).map(cut).collect();
        }
    }

    /// Makes the revision `to` the current one, and rejects those after it.
    pub fn roll_back(&mut self, to: u32) {
        let (Some(target), Some(newest)) = (self.history.entry(to), self.history.revisions.last())
        else {
            return;
        };
        let is_same_hash = target.hash == newest.hash;
        let progress = match &self.history.rollback {
            Some(earlier) => earlier.progress.clone(),
            None => self.revision.clone().filter(|it| it.hash == newest.hash),
        };
        self.note_upgrade_hook();
        self.note_stop_at_hooks();
        let current = self.history.current().map(|entry| entry.revision);
        for entry in &mut self.history.revisions {
            entry.rejected |= entry.revision > to;
            let is_left = entry.revision > to || Some(entry.revision) == current;
            if is_left && entry.state == RevisionState::Progressing {
                entry.state = RevisionState::Failed;
            }
        }
        // The upgrade's progress has this hash too, and would be resumed with its hooks.
        self.revision
            .take_if(|it| is_same_hash && it.pre != HookEvent::PreRollback);
        self.history.rollback = Some(Rollback { to, progress });
        self.return_to_current();
    }

    /// Starts the newest revision again, with the hooks and Jobs that failed.
    pub fn retry(&mut self) {
        if let Some(Rollback { progress, .. }) = self.history.rollback.take() {
            self.revision = progress.map(Revision::before_its_gates);
        }
        if let Some(progress) = &mut self.revision {
            progress.retry();
        }
        self.jobs.retain(|_, run| !run.is_unproven());
        self.return_to_current();
    }

    /// Notes whether the current revision stopped at its first hooks. Call this before leaving it, which drops its progress.
    pub fn note_stop_at_hooks(&mut self) {
        let progress = self.revision.as_ref();
        let progress = progress.filter(|it| it.is_sync() && it.is_due(it.pre));
        if let (Some(progress), Some(entry)) = (progress, self.history.current_mut()) {
            entry.stopped_at_hooks |= entry.hash == progress.hash && !entry.was_ready;
        }
    }

    fn return_to_current(&mut self) {
        if let Some(entry) = self.history.current_mut() {
            entry.state = RevisionState::Progressing;
            entry.returns = entry.returns.wrapping_add(1);
            entry.applied = false;
            entry.rejected = false;
            entry.stopped_at_hooks = false;
            entry.failures.clear();
            entry.causes.clear();
        }
    }

    /// An upgrade hook that has succeeded since this revision, or may yet.
    pub fn upgrade_hook_since<'a>(&'a self, entry: &'a HistoryEntry) -> Option<&'a Key> {
        let current = self.history.current()?;
        let progress = self.revision.as_ref().filter(|it| it.hash == current.hash);
        let of_current = progress.and_then(Revision::upgrade_hook);
        let of_current = of_current.filter(|_| entry.revision < current.revision);
        entry.hook_since.as_ref().or(of_current)
    }

    /// Whether this is the Job or Pod of a hook whose end nobody has recorded. A retry needs it to
    /// know that end.
    pub fn has_unfinished_hook(&self, object: &Key) -> bool {
        let rejected = self.history.rollback.iter().flat_map(|it| &it.progress);
        let mut revisions = rejected.chain(&self.revision);
        revisions.any(|it| it.runs_as(object).any(|run| !run.has_ended()))
    }

    /// Remembers that this Job has run since the revision `since`, for when the Job is gone.
    pub fn note_migration(&mut self, since: u32, job: &Key) {
        let entries = self.history.revisions.iter_mut();
        for entry in entries.filter(|entry| entry.revision == since) {
            entry.hook_since.get_or_insert_with(|| job.clone());
        }
    }

    fn note_upgrade_hook(&mut self) {
        let entries = self.history.revisions.iter();
        let hooks = Vec::from_iter(entries.map(|entry| self.upgrade_hook_since(entry).cloned()));
        for (entry, hook) in self.history.revisions.iter_mut().zip(hooks) {
            entry.hook_since = hook;
        }
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::{RevisionState::*, *};
    use crate::inventory::{HookRun, Owner, RunState};

    /// Plays steps such as `a ready b hook failed <1 retry`. A letter begins a revision with that
    /// hash, `hook` lets an upgrade hook succeed, and `<N` rolls back.
    pub fn played(steps: &str, limit: usize) -> Record {
        let mut record = Record::default();
        for step in steps.split(' ') {
            let current = record.history.current().cloned().unwrap_or_default();
            let mut judge = |state| record.judge_revision(current.attempt(), state, &[].into());
            match step {
                "ready" => judge(Ready),
                "failed" => judge(Failed),
                "retry" => record.retry(),
                "applied" => record.history.current_mut().unwrap().applied = true,
                "hook" => record.revision = Some(with_hook(current.hash)),
                _ if step.starts_with('<') => record.roll_back(step[1..].parse().unwrap()),
                hash => {
                    let entry = HistoryEntry {
                        hash: hash.into(),
                        chunks: record.history.free_chunks(1),
                        ..HistoryEntry::default()
                    };
                    record.begin_revision(entry, limit);
                }
            }
        }
        record
    }

    fn with_hook(hash: String) -> Revision {
        let key = Key::parse("Job.batch/a/migrate").unwrap();
        let run = HookRun {
            id: "1".into(),
            object: key.clone(),
            state: RunState::Succeeded,
        };
        let mut progress = Revision::new(hash, HookEvent::PreUpgrade, HookEvent::PostUpgrade);
        progress.runs.insert(progress.pre, [(key, run)].into());
        progress.wave = Some(2);
        progress
    }

    #[test]
    fn the_current_the_rejected_and_the_previous_revision() {
        for (steps, current, rejected, previous) in [
            ("a", 1, None, None),
            ("a b", 2, None, Some(1)),
            ("a ready b failed c", 3, None, Some(1)),
            ("a failed b failed c", 3, None, Some(2)),
            ("a ready b ready a", 3, None, Some(2)),
            ("a ready b failed a", 3, None, Some(2)),
            ("a ready b <1", 1, Some(2), None),
            ("a ready b ready c <2 <1", 1, Some(3), None),
            ("a ready b ready <1 c", 3, None, Some(1)),
            ("a ready b <1 retry", 2, None, Some(1)),
            ("a ready b <1 <2", 2, None, Some(1)),
            ("a ready b <1 retry ready c", 3, None, Some(2)),
        ] {
            let history = played(steps, 10).history;
            let found = [history.current(), history.rejected(), history.previous()];
            let found = found.map(|entry| entry.map(|entry| entry.revision));
            assert_eq!(found, [Some(current), rejected, previous], "{steps}");
        }
    }

    #[test]
    fn the_last_ready_revision_outlasts_the_limit_and_chunks_are_reused() {
        for (steps, limit, revisions, chunks) in [
            ("a b c d", 2, vec![3, 4], vec![0, 2]),
            ("a ready b c d", 2, vec![1, 3, 4], vec![0, 2, 3]),
            ("a ready b ready c d e", 1, vec![2, 5], vec![1, 2]),
            ("a ready b", 0, vec![2], vec![1]),
        ] {
            let history = played(steps, limit).history;
            let kept = Vec::from_iter(history.revisions.iter().map(|entry| entry.revision));
            assert_eq!(kept, revisions, "{steps}");
            assert_eq!(Vec::from_iter(history.chunks()), chunks, "{steps}");
        }
    }

    #[test]
    fn only_the_bundle_that_the_record_asks_for_is_admitted() {
        for (steps, hash, is_rollback, expected) in [
            ("a b", "c", false, true),
            ("a b <1", "b", false, false),
            ("a b <1", "c", false, true),
            ("a b <1", "a", true, true),
            ("a b c <2 <1", "b", true, false),
            ("a b <1 retry", "a", true, false),
        ] {
            let admits = played(steps, 10).history.admits(hash, is_rollback);
            assert_eq!(admits, expected, "{steps}: {hash}");
        }
    }

    #[test]
    fn a_retry_keeps_hooks_that_succeeded_and_drops_an_earlier_verdict() {
        let mut record = played("a ready b hook failed", 10);
        let earlier = record.history.current().unwrap().attempt();
        record.roll_back(1);
        record.revision = None;

        record.retry();
        record.judge_revision(earlier, Ready, &[].into());

        let progress = record.revision.unwrap();
        assert!(progress.upgrade_hook().is_some() && progress.wave.is_none());
        assert_eq!(record.history.current().unwrap().state, Progressing);
        assert_eq!(record.ready_hash.as_deref(), Some("a"));
    }

    /// Every later release must read this.
    #[test]
    fn the_stored_history_is_frozen() {
        let owner = Owner::new("web", "ops");
        let history = json!({
            "revisions": [
                {
                    "revision": 1, "hash": "aa", "state": "ready", "time": "2026-01-02T03:04:05Z", "source": "bundle/",
                    "chunks": [0, 2], "returns": 1, "applied": true, "wasReady": true, "partial": true,
                    "hookSince": "Job.batch/ops/migrate",
                },
                {
                    "revision": 2, "hash": "bb", "state": "failed", "time": "2026-01-03T03:04:05Z", "source": "-",
                    "rejected": true, "failures": {"Secret/ops/a": "refused"},
                },
            ],
            "rollback": {"to": 1, "progress": {"hash": "bb", "pre": "pre-upgrade", "post": "post-upgrade"}},
        });
        let mut stored = Record::default().to_object(&owner).unwrap();
        stored["metadata"]["annotations"]["syncpod.dev/ready-hash"] = "aa".into();
        stored["data"]["history"] = history.to_string().into();

        let record = Record::read(&owner, &stored).unwrap();

        assert!(record.history.rejects("bb") && record.history.admits("aa", true));
        assert_eq!(record.to_object(&owner).unwrap(), stored);
    }
}
