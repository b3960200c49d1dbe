//! Removes a whole set, its record last, so that a run that stops halfway can be repeated.

use std::sync::Arc;

use super::{Engine, PassError, guard::Guard, prune::Orphan, record, survey::Survey};
use crate::{
    cluster::{Cause, Lease, Propagation},
    object::{Api, Key, Live},
    plan::{
        State,
        prune::{self, PruneAction},
    },
};

impl Engine {
    /// Nothing may be desired. With `keep_objects`, only our marks go.
    pub async fn uninstall(&self, keep_objects: bool) -> Result<(), PassError> {
        let result = self
            .until_answered(async || self.try_uninstall(keep_objects).await)
            .await;
        self.ledger.lock().aborted = result.as_ref().err().map(ToString::to_string);
        result
    }

    async fn try_uninstall(&self, keep_objects: bool) -> Result<(), PassError> {
        let Survey { record, .. } = self.survey(true).await?;
        let (owner, guard, mut notes) = (&self.config.owner, Guard::new(self), Vec::new());
        let mut members = self.orphans();
        self.forget_former_orphans(&members);
        if self.record().is_none() && members.is_empty() && self.ledger.lock().orphans.is_empty() {
            notes.push(format!(
                "there is no set {} in the Namespace {}",
                owner.name, owner.namespace
            ));
        }
        for (live, action) in &mut members {
            if keep_objects || prune::is_system_namespace(&live.key) {
                *action = PruneAction::Release;
            }
        }
        let home = members
            .extract_if(.., |(live, _)| live.key == owner.namespace_key())
            .next();
        self.prune_in_order(members, &guard).await;

        let sees_all = self.unseen_kinds(&record, &mut notes).await.is_empty();
        let may_finish = || {
            sees_all
                && self.write_blocked().is_none()
                && !self.has_leftovers(&owner.namespace_key())
        };
        if let Some(home) = home {
            match may_finish() {
                true => self.dispose_of_home(home, &guard).await?,
                false if home.1 == PruneAction::Release => {}
                false => self.prune_in_order(vec![home], &guard).await,
            }
        }
        if may_finish()
            && self
                .orphan_state(&owner.namespace_key())
                .is_none_or(has_left)
        {
            for (api, live) in self.bookkeeping().await? {
                let deleted = self
                    .cluster
                    .delete(&api, &live, Propagation::Background)
                    .await;
                deleted.map_err(PassError::during("delete the set's record"))?;
            }
        } else {
            notes.push(format!(
                "{} stays, because the set is not empty; run --uninstall again",
                owner.record_key()
            ));
        }
        self.ledger.lock().notes = notes;
        Ok(())
    }

    /// The record's Namespace goes with the record. If it holds anything else it stays, unmarked.
    async fn dispose_of_home(
        &self,
        (home, action): Orphan,
        guard: &Guard<'_>,
    ) -> Result<(), PassError> {
        if action != PruneAction::Release {
            self.bookkeeping()
                .await?
                .iter()
                .for_each(|(_, live)| guard.deleted(&live.uid));
            self.ledger.lock().is_record_going = true;
            self.prune_in_order(vec![(home.clone(), PruneAction::Delete)], guard)
                .await;
            self.ledger.lock().is_record_going = false;
        }
        if action == PruneAction::Release || self.orphan_state(&home.key) == Some(State::Held) {
            self.prune_in_order(vec![(home, PruneAction::Release)], guard)
                .await;
        }
        Ok(())
    }

    /// The set's Lease and then its record, where they exist.
    async fn bookkeeping(&self) -> Result<Vec<(Arc<Api>, Live)>, PassError> {
        let (owner, mut found) = (&self.config.owner, Vec::new());
        for (api, key) in [
            (Lease::api(), owner.lease_key()),
            (record::api(), owner.record_key()),
        ] {
            let object = match self.cluster.get(&api, &key).await {
                // Who may not read Leases has made none.
                Err(error) if error.cause == Cause::Forbidden && key == owner.lease_key() => None,
                answer => answer.map_err(PassError::during("read the set's record"))?,
            };
            found.extend(object.map(|object| (api.clone(), Live::new(&api.kind, &object))));
        }
        Ok(found)
    }

    fn has_leftovers(&self, except: &Key) -> bool {
        self.ledger
            .lock()
            .orphans
            .iter()
            .any(|(key, (outcome, _))| key != except && !has_left(outcome.state))
    }

    fn orphan_state(&self, key: &Key) -> Option<State> {
        self.ledger
            .lock()
            .orphans
            .get(key)
            .map(|(outcome, _)| outcome.state)
    }
}

fn has_left(state: State) -> bool {
    matches!(state, State::Deleted | State::Deleting | State::Released)
}
