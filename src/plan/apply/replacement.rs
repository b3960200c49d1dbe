//! Decides whether a replacement is refused only because its original still exists. The original is
//! deleted on that answer, so whatever is not understood counts as another objection.

use serde_json::Value;

use crate::object::{Api, Key, fields::quantity::Quantity, json::remove, pod::items};

/// The replacement without the values that only one object may have and the original has, such as a node port. The
/// server checks those first, so only a dry run without them shows its other objections.
pub fn without_exclusive_values(key: &Key, body: &Value, original: &Value) -> Option<Value> {
    let mut rest = body.clone();
    match key.kind_str() {
        "Service" if body["spec"].is_object() => {
            drop_node_ports(&mut rest["spec"], &original["spec"]);
            drop_addresses(&mut rest["spec"], &original["spec"]);
        }
        "PriorityClass.scheduling.k8s.io" if original["globalDefault"] == true => {
            remove(&mut rest, "", &["globalDefault"]);
        }
        _ => {}
    }
    (rest != *body).then_some(rest)
}

/// The body that creates a deleted object again as it was, with its addresses, ports and data.
/// `None` for a Pod that has ended, which would only run again.
pub fn as_it_was(key: &Key, original: &Value) -> Option<Value> {
    let phase = &original["status"]["phase"];
    if key.kind_str() == "Pod" && (phase == "Succeeded" || phase == "Failed") {
        return None;
    }
    let mut body = original.clone();
    let assigned = ["uid", "resourceVersion", "generation", "creationTimestamp"];
    remove(&mut body, "/metadata", &assigned);
    remove(&mut body, "/metadata", &["managedFields"]);
    remove(&mut body, "", &["status"]);
    match key.kind_str() {
        "Pod" => remove(&mut body, "/spec", &["ephemeralContainers"]),
        "Job.batch" => {
            if has_ended(key, original) {
                body["spec"]["suspend"] = true.into();
            }
            // The server made the selector and these labels from the old UID.
            if original["spec"]["manualSelector"] != true {
                remove(&mut body, "/spec", &["selector"]);
                for labels in ["/metadata/labels", "/spec/template/metadata/labels"] {
                    if let Some(Value::Object(labels)) = body.pointer_mut(labels) {
                        labels.retain(|_, value| *value != original["metadata"]["uid"]);
                    }
                }
            }
        }
        _ => {}
    }
    Some(body)
}

/// Whether this is a Job that has succeeded or failed.
pub fn has_ended(key: &Key, job: &Value) -> bool {
    let is_end =
        |it: &Value| (it["type"] == "Complete" || it["type"] == "Failed") && it["status"] == "True";
    key.kind_str() == "Job.batch" && items(&job["status"]["conditions"]).any(is_end)
}

/// Whether this is a Service that names its cluster IP.
pub fn pins_address(key: &Key, service: &Value) -> bool {
    key.kind_str() == "Service" && addresses(service).next().is_some()
}

pub fn addresses(service: &Value) -> impl Iterator<Item = &str> {
    let spec = &service["spec"];
    let all = items(&spec["clusterIPs"]).chain([&spec["clusterIP"]]);
    all.filter_map(Value::as_str)
        .filter(|address| !["", "None"].contains(address))
}

/// Drops the node ports that deleting the original frees. A port that may be a mistake in the manifest stays, so
/// that the dry run still reports it.
fn drop_node_ports(spec: &mut Value, original: &Value) {
    const HEALTH_CHECK: &str = "healthCheckNodePort";
    let is_balanced = spec["type"] == "LoadBalancer";
    let has_node_ports = is_balanced || spec["type"] == "NodePort";
    if !has_node_ports || spec["allocateLoadBalancerNodePorts"] == false {
        return;
    }
    let is_freed = |number: &Value| {
        let mut taken = items(&original["ports"]).map(|port| &port["nodePort"]);
        number.is_u64() && (original[HEALTH_CHECK] == *number || taken.any(|it| it == number))
    };
    let wanted = spec.clone();
    let users = |number: &Value| {
        let ports = items(&wanted["ports"]).filter(|port| port["nodePort"] == *number);
        Vec::from_iter(ports)
    };
    let ports = spec.get_mut("ports").and_then(Value::as_array_mut);
    for port in ports.into_iter().flatten() {
        let number = &port["nodePort"];
        // The protocols of one port may share a node port.
        let is_of_one_port = users(number).iter().all(|it| it["port"] == port["port"]);
        if is_freed(number) && is_of_one_port && wanted[HEALTH_CHECK] != *number {
            remove(port, "", &["nodePort"]);
        }
    }
    let number = &wanted[HEALTH_CHECK];
    let is_checked = is_balanced && wanted["externalTrafficPolicy"] == "Local";
    if is_checked && is_freed(number) && users(number).is_empty() {
        remove(spec, "", &[HEALTH_CHECK]);
    }
}

