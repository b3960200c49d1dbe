//! The CRDs, derived from the Rust types.
//!
//! A hub stores each CRD's digest, and applies the CRD again when that differs. kube's
//! `#[derive(CustomResource)]` is not used, because it generates different CRDs.

use kube::core::schema::StructuralSchemaRewriter;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{
    resources::{GROUP, VERSION, statuses, targets},
    status::SyncStatus,
    target::StoredSyncTarget,
};
use crate::object::Api;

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
    let mut settings = SchemaSettings::openapi3();
    settings.inline_subschemas = true;
    settings.meta_schema = None;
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

/// Removes `nullable`, since we omit optional fields, and the `uint32` format, which Kubernetes lacks.
fn tidy(schema: &mut Value) {
    let Some(map) = schema.as_object_mut() else {
        return;
    };
    map.retain(|name, value| {
        let is_unsigned_format = name == "format" && *value == "uint32";
        name != "nullable" && !is_unsigned_format
    });
    if let Some(Value::Array(choices)) = map.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    map.values_mut().for_each(tidy);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::Digest;

    /// Even an edited doc comment changes these, and makes every hub apply its CRDs again.
    #[test]
    fn the_definitions_have_the_digests_that_hubs_store() {
        let [targets, statuses] = definitions().map(|crd| Digest::of(&crd).to_string());
        assert_eq!(
            targets,
            "bd5d8c9c0bea80c101722b4bd8adbd65f31c3c01c03b7ba24732522b0f71ec57"
        );
        assert_eq!(
            statuses,
            "fe3b7f2c1e1d8979385fc0a4be950a9311466565e60c1fcb241fb203a4510d23"
        );
    }
}
