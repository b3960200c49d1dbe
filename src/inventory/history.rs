//! The revisions of a set, as its record lists them. Their content is in Secrets beside the record.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{LostUnit, RenderStamp, Revision, SourceInfo};
use crate::object::Key;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// The oldest first.
    pub revisions: Vec<HistoryEntry>,
    /// While it is set, the newest revision is the rejected one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Rollback>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollback {
    pub to: u32,
    /// How far the rejected revision had got, so that a retry repeats no hook that succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Revision>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    pub revision: u32,
    pub hash: String,
    pub state: RevisionState,
    /// When it first began.
    pub time: Timestamp,
    pub source: String,
    /// The commits and digests of its sources.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source_ids: Vec<String>,
    /// Its sources, if one was a kustomization or a chart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unit_places: Vec<String>,
    /// For a chart. Only the revisions whose render a later one may reuse keep it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub render: Option<RenderStamp>,
    /// The numbers of its Secrets, in order. There are none if it could not be stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chunks: Vec<u32>,
    /// How many of its objects are stored without their Secret values. Early releases did not count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outlines: Option<usize>,
    /// By Namespace, the numbers of the Secrets there that hold those objects whole. Revisions share
    /// them. Until an object changes, the live one is the only copy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub copies: BTreeMap<String, Vec<u32>>,
    /// How often the set has come back to it, by a rollback or a retry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub returns: u32,
    /// Whether every object has been applied since the revision began, or was last returned to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub applied: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_ready: bool,
    /// Whether a rollback went back past it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rejected: bool,
    /// Whether its writer's readiness counts every kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait_all: bool,
    /// Whether its bundle has health rules of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_rules: bool,
    /// How many Deployments, DaemonSets and StatefulSets it has, for a reader that lacks its bundle.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workloads: usize,
    /// Set while nothing of it has been written, because a part of it would be refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refusal: Option<Refusal>,
    /// Whether it was left before its first hooks had succeeded, so that none of its objects was written.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopped_at_hooks: bool,
    /// Why it has failed, in words.
    #[serde(default, skip_serializing_if = "is_default")]
    pub causes: Vec<String>,
    /// Whether it had orphans while pruning was off or its input in doubt, so that it may lack objects.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partial: bool,
    /// An upgrade hook that a later revision has run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hook_since: Option<Key>,
    /// The first objects that could not be applied, and why. Only the writer could know that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failures: BTreeMap<Key, String>,
    /// Kept only for the newest revision of a platform's set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changes: Option<Changes>,
}

/// How a revision differed from the set on the cluster, when it began.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    pub added: ChangedKeys,
    pub changed: ChangedKeys,
    pub removed: ChangedKeys,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangedKeys {
    pub count: usize,
    /// The first few.
    pub keys: Vec<Key>,
}

impl ChangedKeys {
    const KEPT: usize = 10;

    pub fn add(&mut self, key: &Key) {
        self.count += 1;
        self.keys
            .extend((self.count <= Self::KEPT).then(|| key.clone()));
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    /// The hash of the bundle that the cluster still has, and that a pod goes on repairing.
    pub in_force: Option<String>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, derive_more::Display,
)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum RevisionState {
    #[default]
    Progressing,
    Ready,
    Failed,
}

/// One try at one revision. A verdict on an earlier try must not be stored for a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub revision: u32,
    returns: u32,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl HistoryEntry {
    pub fn attempt(&self) -> Attempt {
        Attempt {
            revision: self.revision,
            returns: self.returns,
        }
    }

    /// Whether its objects began to be written. A rollback to a revision that never started would skip its
    /// dry runs or its migration.
    pub fn has_started(&self) -> bool {
        self.refusal.is_none() && !self.stopped_at_hooks
    }

    pub fn is_stored(&self) -> bool {
        !self.chunks.is_empty()
    }

    /// A revision that has been ready stays so, even if a later return to it fails.
    pub fn shown_state(&self) -> RevisionState {
        match self.state {
            RevisionState::Failed if self.was_ready => RevisionState::Ready,
            state => state,
        }
    }

    /// Whether the same objects fail for the same causes. Words with a digit do not count, because
    /// times, ports and request ids differ at each try.
    pub fn has_failures(&self, failures: &BTreeMap<Key, String>) -> bool {
        fn cause<'a>((key, why): (&'a Key, &'a String)) -> (&'a Key, Vec<&'a str>) {
            let words = why.split_whitespace();
            let lasting = words.filter(|word| !word.contains(|it: char| it.is_ascii_digit()));
            (key, lasting.collect())
        }
        let stored = self.failures.iter().map(cause);
        stored.eq(failures.iter().map(cause))
    }
}

impl History {
    pub fn entry(&self, revision: u32) -> Option<&HistoryEntry> {
        let mut entries = self.revisions.iter();
        entries.find(|entry| entry.revision == revision)
    }

    /// The revision that the set should be on.
    pub fn current(&self) -> Option<&HistoryEntry> {
        match &self.rollback {
            Some(rollback) => self.entry(rollback.to),
            None => self.revisions.last(),
        }
    }

    pub fn current_mut(&mut self) -> Option<&mut HistoryEntry> {
        let revision = self.current()?.revision;
        let mut entries = self.revisions.iter_mut();
        entries.find(|entry| entry.revision == revision)
    }

    /// The current revision, if it has this hash.
    pub fn current_with(&self, hash: &str) -> Option<&HistoryEntry> {
        self.current().filter(|entry| entry.hash == hash)
    }

