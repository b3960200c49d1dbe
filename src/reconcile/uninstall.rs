//! Removes a whole set, its record last, so that a run that stops halfway can be repeated.

use super::{Engine, PassError, guard::Guard, record, survey::Survey};
use crate::{
    cluster::{Lease, Propagation},
    object::{Api, Key, Live},
    plan::{
        State,
        prune::{self, Fate},
    },
};

impl Engine {
    /// Nothing may be desired. With `keep_objects`, only our marks go.
    pub async fn uninstall(&self, keep_objects: bool) -> Result<(), PassError> {
        let result = self.until_answered(async || self.try_uninstall(keep_objects).await).await;
        self.ledger.lock().aborted = result.as_ref().err().map(ToString::to_string);
        result
    }

    async fn try_uninstall(&self, keep_objects: bool) -> Result<(), PassError> {
        let Survey { record, .. } = self.survey(true).await?;
        let (owner, guard) = (&self.config.owner, Guard::new(self));
        let (mut home, mut orphans): (Vec<_>, Vec<_>) =
            self.orphans().into_iter().partition(|(live, _)| live.key == owner.namespace_key());
        for (live, fate) in orphans.iter_mut().chain(&mut home) {
            if keep_objects || prune::is_system_namespace(&live.key) {
                *fate = Fate::Release;
            }
        }
        self.dispose_of(orphans, &guard).await;

        let mut notes = Vec::new();
        let is_blind = !self.unseen_kinds(&record, &mut notes).await.is_empty();
        let stays = |state: State| !state.is_write() && state != State::Deleting;
        let remains =
            is_blind || self.restraint().is_some() || self.ledger.lock().outcomes().any(|outcome| stays(outcome.state));
        if remains {
            notes.push(format!("{} stays, because the set is not empty; run --uninstall again", owner.record_key()));
            self.dispose_of(home.into_iter().filter(|(_, fate)| *fate != Fate::Release).collect(), &guard).await;
        } else {
            let lease = self.read_own(&Lease::api(), &owner.lease_key()).await.unwrap_or_default();
            let stored = self.read_own(&record::api(), &owner.record_key()).await?;
            if stored.is_none() && self.ledger.lock().orphans.is_empty() && home.is_empty() {
                notes.push(format!("there is no set {} in the Namespace {}", owner.name, owner.namespace));
            }
            lease.iter().chain(&stored).for_each(|live| guard.deleted(&live.uid));
            // Only now may the record's Namespace go. If it holds anything else it stays, unmarked.
            self.ledger.lock().is_record_going = true;
            self.dispose_of(home.iter().map(|(live, fate)| (live.clone(), home_fate(fate))).collect(), &guard).await;
            let is_held = self.ledger.lock().outcomes().any(|outcome| stays(outcome.state));
            if is_held {
                self.dispose_of(home.into_iter().map(|(live, _)| (live, Fate::Release)).collect(), &guard).await;
            }
            for (api, key) in [(Lease::api(), owner.lease_key()), (record::api(), owner.record_key())] {
                if [&lease, &stored].into_iter().flatten().any(|live| live.key == key)
                    && let Some(live) = self.read_own(&api, &key).await?
                {
                    let deleted = self.cluster.delete(&api, &live, Propagation::Background).await;
                    deleted.map_err(PassError::during("delete the set's record"))?;
                }
            }
        }
        self.ledger.lock().notes = notes;
        Ok(())
    }

    async fn read_own(&self, api: &Api, key: &Key) -> Result<Option<Live>, PassError> {
        let object = self.cluster.get(api, key).await.map_err(PassError::during("read the set's record"))?;
        Ok(object.map(|object| Live::new(&api.kind, &object)))
    }
}

fn home_fate(fate: &Fate) -> Fate {
    if *fate == Fate::Release { Fate::Release } else { Fate::Delete }
}
