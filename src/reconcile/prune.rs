//! Deletes orphans: objects that are provably ours and no longer desired.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, stream};

use super::{
    Engine, Mode,
    guard::Guard,
    ledger::{Ledger, LiveFingerprint},
};
use crate::{
    cluster::{ApiError, Cause, Propagation},
    diff,
    object::{Key, Live},
    plan::{
        Outcome, Stage, State,
        prune::{self, Hold, PruneAction, PruneFacts},
        update,
    },
};

const ATTEMPTS: usize = 8;

pub(super) type Orphan = (Arc<Live>, PruneAction);

impl Engine {
    /// All that is provably ours, in the kinds that could be listed.
    pub(super) fn members(&self) -> Vec<Arc<Live>> {
        let (all, ledger) = (self.cache.all(), self.ledger.lock());
        // One stored object may be served under two groups. It is a member under the key that the bundle uses.
        let wanted: HashSet<_> = all
            .iter()
            .filter(|live| ledger.wants(&live.key))
            .map(|live| &live.uid)
            .collect();
        let is_alias = |live: &Live| wanted.contains(&live.uid) && !ledger.wants(&live.key);
        all.iter()
            .filter(|live| self.config.owner.owns(live) && !is_alias(live))
            .cloned()
            .collect()
    }

    /// Each with the action that its metadata gives it.
    pub(super) fn orphans(&self) -> Vec<Orphan> {
        let orphans = self
            .members()
            .into_iter()
            .filter(|live| !may_be_wanted(&self.ledger.lock(), &live.key));
        orphans
            .map(|live| (live.clone(), self.action(&live)))
            .collect()
    }

    fn action(&self, live: &Live) -> PruneAction {
        let ledger = self.ledger.lock();
        let home = (!ledger.is_record_going).then_some(&*self.config.owner.namespace);
        prune::action(
            live,
            home,
            ledger
                .slots
                .get(&live.key)
                .map(|slot| &slot.object.directives),
        )
    }

    pub(super) async fn prune(&self, circumstances: &mut PruneFacts) {
        let mut orphans = self.orphans();
        self.verify_orphans(&mut orphans).await;
        circumstances.count = orphans
            .iter()
            .filter(|(_, action)| *action == PruneAction::Delete)
            .count();
        for (live, action) in &mut orphans {
            match (&action, circumstances.hold(&self.config.policy, &live.key)) {
                (PruneAction::Delete, Some(hold))
                | (PruneAction::Release, Some(hold @ Hold::EmptyPipe(_))) => *action = hold.into(),
                (PruneAction::Release, Some(_)) if circumstances.unsettled => {
                    *action = Hold::Unsettled.into()
                }
                _ => {}
            }
        }
        self.forget_former_orphans(&orphans);
        self.prune_in_order(orphans, &Guard::new(self)).await;
    }

    /// Drops from the report what has stopped being an orphan without our doing.
    pub(super) fn forget_former_orphans(&self, orphans: &[Orphan]) {
        let current: HashSet<_> = orphans.iter().map(|(live, _)| &live.key).collect();
        let is_history =
            |outcome: &Outcome| outcome.state.is_write() && self.config.mode != Mode::Forever;
        self.ledger
            .lock()
            .orphans
            .retain(|key, (outcome, _)| current.contains(key) || is_history(outcome));
    }

    async fn verify_orphans(&self, orphans: &mut [Orphan]) {
        let Some(verifier) = &self.config.verifier else {
            return;
        };
        let doomed = orphans
            .iter_mut()
            .filter(|(_, action)| *action == PruneAction::Delete);
        let (candidates, actions): (Vec<_>, Vec<_>) = doomed
            .filter_map(|(live, action)| {
                Some(((self.cache.api(&live.key.kind())?, live.clone()), action))
            })
            .unzip();
        if !candidates.is_empty() {
            actions
                .into_iter()
                .zip(verifier.verify(&candidates).await)
                .for_each(|(action, verified)| *action = verified);
        }
    }

    /// How to delete, where the object's children are to go too.
    pub(super) fn propagation(&self) -> Propagation {
        if self.config.policy.mirrors {
            Propagation::Immediate
        } else {
            Propagation::Background
        }
    }