    /// The newest revision, if a rollback has left it for other content.
    pub fn rejected(&self) -> Option<&HistoryEntry> {
        let newest = self.revisions.last();
        newest.filter(|it| self.rollback.is_some() && self.current_with(&it.hash).is_none())
    }

    /// Whether a rollback takes the place of the bundle with this hash. It may have the same hash.
    pub fn rejects(&self, hash: &str) -> bool {
        self.rollback.is_some() && self.revisions.last().is_some_and(|it| it.hash == hash)
    }

    /// Whether a process with this bundle may write. If not, it has yet to follow a rollback or a retry.
    pub fn admits(&self, hash: &str, is_rollback: bool) -> bool {
        match is_rollback {
            true if self.rollback.is_none() => self.in_force_instead() == Some(hash),
            true => self.current_with(hash).is_some(),
            false => !self.rejects(hash),
        }
    }

    /// The hash that the cluster still has, if the current revision was refused.
    pub fn in_force_instead(&self) -> Option<&str> {
        self.current()?.refusal.as_ref()?.in_force.as_deref()
    }

    /// The current revision, or the one in force if that was refused.
    pub fn on_cluster(&self) -> Option<&HistoryEntry> {
        let current = self.current()?;
        let mut written = self.revisions.iter().filter(|it| it.refusal.is_none());
        match (&current.refusal, self.in_force_instead()) {
            (None, _) => Some(current),
            (_, Some(hash)) => written.rfind(|it| it.hash == hash),
            (_, None) => written.next_back(),
        }
    }

    /// The newest earlier revision that was ready, else the one before. Rejected ones do not count.
    pub fn previous(&self) -> Option<&HistoryEntry> {
        let current = self.current()?;
        let mut earlier = self.revisions.iter().filter(|entry| {
            entry.revision < current.revision
                && entry.hash != current.hash
                && !entry.rejected
                && entry.has_started()
        });
        let ready = earlier.clone().rfind(|entry| entry.was_ready);
        ready.or_else(|| earlier.next_back())
    }

    /// Refuses plain manifests from where the newest revision had a kustomization or a chart.
    pub fn check_form(&self, source: &SourceInfo) -> Result<(), LostUnit> {
        let was_unit = self
            .revisions
            .last()
            .is_some_and(|it| it.unit_places == source.places);
        match was_unit && !source.has_units && !source.places.is_empty() {
            true => Err(LostUnit(source.places.join(", "))),
            false => Ok(()),
        }
    }

    /// Grows with each new revision, rollback and retry. Only a restore or a lost record lowers it.
    pub fn sequence(&self) -> (u32, u64) {
        let returns = self.revisions.iter().map(|entry| u64::from(entry.returns));
        let newest = self.revisions.last().map_or(0, |entry| entry.revision);
        (newest, returns.sum())
    }

    pub fn chunks(&self) -> BTreeSet<u32> {
        let chunks = self.revisions.iter().flat_map(|entry| &entry.chunks);
        chunks.copied().collect()
    }

    /// The lowest numbers that no revision uses. Reusing them lets a role name every chunk, and
    /// overwrites what a killed process left.
    pub fn free_chunks(&self, count: usize) -> Vec<u32> {
        let used = self.chunks();
        let free = (0..).filter(|number| !used.contains(number));
        free.take(count).collect()
    }

    /// The Namespace and number of each Secret that holds copies.
    pub fn copies(&self) -> BTreeSet<(String, u32)> {
        let copies = self.revisions.iter().flat_map(|entry| &entry.copies);
        copies
            .flat_map(|(namespace, numbers)| numbers.iter().map(|it| (namespace.clone(), *it)))
            .collect()
    }

    /// As [`Self::free_chunks`], for the copies in one Namespace.
    pub fn free_copies(&self, namespace: &str, count: usize) -> Vec<u32> {
        let entries = self.revisions.iter();
        let used = BTreeSet::from_iter(entries.filter_map(|it| it.copies.get(namespace)).flatten());
        let free = (0..).filter(|number| !used.contains(number));
        free.take(count).collect()
    }

    /// Keeps the newest `limit` revisions, the last that was ready and the one in force, or with 0 only the newest.
    pub(super) fn trim(&mut self, limit: usize) {
        let newest = |is_it: &dyn Fn(&HistoryEntry) -> bool| {
            let found = self.revisions.iter().rfind(|it| limit > 0 && is_it(it));
            found.map(|entry| entry.revision)
        };
        let last_ready = newest(&|entry| entry.was_ready && !entry.rejected);
        let in_force = newest(&|entry| Some(&*entry.hash) == self.in_force_instead());
        let oldest = self.revisions.iter().nth_back(limit.saturating_sub(1));
        let oldest = oldest.map_or(0, |entry| entry.revision);
        let kept = [last_ready, in_force];
        self.revisions
            .retain(|entry| entry.revision >= oldest || kept.contains(&Some(entry.revision)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_cause_is_another_failure_and_another_number_is_not() {
        let failures = |why: &str| [(Key::parse("Secret/a/b").unwrap(), why.to_owned())].into();
        let entry = HistoryEntry {
            failures: failures("10.0.0.1:443 refused: it is being terminated"),
            ..HistoryEntry::default()
        };
        assert!(entry.has_failures(&failures("10.0.0.2:443 refused: it is being terminated")));
        assert!(!entry.has_failures(&failures("10.0.0.1:443 refused: it is forbidden")));
        assert!(!entry.has_failures(&BTreeMap::new()));
    }
}
