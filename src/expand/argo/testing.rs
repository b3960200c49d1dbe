//! Manifests and references for the tests of this folder.

use serde_json::{Value, json};

use super::marks::SECRET_TYPE;
use crate::{
    expand::{Declaration, References},
    object::{Key, Kind, Object, json::entries, secret::encode},
};

pub fn yaml(text: &str) -> Value {
    serde_yaml::from_str(text).unwrap()
}

/// `key` is `Kind/NAMESPACE/NAME`.
pub fn manifest(key: &str, spec: &str) -> Value {
    let key = Key::parse(key).unwrap();
    let metadata = json!({"name": key.name(), "namespace": key.namespace()});
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": key.kind_str(), "metadata": metadata, "spec": yaml(spec)})
}

pub fn secret(secret_type: &str, data: &str) -> Value {
    let data = Value::from_iter(
        entries(&yaml(data)).map(|(key, it)| (key.clone(), encode(it.as_str().unwrap()))),
    );
    let metadata =
        json!({"name": "s", "namespace": "argocd", "labels": {SECRET_TYPE: secret_type}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
}

pub fn declared<T>(manifest: &Value, read: impl FnOnce(&Declaration) -> T) -> T {
    let key = &Object::key_of(manifest).unwrap();
    read(&Declaration {
        key,
        manifest,
        root_path: Some("root"),
        only_lists: false,
    })
}

pub struct Known(pub Vec<Value>);

impl References for Known {
    fn get(&self, key: &Key) -> Option<Value> {
        self.0
            .iter()
            .find(|it| Object::key_of(it).unwrap() == *key)
            .cloned()
    }

    fn get_declared(&self, key: &Key) -> Option<Value> {
        self.get(key)
    }

    fn list(&self, kind: &Kind, namespace: &str, _label: Option<&str>) -> Vec<Value> {
        let is_listed =
            |it: &&Value| it["kind"] == kind.name() && it["metadata"]["namespace"] == namespace;
        self.0.iter().filter(is_listed).cloned().collect()
    }

    fn has_cluster(&self) -> bool {
        true
    }
}
