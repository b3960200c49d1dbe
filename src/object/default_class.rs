//! The class that a cluster gives a claim or an Ingress which names none.

use serde_json::Value;

use super::{Kind, fields::Manager, path};

/// The field under `spec` that names the class, for the kinds that have one.
pub fn field(kind: &Kind) -> Option<&'static str> {
    match kind.as_str() {
        "PersistentVolumeClaim" => Some("storageClassName"),
        "Ingress.networking.k8s.io" => Some("ingressClassName"),
        _ => None,
    }
}

/// Whether the object's class is the cluster's default, which nobody chose. Such a field has no manager if admission
/// filled it in, and the volume controller if the default was created later.
pub fn is_set(kind: &Kind, object: &Value) -> bool {
    let Some(field) = field(kind).filter(|field| object["spec"][field].is_string()) else {
        return false;
    };
    let place = path::of_keys(&["spec", field]);
    let has_chosen = |manager: Manager| {
        manager.name() != "kube-controller-manager" && manager.holds(object, &place)
    };
    Manager::all(object).next().is_some() && !Manager::all(object).any(has_chosen)
}
