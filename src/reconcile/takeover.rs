//! Keeps a set from taking objects that Flux or Argo CD still reconciles.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::{Context, PassError};
use crate::{
    cluster::{ApiError, Cause, Detail, Query, Seen},
    inventory::Claim,
    object::{
        Api, Key, Live, Tool,
        marks::unit::{ActiveUnits, Activity, Unit, UnitKind},
    },
    plan::{State, apply::checksums::Configs, update::ApplyInput},
};

/// Call it before a pass's first write. A preview goes on, and only notes what it has found.
pub async fn check(context: &Context) -> Result<(), PassError> {
    let is_due = context.is_preview() || context.records().writes_take_effect();
    let may_exist = |kind: UnitKind| takes(context, kind.tool()) && api_of(context, kind).is_some();
    if !is_due || !UnitKind::ALL.into_iter().any(may_exist) {
        return Ok(());
    }
    let units = stream::iter(units_met(context).await?).map(|unit| active(context, unit));
    let found = units.buffer_unordered(context.cluster.concurrency());
    let active = ActiveUnits(found.try_concat().await?.into_iter().collect());
    if context.is_preview() {
        context.passes.set_active_units(active);
    } else if !active.is_empty() {
        return Err(PassError::StillReconciled(active));
    }
    Ok(())
}

/// Whether the object may be written only after [`check`].
pub fn needs_check(context: &Context, live: &Live) -> bool {
    live.tool
        .is_some_and(|tool| tool != Tool::Helm && takes(context, tool))
}

fn takes(context: &Context, tool: Tool) -> bool {
    context.config.policy.takes(&Claim::Tool(tool))
}

/// `None` if the cluster does not serve the kind, and an error if it cannot say.
fn api_of(context: &Context, kind: UnitKind) -> Option<Result<Arc<Api>, ApiError>> {
    let kind = kind.kind();
    let is_down = context.desired().catalog().down().contains(kind.group());
    let down = || is_down.then(|| Err(ApiError::group_unavailable(kind.group())));
    context.api_of(&kind).map(Ok).or_else(down)
}

/// The Kustomizations, HelmReleases and Applications that manage the objects which the pass would take.
async fn units_met(context: &Context) -> Result<BTreeSet<Unit>, PassError> {
    let read = async |key: Key| {
        let Some(api) = context.api_of(&key.kind()) else {
            return Ok(Vec::new());
        };
        match context.cluster.get_leniently(&api, &key).await {
            Ok(Some(found)) if would_take(context, &key, &found) => {
                Ok(Vec::from_iter(Unit::all_of(&found)))
            }
            // A preview reports the failure with its object.
            Err(error) if error.cause != Cause::NotServed && !context.is_preview() => {
                Err(PassError::during("see who manages an object")(error))
            }
            _ => Ok(Vec::new()),
        }
    };
    let reads = stream::iter(keys_in_doubt(context)).map(read);
    let units = reads.buffer_unordered(context.cluster.concurrency());
    Ok(units.try_concat().await?.into_iter().collect())
}

/// The desired objects that may be another tool's. Once the set has them all, there are none.
fn keys_in_doubt(context: &Context) -> Vec<Key> {
    let is_applied = context.is_bundle_applied();
    let keys = Vec::from_iter(context.desired().wanted().map(|(key, _)| key.clone()));
    let is_in_doubt = |key: &Key| match context.cache.get(key) {
        Seen::Present(live) => needs_check(context, &live),
        Seen::Unknown(_) => !is_applied,
        Seen::Absent => {
            let state = context.outcomes.state(key);
            let is_done = matches!(state, Some(State::Skipped | State::Finished))
                || context.desired().hook(key).is_some();
            !(is_applied && is_done)
        }
    };
    keys.into_iter().filter(is_in_doubt).collect()
}

fn would_take(context: &Context, key: &Key, found: &Value) -> bool {
    let live = Live::new(&key.kind(), found);
    let Some(object) = context.desired().get(key).cloned() else {
        return false;
    };
    let input = ApplyInput {
        key,
        object: &object,
        owner: &context.config.owner,
        policy: &context.config.policy,
        configs: &Configs::default(),
    };
    let is_protected = live.protected && object.directives.protectable;
    needs_check(context, &live) && !is_protected && input.left_alone(&live).is_none()
}

/// The Flux or Argo CD objects with the unit's name that reconcile, or may. A transient error ends the pass
/// instead.
async fn active(context: &Context, unit: Unit) -> Result<Vec<(Unit, Activity)>, PassError> {
    let with_activity = |found: &Value| {
        let unit = Unit {
            namespace: found["metadata"]["namespace"].as_str().map(Into::into),
            ..unit.clone()
        };
        unit.kind.activity(found).map(|activity| (unit, activity))
    };
    match read(context, &unit).await {
        Ok(found) => Ok(found.iter().filter_map(with_activity).collect()),
        Err(error) if error.is_transient() && !context.is_preview() => Err(PassError::during(
            "see whether the other tool has stopped",
        )(error)),
        Err(error) => Ok(vec![(unit, Activity::Unknown(error.message))]),
    }
}

/// With the process's own rights, since a tenant's account has none on the other tool's objects.
async fn read(context: &Context, unit: &Unit) -> Result<Vec<Value>, ApiError> {
    let Some(api) = api_of(context, unit.kind).transpose()? else {
        return Ok(Vec::new());
    };
    let (cluster, mut found) = (&context.own_cluster, Vec::new());
    let result = if unit.namespace.is_some() {
        let answer = cluster.get_leniently(&api, &unit.key()).await;
        answer.map(|object| found.extend(object))
    } else {
        let query = Query::all(&api, None, Detail::Whole).named(&unit.name);
        let listed = cluster.list_each(&query, |object| found.push(object));
        listed.await.map(drop)
    };
    match result {
        Err(error) if error.cause != Cause::NotServed || !cluster.is_gone(&api.kind).await? => {
            Err(error)
        }
        _ => Ok(found),
    }
}
