//! A hub and its members. A link joins the hub to one member, fails alone, and does its writing and
//! pruning with the sync pod's engine.

pub mod api;
pub mod bind;
mod finalizers;
mod heartbeat;
mod link;
pub mod overview;
pub mod rules;
mod summary;
mod supervisor;
mod watches;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{Value, json};
pub use supervisor::{ProcessRole, Supervisor};

use self::{api::SyncTarget, watches::Watches};
use crate::{
    cluster::{ApiError, Backoff, Cause, Cluster, Settings},
    object::{Api, Key, Live, apis},
    report::Metrics,
};

const RETRY: Backoff = Backoff::millis(250, 10_000);

pub struct Options {
    /// For Secrets, Leases and records, on the hub and on members.
    pub namespace: String,
    pub hub_id: Option<String>,
    pub inert_hub: bool,
    pub heartbeat_interval: Duration,
    pub heartbeat_timeout: Duration,
    pub cache_sync_timeout: Duration,
    pub namespace_clean_delay: Duration,
    pub interval: Duration,
    /// If not empty, a ceiling on what any target may sync.
    pub allowed_resources: Vec<String>,
    pub exec_plugins: Vec<PathBuf>,
    pub settings: Settings,
    pub metrics: Arc<Metrics>,
}

/// What the links of one process share.
struct Hub {
    cluster: Cluster,
    options: Options,
    /// Known before any link starts.
    id: OnceLock<String>,
    watches: Watches,
    targets: Mutex<BTreeMap<String, Arc<SyncTarget>>>,
}

impl Hub {
    fn id(&self) -> &str {
        self.id.get().map_or("", String::as_str)
    }

    /// Whether a target receives this Namespace.
    fn selects(&self, target: &SyncTarget, namespace: &Value) -> bool {
        rules::namespace_map::may_be_sent(self.id(), &self.options.namespace, namespace)
            && target.selects_namespace(namespace)
    }

    /// The targets that this object of this resource is meant for.
    fn recipients(&self, resource: &str, source: &Live, namespace: &Live) -> Vec<Arc<SyncTarget>> {
        let (object, namespace, mut targets) = (source.value(), namespace.value(), self.targets());
        targets.retain(|target| {
            target.rule(resource).is_some()
                && self.selects(target, &namespace)
                && rules::copy::is_selected(target, source, &object)
        });
        targets
    }

    fn target(&self, name: &str) -> Option<Arc<SyncTarget>> {
        self.targets.lock().get(name).cloned()
    }

    /// Those that are not being deleted.
    fn targets(&self) -> Vec<Arc<SyncTarget>> {
        self.targets
            .lock()
            .values()
            .filter(|target| !target.deleting)
            .cloned()
            .collect()
    }

    /// Applies one writer's part of a target's status.
    async fn report(
        &self,
        manager: &str,
        target: &SyncTarget,
        status: &api::SyncTargetStatus,
    ) -> Result<(), ApiError> {
        let api = api::targets();
        let metadata = json!({"name": target.name(), "uid": target.uid});
        let body = json!({"apiVersion": api.api_version(), "kind": api.kind.name(), "metadata": metadata, "status": status});
        let written = self
            .cluster
            .managed_by(manager)
            .apply_status(&api, &target.key, &body)
            .await?;
        self.watches.note(&api, written);
        Ok(())
    }
}

/// Every target on a hub, for a command that does not watch.
pub async fn read_targets(cluster: &Cluster) -> Result<Vec<Arc<SyncTarget>>, ApiError> {
    let listed = cluster
        .list(&crate::cluster::Query::all(
            &api::targets(),
            None,
            crate::cluster::Detail::Whole,
        ))
        .await;
    let listed = listed.map_err(|error| match error.cause {
        Cause::NotServed => ApiError::new(
            error.cause,
            "this cluster has no SyncTarget kind; start `sync hub` on it first",
        ),
        _ => error,
    })?;
    Ok(listed
        .iter()
        .map(|live| Arc::new(SyncTarget::read(live)))
        .collect())
}

fn namespaces() -> Arc<Api> {
    apis::namespaces()
}

fn definitions() -> Arc<Api> {
    apis::custom_resource_definitions()
}

fn namespace_key(name: &str) -> Key {
    Key::new(&namespaces().kind, None, name)
}

/// A cluster's identity: the UID of its `kube-system`.
async fn cluster_id(cluster: &Cluster) -> Result<String, ApiError> {
    let namespace = cluster
        .get(&namespaces(), &namespace_key("kube-system"))
        .await?
        .unwrap_or_default();
    namespace["metadata"]["uid"]
        .as_str()
        .map(Into::into)
        .ok_or_else(|| ApiError::new(Cause::Busy, "kube-system does not exist yet"))
}

fn has_finalizer(object: &Value, name: &str) -> bool {
    crate::object::pod::items(&object["metadata"]["finalizers"]).any(|finalizer| finalizer == name)
}

/// Adds or removes one finalizer, and returns the object as it then is.
async fn set_finalizer(
    cluster: &Cluster,
    api: &Api,
    key: &Key,
    object: &Value,
    name: &str,
    present: bool,
) -> Result<Value, ApiError> {
    let others = crate::object::pod::items(&object["metadata"]["finalizers"])
        .filter(|finalizer| *finalizer != name)
        .cloned();
    let mut edited = object.clone();
    edited["metadata"]["finalizers"] = others.chain(present.then(|| name.into())).collect();
    cluster
        .managed_by("sync-link")
        .redacting(object)
        .edit(api, key, "", object, &edited)
        .await
}
