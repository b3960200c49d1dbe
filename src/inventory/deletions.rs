//! What a link has deleted lately. Its sources go one by one, so no single pass sees a mass deletion.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

const WINDOW_MINUTES: i64 = 10;

/// A number of objects for each group, which is mostly a Namespace.
pub type Tally = BTreeMap<String, usize>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecentDeletions {
    /// By the minute of Unix time.
    minutes: BTreeMap<i64, Tally>,
    /// The groups whose deletions are held. Time does not lift that.
    pub held: BTreeSet<String>,
}

impl RecentDeletions {
    pub fn until(&self, minute: i64) -> Tally {
        let mut sum = Tally::new();
        let recent = self.minutes.range(minute - WINDOW_MINUTES..);
        for (group, count) in recent.flat_map(|(_, tally)| tally) {
            *sum.entry(group.clone()).or_default() += count;
        }
        sum
    }

    /// Only this drops old minutes, so that the record is not written at rest.
    pub fn add(&mut self, minute: i64, group: String) {
        self.minutes
            .retain(|earlier, _| *earlier >= minute - WINDOW_MINUTES);
        let tally = self.minutes.entry(minute).or_default();
        *tally.entry(group).or_default() += 1;
    }
}
