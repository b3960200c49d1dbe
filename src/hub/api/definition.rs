//! The CRDs, derived from the Rust types.

use std::sync::Arc;

use kube::core::schema::StructuralSchemaRewriter;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{SyncStatus, target::StoredSyncTarget};
use crate::object::{Api, Kind};

pub const GROUP: &str = "syncpod.dev";
const VERSION: &str = "v1alpha1";

pub fn targets() -> Arc<Api> {
    api("SyncTarget", "synctargets", false)
}

pub fn statuses() -> Arc<Api> {
    api("SyncStatus", "syncstatuses", true)
}

fn api(kind: &str, plural: &str, namespaced: bool) -> Arc<Api> {
    let (kind, version, plural) = (Kind::new(GROUP, kind), VERSION.into(), plural.into());
    Arc::new(Api {
        kind,
        version,
        plural,
        namespaced,
        stored: true,
        has_status: !namespaced,
    })
}

pub fn definitions() -> [Value; 2] {
    let condition =
        |name: &str, field: &str| format!(".status.conditions[?(@.type==\"{name}\")].{field}");
    let column = |name: &str, kind: &str, path: &str, priority: u8| json!({"name": name, "type": kind, "jsonPath": path, "priority": priority});
    let age = column("Age", "date", ".metadata.creationTimestamp", 0);
    let target_columns = json!([
        column("Ready", "string", &condition("Ready", "status"), 0),
        column("Reason", "string", &condition("Ready", "reason"), 0),
        column(
            "Heartbeat",
            "string",
            &condition("HeartbeatHealthy", "status"),
            0
        ),
        column("Paused", "boolean", ".spec.paused", 0),
        age,
        column("Member", "string", ".status.memberID", 1),
        column("Message", "string", &condition("Ready", "message"), 1),
    ]);
    let status_columns = json!([
        column("Kind", "string", ".source.kind", 0),
        column("Source", "string", ".source.name", 0),
        column("Selected", "integer", ".summary.selected", 0),
        column("Ready", "integer", ".summary.ready", 0),
        column("Stale", "string", ".summary.stale", 0),
        age,
    ]);
    [
        definition::<StoredSyncTarget>(&targets(), target_columns),
        definition::<SyncStatus>(&statuses(), status_columns),
    ]
}

fn definition<T: JsonSchema>(api: &Api, columns: Value) -> Value {
    let settings = SchemaSettings::openapi3()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let mut schema = settings
        .with_transform(StructuralSchemaRewriter)
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value();
    tidy(&mut schema);
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": api.resource()},
        "spec": {
            "group": GROUP,
            "names": {"kind": api.kind.name(), "plural": api.plural},
            "scope": if api.namespaced { "Namespaced" } else { "Cluster" },
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": schema},
                "subresources": if api.has_status { json!({"status": {}}) } else { json!({}) },
                "additionalPrinterColumns": columns,
            }],
        },
    })
}

/// An optional field is left out rather than null, and Kubernetes knows no unsigned formats.
fn tidy(schema: &mut Value) {
    let Some(map) = schema.as_object_mut() else {
        return;
    };
    map.retain(|name, value| name != "nullable" && !(name == "format" && *value == "uint32"));
    if let Some(Value::Array(choices)) = map.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    map.values_mut().for_each(tidy);
}
