//! Keeps a resource from passing its bundle's webhook unseen. Under `failurePolicy: Ignore` the API
//! server takes the write while the webhook is down, so only the Service's endpoints tell.

use std::{collections::HashMap, time::Duration};

use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use crate::{
    cluster::{ApiError, Cache, Cause, Cluster, Detail, Query, Seen},
    object::{Health, Key, apis},
    plan::{Outcome, Reason, RequestFailure, State, webhooks},
    reconcile::config::SharedDesiredSet,
};

/// One answer serves the resources that are written side by side.
const FRESH: Duration = Duration::from_millis(500);
/// For kube-proxy, or the API server's own resolver, to learn of a first endpoint.
const PROPAGATION: Duration = Duration::from_millis(500);

/// When each Service was last asked, and whether it was up.
#[derive(Default)]
pub struct WebhookServers(Mutex<HashMap<Key, (Instant, bool)>>);

impl WebhookServers {
    /// The outcome for a resource whose webhooks these Services serve, if it must not be written yet.
    pub async fn objection(
        &self,
        desired: &SharedDesiredSet,
        cache: &Cache,
        cluster: &Cluster,
        services: Vec<Key>,
    ) -> Option<Outcome> {
        for service in services {
            match self.is_up(desired, cache, cluster, &service).await {
                Ok(true) => {}
                Ok(false) => {
                    let failure = RequestFailure::webhook_down(&service);
                    return Some(State::Failed.because(Reason::RequestFailed(failure)));
                }
                Err(error) => return Some(error.into()),
            }
        }
        None
    }

    async fn is_up(
        &self,
        desired: &SharedDesiredSet,
        cache: &Cache,
        cluster: &Cluster,
        service: &Key,
    ) -> Result<bool, ApiError> {
        let mut asked = self.0.lock().await;
        let last = asked.get(service).copied();
        if let Some((_, is_up)) = last.filter(|(time, _)| time.elapsed() < FRESH) {
            return Ok(is_up);
        }
        let is_up = match has_endpoint(cluster, service).await {
            Err(error) if error.cause == Cause::Forbidden => {
                are_workloads_ready(desired, cache, service)
            }
            answer => answer?,
        };
        if is_up && last.is_some_and(|(_, was_up)| !was_up) {
            sleep(PROPAGATION).await;
        }
        asked.insert(service.clone(), (Instant::now(), is_up));
        Ok(is_up)
    }
}

async fn has_endpoint(cluster: &Cluster, service: &Key) -> Result<bool, ApiError> {
    let slices = Query::all(&apis::endpoint_slices(), service.namespace(), Detail::Whole)
        .labelled(format!("kubernetes.io/service-name={}", service.name()));
    let mut is_up = false;
    let look = |slice: Value| is_up |= webhooks::has_ready_endpoint(&slice);
    cluster.list_each(&slices, look).await?;
    if is_up {
        return Ok(true);
    }
    let found = cluster.get(&apis::services(), service).await?;
    Ok(found.is_some_and(|it| it["spec"]["type"] == "ExternalName"))
}

/// Without the right to read endpoints, the bundle's workloads behind the Service stand in for them.
fn are_workloads_ready(desired: &SharedDesiredSet, cache: &Cache, service: &Key) -> bool {
    let desired = desired.read();
    let Some(manifest) = desired.get(service).map(|it| it.value()) else {
        return true;
    };
    let kinds = ["Deployment.apps", "DaemonSet.apps", "StatefulSet.apps"].map(Into::into);
    let workloads = kinds
        .iter()
        .flat_map(|kind| desired.wanted_of(kind, service.namespace()));
    workloads
        .filter(|(_, workload)| webhooks::is_behind(&workload.value(), &manifest))
        .all(|(key, _)| {
            let seen = cache.get(key);
            matches!(seen, Seen::Present(live) if live.health == Some(Health::Ready))
        })
}
