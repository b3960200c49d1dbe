//! What a write would do, as far as the server's dry runs can tell.

use serde_json::Value;

use super::write::{Attempt, version};
use crate::{
    cluster::{ApiError, Cause},
    diff,
    object::Key,
    plan::{
        Outcome, Stage, State,
        update::{ApplyInput, Update},
    },
};

impl Attempt<'_> {
    pub async fn preview(&self, live: &Value, update: &Update) -> Result<Value, ApiError> {
        let (cluster, key) = (self.cluster.dry_run(), self.subject.key);
        let mut body = update.prelude.without_dependents(&update.body, live);
        body["metadata"]["resourceVersion"] = version(live).into();
        let mut applied = cluster.apply(self.api, key, &body).await?;
        if update.prelude.edited == *live {
            return Ok(applied);
        }
        update.prelude.simulate(&mut applied, &update.body);
        cluster.edit(self.api, key, "", live, &applied).await
    }

    /// In a preview, a refusal may only mean that an earlier write of the same pass is not real.
    pub fn tolerate_in_preview(
        &self,
        error: ApiError,
        found: Option<Value>,
    ) -> Result<Outcome, ApiError> {
        let ledger = self.engine.ledger.lock();
        let would_write = |key: &Key| ledger.state(key).is_some_and(State::is_write);
        let is_redefined = ledger
            .providers
            .definition(&self.api.kind)
            .is_some_and(|definition| would_write(&definition.key));
        let is_named = |key: &Key| {
            error.message.contains(&format!("\"{}\"", key.name()))
                || error.message.contains(&format!("name {} ", key.name()))
        };
        let lacks_new_object = matches!(error.cause, Cause::NotFound | Cause::Forbidden)
            && error.message.contains("found")
            && ledger.slots.keys().any(|key| {
                Stage::of(key) < Stage::of(self.subject.key) && would_write(key) && is_named(key)
            });
        let lacks_home = error.cause == Cause::NotFound
            && self.subject.key.namespace() == Some(&self.subject.owner.namespace);
        let why = match () {
            () if error.is_transient() => return Err(error),
            () if lacks_new_object || lacks_home => &error.message,
            () if is_redefined => "its CRD changes first",
            () => return Err(error),
        };
        let state = if found.is_some() {
            State::Changed
        } else {
            State::Created
        };
        Ok(unchecked(
            self.subject,
            state,
            &found.unwrap_or_default(),
            why,
        ))
    }
}

/// The preview of a write that the server cannot check until earlier writes are real.
pub(super) fn unchecked(subject: ApplyInput, state: State, live: &Value, why: &str) -> Outcome {
    let body = subject.creation();
    let diff = diff::unified(subject.key, &diff::projection(live, &body), &body);
    Outcome {
        diff,
        ..state.because(format!("not checked by the server: {why}"))
    }
}
