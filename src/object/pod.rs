//! What a pod depends on.

use std::collections::BTreeSet;

use serde_json::Value;

use super::json::non_empty;

/// The pod spec of a Pod, or of a workload's template; null for other objects.
pub fn spec(object: &Value) -> &Value {
    match object["kind"].as_str() {
        Some("Pod") => &object["spec"],
        Some("CronJob") => &object["spec"]["jobTemplate"]["spec"]["template"]["spec"],
        _ => &object["spec"]["template"]["spec"],
    }
}

pub fn service_account(spec: &Value) -> &str {
    non_empty(&spec["serviceAccountName"])
        .or_else(|| non_empty(&spec["serviceAccount"]))
        .unwrap_or("default")
}

/// The kind and name of each ConfigMap and Secret whose content the containers see.
pub fn configs(spec: &Value) -> BTreeSet<(&'static str, &str)> {
    let mut references = Vec::new();
    for volume in items(&spec["volumes"]) {
        references.push(("ConfigMap", &volume["configMap"]["name"]));
        references.push(("Secret", &volume["secret"]["secretName"]));
        for source in items(&volume["projected"]["sources"]) {
            references.push(("ConfigMap", &source["configMap"]["name"]));
            references.push(("Secret", &source["secret"]["name"]));
        }
    }
    let containers = items(&spec["initContainers"]).chain(items(&spec["containers"]));
    references.extend(containers.flat_map(environment));
    references.into_iter().filter_map(if_named).collect()
}

fn if_named<'a>((kind, name): (&'static str, &'a Value)) -> Option<(&'static str, &'a str)> {
    Some((kind, name.as_str()?))
}

/// The kind and name, or null, of each ConfigMap and Secret in a container's environment.
fn environment(container: &Value) -> impl Iterator<Item = (&'static str, &Value)> {
    let variables = items(&container["env"]).map(|variable| &variable["valueFrom"]);
    let variables = variables.map(|from| (&from["configMapKeyRef"], &from["secretKeyRef"]));
    let sources = items(&container["envFrom"]).map(|it| (&it["configMapRef"], &it["secretRef"]));
    let references = variables.chain(sources);
    references.flat_map(|(map, secret)| [("ConfigMap", &map["name"]), ("Secret", &secret["name"])])
}

/// The kind and name of all that the pod needs to start again: its configs, its ServiceAccount,
/// and the Secrets that the kubelet reads for it.
pub fn needs(spec: &Value) -> BTreeSet<(&'static str, &str)> {
    let drivers = items(&spec["volumes"])
        .filter_map(Value::as_object)
        .flat_map(|volume| volume.values());
    let credentials = drivers
        .flat_map(|driver| {
            [
                &driver["secretRef"]["name"],
                &driver["nodePublishSecretRef"]["name"],
                &driver["secretName"],
            ]
        })
        .chain(items(&spec["imagePullSecrets"]).map(|secret| &secret["name"]));
    let mut needs = configs(spec);
    needs.extend(credentials.filter_map(|name| Some(("Secret", name.as_str()?))));
    let of_debuggers = items(&spec["ephemeralContainers"]).flat_map(environment);
    needs.extend(of_debuggers.filter_map(if_named));
    needs.insert(("ServiceAccount", service_account(spec)));
    needs
}

/// The statuses of a pod's init containers, then those of its others.
pub fn statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    let status = &pod["status"];
    items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]))
}

/// The items of a list; none if it is anything else.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