fn drop_addresses(spec: &mut Value, original: &Value) {
    let agrees = |field: &str| spec[field].is_null() || spec[field] == original[field];
    let is_same = spec["clusterIP"] == original["clusterIP"] && spec["clusterIP"] != "None";
    if is_same && agrees("clusterIPs") && agrees("ipFamilies") && spec["type"] != "ExternalName" {
        remove(spec, "", &["clusterIP", "clusterIPs"]);
    }
}

/// Whether a ResourceQuota has room for the replacement once the original is gone.
pub fn fits_quota(api: &Api, body: &Value, original: &Value, quota: &Value) -> bool {
    let is_pod = api.kind.as_str() == "Pod";
    let is_claim = api.kind.as_str() == "PersistentVolumeClaim";
    if is_claim || (is_pod && !costs_no_more(body, original)) {
        return false;
    }
    let status = &quota["status"];
    let mut limits = status["hard"].as_object().into_iter().flatten();
    limits.all(|(resource, hard)| {
        let amounts = Quantity::read(&status["used"][resource]).zip(Quantity::read(hard));
        if is_pod && is_compute(resource) {
            return amounts.is_some_and(|(used, hard)| used <= hard);
        }
        let needed = count(api, body, resource);
        let freed = count(api, original, resource);
        let has_room = |(used, hard): (Quantity, Quantity)| {
            used.units().saturating_sub(freed) + needed <= hard.units()
        };
        needed == 0 || amounts.is_some_and(has_room)
    })
}

/// How much an object takes of a resource that is counted.
fn count(api: &Api, object: &Value, resource: &str) -> u128 {
    let spec = &object["spec"];
    let is_service = api.kind.as_str() == "Service";
    let is_balanced = is_service && spec["type"] == "LoadBalancer";
    let has_node_ports = is_balanced || (is_service && spec["type"] == "NodePort");
    let allocates = spec["allocateLoadBalancerNodePorts"] != false;
    match resource {
        "services.loadbalancers" => is_balanced.into(),
        "services.nodeports" if has_node_ports => {
            let is_counted = |port: &&Value| allocates || port["nodePort"].as_u64() > Some(0);
            items(&spec["ports"]).filter(is_counted).count() as u128
        }
        _ => (resource.strip_prefix("count/").unwrap_or(resource) == api.resource()).into(),
    }
}

fn is_compute(resource: &str) -> bool {
    let prefixes = ["requests.", "limits.", "hugepages-"];
    let is_prefixed = prefixes.iter().any(|prefix| resource.starts_with(prefix));
    let is_plain = ["cpu", "memory", "ephemeral-storage"].contains(&resource);
    is_plain || (is_prefixed && resource != "requests.storage")
}

