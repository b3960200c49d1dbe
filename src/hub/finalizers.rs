//! Removes a target's finalizers from hub objects once the target no longer waits for their copies.
//!
//! `status.finalized` lists the resources that may carry the finalizer. A resource is added before
//! a link may use the finalizer on it, and removed only after a sweep has found none. While the
//! list is not empty, a finalizer on the target itself keeps the list from being deleted.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::time::sleep;

use super::{
    api::{self, SyncTarget, SyncTargetStatus},
    requests::{has_finalizer, set_finalizer},
    state::Hub,
};
use crate::{
    cluster::{ApiError, Cause, Detail, Query},
    object::{Key, Live, pod::items},
};

/// Time for a link to see that it must stop adding finalizers.
pub const GRACE: Duration = Duration::from_secs(1);
const TARGET_FINALIZER: &str = "syncpod.dev/free-finalizers";

#[derive(Debug, thiserror::Error)]
pub enum FinalizerError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the API of {0} is unavailable")]
    Unavailable(String),
}

impl FinalizerError {
    /// Whether someone else changed or deleted the object first.
    pub fn is_lost_race(&self) -> bool {
        matches!(self, Self::Api(error) if matches!(error.cause, Cause::Conflict | Cause::NotFound))
    }
}

/// What `status.finalized` should become. `None` if there is nothing to do.
fn wanted_resources(target: &SyncTarget) -> Option<Vec<String>> {
    if target.spec_error.is_some() && !target.deleting {
        return None;
    }
    let waits = target.waits_for_copies() && !target.deleting;
    let rules = target.spec.resources.iter().filter(|_| waits);
    let wanted = Vec::from_iter(rules.map(|rule| rule.resource.clone()));
    let needs_finalizer = !wanted.is_empty();
    let has_finalizer = target.finalizers.iter().any(|it| it == TARGET_FINALIZER);
    let is_settled = wanted == target.status.finalized && has_finalizer == needs_finalizer;
    (!is_settled).then_some(wanted)
}

pub async fn reconcile(hub: &Hub, target: &SyncTarget) -> Result<(), FinalizerError> {
    let Some(wanted) = wanted_resources(target) else {
        return Ok(());
    };
    if !wanted.is_empty() {
        set_target_finalizer(hub, target, true).await?;
    }
    let finalized = &target.status.finalized;
    let dropped: Vec<_> = finalized
        .iter()
        .filter(|resource| !wanted.contains(resource))
        .collect();
    if !dropped.is_empty() {
        sleep(GRACE).await;
    }
    // After another edit of the spec, the link may be adding finalizers again. Stop, and let the
    // next tick start over from the new spec.
    let is_edited = || {
        hub.target(target.name())
            .is_none_or(|now| now.generation != target.generation)
    };
    for resource in dropped {
        while !is_edited() && sweep(hub, resource, |_, name| name == target.finalizer()).await? {}
    }
    if is_edited() {
        return Ok(());
    }
    if wanted != *finalized {
        let status = SyncTargetStatus {
            finalized: wanted.clone(),
            ..SyncTargetStatus::default()
        };
        hub.apply_status("sync-finalizers", target, &status).await?;
    }
    if wanted.is_empty() {
        set_target_finalizer(hub, target, false).await?;
    }
    Ok(())
}

async fn set_target_finalizer(
    hub: &Hub,
    target: &SyncTarget,
    present: bool,
) -> Result<(), ApiError> {
    let (cluster, api, key) = (&hub.cluster, api::targets(), &target.key);
    if let Some(object) = cluster.get(&api, key).await?
        && object["metadata"]["uid"] == *target.uid
        && has_finalizer(&object, TARGET_FINALIZER) != present
    {
        set_finalizer(cluster, &api, &object, TARGET_FINALIZER, present).await?;
    }
    Ok(())
}

/// Removes from every object of a resource the finalizers that `is_stale` picks by the object's
/// Namespace and their name. Returns whether there were any.
pub async fn sweep(
    hub: &Hub,
    resource: &str,
    is_stale: impl Fn(&str, &str) -> bool,
) -> Result<bool, FinalizerError> {
    hub.cluster.check_ready().await?;
    let catalog = hub.cluster.catalog().await?;
    let Some(api) = catalog.resource(resource).first() else {
        if catalog
            .down()
            .iter()
            .any(|group| resource.ends_with(group.as_str()))
        {
            return Err(FinalizerError::Unavailable(resource.into()));
        }
        return Ok(false);
    };
    let mut found = Vec::new();
    let stale = |object: &Value| {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
        let names = items(&object["metadata"]["finalizers"]).filter_map(Value::as_str);
        Vec::from_iter(
            names
                .filter(|name| is_stale(namespace, name))
                .map(String::from),
        )
    };
    let collect = |object: Value| {
        found.extend((!stale(&object).is_empty()).then(|| Live::new(&api.kind, &object).key))
    };
    hub.cluster
        .list_each(&Query::all(api, None, Detail::Metadata), collect)
        .await?;
    // The whole object is read, so that its Secret values can be masked if a webhook's refusal quotes them.
    let remove = async |key: &Key| {
        let removal = async {
            let mut object = hub.cluster.get(api, key).await?.unwrap_or_default();
            for name in stale(&object) {
                object = set_finalizer(&hub.cluster, api, &object, &name, false).await?;
            }
            Ok::<_, FinalizerError>(())
        };
        match removal.await {
            Err(error) if !error.is_lost_race() => Err(error),
            _ => Ok(()),
        }
    };
    stream::iter(&found)
        .map(Ok)
        .try_for_each_concurrent(8, remove)
        .await?;
    Ok(!found.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn resources_are_finalized_only_while_the_target_waits_for_copies() {
        let spec = |policy| json!({"deletionPolicy": policy, "resources": [{"resource": "a"}]});
        let malformed = json!({"objectSelector": {"matchLabels": {"a": "no spaces"}}});
        let a = || vec!["a".to_owned()];
        for (case, spec, finalized, has_finalizer, deleting, expected) in [
            ("new", spec("Wait"), vec![], false, false, Some(a())),
            ("settled", spec("Wait"), a(), true, false, None),
            (
                "finalizer removed",
                spec("Wait"),
                a(),
                false,
                false,
                Some(a()),
            ),
            ("deleted", spec("Wait"), a(), true, true, Some(vec![])),
            (
                "stops waiting",
                spec("Orphan"),
                a(),
                true,
                false,
                Some(vec![]),
            ),
            (
                "never waited",
                spec("Background"),
                vec![],
                false,
                false,
                None,
            ),
            ("malformed", malformed.clone(), a(), true, false, None),
            (
                "malformed and deleted",
                malformed,
                a(),
                true,
                true,
                Some(vec![]),
            ),
        ] {
            let mut target = SyncTarget::for_test("east", &spec);
            target.status.finalized = finalized;
            target
                .finalizers
                .extend(has_finalizer.then(|| TARGET_FINALIZER.into()));
            target.deleting = deleting;
            assert_eq!(wanted_resources(&target), expected, "{case}");
        }
    }
}
