//! Keeps the record covering all that may be ours: wider before the writes, narrower after the deletes.

use std::collections::BTreeSet;

use super::{Engine, PassError};
use crate::{
    inventory::Record,
    object::Kind,
    plan::{State, Unserved, prune::PruneFacts},
};

impl Engine {
    /// If this fails, what the record already covers is still synced.
    pub(super) async fn widen(&self, known: &Record, circumstances: PruneFacts) {
        let needed = self.coverage_of_desired();
        // Orphans that a failed list hides may yet turn out to be many.
        let is_blind = self
            .cache
            .failed_lists()
            .iter()
            .any(|(kind, _, error)| error.is_transient() && known.kinds.contains(kind));
        let size = self
            .size_to_remember(circumstances)
            .or(is_blind.then_some(circumstances.size));
        let result = self.edit_record(|record| {
            for wider in [known, &needed] {
                record.kinds.extend(wider.kinds.iter().cloned());
                record.namespaces.extend(wider.namespaces.iter().cloned());
            }
            if circumstances.record_lost {
                record.jobs.extend(known.jobs.clone());
            }
            record.size_before = size.or(record.size_before);
        });
        let result = result.await;
        self.ledger.lock().record_error = result.err();
    }

    pub(super) async fn narrow(
        &self,
        known: &Record,
        circumstances: PruneFacts,
        notes: &mut Vec<String>,
    ) {
        let (owner, mut needed) = (&self.config.owner, self.coverage_of_desired());
        for live in self.members().iter().filter(|live| !live.terminating) {
            needed.cover(owner, &live.key);
        }
        let unseen = self.unseen_kinds(known, notes).await;
        if !unseen.is_empty() || circumstances.unsettled {
            needed.namespaces.extend(known.namespaces.iter().cloned());
        }
        needed.kinds.extend(
            if circumstances.unsettled {
                &known.kinds
            } else {
                &unseen
            }
            .iter()
            .cloned(),
        );

        let applied = {
            let ledger = self.ledger.lock();
            if ledger.record_error.is_some() {
                return;
            }
            ledger.hash.filter(|_| {
                !ledger.has_failures()
                    && ledger
                        .slots
                        .values()
                        .all(|slot| slot.state() != Some(State::Pending))
            })
        };
        let result = self.edit_record(|record| {
            // Whatever was added since the survey is not ours to drop.
            record
                .kinds
                .retain(|kind| needed.kinds.contains(kind) || !known.kinds.contains(kind));
            record.namespaces.retain(|name| {
                needed.namespaces.contains(name) || !known.namespaces.contains(name)
            });
            record
                .jobs
                .retain(|key, _| circumstances.unsettled || self.ledger.lock().wants(key));
            record.size_before = self
                .size_to_remember(circumstances)
                .or(record.size_before.filter(|_| !unseen.is_empty()));
            record.applied_hash = applied
                .map(|hash| hash.to_string())
                .or(record.applied_hash.take());
        });
        let result: Result<(), PassError> = result.await;
        self.ledger.lock().record_error = result.err();
    }

    /// The kinds that may hold objects of ours that we could not see.
    pub(super) async fn unseen_kinds(
        &self,
        known: &Record,
        notes: &mut Vec<String>,
    ) -> BTreeSet<Kind> {
        let mut unseen = BTreeSet::new();
        for (kind, namespace, error) in self.cache.failed_lists() {
            let place = namespace
                .map(|name| format!(" in {name}"))
                .unwrap_or_default();
            notes.push(format!(
                "{kind} cannot be listed{place}, so it is not pruned: {error}"
            ));
            unseen.insert(kind);
        }
        for kind in known
            .kinds
            .iter()
            .filter(|kind| self.cache.api(kind).is_none())
        {
            let is_down = self.ledger.lock().catalog.down().contains(kind.group());
            if is_down || !self.cluster.is_gone(kind).await.unwrap_or(false) {
                notes.push(format!(
                    "the API of {kind} is unavailable, so it is not pruned"
                ));
                unseen.insert(kind.clone());
            }
        }
        unseen
    }

    fn coverage_of_desired(&self) -> Record {
        let (ledger, mut record) = (self.ledger.lock(), Record::default());
        record.kinds.extend(
            self.config
                .standing_kinds
                .iter()
                .map(|(api, _)| api.kind.clone()),
        );
        for (key, slot) in ledger.wanted() {
            if ledger.api(&slot.object).is_some()
                || ledger.providers.unserved(&slot.object) != Unserved::GiveUp
            {
                record.cover(&self.config.owner, key);
            }
        }
        record
    }

    fn size_to_remember(&self, circumstances: PruneFacts) -> Option<usize> {
        (circumstances.is_mass_deletion() && !self.config.policy.allow.many)
            .then_some(circumstances.size)
    }
}
