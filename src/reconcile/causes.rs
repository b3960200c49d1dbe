//! Asks a workload's pods and controller why it is not ready.

use serde_json::Value;

use crate::{
    cluster::{Cache, Cluster, Detail, Query},
    health,
    object::{Key, apis, selector},
};

/// `None` if they say nothing, or cannot be read.
pub async fn find(key: &Key, cluster: &Cluster, cache: &Cache) -> Option<String> {
    if key.kind_str() == "Service" {
        return None;
    }
    let cluster = cluster.unqueued();
    let api = cache.api(&key.kind())?;
    let workload = cluster.get(&api, key).await.ok()??;
    let selector = selector::to_query(workload["spec"].get("selector")?)?;
    let query = Query::all(&apis::pods(), key.namespace(), Detail::Whole).labelled(selector);
    let mut of_pod = None;
    let keep_first = |pod: Value| of_pod = of_pod.take().or_else(|| describe_pod(&pod));
    // Without the right to list pods, the controller's word is still worth giving.
    let _ = cluster.list_each(&query, keep_first).await;
    let causes = Vec::from_iter(of_pod.into_iter().chain(health::rollout_trouble(&workload)));
    (!causes.is_empty()).then(|| causes.join("; "))
}

fn describe_pod(pod: &Value) -> Option<String> {
    let name = pod["metadata"]["name"].as_str()?;
    Some(format!("pod {name}: {}", health::pod_trouble(pod)?))
}
