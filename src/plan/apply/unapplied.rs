//! Changes that the server accepts in an update, and then does not make.

use serde_json::Value;

use super::body::{counterpart, in_spec};
use crate::object::{
    Key,
    fields::{only_we_hold, we_hold},
    path::{self, Location, PathStep},
    pod::items,
};

/// A change that only a new object can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IgnoredChange {
    #[error("spec.clusterIP is immutable: an update would leave the Service headless")]
    Headless,
    #[error("spec.finalizers is immutable: an update would not add to a Namespace's")]
    NamespaceFinalizers,
    #[error("spec is immutable: an update would leave the request as it is")]
    SigningRequest,
}

impl IgnoredChange {
    /// Whether the answer to a dry run suggests such a change. Only the live object's `managedFields` can confirm
    /// it.
    pub fn may_show_in(key: &Key, body: &Value, applied: &Value) -> bool {
        let is_headless = |service: &Value| service["spec"]["clusterIP"] == "None";
        (key.kind_str() == "Service" && is_headless(applied) && !is_headless(body))
            || Self::of(key, body, applied, false).is_some()
    }

    /// Call it only for a manifest that has changed. `live` is the object after the pre-apply patch.
    pub fn of(key: &Key, body: &Value, live: &Value, is_adopted: bool) -> Option<Self> {
        let (wanted, actual) = (&body["spec"], &live["spec"]);
        match key.kind_str() {
            // The server takes a missing address to mean the one that it has.
            "Service" => {
                let is_dropped =
                    wanted["clusterIP"].is_null() && we_hold(live, &in_spec("clusterIP"));
                let wants_address = is_dropped || wanted["clusterIP"] == "";
                let is_headless = wanted["clusterIPs"][0] == "None";
                let has_address = wanted["type"] != "ExternalName" && !is_headless;
                let stays = actual["clusterIP"] == "None" && wants_address && has_address;
                stays.then_some(Self::Headless)
            }
            // An export from another cluster may name finalizers that this one never had.
            "Namespace" if !is_adopted => {
                let is_live = |name: &Value| items(&actual["finalizers"]).any(|it| it == name);
                (!items(&wanted["finalizers"]).all(is_live)).then_some(Self::NamespaceFinalizers)
            }
            "CertificateSigningRequest.certificates.k8s.io" => {
                let differs = |name: &&str| wanted.get(name).is_some_and(|it| *it != actual[name]);
                let fields = ["request", "signerName", "usages", "expirationSeconds"];
                fields.iter().any(differs).then_some(Self::SigningRequest)
            }
            _ => None,
        }
    }
}

/// The server keeps a Service's `ipFamilyPolicy` when it is left out, so its default is sent once.
pub fn reset_dropped_policy(key: &Key, body: &mut Value, live: &Value) {
    let wanted = &body["spec"];
    if key.kind_str() != "Service" || !wanted.is_object() || !wanted["ipFamilyPolicy"].is_null() {
        return;
    }
    let is_dual_by_default = wanted["clusterIP"] == "None" && wanted["selector"].is_null();
    let is_single = wanted["type"] != "ExternalName" && !is_dual_by_default;
    let was_dual = live["spec"]["ipFamilyPolicy"] != "SingleStack";
    if is_single && was_dual && only_we_hold(live, &in_spec("ipFamilyPolicy")) {
        body["spec"]["ipFamilyPolicy"] = "SingleStack".into();
    }
}

/// The fields of `body` that the stored object lacks, as when their feature gate is off or a webhook
/// removes them. The server leaves out empty values, so those do not count.
pub fn dropped(body: &Value, stored: &Value) -> Vec<String> {
    fn find(value: &Value, kept: &Value, at: &mut Location, found: &mut Vec<String>) {
        if kept.is_null() {
            found.extend(has_content(value).then(|| path::describe(at)));
            return;
        }
        for (name, child) in value.as_object().into_iter().flatten() {
            if child.is_object() || child.is_array() || kept.get(name).is_none() {
                at.push(PathStep::Field(name.clone()));
                find(child, &kept[name], at, found);
                at.pop();
            }
        }
        // Only a name says for certain which stored item is which.
        for (index, item) in items(value).enumerate() {
            let step = [PathStep::Index(index)];
            let is_unique = || items(value).filter(|it| it["name"] == item["name"]).count() == 1;
            if item["name"].is_string()
                && is_unique()
                && let Some(there) = counterpart(&step, value, kept)
                && let Some(kept) = path::get(kept, &there)
            {
                at.extend(step);
                find(item, kept, at, found);
                at.pop();
            }
        }
    }
    let mut found = Vec::new();
    if !body["spec"].is_null() {
        let mut at = vec![PathStep::Field("spec".into())];
        find(&body["spec"], &stored["spec"], &mut at, &mut found);
    }
    found
}

fn has_content(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(value) => *value,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => map.values().any(has_content),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{IgnoredChange::*, *};

    #[test]
    fn a_change_that_the_server_would_ignore_is_found() {
        const REQUEST: &str = "CertificateSigningRequest.certificates.k8s.io/a";
        let headless = json!({"clusterIP": "None"});
        for (key, wanted, actual, manager, expected) in [
            ("Service/a/b", json!({}), &headless, "sync", Some(Headless)),
            (
                "Service/a/b",
                json!({"clusterIP": ""}),
                &headless,
                "other",
                Some(Headless),
            ),
            ("Service/a/b", json!({}), &headless, "other", None),
            (
                "Service/a/b",
                json!({"type": "ExternalName"}),
                &headless,
                "sync",
                None,
            ),
            ("Service/a/b", headless.clone(), &headless, "sync", None),
            (
                "Service/a/b",
                json!({}),
                &json!({"clusterIP": "10.0.0.1"}),
                "sync",
                None,
            ),
            (
                "Namespace/a",
                json!({}),
                &json!({"finalizers": ["a"]}),
                "sync",
                None,
            ),
            (
                "Namespace/a",
                json!({"finalizers": ["b"]}),
                &json!({"finalizers": ["a"]}),
                "sync",
                Some(NamespaceFinalizers),
            ),
            (
                REQUEST,
                json!({"usages": ["a"]}),
                &json!({"usages": ["b"]}),
                "sync",
                Some(SigningRequest),
            ),
            (
                REQUEST,
                json!({"usages": ["a"]}),
                &json!({"usages": ["a"], "uid": "1"}),
                "sync",
                None,
            ),
        ] {
            let entry = json!({"manager": manager, "operation": "Apply", "fieldsV1": {"f:spec": {"f:clusterIP": {}}}});
            let live = json!({"metadata": {"managedFields": [entry]}, "spec": actual});
            let found = IgnoredChange::of(
                &Key::parse(key).unwrap(),
                &json!({"spec": wanted}),
                &live,
                false,
            );
            assert_eq!(found, expected, "{key} {wanted} {actual}");
        }
    }

    #[test]
    fn only_content_that_is_missing_was_dropped() {
        let app =
            json!({"name": "app", "cpu": 0.5, "gated": {"on": true}, "args": [], "tty": false});
        let body =
            json!({"spec": {"containers": [app], "ports": [{"port": 1}], "empty": {"a": 0}}});
        let containers = json!([{"name": "proxy"}, {"name": "app", "cpu": "500m"}]);
        let stored =
            json!({"spec": {"containers": containers, "ports": [{"other": 2}, {"port": 1}]}});
        assert_eq!(dropped(&body, &stored), ["spec.containers[0].gated"]);
    }
}
