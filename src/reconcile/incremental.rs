//! For an owner whose desired objects come one at a time, from a watch rather than a bundle.

use std::sync::Arc;

use futures::future::LocalBoxFuture;
use serde_json::Value;
use tokio::time::Instant;

use super::{Engine, ledger::ObjectState};
use crate::{
    cluster::{ApiError, Seen},
    object::{Api, Catalog, Key, Kind, Live, Object},
    plan::{Outcome, State, prune::PruneAction},
    report::one_line,
};

/// An orphan, and the API that it was seen through.
pub type PruneCandidate = (Arc<Api>, Arc<Live>);

/// Such an owner cannot promise that what is desired is complete. So before anything is deleted,
/// it is asked to confirm that from the source.
pub trait PruneVerifier: Send + Sync {
    /// One action for each orphan.
    fn verify<'a>(&'a self, orphans: &'a [PruneCandidate]) -> LocalBoxFuture<'a, Vec<PruneAction>>;
}

impl Engine {
    /// The object's key must be the one that it has on the cluster. Returns it, or the equal one that is kept instead.
    pub fn upsert(&self, object: Arc<Object>) -> Arc<Object> {
        let (key, mut ledger) = (object.key.clone(), self.ledger.lock());
        if let Some(slot) = ledger
            .slots
            .get(&key)
            .filter(|slot| slot.object.digest == object.digest)
        {
            return slot.object.clone();
        }
        let mut slot = ObjectState::new(object.clone());
        if ledger.covers(&self.config.owner, &key) {
            slot.retry = Some(Instant::now());
            self.repairs.push(key.clone());
        } else {
            self.request_pass();
        }
        ledger.orphans.remove(&key);
        ledger.slots.insert(key, slot);
        object
    }

    pub fn remove(&self, key: &Key) {
        if self.ledger.lock().slots.remove(key).is_some() {
            self.request_pass();
        }
    }

    /// `None` until the desired version has been tried.
    pub fn outcome(&self, key: &Key) -> Option<Outcome> {
        let ledger = self.ledger.lock();
        match ledger.slots.get(key) {
            Some(slot) => slot.outcome.clone(),
            None => ledger.orphans.get(key).map(|(outcome, _)| outcome.clone()),
        }
    }

    pub fn seen(&self, key: &Key) -> Seen {
        self.cache.get(key)
    }

    pub fn owns(&self, live: &Live) -> bool {
        self.config.owner.owns(live)
    }

    /// Takes in a write that the owner made itself.
    pub fn note(&self, api: &Api, key: &Key, object: Value) {
        self.cache.note(api, key, object);
    }

    /// The object, if the cluster has it as ours. A `None` comes from a live read, made after any
    /// write of it that was under way.
    pub async fn find_ours(&self, api: &Api, key: &Key) -> Result<Option<Arc<Live>>, ApiError> {
        let _turn = self.turns.take(key).await;
        let live = match self.cache.get(key) {
            Seen::Present(live) if self.owns(&live) => Some(live),
            _ => self
                .cluster
                .get(api, key)
                .await?
                .map(|object| Live::new(&api.kind, &object).into()),
        };
        Ok(live.filter(|live| self.owns(live)))
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.ledger.lock().catalog.clone()
    }

    pub fn has_passed(&self) -> bool {
        self.ledger.lock().first_run_done
    }

    /// Whether the last pass could not do its work.
    pub fn is_stuck(&self) -> bool {
        !self.ledger.lock().errors().is_empty()
    }

    /// Whether a write is failing in a way that a loss of rights could explain.
    pub fn is_refused(&self) -> bool {
        let is_refusal = |outcome: &Outcome| {
            outcome
                .reason
                .as_deref()
                .is_some_and(|reason| reason.contains("is forbidden: User"))
        };
        self.ledger.lock().outcomes().any(is_refusal)
    }

    /// A kind that cannot be watched, and why.
    pub fn failed_list(&self) -> Option<(Kind, ApiError)> {
        self.cache
            .failed_lists()
            .into_iter()
            .next()
            .map(|(kind, _, error)| (kind, error))
    }

    /// The errors of the last pass, and a line for each chosen object that is failing or held.
    pub fn troubles(&self, chosen: impl Fn(&Key, State) -> bool) -> Vec<String> {
        let ledger = self.ledger.lock();
        let desired = ledger
            .slots
            .iter()
            .filter_map(|(key, slot)| Some((key, slot.outcome.as_ref()?)));
        let troubled = desired
            .chain(
                ledger
                    .orphans
                    .iter()
                    .map(|(key, (outcome, _))| (key, outcome)),
            )
            .filter(|(key, outcome)| {
                (outcome.state.is_failure() || outcome.state == State::Held)
                    && chosen(key, outcome.state)
            });
        let line = |(key, outcome): (&Key, &Outcome)| {
            format!(
                "{} {key}: {}",
                outcome.state,
                outcome.explanation().unwrap_or_default()
            )
        };
        ledger
            .errors()
            .into_iter()
            .chain(troubled.map(line))
            .map(|line| one_line(&line))
            .collect()
    }
}
