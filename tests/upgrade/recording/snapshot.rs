//! Reads all objects of a cluster, and restores recorded ones on another.

use std::collections::BTreeMap;

use similar::TextDiff;

use super::objects::{self, items};
use crate::harness::*;

/// Kinds that Kubernetes writes by itself, and of which `sync` keeps no state.
const LEFT_OUT: [&str; 11] = [
    "ComponentStatus",
    "ControllerRevision",
    "EndpointSlice",
    "Endpoints",
    "Event",
    "FlowSchema",
    "IPAddress",
    "Pod",
    "PriorityLevelConfiguration",
    "ReplicaSet",
    "ServiceCIDR",
];

/// Objects by key.
pub struct Snapshot(pub BTreeMap<String, Value>);

impl Snapshot {
    pub fn take(cluster: &Client) -> Self {
        let get = |path: &str| cluster.request("GET", path, &Value::Null).unwrap();
        let mut paths = vec!["/api/v1".to_owned()];
        for group in items(&get("/apis")["groups"]) {
            let version = group.text("/preferredVersion/groupVersion");
            // That API stores nothing, and answers only while a hub runs.
            if group["name"] != "access.syncpod.dev" {
                paths.push(format!("/apis/{version}"));
            }
        }
        let mut objects = BTreeMap::new();
        for path in paths {
            let served = get(&path);
            for resource in items(&served["resources"]) {
                let can_be_listed = items(&resource["verbs"]).contains(&json!("list"));
                if !can_be_listed || LEFT_OUT.contains(&resource.text("/kind")) {
                    continue;
                }
                for item in items(&get(&format!("{path}/{}", resource.text("/name")))["items"]) {
                    let object = item
                        .clone()
                        .with("/apiVersion", &served["groupVersion"])
                        .with("/kind", &resource["kind"]);
                    if !is_made_by_kubernetes(&object) {
                        objects.insert(object.key(), object);
                    }
                }
            }
        }
        Self(objects)
    }

    /// The objects that an earlier snapshot lacks, as etcd stores them.
    pub fn added_since(&self, earlier: &Self) -> Vec<Value> {
        let is_new = |object: &&Value| !earlier.0.contains_key(&object.key());
        let added = self.0.values().filter(is_new).cloned();
        added
            .map(|object| object.without("/metadata/resourceVersion"))
            .collect()
    }

    /// Asserts that no object was created, deleted or changed, as far as `compared` keeps it.
    #[track_caller]
    pub fn assert_unchanged(&self, cluster: &Client, compared: impl Fn(&Value) -> Option<Value>) {
        let [before, after] = [self, &Self::take(cluster)].map(|snapshot| {
            objects::to_yaml(&Vec::from_iter(snapshot.0.values().filter_map(&compared)))
        });
        assert!(
            before == after,
            "the upgrade changed objects:\n{}",
            TextDiff::from_lines(&before, &after).unified_diff()
        );
    }
}

fn is_made_by_kubernetes(object: &Value) -> bool {
    let is_default_account = object["kind"] == "ServiceAccount" && object.name() == "default";
    let is_system = object.text("/metadata/namespace") == "kube-system";
    let is_local_api = object["kind"] == "APIService" && object["spec"]["service"].is_null();
    is_default_account || is_system || is_local_api || object.name() == "kube-root-ca.crt"
}

/// Writes objects straight into etcd, and returns once the API server serves them.
///
/// The API would assign each a new UID, creation time and generation. Marks and names depend on those: the ids of a hub
/// and a member are the UIDs of their `kube-system`, and a copy's digest covers its source's creation time.
pub fn restore(plane: &ControlPlane, objects: &[Value]) {
    let is_crd = |object: &&Value| object["kind"] == "CustomResourceDefinition";
    let (crds, others): (Vec<_>, Vec<_>) = objects.iter().partition(is_crd);
    for object in crds.into_iter().chain(others) {
        let key = object.key();
        let path = eventually(&format!("the kind of {key} is served"), || {
            plane.cluster.path(&key)
        });
        plane.put_in_etcd(&etcd_key(object, &path), &object.to_string());
        // resourceVersion=0 reads the server's watch cache, which may lag behind etcd.
        let cached = format!("{path}?resourceVersion=0");
        let served = eventually(&format!("{key} is restored"), || {
            let served = plane.cluster.request("GET", &cached, &Value::Null).ok();
            served.filter(|served| served.uid() == object.uid())
        });
        let metadata = served["metadata"].clone().without("/resourceVersion");
        // The API server itself writes the status of an APIService, and with it `managedFields`.
        if object["kind"] != "APIService" {
            assert_eq!(metadata, object["metadata"], "the metadata of {key}");
        }
    }
}

/// Where kube-apiserver stores the object that it serves at `path`.
fn etcd_key(object: &Value, path: &str) -> String {
    let plural = path.rsplit('/').nth(1).unwrap();
    let kind = object.kind();
    let group = kind.split_once('.').map_or("", |(_, group)| group);
    let is_custom = group.contains('.') && !group.ends_with(".k8s.io");
    let prefix = match plural {
        _ if is_custom => format!("{group}/{plural}"),
        "apiservices" | "customresourcedefinitions" => format!("{group}/{plural}"),
        "services" => "services/specs".into(),
        _ => plural.into(),
    };
    format!("/registry/{prefix}{}", &object.key()[kind.len()..])
}
