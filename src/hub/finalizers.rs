//! Removes a target's finalizers from hub objects once it no longer waits for their copies.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::time::sleep;

use super::{
    Hub,
    api::{self, DeletionPolicy, SyncTarget, SyncTargetStatus},
    has_finalizer, set_finalizer,
};
use crate::{
    cluster::{ApiError, Cause, Detail, Query},
    object::Live,
};

/// Time for a link to see that it must stop adding finalizers.
const GRACE: Duration = Duration::from_secs(1);
const TARGET_FINALIZER: &str = "syncpod.dev/free-finalizers";

/// `status.finalized` is widened before a link may add a finalizer, and narrowed only after a sweep.
pub(super) async fn keep_finalizers(hub: &Hub, target: &SyncTarget) -> Result<(), ApiError> {
    let waits = target.deletion_policy() == DeletionPolicy::Wait && !target.deleting;
    let wanted: Vec<_> = target
        .spec
        .resources
        .iter()
        .filter(|_| waits)
        .map(|rule| rule.resource.clone())
        .collect();
    let is_held = target
        .finalizers
        .iter()
        .any(|name| name == TARGET_FINALIZER);
    if target.spec_error.is_some() && !target.deleting
        || wanted == target.status.finalized && is_held != wanted.is_empty()
    {
        return Ok(());
    }
    let hold = async |held| {
        let object = hub
            .cluster
            .get(&api::targets(), &target.key)
            .await?
            .filter(|object| object["metadata"]["uid"] == *target.uid);
        let Some(object) = object.filter(|object| has_finalizer(object, TARGET_FINALIZER) != held)
        else {
            return Ok(());
        };
        set_finalizer(
            &hub.cluster,
            &api::targets(),
            &target.key,
            &object,
            TARGET_FINALIZER,
            held,
        )
        .await
        .map(drop)
    };
    if !wanted.is_empty() {
        hold(true).await?;
    }
    let dropped: Vec<_> = target
        .status
        .finalized
        .iter()
        .filter(|resource| !wanted.contains(resource))
        .collect();
    if !dropped.is_empty() {
        sleep(GRACE).await;
    }
    // After another edit the link may be adding them again. The next tick starts over.
    let is_edited = || {
        hub.target(target.name())
            .is_none_or(|now| now.generation != target.generation)
    };
    for resource in dropped {
        while !is_edited() && sweep(hub, resource, &target.finalizer()).await? {}
    }
    if is_edited() {
        return Ok(());
    }
    if wanted != target.status.finalized {
        hub.report(
            "sync-finalizers",
            target,
            &SyncTargetStatus {
                finalized: wanted.clone(),
                ..SyncTargetStatus::default()
            },
        )
        .await?;
    }
    if wanted.is_empty() {
        hold(false).await
    } else {
        Ok(())
    }
}

/// Takes the finalizer off every object of a resource. Returns whether it found any.
async fn sweep(hub: &Hub, resource: &str, finalizer: &str) -> Result<bool, ApiError> {
    hub.cluster.check_ready().await?;
    let catalog = hub.cluster.catalog().await?;
    let Some(api) = catalog.resource(resource).first() else {
        let is_down = catalog
            .down()
            .iter()
            .any(|group| resource.ends_with(group.as_str()));
        return if is_down {
            Err(ApiError::new(
                Cause::Busy,
                format!("the API of {resource} is unavailable"),
            ))
        } else {
            Ok(false)
        };
    };
    let mut held = Vec::new();
    let each = |object: Value| held.extend(has_finalizer(&object, finalizer).then_some(object));
    hub.cluster
        .list_each(&Query::all(api, None, Detail::Metadata), each)
        .await?;
    let free = async |object: &Value| match set_finalizer(
        &hub.cluster,
        api,
        &Live::new(&api.kind, object).key,
        object,
        finalizer,
        false,
    )
    .await
    {
        Err(error) if !matches!(error.cause, Cause::NotFound | Cause::Conflict) => Err(error),
        _ => Ok(()),
    };
    stream::iter(&held)
        .map(Ok)
        .try_for_each_concurrent(8, free)
        .await?;
    Ok(!held.is_empty())
}
