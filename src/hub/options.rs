//! The settings of `sync hub` and `sync agent`.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{
    RequestError,
    api::{PodAccess, RecordName},
    requests::cluster_id,
};
use crate::{
    cluster::{Backoff, Cluster, Settings},
    report::Metrics,
};

pub const RETRY: Backoff = Backoff::millis(250, 10_000);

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
    /// If not empty, no target may sync any other resource.
    pub allowed_resources: Vec<String>,
    /// The pod access that this process allows. A target's `spec.podAccess` must name it too.
    pub allowed_pod_access: Vec<PodAccess>,
    /// The only records that a rollout may pin. `None` leaves that to the rights on each member.
    pub allowed_pins: Option<Vec<RecordName>>,
    pub exec_plugins: Vec<PathBuf>,
    pub settings: Settings,
    pub metrics: Arc<Metrics>,
}

impl Options {
    pub async fn read_hub_id(&self, hub: &Cluster) -> Result<String, RequestError> {
        match &self.hub_id {
            Some(id) => Ok(id.clone()),
            None => cluster_id(hub).await,
        }
    }

    pub fn allows_pin(&self, record: &RecordName) -> bool {
        let allowed = self.allowed_pins.as_ref();
        allowed.is_none_or(|records| records.contains(record))
    }

    pub fn allows_resource(&self, resource: &str) -> bool {
        self.allowed_resources.is_empty()
            || self.allowed_resources.iter().any(|name| name == resource)
    }
}

pub enum ProcessRole {
    /// Runs the links of all push targets, and keeps every target's health, finalizers and summaries.
    Hub,
    /// Runs the link of one pull target, from inside its member.
    Agent {
        target: String,
        uid: Option<String>,
        member: Cluster,
    },
}