/// Whether a pod is in the same scopes as the original, and asks for no more of anything.
fn costs_no_more(pod: &Value, original: &Value) -> bool {
    let phase = &original["status"]["phase"];
    let has_ended = phase == "Succeeded" || phase == "Failed";
    let (pod, original) = (&pod["spec"], &original["spec"]);
    let scoping = [
        "priorityClassName",
        "activeDeadlineSeconds",
        "affinity",
        "runtimeClassName",
        "resources",
    ];
    let is_within = |(new, old): (&Value, &Value)| {
        // A limit stands in for a missing request.
        let limit = |name: &str| &new["resources"]["limits"][name];
        let request = |name: &str| {
            new["resources"]["requests"]
                .get(name)
                .unwrap_or(limit(name))
        };
        let is_at_most = |new: &Value, old: &Value| {
            let amounts = Quantity::read(new).zip(Quantity::read(old));
            new == old || amounts.is_some_and(|(new, old)| new <= old)
        };
        let mut names = [new, old]
            .into_iter()
            .flat_map(|it| ["requests", "limits"].map(|list| it["resources"][list].as_object()))
            .flatten()
            .flat_map(|list| list.keys());
        let is_smaller = names.all(|name| {
            is_at_most(request(name), &old["resources"]["requests"][name])
                && is_at_most(limit(name), &old["resources"]["limits"][name])
        });
        is_smaller && new["restartPolicy"] == old["restartPolicy"]
    };
    let are_within = |list: &str| {
        let (new, old) = (&pod[list], &original[list]);
        items(new).count() == items(old).count() && items(new).zip(items(old)).all(is_within)
    };
    let is_in_scope = scoping.iter().all(|field| pod[field] == original[field]);
    !has_ended && is_in_scope && are_within("containers") && are_within("initContainers")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::identity::apis;

    #[test]
    fn only_what_the_original_has_and_the_replacement_may_have_is_dropped() {
        let port = |port: u16, node_port: u16| json!({"port": port, "nodePort": node_port});
        let open = |ports: Value| json!({"type": "NodePort", "ports": ports});
        let original = json!({"spec": {"clusterIP": "10.0.0.1", "ipFamilies": ["IPv4"], "ports": [port(80, 30001)]}});
        for (spec, expected) in [
            (
                open(json!([port(81, 30001), port(82, 30002)])),
                Some(open(json!([{"port": 81}, port(82, 30002)]))),
            ),
            (open(json!([port(80, 30002)])), None),
            (open(json!([port(80, 30001), port(81, 30001)])), None),
            (json!({"ports": [port(80, 30001)]}), None),
            (json!({"clusterIP": "10.0.0.1"}), Some(json!({}))),
            (json!({"clusterIP": "10.0.0.2"}), None),
            (
                json!({"clusterIP": "10.0.0.1", "ipFamilies": ["IPv6"]}),
                None,
            ),
        ] {
            let key = Key::parse("Service/a/b").unwrap();
            let rest = without_exclusive_values(&key, &json!({"spec": spec}), &original);
            assert_eq!(rest, expected.map(|spec| json!({"spec": spec})), "{spec}");
        }
    }

    #[test]
    fn a_quota_must_have_room_once_the_original_is_gone() {
        let service =
            |ports: usize| json!({"spec": {"type": "NodePort", "ports": vec![json!({}); ports]}});
        let pod = |cpu: &str| json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}});
        let mut ended = pod("1");
        ended["status"] = json!({"phase": "Succeeded"});
        let (services, pods) = (apis::services(), apis::pods());
        for (api, new, old, resource, used, hard, expected) in [
            (
                &services,
                service(1),
                service(1),
                "services",
                "2",
                "2",
                true,
            ),
            (
                &services,
                service(1),
                service(1),
                "count/services",
                "3",
                "2",
                false,
            ),
            (&services, service(1), service(1), "secrets", "3", "2", true),
            (
                &services,
                service(2),
                service(1),
                "services.nodeports",
                "1",
                "2",
                true,
            ),
            (
                &services,
                service(2),
                service(1),
                "services.nodeports",
                "2",
                "2",
                false,
            ),
            (&pods, pod("500m"), pod("1"), "requests.cpu", "1", "1", true),
            (
                &pods,
                pod("1"),
                pod("1"),
                "requests.cpu",
                "1500m",
                "1",
                false,
            ),
            (&pods, pod("2"), pod("1"), "requests.cpu", "1", "1", false),
            (&pods, pod("1"), ended, "pods", "1", "1", false),
        ] {
            let quota = json!({"status": {"used": {resource: used}, "hard": {resource: hard}}});
            assert_eq!(
                fits_quota(api, &new, &old, &quota),
                expected,
                "{new} {old} {quota}"
            );
        }
    }
}
