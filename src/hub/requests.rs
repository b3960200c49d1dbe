//! Single reads and writes that several parts of the hub make.

use std::sync::Arc;

use futures::future::try_join_all;
use serde_json::Value;

use super::{
    api::{self, SyncTarget},
    rules::status,
};
use crate::{
    cluster::{ApiError, Cause, Cluster, Detail, Query},
    object::{Api, Digest, Key, Live, apis, fields, pod::items},
};

pub const MANAGER: &str = "sync-link";
/// The annotation in which [`apply_unless_current`] keeps the digest of any object but a CRD.
pub const MANIFEST_DIGEST: &str = "syncpod.dev/manifest-digest";

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(
        "this cluster has no SyncTarget kind; start `sync hub` on it first, or name a set with --name"
    )]
    NoTargetKind,
    #[error("kube-system does not exist yet")]
    NoKubeSystem,
}

pub fn namespace_key(name: &str) -> Key {
    apis::namespaces().key(None, name)
}

/// The key of the CRD for a `plural.group` name.
pub fn definition_key(resource: &str) -> Key {
    apis::custom_resource_definitions().key(None, resource)
}

/// Every target on a hub, for a command that does not watch.
pub async fn read_targets(hub: &Cluster) -> Result<Vec<Arc<SyncTarget>>, RequestError> {
    match hub
        .list(&Query::all(&api::targets(), None, Detail::Whole))
        .await
    {
        Ok(listed) => Ok(listed.iter().map(SyncTarget::read).map(Arc::new).collect()),
        Err(error) if error.cause == Cause::NotServed => Err(RequestError::NoTargetKind),
        Err(error) => Err(error.into()),
    }
}

pub async fn read_namespace(cluster: &Cluster, name: &str) -> Result<Option<Value>, ApiError> {
    cluster.get(&apis::namespaces(), &namespace_key(name)).await
}

/// A cluster's identity: the UID of its `kube-system`.
pub async fn cluster_id(cluster: &Cluster) -> Result<String, RequestError> {
    let namespace = read_namespace(cluster, "kube-system").await?;
    let uid = namespace.and_then(|it| it["metadata"]["uid"].as_str().map(Into::into));
    uid.ok_or(RequestError::NoKubeSystem)
}

/// The verbs that access reviews deny us, throughout the cluster unless a Namespace or a name is given.
pub async fn missing_verbs(
    cluster: &Cluster,
    namespace: Option<&str>,
    api: &Api,
    name: Option<&str>,
    verbs: &[&'static str],
) -> Result<Vec<&'static str>, ApiError> {
    let review = |verb: &&'static str| cluster.can_i(verb, api, namespace, name);
    let answers = try_join_all(verbs.iter().map(review)).await?;
    let denied = verbs.iter().zip(answers).filter(|(_, allowed)| !allowed);
    Ok(denied.map(|(verb, _)| *verb).collect())
}

/// Applies one of the hub's own objects, with its digest under `annotation`. It gets no set's marks,
/// so it is never pruned. Returns the live object.
pub async fn apply_unless_current(
    cluster: &Cluster,
    api: &Api,
    manifest: Value,
    annotation: &str,
) -> Result<Value, ApiError> {
    let live = cluster.get(api, &key_of(api, &manifest)).await?;
    apply_over(cluster, api, manifest, annotation, live).await
}

/// Like [`apply_unless_current`], for a caller that has read `live`. It is a conflict if that object has been deleted since.
pub async fn apply_over(
    cluster: &Cluster,
    api: &Api,
    mut manifest: Value,
    annotation: &str,
    live: Option<Value>,
) -> Result<Value, ApiError> {
    let (key, digest) = (key_of(api, &manifest), Digest::of(&manifest).to_string());
    manifest["metadata"]["annotations"][annotation] = digest.as_str().into();
    if let Some(live) = live {
        let is_current = live["metadata"]["annotations"][annotation] == digest
            && fields::gaps(&manifest, &fields::ours(&live).unwrap_or_default()).is_empty();
        if is_current {
            return Ok(live);
        }
        manifest["metadata"]["uid"] = live["metadata"]["uid"].clone();
    }
    let written = cluster.apply(api, &key, &manifest).await?;
    tracing::info!(object = %key, "installed");
    Ok(written)
}

fn key_of(api: &Api, manifest: &Value) -> Key {
    let metadata = &manifest["metadata"];
    let name = metadata["name"].as_str().unwrap_or_default();
    api.key(metadata["namespace"].as_str(), name)
}

pub fn has_finalizer(object: &Value, name: &str) -> bool {
    items(&object["metadata"]["finalizers"]).any(|finalizer| finalizer == name)
}

/// Adds or removes one finalizer, and returns the object as written.
pub async fn set_finalizer(
    cluster: &Cluster,
    api: &Api,
    object: &Value,
    name: &str,
    present: bool,
) -> Result<Value, ApiError> {
    let others = items(&object["metadata"]["finalizers"])
        .filter(|finalizer| *finalizer != name)
        .cloned();
    let mut edited = object.clone();
    edited["metadata"]["finalizers"] = others.chain(present.then(|| name.into())).collect();
    cluster
        .managed_by(MANAGER)
        .edit(api, &key_of(api, object), "", object, &edited)
        .await
}

/// Writes `from`'s status into `to` if it differs, and then returns the object as written.
pub async fn copy_status(
    cluster: &Cluster,
    api: &Api,
    from: &Value,
    to: &Live,
    same_spec: bool,
) -> Result<Option<Value>, ApiError> {
    let before = to.value();
    // Without a status subresource, writing the status increments the generation. Advancing
    // `observedGeneration` would then cause the next write, without end.
    let status = status::translate(from, &before, same_spec && api.has_status);
    if status::is_same(&status, &before["status"]) {
        return Ok(None);
    }
    let mut after = before.clone();
    after["status"] = status;
    let subresource = if api.has_status { "/status" } else { "" };
    cluster
        .managed_by(MANAGER)
        .edit(api, &to.key, subresource, &before, &after)
        .await
        .map(Some)
}
