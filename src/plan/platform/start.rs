//! Which sets have to wait for their turn, and for which sets a run has to wait.

use std::collections::BTreeSet;

use super::order::SetOrder;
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

/// The sets that have to be ready: for one of `unbegun` to start, or for a set that they followed to go.
pub fn awaited<'a>(
    order: &SetOrder,
    unbegun: impl Iterator<Item = &'a str>,
    record: &PlatformRecord,
) -> BTreeSet<String> {
    let mut awaited =
        BTreeSet::from_iter(unbegun.flat_map(|it| order.all_needs(it)).map(String::from));
    awaited.extend(
        record
            .leaving()
            .flat_map(|(name, _)| record.dependants(name))
            .cloned(),
    );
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
            let order = record
                .staying()
                .map(|(name, it)| (name.clone(), it.needs.clone()));
            let found = awaited(&order.collect(), unbegun.split_whitespace(), &record);
            assert_eq!(found.iter().join(" "), expected, "{sets} / {unbegun}");
        }
    }
}
