//! Says what a write would do, as far as the server's dry runs can tell.

use serde_json::Value;

use super::writer::{Destination, Writer, Written};
use crate::{
    cluster::{ApiError, Cause, Cluster, Propagation},
    diff,
    object::{Key, Object},
    plan::{
        NotPreviewed, Outcome, Reason, Stage, State,
        apply::estimate,
        update::{ApplyInput, Update},
    },
    reconcile::Context,
};

/// Sends the writes as dry runs, and gives each outcome a diff.
pub struct PreviewWriter<'a>(pub &'a Context);

impl Writer for PreviewWriter<'_> {
    async fn create(
        &mut self,
        to: &Destination<'_>,
        outcome: Outcome,
    ) -> Result<Written, ApiError> {
        let created = to.apply(to.input.creation(), Cluster::IF_ABSENT).await?;
        // An object that an earlier step would have created early is absent, but nobody deleted it.
        let outcome = if outcome.drift.is_some() {
            State::Created.into()
        } else {
            outcome
        };
        Ok(with_diff(to.input.key, outcome, &Value::Null, &created))
    }

    async fn update(
        &mut self,
        to: &Destination<'_>,
        found: &Value,
        update: &Update,
    ) -> Result<Written, ApiError> {
        if self.0.is_known_read_only() {
            let updated = estimate::applied(&update.pre_apply.edited, &update.body);
            let mut outcome = update.outcome.clone();
            if outcome.reason.is_none() {
                outcome = outcome.because(Reason::NotPreviewed(NotPreviewed::ReadOnly));
            }
            return Ok(with_diff(to.input.key, outcome, found, &updated));
        }
        let updated = to.dry_run(found, update).await?;
        Ok(with_diff(
            to.input.key,
            update.outcome.clone(),
            found,
            &updated,
        ))
    }

    async fn replace(
        &mut self,
        to: &Destination<'_>,
        found: &Value,
        body: Value,
        _: Propagation,
    ) -> Result<Written, ApiError> {
        let outcome = State::Recreated.because(Reason::ImmutableFieldChanged);
        Ok(with_diff(
            to.input.key,
            outcome,
            &diff::projection(found, &body),
            &body,
        ))
    }

    fn refused(&self, to: &Destination, error: ApiError, found: Option<&Value>) -> Outcome {
        match self.tolerate(to, &error) {
            // As for a Namespace that another set owns: only our fields would be written.
            Some(NotPreviewed::ReadOnly) if found.is_some() => {
                State::Changed.because(Reason::NotPreviewed(NotPreviewed::ReadOnly))
            }
            Some(why) => not_previewed(to.input, found, why),
            None => error.into(),
        }
    }
}

impl PreviewWriter<'_> {
    /// Why this refusal is no failure, if it is none. It may only show that the pass's earlier writes were dry
    /// runs.
    fn tolerate(&self, to: &Destination, error: &ApiError) -> Option<NotPreviewed> {
        if error.is_transient() {
            return None;
        }
        if error.is_rbac_denial() && self.0.is_known_read_only() {
            return Some(NotPreviewed::ReadOnly);
        }
        if error.names_dropped_version() || error.may_blame_other_version() {
            return Some(NotPreviewed::StaleManagedFields);
        }
        let ApplyInput {
            key, object, owner, ..
        } = to.input;
        let desired = self.0.desired.read();
        let would_write = |key: &Key| self.0.outcomes.is_written(key);
        let is_missing = |earlier: &Key| {
            Stage::of(earlier) < Stage::of(key)
                && would_write(earlier)
                && (names_as_missing(error, earlier)
                    || is_refused_for_policy(error, object, earlier))
        };
        let lacks_record_namespace =
            error.cause == Cause::NotFound && key.namespace() == Some(&owner.namespace);
        let awaits_other_set = desired.claims.as_ref().is_some_and(|claims| {
            let namespace = key.namespace().filter(|_| error.lacks_namespace());
            namespace.is_some_and(|name| claims.provides_namespace(name))
                || (claims.of_others(owner))
                    .any(|it| Stage::of(it) < Stage::of(key) && names_as_missing(error, it))
        });
        if lacks_record_namespace
            || awaits_other_set
            || desired.all().any(|(key, _)| is_missing(key))
        {
            return Some(NotPreviewed::NeedsEarlierWrite(error.message.clone()));
        }
        let definition = desired.providers().definition(&to.api.kind)?;
        would_write(&definition.key).then_some(NotPreviewed::DefinitionChanges)
    }
}

/// Admission plugins have no field for the object that they miss, so this reads the server's words.
fn names_as_missing(error: &ApiError, key: &Key) -> bool {
    let name = key.name();
    let says = |words: &str| error.message.contains(words);
    let is_named = || says(&format!("\"{name}\"")) || says(&format!("name {name} "));
    let is_not_found = matches!(error.cause, Cause::NotFound | Cause::Forbidden) && says("found");
    is_not_found && is_named()
}

/// Until a policy exists, binding it takes the right to read parameters of every kind.
fn is_refused_for_policy(error: &ApiError, binding: &Object, policy: &Key) -> bool {
    policy.kind().name().ends_with("AdmissionPolicy")
        && error.message.contains("spec.paramRef: Forbidden")
        && binding.value()["spec"]["policyName"] == policy.name()
}

fn with_diff(key: &Key, mut outcome: Outcome, before: &Value, after: &Value) -> Written {
    outcome.diff = diff::unified(key, before, after);
    if outcome.diff.is_none() && outcome.reason.is_none() {
        outcome = outcome.because(Reason::OnlyMarksChange);
    }
    Written {
        outcome,
        live: None,
    }
}

/// The preview of a write that the server cannot check until earlier writes are real.
pub fn not_previewed(input: ApplyInput, found: Option<&Value>, why: NotPreviewed) -> Outcome {
    let body = input.creation();
    let (state, before) = match found {
        Some(found) => (State::Changed, diff::projection(found, &body)),
        None => (State::Created, Value::Null),
    };
    Outcome {
        diff: diff::unified(input.key, &before, &body),
        ..state.because(Reason::NotPreviewed(why))
    }
}
