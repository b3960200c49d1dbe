//! Finds the pods of a hub object on the member, with live reads. None is outside the mapped Namespace.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    cluster::{Detail, Query},
    hub::{
        link::connection::MemberConnection,
        pod_access::protocol::{PodRefusal, PodRequest, is_plain_name},
        requests::namespace_key,
        rules::namespace_map::{LOCATOR, MemberNamespace, NamespaceMap},
    },
    object::{Api, Catalog, Key, Live, apis, pod::items, selector},
};

/// How many owner references are followed from a pod to find the copy, such as through a ReplicaSet and an
/// operator's resources.
const OWNER_DEPTH: usize = 5;

pub struct MemberPods {
    pub connection: Arc<MemberConnection>,
    /// Read again when it lacks a kind.
    pub catalog: Mutex<Arc<Catalog>>,
}

pub struct Container {
    pub pod: Key,
    pub name: String,
    pub is_running: bool,
}

impl MemberPods {
    /// One container of each pod, the ready pods first. There is at least one.
    pub async fn find(&self, request: &PodRequest) -> Result<Vec<Container>, PodRefusal> {
        let PodRequest { kind, name, .. } = request;
        if !is_plain_name(&request.namespace) || !is_plain_name(name) {
            return Err(PodRefusal::Invalid(
                "that is not the name of a workload".into(),
            ));
        }
        let (place, api) =
            tokio::try_join!(self.member_namespace(&request.namespace), self.api(kind))?;
        let absent = || PodRefusal::NotFound(format!("this member has no {kind}/{name}"));
        let is_synced = api.namespaced
            && (api.plural == "pods" || self.connection.target.rule(&api.resource()).is_some());
        if !is_synced {
            return Err(PodRefusal::NotFound(format!(
                "{}, since the target does not sync {}",
                absent(),
                api.resource()
            )));
        }
        let namespace = place.usable().ok_or_else(absent)?;
        let member = &self.connection.on_member.unqueued();
        let object = member
            .get(&api, &api.key(Some(namespace), name))
            .await?
            .ok_or_else(absent)?;
        let mut pods = match api.kind.as_str() {
            "Pod" => vec![Detail::Whole.summarize(&api, object)],
            _ if !self.connection.copies.owns(&Live::new(&api.kind, &object)) => {
                return Err(absent());
            }
            _ => {
                let labels = pod_selector(&object).ok_or_else(|| {
                    PodRefusal::Invalid(format!(
                        "{kind}/{name} has no selector; name a workload that has, or a pod"
                    ))
                })?;
                let pods = Query::all(&apis::pods(), Some(namespace), Detail::Whole);
                member.list(&pods.labelled(labels)).await?
            }
        };
        if let MemberNamespace::Lent(_) = place {
            for pod in std::mem::take(&mut pods) {
                if self.stems_from_copy(&pod).await? {
                    pods.push(pod);
                }
            }
        }
        if pods.is_empty() {
            return Err(PodRefusal::NotFound(format!(
                "{kind}/{name} has no pods on this member"
            )));
        }
        let mut pods = Vec::from_iter(pods.iter().map(|pod| (pod, pod.value())));
        let is_ready = |pod: &Value| {
            items(&pod["status"]["conditions"])
                .any(|it| it["type"] == "Ready" && it["status"] == "True")
        };
        pods.sort_by_key(|(live, pod)| (live.terminating, !is_ready(pod)));
        let container = |(live, pod): &(&Live, Value)| Container {
            pod: live.key.clone(),
            name: request
                .container
                .clone()
                .unwrap_or_else(|| default_container(pod).into()),
            is_running: pod["status"]["phase"] == "Running",
        };
        Ok(pods.iter().map(container).collect())
    }

    /// The member's Namespace for a selected hub Namespace, from live reads. It counts only if it has this
    /// link's locator annotation.
    async fn member_namespace(&self, hub_name: &str) -> Result<MemberNamespace, PodRefusal> {
        let (api, link) = (apis::namespaces(), &self.connection);
        let (on_hub, member) = (link.on_hub.unqueued(), link.on_member.unqueued());
        let mut map = NamespaceMap::new(link.id.clone(), link.target.spec.namespace_mapping);
        let keys = [hub_name, &map.member_name_or_expected(hub_name)].map(namespace_key);
        let (source, expected) =
            tokio::try_join!(on_hub.get(&api, &keys[0]), member.get(&api, &keys[1]))?;
        let is_selected = source.is_some_and(|source| link.receives(&source));
        map.set_selected(hub_name, is_selected);
        let namespaces = match expected.map(|it| Detail::Whole.summarize(&api, it)) {
            Some(ours) if link.copies.owns(&ours) => vec![ours],
            _ => member.list(&Query::all(&api, None, Detail::Whole)).await?,
        };
        for live in &namespaces {
            if live.value()["metadata"]["annotations"][LOCATOR] == link.id.locator(hub_name) {
                map.set_member(&link.copies, &live.key, Some(live));
            }
        }
        map.member_namespace(hub_name).ok_or_else(|| {
            PodRefusal::NotFound("this member does not receive the Namespace".into())
        })
    }

    async fn api(&self, kind: &str) -> Result<Arc<Api>, PodRefusal> {
        let known = self.catalog.lock().search(kind).cloned();
        if let Some(api) = known {
            return Ok(api);
        }
        let catalog = Arc::new(self.connection.on_member.catalog().await?);
        *self.catalog.lock() = catalog.clone();
        catalog.search(kind).cloned().ok_or_else(|| {
            PodRefusal::NotFound(format!("this member serves no kind called {kind:?}"))
        })
    }

    /// Whether the pod's controllers lead to a copy. A lent Namespace may also hold the member's own pods,
    /// which a tenant's selector can match.
    async fn stems_from_copy(&self, pod: &Live) -> Result<bool, PodRefusal> {
        let mut live = pod.clone();
        for _ in 0..OWNER_DEPTH {
            if self.connection.copies.owns(&live) {
                return Ok(true);
            }
            let Some(controller) = live.controller() else {
                break;
            };
            let api = self.api(controller.kind.as_str()).await?;
            let query = Query::one(&api, &api.key(pod.key.namespace(), &controller.name));
            let found = match api.namespaced {
                true => self.connection.on_member.list(&query).await?,
                false => break,
            };
            let Some(owner) = found.into_iter().find(|it| it.uid == controller.uid) else {
                break;
            };
            live = owner;
        }
        Ok(false)
    }
}

/// Services and ReplicationControllers have plain labels as their selector.
fn pod_selector(object: &Value) -> Option<String> {
    let given = &object["spec"]["selector"];
    match given.as_object()?.values().all(Value::is_string) {
        true => selector::to_query(&json!({"matchLabels": given})),
        false => selector::to_query(given),
    }
}

/// As in kubectl: the container that the annotation names, or else the first.
fn default_container(pod: &Value) -> &str {
    let marked = &pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"];
    let containers = &pod["spec"]["containers"];
    let chosen = items(containers)
        .find(|it| it["name"] == *marked)
        .unwrap_or(&containers[0]);
    chosen["name"].as_str().unwrap_or_default()
}
