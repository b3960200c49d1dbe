//! The checks and messages for an object that cannot be updated because a field is immutable.

use serde_json::Value;

use super::writer::Destination;
use crate::{
    cluster::{ApiError, Cause, Detail, Query},
    diff,
    object::{Key, Live, apis, controller_fields},
    plan::{
        DataAtRisk, Hold, Reason,
        apply::{replacement, unapplied::IgnoredChange},
        prune::{self, OrphanFacts, PruneAction},
        update,
    },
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
    let (owner, policy) = (to.input.owner, to.input.policy);
    let action = prune::action(&live, OrphanFacts::new(owner, policy, None));
    if policy.kind.recreates_only_prunable() && action != PruneAction::Delete {
        return Some(Reason::RecreationHeld(Hold::MarkedToStay));
    }
    if let Err(reason) = check_replacement(to, found, body).await {
        return Some(reason);
    }
    if let Err(reason) = check_addresses(to, found, body).await {
        return Some(reason);
    }
    let filled = controller_fields::filled_data(key.kind_str(), found, body);
    if let Some(field) = filled.filter(|_| !guard.allows_data_loss(&live)) {
        let at_risk = DataAtRisk::Filled(field.to_string());
        return Some(Reason::RecreationHeld(Hold::Data(at_risk)));
    }
    let hold = guard.before_recreation(&live, found, keeps_dependents(key));
    hold.await.map(Reason::RecreationHeld)
}

/// Passes if no other Service has a cluster IP that `body` names. A dry run does not check that.
async fn check_addresses(to: &Destination<'_>, found: &Value, body: &Value) -> Result<(), Reason> {
    let is_new = |address: &&str| replacement::addresses(found).all(|old| old != *address);
    let wanted = Vec::from_iter(replacement::addresses(body).filter(is_new));
    if to.input.key.kind_str() != "Service" || wanted.is_empty() {
        return Ok(());
    }
    let api = apis::services();
    let mut holder = None;
    let note_holder = |service: Value| {
        if replacement::addresses(&service).any(|address| wanted.contains(&address)) {
            holder = Some(Live::new(&api.kind, &service).key);
        }
    };
    let query = Query::all(&api, None, Detail::Whole);
    let listed = to.cluster.list_each(&query, note_holder).await;
    listed.map_err(|error| Reason::RecreationHeld(Hold::Unchecked(error.into())))?;
    holder.map_or(Ok(()), |holder| Err(Reason::AddressTaken(holder)))
}

/// Passes if the server has no objection to `body` that would outlast `found`.
///
/// The server stops at its first objection. It allocates ports and addresses, validates, calls
/// admission with the quotas last, and only then looks for the name.
async fn check_replacement(
    to: &Destination<'_>,
    found: &Value,
    body: &Value,
) -> Result<(), Reason> {
    let key = to.input.key;
    let cluster = to.cluster.dry_run();
    let mut answer = cluster.create(to.api, key.namespace(), body).await;
    if answer.as_ref().is_err_and(ApiError::is_taken)
        && let Some(rest) = replacement::without_exclusive_values(key, body, found)
    {
        answer = cluster.create(to.api, key.namespace(), &rest).await;
    }
    let error = match answer {
        Err(error) if error.cause != Cause::AlreadyExists => error,
        _ => return Ok(()),
    };
    if let Some(exceeded) = error.exceeded_quota() {
        let query = Query::all(&apis::resource_quotas(), key.namespace(), Detail::Whole);
        let mut quotas = Vec::new();
        let listed = to
            .cluster
            .list_each(&query, |quota| quotas.push(quota))
            .await;
        listed.map_err(|error| Reason::QuotasUnreadable(error.into()))?;
        // OpenShift's cluster quotas refuse in the same words, and are not in this list.
        let is_listed = quotas
            .iter()
            .any(|quota| quota["metadata"]["name"] == exceeded);
        let has_room = |quota: &Value| replacement::fits_quota(to.api, body, found, quota);
        if is_listed && quotas.iter().all(has_room) {
            return Ok(());
        }
    }
    Err(Reason::ReplacementRefused(error.into()))
}

/// The reason when the server would ignore a change and the object may not be recreated.
pub fn ignored(key: &Key, change: IgnoredChange) -> Reason {
    Reason::Immutable {
        message: change.to_string(),
        fields: Vec::new(),
        holds_data: update::holds_data(key),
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
