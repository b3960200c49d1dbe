//! Decides whether a pass adds a revision to the set's history.

use std::collections::HashMap;

use super::{DesiredSet, Observed, Provenance};
use crate::{
    health,
    inventory::{Changes, Record},
    object::Health,
};

/// `came_during_rollback` says that a pod got this bundle after a rollback began. Even if it is the bundle that was
/// rolled back to, it then begins a new revision, which ends the rollback. A one-off run with that bundle, or a
/// replica that never had another, leaves the rollback in force.
pub fn is_due(record: &Record, desired: &DesiredSet, came_during_rollback: bool) -> bool {
    let (Some(hash), Provenance::Source(_)) = (desired.hash(), desired.provenance()) else {
        return false;
    };
    let (hash, history) = (hash.to_string(), &record.history);
    history.current().is_none_or(|current| {
        current.hash != hash || (came_during_rollback && history.rollback.is_some())
    })
}

/// The workloads that the set has for as long as this revision is current.
pub fn count_workloads(desired: &DesiredSet) -> usize {
    desired
        .ordinary()
        .filter(|(key, _)| health::is_workload(&key.kind()))
        .count()
}

pub fn changes(observed: &Observed, desired: &DesiredSet) -> Changes {
    let live = HashMap::<_, _>::from_iter(observed.owned.iter().map(|live| (&live.key, live)));
    let mut changes = Changes::default();
    for (key, object) in desired.ordinary() {
        match live.get(key) {
            Some(live) if live.has_applied(object) => {}
            Some(_) => changes.changed.add(key),
            None => changes.added.add(key),
        }
    }
    let owned = observed.owned.iter();
    for live in owned.filter(|it| !desired.wants(&it.key) && it.hook_run.is_none()) {
        changes.removed.add(&live.key);
    }
    changes
}

/// Whether the set is healthy before the pass writes. That is the only verdict on a revision whose
/// one-off run did not wait.
pub fn finds_set_ready(observed: &Observed, desired: &DesiredSet) -> bool {
    let is_applied = observed
        .record
        .history
        .current()
        .is_some_and(|it| it.applied);
    let are_ready = observed.owned.iter().all(|live| match &live.health {
        Some(Health::Ready) => true,
        Some(Health::Failed(_)) => false,
        _ => !health::is_awaited_kind(&live.key.kind(), desired.health()),
    });
    is_applied && are_ready && observed.unlisted.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{inventory::played, plan::testing};

    #[test]
    fn only_another_hash_or_a_source_that_has_gone_back_is_a_new_revision() {
        let desired = testing::desired([]);
        let hash = desired.hash().unwrap().to_string();
        let with = |steps: &str| played(&steps.replace('H', &hash), 10);
        let from_before_history = Record {
            applied_hash: Some(hash.clone()),
            ..Record::default()
        };
        for (record, came_during_rollback, expected) in [
            (Record::default(), false, true),
            (from_before_history, false, true),
            (with("H"), true, false),
            (with("H b"), false, true),
            (with("H b <1"), false, false),
            (with("H b <1"), true, true),
        ] {
            let is_due = is_due(&record, &desired, came_during_rollback);
            assert_eq!(is_due, expected, "{record:?}");
        }
    }
}
