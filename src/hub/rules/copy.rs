//! From a hub object to its copy on a member.

use serde_json::{Value, json};

use super::{
    LinkId, kinds,
    namespace_map::LOCATOR,
    pod_security::{self, Level},
    spec_patch::{self, ANNOTATION_PREFIX},
    strip::{self, MIRROR_OF},
};
use crate::{
    hub::api::{DeletionPolicy, MemberEntry, MemberState, SyncStatus, SyncTarget},
    object::{
        Digest, Live, Object, default_class, is_built_in,
        json::{entries, remove},
        path::JsonPath,
    },
};

/// On the copy of a custom resource: when its source was created. If the hub's CRD is younger than
/// that, the CRD was deleted and created again.
pub const SOURCE_CREATED: &str = "syncpod.dev/source-created";

/// Whether this object is meant for the target, given that its Namespace and its resource are.
pub fn is_selected(target: &SyncTarget, live: &Live, object: &Value) -> bool {
    live.controller().is_none()
        && !live.key.is_cluster_made()
        && object["metadata"]["annotations"].get(MIRROR_OF).is_none()
        && target.selects_object(object)
}

/// The error is the member's entry for an object that cannot be sent.
pub fn make(target: &str, source: &Value, namespace: &str) -> Result<Object, MemberEntry> {
    let mut copy = strip::strip(source);
    copy["metadata"]["namespace"] = namespace.into();
    let group = source["apiVersion"]
        .as_str()
        .and_then(|version| version.split_once('/'))
        .map_or("", |(group, _)| group);
    if !is_built_in(group) {
        copy["metadata"]["annotations"][SOURCE_CREATED] =
            source["metadata"]["creationTimestamp"].clone();
    }
    if copy["kind"] == "Pod" {
        unschedule(&mut copy);
    }
    let annotation = format!("{ANNOTATION_PREFIX}{target}");
    if let Some(patch) = source["metadata"]["annotations"][&annotation].as_str() {
        spec_patch::apply(&mut copy, patch)
            .map_err(|error| MemberState::Failed.because(&format!("{annotation}: {error}")))?;
    }
    if let Some(refusal) = refusal(&copy) {
        return Err(MemberState::Denied.because(refusal));
    }
    strip::finish(&copy).map_err(|error| MemberState::Failed.because(&error.to_string()))
}

/// Leaves out a class that only the hub's admission gave the source, so that the member's default
/// applies. An existing copy keeps its class, and its digest.
pub fn without_default_class(copy: Object, live: &Live, source: &Value) -> Object {
    let Some(field) = default_class::field(&live.key.kind()).filter(|_| live.has_default_class)
    else {
        return copy;
    };
    let mut manifest = copy.value();
    if manifest["spec"][field] != source["spec"][field] {
        return copy;
    }
    remove(&mut manifest, "/spec", &[field]);
    let mut edited = copy.with_manifest(&manifest);
    (edited.digest, edited.placeholder) = (copy.digest, None);
    edited
        .directives
        .ignore
        .extend(JsonPath::parse(&format!("$.spec.{field}")));
    edited
}

/// Whether a copy that the member refuses to update may be deleted and created. A custom resource
/// may stand for anything, such as a database.
pub fn may_recreate(target: &SyncTarget, resource: &str) -> bool {
    let is_allowed =
        !kinds::is_custom(resource) || target.rule(resource).is_some_and(|rule| rule.recreate);
    is_allowed && target.deletion_policy() != DeletionPolicy::Orphan
}

/// A value that changes whenever this source's copies do. For a Secret it is the resourceVersion and no digest,
/// because more people can read a SyncStatus than the Secret.
pub fn version(source: &Live) -> String {
    if source.key.kind_str() == "Secret" {
        return source.resource_version.to_string();
    }
    let object = source.value();
    let annotations = entries(&object["metadata"]["annotations"]);
    let patches =
        Vec::from_iter(annotations.filter(|(name, _)| name.starts_with(ANNOTATION_PREFIX)));
    format!(
        "{:.16}",
        Digest::of(&json!([strip::strip(&object), patches]))
    )
}

/// Whether a member's entry is about this very version of the source.
pub fn is_current(status: &SyncStatus, entry: &MemberEntry, source: &Live) -> bool {
    match &entry.applied_version {
        Some(applied) => *source.uid == status.source.uid && **applied == version(source),
        // Agents of the first release write no `appliedVersion`.
        None => entry.applied_generation == source.generation,
    }
}

/// The member's Namespace. The engine sets its Pod Security label only at creation, so it never undoes a stricter level.
pub fn namespace(link: &LinkId, hub_name: &str, member_name: &str, level: Level) -> Option<Object> {
    let metadata = json!({
        "name": member_name,
        "labels": {pod_security::LABEL: level.to_string()},
        "annotations": {LOCATOR: link.locator(hub_name)},
    });
    let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    let mut namespace = Object::new(&manifest, None).ok()?;
    let label = JsonPath::parse(&format!("$.metadata.labels['{}']", pod_security::LABEL));
    namespace.directives.ignore.push(label.ok()?);
    Some(namespace)
}