    /// In the reverse order of writing, so that each guard knows what has really gone before.
    pub(super) async fn prune_in_order(&self, orphans: Vec<Orphan>, guard: &Guard<'_>) {
        let services = orphans
            .iter()
            .filter(|(live, _)| live.key.kind_str() == "APIService.apiregistration.k8s.io");
        let aggregated: HashSet<_> = services
            .filter_map(|(live, _)| Some(live.key.name().split_once('.')?.1.to_owned()))
            .collect();
        let mut stages = BTreeMap::<Stage, Vec<Orphan>>::new();
        for orphan in orphans {
            let key = &orphan.0.key;
            let stage = if aggregated.contains(key.kind().group()) {
                Stage::Aggregated
            } else {
                Stage::of(key)
            };
            stages.entry(stage).or_default().push(orphan);
        }
        let dispose = async |(live, action): Orphan| {
            let outcome = match (action, self.write_blocked()) {
                (PruneAction::Stay(outcome), _) | (_, Some(outcome)) => Some(outcome),
                (action, None) => self
                    .dispose(&live, action == PruneAction::Release, guard)
                    .await
                    .unwrap_or_else(|error| Some(error.into())),
            };
            if live.terminating {
                guard.deleted(&live.uid);
            }
            self.settle_orphan(&live, outcome);
        };
        for orphans in stages.into_values().rev() {
            stream::iter(orphans)
                .for_each_concurrent(self.cluster.concurrency(), &dispose)
                .await;
        }
    }

    /// Decides again on a fresh read, and acts on that very version. `None` if it is no orphan after all.
    async fn dispose(
        &self,
        listed: &Live,
        only_release: bool,
        guard: &Guard<'_>,
    ) -> Result<Option<Outcome>, ApiError> {
        let Some(api) = self.cache.api(&listed.key.kind()) else {
            return Ok(None);
        };
        let mut attempt = 1;
        loop {
            let found = self
                .cluster
                .get(&api, &listed.key)
                .await?
                .map(|object| (Live::new(&api.kind, &object), object));
            let Some((live, object)) = found.filter(|(live, _)| live.uid == listed.uid) else {
                self.cache.forget(listed);
                guard.deleted(&listed.uid);
                return Ok(None);
            };
            if !self.config.owner.owns(&live) || may_be_wanted(&self.ledger.lock(), &live.key) {
                return Ok(None);
            }
            let cluster = self.cluster.redacting(&object);
            let action = match self.action(&live) {
                PruneAction::Stay(outcome) if outcome.state == State::Protected => {
                    PruneAction::Stay(outcome)
                }
                _ if only_release => PruneAction::Release,
                PruneAction::Delete
                    if live.protectable && self.is_protected_by_namespace(&live.key).await? =>
                {
                    PruneAction::Stay(update::protection(false))
                }
                PruneAction::Delete => guard
                    .before_deletion(&live, &object)
                    .await
                    .map_or(PruneAction::Delete, PruneAction::from),
                action => action,
            };
            let result = match (action, self.write_blocked()) {
                (PruneAction::Stay(outcome), _) | (_, Some(outcome)) => return Ok(Some(outcome)),
                (PruneAction::Release, _) => {
                    let released = cluster
                        .edit(&api, &live.key, "", &object, &prune::released(&object))
                        .await;
                    released.map(|_| {
                        State::Released.because("it stays on the cluster without our marks")
                    })
                }
                (PruneAction::Delete, _) => cluster
                    .delete(&api, &live, self.propagation())
                    .await
                    .map(|_| {
                        guard.deleted(&live.uid);
                        let diff = self
                            .is_preview()
                            .then(|| diff::unified(&live.key, &object, &serde_json::Value::Null));
                        Outcome {
                            diff: diff.flatten(),
                            ..State::Deleted.into()
                        }
                    }),
            };
            match result {
                Err(error) if error.cause == Cause::Conflict && attempt < ATTEMPTS => attempt += 1,
                result => return result.inspect(|_| self.cache.forget(&live)).map(Some),
            }
        }
    }

    fn settle_orphan(&self, live: &Live, outcome: Option<Outcome>) {
        let key: &Key = &live.key;
        let mut ledger = self.ledger.lock();
        let Some(outcome) = outcome else {
            return drop(ledger.orphans.remove(key));
        };
        let known = ledger.orphans.get(key).map(|(known, _)| known);
        if known.is_some_and(|known| known.state == State::Deleted)
            && outcome.state == State::Deleting
        {
            return;
        }
        let is_news = known != Some(&outcome) || outcome.state.is_write();
        ledger
            .orphans
            .insert(key.clone(), (outcome.clone(), LiveFingerprint::of(live)));
        drop(ledger);
        if is_news {
            self.announce(key, &outcome);
        }
    }
}

/// If discovery has lost a kind since it was listed, its scope is unknown, and so are the keys of its manifests.
fn may_be_wanted(ledger: &Ledger, key: &Key) -> bool {
    ledger.wants(key) || ledger.catalog.preferred(&key.kind()).is_none()
}
