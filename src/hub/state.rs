//! What the links and controllers of one process share.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use serde_json::Value;
use tokio::sync::watch;

use super::{
    Options,
    api::{self, SyncTarget, SyncTargetStatus},
    pod_access::{call_router::CallRouter, slots::StreamSlots},
    rules::{copy, namespace_map},
    watches::Watches,
};
use crate::{
    cluster::{ApiError, Cluster, Reflector},
    object::Live,
};

/// By name.
pub type Targets = BTreeMap<String, Arc<SyncTarget>>;

pub struct Hub {
    pub cluster: Cluster,
    pub options: Options,
    pub watches: Watches,
    pub call_router: CallRouter,
    pub streams: StreamSlots,
    /// Set before any link starts.
    id: OnceLock<String>,
    targets: watch::Sender<Targets>,
}

impl Hub {
    pub fn new(cluster: Cluster, options: Options) -> Self {
        Self {
            watches: Watches::new(cluster.clone()),
            cluster,
            options,
            call_router: CallRouter::default(),
            streams: StreamSlots::default(),
            id: OnceLock::new(),
            targets: watch::Sender::default(),
        }
    }

    pub fn id(&self) -> &str {
        self.id.get().map_or("", String::as_str)
    }

    /// Only the first call has an effect.
    pub fn set_id(&self, id: String) {
        self.id.get_or_init(|| id);
    }

    /// Parses the targets that have changed. Every task that watches targets calls this before it
    /// reads them, since any of those tasks may be the first to wake.
    pub fn refresh_targets(&self, reflector: &Reflector) {
        self.targets.send_if_modified(|targets| {
            let mut known = std::mem::take(targets);
            let mut has_changed = false;
            for live in reflector.all() {
                let name = live.key.name();
                let same = known
                    .remove(name)
                    .filter(|it| it.version == live.resource_version);
                has_changed |= same.is_none();
                let target = same.unwrap_or_else(|| SyncTarget::read(&live).into());
                targets.insert(name.into(), target);
            }
            has_changed || !known.is_empty()
        });
    }

    /// Is marked as changed whenever a target is created, written or deleted.
    pub fn target_changes(&self) -> watch::Receiver<Targets> {
        self.targets.subscribe()
    }

    /// Also finds a target that is being deleted.
    pub fn target(&self, name: &str) -> Option<Arc<SyncTarget>> {
        self.targets.borrow().get(name).cloned()
    }

    /// Includes the targets that are being deleted.
    pub fn target_names(&self) -> Vec<String> {
        self.targets.borrow().keys().cloned().collect()
    }

    /// The targets that are not being deleted.
    pub fn targets(&self) -> Vec<Arc<SyncTarget>> {
        self.targets
            .borrow()
            .values()
            .filter(|target| !target.deleting)
            .cloned()
            .collect()
    }

    /// Whether a target receives this Namespace.
    pub fn selects(&self, target: &SyncTarget, namespace: &Value) -> bool {
        namespace_map::may_be_sent(self.id(), &self.options.namespace, namespace)
            && target.receives(namespace)
    }

    /// The targets that receive this object.
    pub fn recipients(
        &self,
        resource: &str,
        source: &Live,
        namespace: &Value,
    ) -> Vec<Arc<SyncTarget>> {
        let object = source.value();
        let mut targets = self.targets();
        targets.retain(|target| {
            target.rule(resource).is_some()
                && self.selects(target, namespace)
                && copy::is_selected(target, source, &object)
        });
        targets
    }

    /// Applies one field manager's part of a target's status.
    pub async fn apply_status(
        &self,
        manager: &str,
        target: &SyncTarget,
        status: &SyncTargetStatus,
    ) -> Result<(), ApiError> {
        let api = api::targets();
        let body = api::body::target_status(target, status);
        let written = self
            .cluster
            .managed_by(manager)
            .apply_status(&api, &target.key, &body)
            .await?;
        self.watches.note(&api, written);
        Ok(())
    }
}
