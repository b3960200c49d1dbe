//! Finds out whether an autoscaler sets a workload's replica count.

use serde_json::Value;

use super::writer::Destination;
use crate::{
    cluster::{ApiError, Detail, Query},
    object::apis,
    plan::update,
    reconcile::Context,
};

/// Whether an HPA, in the bundle or on the cluster, targets this object.
pub async fn is_autoscaled(context: &Context, to: &Destination<'_>) -> Result<bool, ApiError> {
    let key = to.input.key;
    if key.namespace().is_none() {
        return Ok(false);
    }
    let api = apis::horizontal_pod_autoscalers();
    let targets_it = |autoscaler: &Value| update::is_scaled_by(key, autoscaler);
    let mut found = context
        .desired()
        .wanted_of(&api.kind, key.namespace())
        .any(|(_, autoscaler)| targets_it(&autoscaler.value()));
    if !found {
        let query = Query::all(&api, key.namespace(), Detail::Whole);
        to.cluster
            .list_each(&query, |autoscaler| found |= targets_it(&autoscaler))
            .await?;
    }
    Ok(found)
}
