//! Normalises a manifest, and removes what a cluster added to an exported one.

use serde_json::{Map, Value};

use crate::object::{Key, marks, secret, share};

const SERVER_METADATA: [&str; 9] = [
    "clusterName",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// kubectl's copy of the manifest, and two counters that controllers would keep changing back.
pub const FOREIGN_ANNOTATIONS: [&str; 3] = [
    marks::LAST_APPLIED,
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
];

/// Drops the fields that an export carries. It changes nothing when run again.
pub fn drop_exported(manifest: &mut Value) {
    let Some(root) = manifest.as_object_mut() else {
        return;
    };
    root.remove("status");
    let Some(Value::Object(metadata)) = root.get_mut("metadata") else {
        return;
    };
    metadata.retain(|field, value| {
        let is_unset = value.is_null() || value == "";
        let is_unset_namespace = field == "namespace" && is_unset;
        !is_unset_namespace && !SERVER_METADATA.contains(&field.as_str())
    });
    drop_keys(metadata, "labels", |key| marks::LABELS.contains(&key));
    drop_keys(metadata, "annotations", |key| {
        marks::ANNOTATIONS.contains(&key)
            || FOREIGN_ANNOTATIONS.contains(&key)
            || share::is_annotation(key)
    });
}

fn drop_keys(metadata: &mut Map<String, Value>, field: &str, unwanted: impl Fn(&str) -> bool) {
    let is_empty = match metadata.get_mut(field) {
        Some(Value::Object(map)) => {
            map.retain(|key, _| !unwanted(key));
            fill_nulls(map);
            map.is_empty()
        }
        other => other.is_some_and(|value| value.is_null()),
    };
    if is_empty {
        metadata.remove(field);
    }
}

/// Kubernetes reads a key without a value as empty text.
fn fill_nulls(map: &mut Map<String, Value>) {
    map.values_mut()
        .filter(|value| value.is_null())
        .for_each(|value| *value = "".into());
}

/// Folds `stringData` into `data` and gives base64 one spelling. The types must have been checked.
///
/// The server would fold it too, but would then keep a key for ever once it left `stringData`.
pub fn fold_data(key: &Key, manifest: &mut Value) {
    let encoded_field = match key.kind_str() {
        "Secret" => "data",
        "ConfigMap" => "binaryData",
        _ => return,
    };
    let Some(root) = manifest.as_object_mut() else {
        return;
    };
    let mut take = |field| match root.remove(field) {
        Some(Value::Object(map)) => map,
        _ => Map::new(),
    };
    let mut encoded = take(encoded_field);
    for value in encoded.values_mut() {
        if let Some(bytes) = secret::decode(value.as_str().unwrap_or_default()) {
            *value = secret::encode(bytes).into();
        }
    }
    if key.kind_str() == "Secret" {
        let encode = |value: Value| secret::encode(value.as_str().unwrap_or_default()).into();
        encoded.extend(
            take("stringData")
                .into_iter()
                .map(|(key, value)| (key, encode(value))),
        );
    } else {
        drop_keys(root, "data", |_| false);
    }
    if !encoded.is_empty() {
        root.insert(encoded_field.into(), encoded.into());
    }
}
