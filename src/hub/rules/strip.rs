//! Reduces a live object to what another cluster can take.

use serde_json::{Map, Value, json};

use crate::{
    cluster::{MAX_DEPTH, is_too_deep},
    object::{
        InvalidObject, Object, Tool,
        json::{entries, remove},
        marks, share,
    },
};

/// Marks a mirror, with the name of the target that it came from. It outlives our other marks, so
/// that a mirror never travels down.
pub const MIRROR_OF: &str = "syncpod.dev/mirror-of";

/// Why an object cannot be written to another cluster.
#[derive(Debug, thiserror::Error)]
pub enum ReplicaError {
    #[error("it is nested more than {} levels deep; flatten it", MAX_DEPTH)]
    TooDeep,
    #[error(transparent)]
    Invalid(#[from] InvalidObject),
}

/// Removes the status, our marks, and the fields that the object's own cluster filled in.
pub fn strip(object: &Value) -> Value {
    let mut object = object.clone();
    let mut metadata = json!({"name": object["metadata"]["name"]});
    for map in ["labels", "annotations"] {
        let kept: Map<_, _> = entries(&object["metadata"][map])
            .filter(|(name, _)| !is_bookkeeping(name))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        if !kept.is_empty() {
            metadata[map] = kept.into();
        }
    }
    let was_bound_here = object["metadata"]["annotations"]
        .get("pv.kubernetes.io/bound-by-controller")
        .is_some();
    object["metadata"] = metadata;
    remove(&mut object, "", &["status"]);

    match (object["apiVersion"].as_str(), object["kind"].as_str()) {
        (Some("v1"), Some("Service")) => {
            if object["spec"]["clusterIP"] != "None" {
                remove(&mut object, "/spec", &["clusterIP"]);
            }
            remove(
                &mut object,
                "/spec",
                &["clusterIPs", "ipFamilies", "healthCheckNodePort"],
            );
            list(&mut object, "/spec/ports").for_each(|port| remove(port, "", &["nodePort"]));
        }
        (Some("v1"), Some("PersistentVolumeClaim")) if was_bound_here => {
            remove(&mut object, "/spec", &["volumeName"])
        }
        (Some("v1"), Some("ServiceAccount")) => remove(&mut object, "", &["secrets"]),
        (Some("v1"), Some("Pod")) => remove(
            &mut object,
            "/spec",
            &[
                "ephemeralContainers",
                "priority",
                "preemptionPolicy",
                "overhead",
            ],
        ),
        (Some("batch/v1"), Some("Job")) => {
            // With a TTL the finished copy would be deleted, and we would create and run it again.
            remove(&mut object, "/spec", &["ttlSecondsAfterFinished"]);
            if object["spec"]["manualSelector"] != true {
                let generated = [
                    "controller-uid",
                    "job-name",
                    "batch.kubernetes.io/controller-uid",
                    "batch.kubernetes.io/job-name",
                ];
                remove(&mut object, "/spec", &["selector"]);
                remove(&mut object, "/metadata/labels", &generated);
                remove(&mut object, "/spec/template/metadata/labels", &generated);
            }
        }
        _ => {}
    }
    object
}

fn is_bookkeeping(name: &str) -> bool {
    let domain = name.split_once('/').map_or("", |(domain, _)| domain);
    let domains = [
        "syncpod.dev",
        "patch.syncpod.dev",
        share::DOMAIN,
        "azure.openshift.io",
        "applyset.kubernetes.io",
        "deployment.kubernetes.io",
        "endpoints.kubernetes.io",
        "pv.kubernetes.io",
        "volume.kubernetes.io",
    ];
    domains.contains(&domain)
        || [
            marks::LAST_APPLIED,
            marks::HELM_POLICY,
            "deprecated.daemonset.template.generation",
            "volume.beta.kubernetes.io/storage-provisioner",
        ]
        .contains(&name)
        || marks::PROTECT.0.contains(&name)
        || Tool::ALL.iter().any(|tool| tool.marks().contains(&name))
}

pub fn is_token(object: &Value) -> bool {
    object["kind"] == "Secret"
        && (object["type"] == "kubernetes.io/service-account-token"
            || object["type"] == "bootstrap.kubernetes.io/token")
}

/// A set's stored revisions hold the values of other Secrets, which the target may not select.
pub fn is_history(object: &Value) -> bool {
    object["kind"] == "Secret" && object["type"] == "syncpod.dev/revision"
}

/// Makes the desired object for the engine. A replica must equal its source, so it is `exclusive`,
/// which removes fields that people add, and `recreate`, which handles changes to immutable fields.
pub fn finish(value: &Value) -> Result<Object, ReplicaError> {
    if is_too_deep(value) {
        return Err(ReplicaError::TooDeep);
    }
    let mut object = Object::new(value, None)?;
    object.directives.recreate = true;
    object.directives.exclusive = true;
    // Only bundles have placeholders. In a replica, text that looks like one is ordinary data.
    object.placeholder = None;
    Ok(object)
}

pub fn list<'a>(
    object: &'a mut Value,
    pointer: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object
        .pointer_mut(pointer)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}
