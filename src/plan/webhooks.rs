//! Reads admission webhook configurations: which resources they see, and which Services answer them.

use serde_json::Value;

use crate::object::{Key, pod::items};

pub fn is_configuration(key: &Key) -> bool {
    is_configuration_kind(key.kind_str())
}

pub fn is_configuration_kind(kind: &str) -> bool {
    kind.ends_with("WebhookConfiguration.admissionregistration.k8s.io")
}

/// Whether a webhook of this configuration is called when such a resource is created or updated.
pub fn intercepts(configuration: &Value, group: &str, plural: &str) -> bool {
    items(&configuration["webhooks"]).any(|webhook| is_called(webhook, group, plural))
}

fn is_called(webhook: &Value, group: &str, plural: &str) -> bool {
    let has = |list: &Value, names: &[&str]| {
        items(list).any(|item| item == "*" || names.iter().any(|name| item == name))
    };
    items(&webhook["rules"]).any(|rule| {
        has(&rule["apiGroups"], &[group])
            && has(&rule["resources"], &[plural, &format!("{plural}/*"), "*/*"])
            && has(&rule["operations"], &["CREATE", "UPDATE"])
    })
}

/// Whether a rule of this configuration names the API group.
pub fn sees_group(configuration: &Value, group: &str) -> bool {
    let rules = items(&configuration["webhooks"]).flat_map(|webhook| items(&webhook["rules"]));
    rules
        .flat_map(|rule| items(&rule["apiGroups"]))
        .any(|name| name == "*" || name == group)
}

/// The Services without which this configuration makes the server refuse requests.
pub fn required_services(configuration: &Value) -> Vec<Key> {
    let fail_closed =
        items(&configuration["webhooks"]).filter(|webhook| webhook["failurePolicy"] != "Ignore");
    fail_closed.filter_map(service).collect()
}

/// The Services of the webhooks that see such a resource, and that the server skips while they are down.
pub fn optional_services(configuration: &Value, group: &str, plural: &str) -> Vec<Key> {
    let fail_open = items(&configuration["webhooks"]).filter(|webhook| {
        webhook["failurePolicy"] == "Ignore" && is_called(webhook, group, plural)
    });
    fail_open.filter_map(service).collect()
}

fn service(webhook: &Value) -> Option<Key> {
    let service = &webhook["clientConfig"]["service"];
    Some(Key::new(
        &"Service".into(),
        service["namespace"].as_str(),
        service["name"].as_str()?,
    ))
}

/// An endpoint without the condition counts as ready.
pub fn has_ready_endpoint(slice: &Value) -> bool {
    items(&slice["endpoints"]).any(|endpoint| endpoint["conditions"]["ready"] != false)
}

/// Whether the Service sends its traffic to this workload's pods.
pub fn is_behind(workload: &Value, service: &Value) -> bool {
    let labels = &workload["spec"]["template"]["metadata"]["labels"];
    let selector = service["spec"]["selector"]
        .as_object()
        .filter(|selector| !selector.is_empty());
    selector.is_some_and(|selector| selector.iter().all(|(name, value)| labels[name] == *value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rule_matches_by_group_resource_and_operation() {
        for (group, resource, operation, expected) in [
            ("x.test", "things", "CREATE", true),
            ("*", "*/*", "*", true),
            ("x.test", "things/status", "UPDATE", false),
            ("x.test", "things", "DELETE", false),
            ("y.test", "things", "CREATE", false),
        ] {
            let rule =
                json!({"apiGroups": [group], "resources": [resource], "operations": [operation]});
            let configuration = json!({"webhooks": [{"rules": [rule]}]});
            assert_eq!(
                intercepts(&configuration, "x.test", "things"),
                expected,
                "{rule}"
            );
        }
    }
}
