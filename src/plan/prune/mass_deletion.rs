//! The guard on mass deletion for a set whose objects come and go one by one.

use std::collections::BTreeSet;

use super::{Deletions, FEW};
use crate::inventory::{RecentDeletions, Tally};

#[derive(Debug, PartialEq, Eq)]
pub struct MassDeletion {
    /// Deleted lately or about to be, and the set's size before that.
    pub count: usize,
    pub size: usize,
    pub held: BTreeSet<String>,
}

impl MassDeletion {
    /// `pending` has a group for each orphan, and counts those that this pass would delete. `size` is the set's now.
    pub fn judge(recent: &RecentDeletions, minute: i64, pending: &Tally, size: usize) -> Self {
        let deleted = recent.until(minute);
        let total = |tally: &Tally| tally.values().sum::<usize>();
        let facts = Deletions {
            count: total(&deleted) + total(pending),
            size: total(&deleted) + size,
        };
        let is_held = |(group, count): &(&String, &usize)| {
            let has_lost_many = **count + deleted.get(*group).unwrap_or(&0) > FEW;
            recent.held.contains(*group)
                || (**count > 0 && has_lost_many && facts.is_mass_deletion())
        };
        Self {
            count: facts.count,
            size: facts.size,
            held: pending
                .iter()
                .filter(is_held)
                .map(|(group, _)| group.clone())
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deletions_count_for_ten_minutes_and_hold_only_groups_that_lost_many() {
        for (deleted, minutes_ago, was_held, pending, size, expected) in [
            (49, 0, false, &[("a", 1)][..], 51, ""),
            (50, 0, false, &[("a", 1), ("b", 5)], 50, "a"),
            (50, 10, false, &[("a", 1), ("b", 6)], 50, "a b"),
            (50, 11, false, &[("a", 1)], 50, ""),
            (50, 99, true, &[("a", 1)], 50, "a"),
            (50, 0, true, &[("a", 0)], 50, "a"),
            (50, 0, true, &[], 50, ""),
            (200, 0, false, &[("a", 1)], 9000, "a"),
            (0, 0, false, &[("a", 5)], 5, ""),
        ] {
            let mut recent = RecentDeletions::default();
            (0..deleted).for_each(|_| recent.add(100 - minutes_ago, "a".into()));
            recent.held.extend(was_held.then(|| "a".into()));
            let pending = Tally::from_iter(
                pending
                    .iter()
                    .map(|(group, count)| (group.to_string(), *count)),
            );
            let held = MassDeletion::judge(&recent, 100, &pending, size).held;
            assert_eq!(
                Vec::from_iter(held).join(" "),
                expected,
                "{deleted} {minutes_ago} {pending:?}"
            );
        }
    }
}
