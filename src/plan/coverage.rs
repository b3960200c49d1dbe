//! The two edits that keep the record covering all that may be ours. It is widened before the
//! writes of a pass, and narrowed after its deletes.

use std::collections::BTreeSet;

use super::{DesiredSet, Unserved};
use crate::{
    inventory::{Owner, RecentDeletions, Record, Revision},
    object::{Digest, Key, Kind},
};

/// The kinds and Namespaces of every desired object that may come to be written.
fn of_desired(desired: &DesiredSet, owner: &Owner, always_tracked: &[Kind]) -> Record {
    let mut record = Record::default();
    record.kinds.extend(always_tracked.iter().cloned());
    for (key, object) in desired.applicable() {
        if desired.unserved(object) != Some(Unserved::GiveUp) {
            record.cover(owner, key);
        }
    }
    record
}

/// The edit of the record at the start of a pass.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Widening {
    /// Kinds and Namespaces to add, and the Jobs and history of a record that was lost.
    needed: Record,
    /// The set's size, against which later passes count their orphans.
    pub size_before: Option<usize>,
    /// The revision to begin, unless the record has it already.
    pub revision: Option<Revision>,
    /// Whether hooks that failed run again.
    pub retries_hooks: bool,
    /// Jobs that their TTL has removed, and that run again.
    pub retried_jobs: BTreeSet<Key>,
}

impl Widening {
    /// `known` is the record as the pass found or rebuilt it.
    pub fn new(
        known: &Record,
        desired: &DesiredSet,
        owner: &Owner,
        always_tracked: &[Kind],
    ) -> Self {
        let mut needed = of_desired(desired, owner, always_tracked);
        needed.kinds.extend(known.kinds.iter().cloned());
        needed.namespaces.extend(known.namespaces.iter().cloned());
        Self {
            needed,
            ..Self::default()
        }
    }

    pub fn restore(&mut self, lost: &Record) {
        self.needed.history.clone_from(&lost.history);
        self.needed.ready_hash.clone_from(&lost.ready_hash);
        self.needed.jobs.clone_from(&lost.jobs);
    }

    pub fn apply_to(&self, record: &mut Record) {
        if record.history.revisions.is_empty() && !self.needed.history.revisions.is_empty() {
            record.history.clone_from(&self.needed.history);
            record.ready_hash.clone_from(&self.needed.ready_hash);
        }
        record.kinds.extend(self.needed.kinds.iter().cloned());
        record
            .namespaces
            .extend(self.needed.namespaces.iter().cloned());
        record.jobs.extend(self.needed.jobs.clone());
        record
            .jobs
            .retain(|key, _| !self.retried_jobs.contains(key));
        record.size_before = self.size_before.or(record.size_before);
        match (&mut record.revision, &self.revision) {
            (_, None) => {}
            (Some(stored), Some(wanted)) if stored.hash == wanted.hash => {
                if self.retries_hooks {
                    stored.forget_failures();
                }
            }
            (stored, wanted) => stored.clone_from(wanted),
        }
    }
}

/// What to drop from the record, and what the pass leaves in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Narrowing {
    kinds: BTreeSet<Kind>,
    namespaces: BTreeSet<String>,
    jobs: BTreeSet<Key>,
    /// The set's earlier size, while the guard on mass deletion holds.
    pub size_before: Option<usize>,
    /// Whether orphans may exist that the pass has not dealt with. The stored size then stays.
    pub keeps_stored_size: bool,
    pub deletions: Option<RecentDeletions>,
    /// The bundle's hash, if every object was applied.
    pub applied_hash: Option<Digest>,
    /// Whether the bundle came from an input that is not in doubt.
    pub is_whole: bool,
}

impl Narrowing {
    /// Only what `known` has is dropped, so that what was added since the pass began stays.
    /// `owned` are the objects that are still there, and `unseen` the kinds that could not be listed.
    pub fn new(
        known: &Record,
        desired: &DesiredSet,
        owned: &[Key],
        unseen: &BTreeSet<Kind>,
        owner: &Owner,
        always_tracked: &[Kind],
    ) -> Self {
        let mut needed = of_desired(desired, owner, always_tracked);
        for key in owned {
            needed.cover(owner, key);
        }
        needed.kinds.extend(unseen.iter().cloned());
        if !unseen.is_empty() {
            needed.namespaces.extend(known.namespaces.iter().cloned());
        }
        let unwanted_jobs = known.jobs.keys().filter(|key| !desired.wants(key));
        Self {
            kinds: &known.kinds - &needed.kinds,
            namespaces: &known.namespaces - &needed.namespaces,
            jobs: unwanted_jobs.cloned().collect(),
            ..Self::default()
        }
    }

    pub fn apply_to(&self, record: &mut Record) {
        record.kinds.retain(|kind| !self.kinds.contains(kind));
        record
            .namespaces
            .retain(|name| !self.namespaces.contains(name));
        record.jobs.retain(|key, _| !self.jobs.contains(key));
        if let Some(deletions) = &self.deletions {
            record.deletions = deletions.clone();
        }
        let stored_size = record.size_before.filter(|_| self.keeps_stored_size);
        record.size_before = self.size_before.or(stored_size);
        if let Some(hash) = self.applied_hash {
            let hash = hash.to_string();
            if let Some(entry) = record.history.current_mut().filter(|it| it.hash == hash) {
                entry.applied = true;
                entry.partial &= !self.is_whole;
            }
            record.applied_hash = Some(hash);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::{self, manifest};

    fn record(kinds: &[&str], namespaces: &[&str]) -> Record {
        Record {
            kinds: kinds.iter().copied().map(Kind::from).collect(),
            namespaces: namespaces.iter().map(|name| name.to_string()).collect(),
            ..Record::default()
        }
    }

    #[test]
    fn widening_adds_what_may_be_written_and_drops_nothing() {
        let desired = testing::desired([
            manifest("Secret/a/x"),
            manifest("Thing.x.test/b/x"),
            manifest("Unknown.x.test/c/x"),
            testing::crd("Thing"),
        ]);
        let mut stored = record(&["Job.batch"], &["old"]);
        Widening::new(&Record::default(), &desired, &testing::owner(), &[]).apply_to(&mut stored);
        let kinds = [
            "CustomResourceDefinition.apiextensions.k8s.io",
            "Job.batch",
            "Secret",
            "Thing.x.test",
        ];
        assert_eq!(stored, record(&kinds, &["a", "b", "old"]));
    }

    #[test]
    fn narrowing_keeps_what_is_desired_held_unseen_or_new() {
        let known = record(&["ConfigMap", "Secret"], &["a", "b"]);
        let desired = testing::desired([manifest("Secret/a/x")]);
        let all = record(&["ConfigMap", "Secret", "Service"], &["a", "b", "new"]);
        for (owned, unseen, expected) in [
            (None, None, record(&["Secret", "Service"], &["a", "new"])),
            (Key::parse("ConfigMap/b/held"), None, all.clone()),
            (None, Some(Kind::from("ConfigMap")), all.clone()),
        ] {
            let owned = Vec::from_iter(owned);
            let unseen = BTreeSet::from_iter(unseen);
            let mut stored = all.clone();
            Narrowing::new(&known, &desired, &owned, &unseen, &testing::owner(), &[])
                .apply_to(&mut stored);
            assert_eq!(stored, expected);
        }
    }
}
