//! What a link asks of its engines.

use std::sync::Arc;

use crate::{
    cluster::ApiError,
    object::{Key, Kind, Object},
    plan::{Outcome, State, Wording},
    reconcile::{DesiredChange, Engine},
    report::one_line,
};

pub trait EngineAccess {
    /// Returns the object, or the equal one that the engine keeps instead.
    fn upsert(&self, object: Arc<Object>) -> Arc<Object>;
    fn remove(&self, key: &Key);
    /// Whether the last pass could not do its work.
    fn is_stuck(&self) -> bool;
    /// Whether RBAC is refusing a request.
    fn is_refused(&self) -> bool;
    /// A kind that cannot be watched, and why.
    fn failed_list(&self) -> Option<(Kind, ApiError)>;
    /// The errors of the last pass, and a line for each chosen object that is failing or held.
    fn troubles(&self, is_chosen: impl Fn(&Key, State) -> bool) -> Vec<String>;
}

impl EngineAccess for Engine {
    fn upsert(&self, object: Arc<Object>) -> Arc<Object> {
        let _ = self.desire(DesiredChange::Insert(object.clone()));
        self.desired(|desired| desired.get(&object.key).cloned())
            .unwrap_or(object)
    }

    fn remove(&self, key: &Key) {
        let _ = self.desire(DesiredChange::Remove(key.clone()));
    }

    fn is_stuck(&self) -> bool {
        !self.errors().is_empty()
    }

    fn is_refused(&self) -> bool {
        let is_denied = |_: &Key, outcome: &Outcome| {
            let failure = outcome.reason.as_ref().and_then(|reason| reason.failure());
            failure.is_some_and(|failure| failure.denied)
        };
        !self.outcomes(is_denied).is_empty()
    }

    fn failed_list(&self) -> Option<(Kind, ApiError)> {
        let (kind, _, error) = self.cache().failed_lists().into_iter().next()?;
        Some((kind, error))
    }

    fn troubles(&self, is_chosen: impl Fn(&Key, State) -> bool) -> Vec<String> {
        let troubled = self.outcomes(|key, &Outcome { state, .. }| {
            let is_trouble = state.is_failure() || state == State::Held;
            is_trouble && is_chosen(key, state)
        });
        let lines = troubled.into_iter().map(|(key, outcome)| {
            let why = outcome.explanation(Wording::TargetSpec).unwrap_or_default();
            format!("{} {key}: {why}", outcome.state)
        });
        self.errors()
            .into_iter()
            .chain(lines)
            .map(|line| one_line(&line))
            .collect()
    }
}
