//! Which sets have to wait for their turn, and for which sets a run has to wait.

use std::collections::{BTreeMap, BTreeSet};

use super::{needs::Stage, order::SetOrder};
use crate::{
    inventory::{HistoryEntry, PlatformRecord, Record},
    object::Key,
};

/// Whether the set has had its turn with this bundle. It is then repaired whatever becomes of other sets.
pub fn has_begun(record: &Record, hash: &str) -> bool {
    let current = record.history.current_with(hash);
    !record.is_uninstalling && current.is_some_and(|it| it.refusal.is_none())
}

/// What a set runs until its turn. A tenant's revision may have objects that its account was refused,
/// so it is never applied with other rights.
pub fn revision_to_keep<'a>(record: &'a Record, account: Option<&Key>) -> Option<&'a HistoryEntry> {
    let recorded = record
        .member
        .as_ref()
        .and_then(|it| it.service_account.as_ref());
    let may_keep = !record.is_uninstalling && (recorded.is_none() || recorded == account);
    record.history.revisions.last().filter(|_| may_keep)
}

/// Whether all of this bundle has been written, be it ready or not.
pub fn has_applied(record: &Record, hash: &str) -> bool {
    has_begun(record, hash)
        && record
            .history
            .current_with(hash)
            .is_some_and(|it| it.applied)
}

/// The stage that each set has to reach: so that the `unbegun` sets can start, and so that a leaving set which it
/// followed can be removed.
pub fn awaited<'a>(
    order: &'a SetOrder,
    unbegun: impl Iterator<Item = &'a str>,
    record: &PlatformRecord,
) -> BTreeMap<String, Stage> {
    let waiting =
        BTreeSet::from_iter(unbegun.flat_map(|it| order.all_needs(it).into_iter().chain([it])));
    let of_start = waiting.into_iter().flat_map(|it| order.stages(it));
    let of_removal = record
        .leaving()
        .flat_map(|(name, _)| record.dependants(name));
    let mut awaited = BTreeMap::new();
    for (name, stage) in of_start.chain(of_removal.map(|it| (it, Stage::Ready))) {
        let known = awaited.entry(name.clone()).or_insert(stage);
        *known = stage.max(*known);
    }
    awaited
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::{super::testing::record, *};

    #[test]
    fn a_tenants_revision_is_kept_only_under_its_own_account() {
        let account = |name: &str| {
            Key::parse(&format!("ServiceAccount/team/{name}")).filter(|_| !name.is_empty())
        };
        for (recorded, now, is_kept) in [
            ("", "", true),
            ("", "a", true),
            ("a", "a", true),
            ("a", "b", false),
            ("a", "", false),
        ] {
            let mut record = Record::default();
            record.history.revisions.push(HistoryEntry::default());
            record.member.get_or_insert_default().service_account = account(recorded);
            let kept = revision_to_keep(&record, account(now).as_ref());
            assert_eq!(kept.is_some(), is_kept, "{recorded} {now}");
        }
    }

    #[test]
    fn a_run_waits_only_for_sets_that_another_step_needs() {
        for (sets, unbegun, expected) in [
            ("a; b: a; c: b", "", ""),
            ("a; b: a; c: b", "a", ""),
            ("a; b: a; c: b", "c", "a b"),
            ("a; b: a; c", "b c", "a"),
            ("-a; b: a; c", "", "b"),
        ] {
            let record = record(sets);
            let order = SetOrder::recorded(record.staying());
            let found = awaited(&order, unbegun.split_whitespace(), &record);
            assert_eq!(found.keys().join(" "), expected, "{sets} / {unbegun}");
        }
    }
}
