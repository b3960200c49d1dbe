//! The class that a cluster gives a claim or an Ingress which names none.

use serde_json::Value;

use super::{Kind, fields::Manager, path::PathStep};

/// The field under `spec`.
pub fn field(kind: &Kind) -> Option<&'static str> {
    match kind.as_str() {
        "PersistentVolumeClaim" => Some("storageClassName"),
        "Ingress.networking.k8s.io" => Some("ingressClassName"),
        _ => None,
    }
}

/// What admission fills in has no manager. The volume controller fills it in if a default comes later.
pub fn is_set(kind: &Kind, object: &Value) -> bool {
    let Some(field) = field(kind).filter(|field| object["spec"][field].is_string()) else {
        return false;
    };
    let place = ["spec", field].map(|name| PathStep::Field(name.into()));
    let has_chosen = |manager: Manager| {
        manager.name() != "kube-controller-manager" && manager.holds(object, &place)
    };
    Manager::all(object).next().is_some() && !Manager::all(object).any(has_chosen)
}
