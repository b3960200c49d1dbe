//! The CRD and the API of a derived custom resource.

use kube::{CustomResourceExt, Resource};
use serde_json::{Value, json};

use crate::object::{Api, Kind};

/// For a cluster-scoped kind without a status subresource.
pub(super) fn api_of<K: Resource<DynamicType = ()>>() -> Api {
    Api {
        kind: Kind::new(&K::group(&()), &K::kind(&())),
        version: K::version(&()).into(),
        plural: K::plural(&()).into(),
        namespaced: false,
        stored: true,
        watchable: true,
        has_status: false,
    }
}

pub(super) fn definition<K: CustomResourceExt>() -> Value {
    let mut crd = json!(K::crd());
    let version = &mut crd["spec"]["versions"][0];
    // Existing hubs have stored `subresources: {}`. Keep sending it, so that an upgrade removes no field of the CRD.
    if version["subresources"].is_null() {
        version["subresources"] = json!({});
    }
    let schema = &mut version["schema"]["openAPIV3Schema"];
    // The derived title is the name of the Rust type.
    schema["title"] = K::api_resource().kind.into();
    tidy(schema);
    crd
}

/// Removes `nullable`, so that the server drops a null instead of storing it, and the `uint32`
/// format, which Kubernetes lacks.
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
