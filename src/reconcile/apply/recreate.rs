//! The checks and messages for an object that cannot be updated because a field is immutable.

use serde_json::Value;

use super::writer::Destination;
use crate::{
    cluster::{ApiError, Cause},
    diff,
    object::{Key, Live},
    plan::{Hold, Reason, update},
    reconcile::prune::Guard,
};

const FIELDS_SHOWN: usize = 5;
const QUOTE_BYTES: usize = 200;

/// Whether what the object owns stays while it is recreated.
pub fn keeps_dependents(key: &Key) -> bool {
    key.kind_str() == "StatefulSet.apps"
}

/// Why `found` must not be deleted to make room for `body`, if it must not.
pub async fn objection(
    to: &Destination<'_>,
    guard: &Guard<'_>,
    found: &Value,
    body: &Value,
) -> Option<Reason> {
    let key = to.input.key;
    let live = Live::new(&to.api.kind, found);
    if let Some(controller) = live.controller() {
        return Some(Reason::RecreationHeld(Hold::controlled_by(controller)));
    }
    // The server looks for the name only after everything else has passed.
    match to
        .cluster
        .dry_run()
        .create(to.api, key.namespace(), body)
        .await
    {
        Err(error) if error.cause != Cause::AlreadyExists => {
            Some(Reason::ReplacementRefused(error.into()))
        }
        _ => {
            let hold = guard.before_recreation(&live, found, keeps_dependents(key));
            hold.await.map(Reason::RecreationHeld)
        }
    }
}

/// The reason when an immutable field changes and the object may not be recreated.
pub fn immutable(key: &Key, error: &ApiError, found: &Value, body: &Value) -> Reason {
    // For a StatefulSet, Job, Pod or claim, the server names no single field.
    let is_vague = [" spec: ", " spec.template: "]
        .iter()
        .any(|field| error.message.contains(field));
    let mut fields = diff::changed_in_spec(found, body);
    fields.truncate(if is_vague { FIELDS_SHOWN } else { 0 });
    Reason::Immutable {
        message: without_long_quote(&error.message),
        fields,
        holds_data: update::holds_data(key),
    }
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