/// Removes the hub's node, and the token volume that the member will add for itself.
fn unschedule(pod: &mut Value) {
    fn drop_token(parent: &mut Value, list: &str) {
        let is_token = |name: &str| name.starts_with("kube-api-access-");
        if let Some(items) = parent.get_mut(list).and_then(Value::as_array_mut) {
            items.retain(|item| !item["name"].as_str().is_some_and(is_token));
        }
    }
    remove(pod, "/spec", &["nodeName"]);
    drop_token(&mut pod["spec"], "volumes");
    for containers in ["/spec/initContainers", "/spec/containers"] {
        strip::list(pod, containers).for_each(|container| drop_token(container, "volumeMounts"));
    }
}

fn refusal(copy: &Value) -> Option<&'static str> {
    let is_set = |value: &Value| !(value.is_null() || *value == "" || *value == json!([]));
    let escapes = |claim: &Value| {
        is_set(&claim["volumeName"])
            || !claim["selector"].is_null()
            || is_set(&claim["dataSourceRef"]["namespace"])
    };
    match copy["kind"].as_str() {
        _ if strip::is_history(copy) => Some("a set's history is never sent"),
        _ if strip::is_token(copy) => Some("token Secrets are never sent"),
        Some("Service") if is_set(&copy["spec"]["externalIPs"]) => {
            Some("spec.externalIPs could capture the member's traffic; remove it")
        }
        _ if claims(copy).into_iter().any(escapes) => Some(
            "a claim may name neither a volume (volumeName, selector) nor a data source in another Namespace; remove that",
        ),
        _ => None,
    }
}

/// The specs of the claims that this object is, or would make.
fn claims(object: &Value) -> Vec<&Value> {
    use crate::object::pod::{self, items};
    let own = (object["kind"] == "PersistentVolumeClaim").then(|| &object["spec"]);
    let templates =
        items(&object["spec"]["volumeClaimTemplates"]).map(|template| &template["spec"]);
    let ephemeral = items(&pod::spec(object)["volumes"])
        .map(|volume| &volume["ephemeral"]["volumeClaimTemplate"]["spec"]);
    own.into_iter().chain(templates).chain(ephemeral).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(kind: &str, spec: Value, patch: Value) -> Result<Value, MemberState> {
        let annotations = if patch.is_null() {
            json!({})
        } else {
            json!({"patch.syncpod.dev/east": patch.to_string()})
        };
        let source = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "a", "annotations": annotations}, "spec": spec});
        make("east", &source, "there")
            .map(|copy| copy.value()["spec"].take())
            .map_err(|member| member.state)
    }

    #[test]
    fn a_service_loses_what_the_hub_allocated_and_stays_headless() {
        let allocated = json!({"clusterIP": "127.96.0.9", "clusterIPs": ["127.96.0.9"], "ports": [{"port": 80, "nodePort": 30080}]});
        assert_eq!(
            sent("Service", allocated, Value::Null),
            Ok(json!({"ports": [{"port": 80}]}))
        );
        assert_eq!(
            sent("Service", json!({"clusterIP": "None"}), Value::Null),
            Ok(json!({"clusterIP": "None"}))
        );
    }

    #[test]
    fn text_that_looks_like_a_placeholder_is_sent_as_it_is() {
        let source = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "*** GENERATED ***"}});
        assert!(Object::new(&source, None).unwrap().placeholder.is_some());
        assert_eq!(make("east", &source, "there").unwrap().placeholder, None);
    }

    #[test]
    fn a_patch_reaches_the_spec_and_nothing_else() {
        for path in ["/replicas", "/spec/replicas"] {
            let patch = json!([{"op": "replace", "path": path, "value": 3}]);
            assert_eq!(
                sent("Thing", json!({"replicas": 1}), patch),
                Ok(json!({"replicas": 3}))
            );
        }
        let escape =
            json!([{"op": "replace", "path": "/metadata/namespace", "value": "kube-system"}]);
        assert_eq!(sent("Thing", json!({}), escape), Err(MemberState::Failed));
    }

    #[test]
    fn the_checks_see_the_patched_object() {
        let patch = json!([{"op": "add", "path": "/externalIPs", "value": ["127.0.0.9"]}]);
        assert_eq!(sent("Service", json!({}), patch), Err(MemberState::Denied));
        let template = json!({"volumeClaimTemplates": [{"spec": {"volumeName": "theirs"}}]});
        assert_eq!(
            sent("StatefulSet", template, Value::Null),
            Err(MemberState::Denied)
        );
    }

    #[test]
    fn a_long_patch_of_a_large_spec_is_refused() {
        let spec = json!({"n": 0, "text": "x".repeat(100_000)});
        let patch = |length| {
            json!(vec![
                json!({"op": "replace", "path": "/n", "value": 0});
                length
            ])
        };
        assert_eq!(sent("Thing", spec.clone(), patch(62)), Ok(spec.clone()));
        assert_eq!(sent("Thing", spec, patch(63)), Err(MemberState::Failed));
    }

    #[test]
    fn a_patch_cannot_grow_without_bound() {
        let doubling: Vec<_> = (0..64)
            .map(|n| json!({"op": "copy", "from": "/a", "path": format!("/a/{n}")}))
            .collect();
        assert_eq!(
            sent(
                "Thing",
                json!({"a": {"text": "x".repeat(1000)}}),
                json!(doubling)
            ),
            Err(MemberState::Failed)
        );
    }
}
