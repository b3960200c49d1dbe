//! One pass's part in the guard that counts deletions over time.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use crate::{
    inventory::{RecentDeletions, Record, Tally},
    object::Key,
    plan::{
        Hold,
        prune::{PruneAction, mass_deletion::MassDeletion},
    },
    reconcile::{Context, PassError, record_store::RecordStore},
};

#[derive(Default)]
pub struct DeletionWindow {
    /// `None` until the orphans are checked, and for a set that counts each pass by itself.
    recent: Mutex<Option<RecentDeletions>>,
    /// The group of each orphan that counts.
    groups: HashMap<Key, String>,
    /// The orphans that are about to be deleted.
    announced: Mutex<BTreeSet<Key>>,
}

impl DeletionWindow {
    /// Holds the deletions of the groups that have lost too much. `size` is that of the set.
    /// A pass that has not seen every orphan lifts no hold.
    pub fn restrict<'a>(
        context: &Context,
        actions: impl Iterator<Item = (&'a Key, &'a mut PruneAction)>,
        size: usize,
        has_seen_all: bool,
    ) -> Self {
        let (policy, records) = (&context.config.policy, context.records());
        let verifier = context.config.verifier.as_ref();
        let Some(verifier) = verifier.filter(|_| policy.kind.counts_deletions_over_time()) else {
            return Self::default();
        };
        let mut recent = RecentDeletions::default();
        let mut groups = HashMap::new();
        if !policy.allow.many {
            recent = records
                .read(|record| record.deletions.clone())
                .unwrap_or_default();
            let counted = Vec::from_iter(
                actions.filter_map(|(key, action)| Some((verifier.group(key)?, key, action))),
            );
            let mut pending = Tally::new();
            for (group, _, action) in &counted {
                *pending.entry(group.clone()).or_default() +=
                    usize::from(**action == PruneAction::Delete);
            }
            let MassDeletion { count, size, held } =
                MassDeletion::judge(&recent, minute(), &pending, size);
            for (group, key, action) in counted {
                if *action == PruneAction::Delete && held.contains(&group) {
                    *action = Hold::Many { count, size }.into();
                }
                groups.insert(key.clone(), group);
            }
            if has_seen_all {
                recent.held.clear();
            }
            recent.held.extend(held);
        }
        Self {
            recent: Mutex::new(Some(recent)),
            groups,
            announced: Mutex::default(),
        }
    }

    /// Counts a deletion in the record before it is made, so that a crash cannot reset the count.
    /// The end of the pass takes back those that were not made.
    pub async fn announce(&self, records: &RecordStore<'_>, key: &Key) -> Result<(), PassError> {
        if !self.groups.contains_key(key) {
            return Ok(());
        }
        self.announced.lock().insert(key.clone());
        let count = |record: &mut Record| {
            record.deletions = self.recent().unwrap_or_default();
            for key in &*self.announced.lock() {
                record.deletions.add(minute(), self.groups[key].clone());
            }
        };
        records.edit(count).await
    }

    pub fn note_deleted(&self, key: &Key) {
        self.announced.lock().remove(key);
        if let Some((recent, group)) = self.recent.lock().as_mut().zip(self.groups.get(key)) {
            recent.add(minute(), group.clone());
        }
    }

    /// What the record is to hold.
    pub fn recent(&self) -> Option<RecentDeletions> {
        self.recent.lock().clone()
    }
}

fn minute() -> i64 {
    Timestamp::now().as_second() / 60
}
