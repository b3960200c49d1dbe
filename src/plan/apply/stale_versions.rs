//! Repairs `managedFields` entries in another version of a custom resource. The server converts an
//! object to the version of each entry, so every apply fails if the CRD has dropped that version, or
//! if the object has a field that its schema lacks.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::object::fields::{FieldSet, Manager};

/// The `apiVersion` of each entry, apart from the one in which the object was read.
pub fn other_versions(live: &Value) -> BTreeSet<&str> {
    let versions = Manager::all(live).filter_map(|manager| manager.0["apiVersion"].as_str());
    versions.filter(|it| live["apiVersion"] != *it).collect()
}

/// The object with the entries of these versions moved to its own. Each manager keeps its fields.
pub fn moved(live: &Value, stale: &BTreeSet<&str>) -> Value {
    let mut entries: Vec<Value> = Vec::new();
    for manager in Manager::all(live) {
        let mut entry = manager.0.clone();
        if entry["apiVersion"]
            .as_str()
            .is_some_and(|it| stale.contains(it))
        {
            entry["apiVersion"] = live["apiVersion"].clone();
        }
        // Of two entries with one identity, the server would keep only the last.
        let identity = ["manager", "operation", "apiVersion", "subresource"];
        let is_twin = |other: &&mut Value| identity.iter().all(|key| other[key] == entry[key]);
        match entries.iter_mut().find(is_twin) {
            Some(twin) => FieldSet::read(manager.fields()).add_to(twin),
            None => entries.push(entry),
        }
    }
    let mut moved = live.clone();
    moved["metadata"]["managedFields"] = entries.into();
    moved
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_manager_keeps_its_fields_of_every_version() {
        let entry = |version: &str, fields: Value| json!({"manager": "a", "operation": "Update", "apiVersion": version, "fieldsV1": fields});
        let served = entry("x/v2", json!({"f:c": {}}));
        let entries = json!([
            entry("x/v0", json!({"f:a": {}})),
            entry("x/v1", json!({"f:b": {}})),
            served
        ]);
        let live = json!({"apiVersion": "x/v1", "metadata": {"managedFields": entries}});
        assert_eq!(other_versions(&live), BTreeSet::from(["x/v0", "x/v2"]));
        assert_eq!(
            moved(&live, &BTreeSet::from(["x/v0"]))["metadata"]["managedFields"],
            json!([entry("x/v1", json!({"f:a": {}, "f:b": {}})), served])
        );
    }
}
