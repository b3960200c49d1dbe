//! Objects that cannot be updated, and have to be deleted and created again.

use serde_json::Value;
use tokio::time::Instant;

use super::{Engine, guard::Guard, write::Attempt};
use crate::{
    cluster::{ApiError, Backoff, Cause, Cluster, Propagation, poll_until},
    diff,
    object::{Api, Key, Live, marks},
    plan::{Outcome, State, prune::Hold, update},
};

const DELETION_POLL: Backoff = Backoff::millis(20, 1000);
const FIELDS_SHOWN: usize = 5;
const QUOTE_BYTES: usize = 200;

impl Attempt<'_> {
    pub async fn recreate(
        &mut self,
        value: &Value,
        live: &Live,
        mut body: Value,
    ) -> Result<Outcome, ApiError> {
        let key = self.subject.key;
        let stays = |why: &dyn std::fmt::Display| {
            State::Failed.because(format!("it cannot be updated, and is not recreated: {why}"))
        };
        if let Some(controller) = live.controller() {
            return Ok(stays(&Hold::controlled_by(controller)));
        }
        body["metadata"]["annotations"]
            .as_object_mut()
            .map(|annotations| annotations.remove(marks::ADOPTED));
        // The server looks for the name only after everything else has passed.
        match self
            .cluster
            .dry_run()
            .create(self.api, key.namespace(), &body)
            .await
        {
            Err(error) if error.cause != Cause::AlreadyExists => {
                return Ok(Outcome {
                    transient: error.is_transient(),
                    ..stays(&format!("its replacement was refused: {error}"))
                });
            }
            _ => {}
        }
        let keeps_pods = key.kind_str() == "StatefulSet.apps";
        if let Some(hold) = Guard::new(self.engine)
            .before_recreation(live, value, keeps_pods)
            .await
        {
            return Ok(Outcome {
                release: Outcome::from(hold.clone()).release,
                ..stays(&hold)
            });
        }
        let outcome = State::Recreated.because("an immutable field changed");
        if self.engine.is_preview() {
            return Ok(Outcome {
                diff: diff::unified(key, &diff::projection(value, &body), &body),
                ..outcome
            });
        }
        let propagation = if keeps_pods {
            Propagation::Orphan
        } else {
            self.engine.propagation()
        };
        if self
            .cluster
            .delete(self.api, live, propagation)
            .await?
            .is_some()
            && !self.engine.await_gone(self.api, live).await?
        {
            return Ok(State::Failed
                .because("it was deleted for recreation, but its finalizers have yet to run"));
        }
        let created = self.apply(body, Cluster::IF_ABSENT).await?;
        Ok(self.conclude(outcome, value, created))
    }
}

impl Engine {
    /// Whether a deleted object went within the timeout.
    pub(super) async fn await_gone(&self, api: &Api, live: &Live) -> Result<bool, ApiError> {
        let deadline = Instant::now() + self.config.timeout;
        let gone = poll_until(DELETION_POLL, deadline, async || {
            let found = self.cluster.get(api, &live.key).await?;
            let is_gone = found.is_none_or(|found| found["metadata"]["uid"] != *live.uid);
            Ok::<_, ApiError>(is_gone.then_some(()))
        });
        Ok(gone.await?.is_some())
    }
}

/// The outcome when an immutable field changes and the object may not be recreated.
pub(super) fn refusal(key: &Key, error: &ApiError, live: &Value, body: &Value) -> Outcome {
    let mut parts = vec![without_long_quote(&error.message)];
    // For a StatefulSet, Job, Pod or claim, the server names no single field.
    let is_vague = [" spec: ", " spec.template: "]
        .iter()
        .any(|field| error.message.contains(field));
    let mut fields = diff::changed_in_spec(live, body);
    fields.truncate(FIELDS_SHOWN);
    if is_vague && !fields.is_empty() {
        parts.push(format!("the manifest differs in {}", fields.join(", ")));
    }
    parts.push(match update::holds_data(key) {
        true => "an object of this kind is never recreated, so replace it by hand".into(),
        false => format!(
            "to have it deleted and created again, mark it {}: \"true\"",
            marks::RECREATE.name()
        ),
    });
    State::Failed.because(parts.join("; "))
}

/// The server quotes the value that it refuses, which may be a whole pod template.
fn without_long_quote(message: &str) -> String {
    const OPENING: &str = "Invalid value: ";
    let shortened = || {
        let (head, rest) = message.split_once(OPENING)?;
        let (quote, tail) = rest.rsplit_once("}: ")?;
        (quote.len() > QUOTE_BYTES && !quote.contains(OPENING)).then(|| format!("{head}{tail}"))
    };
    shortened().unwrap_or_else(|| message.into())
}
