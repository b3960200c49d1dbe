//! A link's CoreDNS, and how copies are pointed at it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::{
    hub::api::Dns,
    object::{Key, Object, path::JsonPath, pod::items},
};

/// The Corefile is an annotation of the pod template. So a change rolls the resolver out, and a
/// finished rollout proves which rules are served.
const COREFILE: &str = "syncpod.dev/corefile";
const PORT: u16 = 1053;
/// The most nameservers that a pod may have.
const NAMESERVERS: usize = 3;

fn rule(hub_name: &str, member_name: &str, domain: &str) -> String {
    format!(
        "  rewrite stop name suffix .{hub_name}.svc.{domain}. .{member_name}.svc.{domain}. answer auto\n"
    )
}

/// `names` has the member's name for each of the hub's Namespaces.
pub fn corefile(names: &BTreeMap<String, String>, domain: &str) -> String {
    let api_server = format!("kubernetes.default.svc.{domain}.");
    let mut text = format!(
        ".:{PORT} {{\n  errors\n  ready :8181\n  health :8080 {{\n    lameduck 5s\n  }}\n  rewrite stop name exact {api_server} {api_server}\n"
    );
    // One hub Namespace may have the name that another is mapped to on the member. Its rule is commented out,
    // or it would rewrite lookups of the other.
    let mapped = BTreeSet::from_iter(names.values());
    for (hub_name, member_name) in names {
        text += &match mapped.contains(hub_name) {
            true => format!("  # {}", rule(hub_name, member_name, domain)),
            false => rule(hub_name, member_name, domain),
        };
    }
    text + "  forward . /etc/resolv.conf\n}\n"
}

/// The Deployment's Corefile, if its rollout has finished and at least one pod is available.
pub fn served_corefile(deployment: &Value) -> Option<&str> {
    let status = &deployment["status"];
    let is_rolled_out = status["observedGeneration"] == deployment["metadata"]["generation"]
        && status["updatedReplicas"] == status["replicas"]
        && status["availableReplicas"].as_i64() > Some(0);
    deployment["spec"]["template"]["metadata"]["annotations"][COREFILE]
        .as_str()
        .filter(|_| is_rolled_out)
}

/// The member's Namespaces that a Corefile covers.
pub fn covered(corefile: &str) -> BTreeSet<String> {
    let member_name = |line: &str| {
        let suffix = line.strip_suffix(" answer auto")?.rsplit(' ').next()?;
        suffix.split('.').nth(1).map(String::from)
    };
    corefile.lines().filter_map(member_name).collect()
}

fn metadata(key: &Key) -> Value {
    json!({"name": key.name(), "namespace": key.namespace(), "labels": labels(key)})
}

fn labels(key: &Key) -> Value {
    json!({"app.kubernetes.io/name": "sync-dns", "app.kubernetes.io/instance": key.name()})
}

pub fn service(key: &Key) -> Value {
    let port = |name: &str, protocol: &str| json!({"name": name, "protocol": protocol, "port": 53, "targetPort": PORT});
    let spec =
        json!({"selector": labels(key), "ports": [port("dns", "UDP"), port("dns-tcp", "TCP")]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata(key), "spec": spec})
}

pub fn deployment(key: &Key, dns: &Dns, corefile: &str) -> Value {
    let container = json!({
        "name": "coredns",
        "image": dns.image,
        "args": ["-conf", "/etc/coredns/Corefile"],
        "volumeMounts": [{"name": "config", "mountPath": "/etc/coredns", "readOnly": true}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 2},
        "livenessProbe": {"httpGet": {"path": "/health", "port": 8080}, "timeoutSeconds": 5, "failureThreshold": 6},
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "170Mi"}},
        // The official image's binary has the file capability NET_BIND_SERVICE, and cannot start if that is dropped.
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]}},
    });
    let file = json!({"path": "Corefile", "fieldRef": {"apiVersion": "v1", "fieldPath": format!("metadata.annotations['{COREFILE}']")}});
    let spread = json!({"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": labels(key)}});
    let pod = json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "topologySpreadConstraints": [spread],
        "containers": [container],
        "volumes": [{"name": "config", "downwardAPI": {"items": [file]}}],
    });
    let spec = json!({
        "replicas": 2,
        "strategy": {"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 0}},
        "selector": {"matchLabels": labels(key)},
        "template": {"metadata": {"labels": labels(key), "annotations": {COREFILE: corefile}}, "spec": pod},
    });
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata(key), "spec": spec})
}

/// Where the pod spec is, in a copy whose pods would ask the cluster's DNS.
pub fn pod_spec_path(copy: &Value) -> Option<&'static str> {
    let paths = [
        "/spec/template/spec",
        "/spec/jobTemplate/spec/template/spec",
        "/spec",
    ];
    let has_pods = |path: &&str| {
        (*path != "/spec" || copy["kind"] == "Pod")
            && copy
                .pointer(path)
                .is_some_and(|spec| spec["containers"].is_array())
    };
    let path = paths.into_iter().find(has_pods)?;
    let spec = copy.pointer(path)?;
    match spec["dnsPolicy"].as_str().unwrap_or("ClusterFirst") {
        "ClusterFirstWithHostNet" => Some(path),
        "ClusterFirst" if spec["hostNetwork"] != true => Some(path),
        _ => None,
    }
}

/// Gives the pods the settings that a kubelet would, with the resolver in place of the cluster's DNS.
pub fn point(copy: &Object, path: &str, resolver: &str, domain: &str) -> Object {
    let mut manifest = copy.value();
    if let Some(spec) = manifest.pointer_mut(path) {
        let own = spec["dnsConfig"].take();
        let joined = |mut ours: Vec<Value>, list: &str| {
            let added = Vec::from_iter(items(&own[list]).filter(|it| !ours.contains(it)).cloned());
            ours.extend(added);
            ours
        };
        let namespace = copy.key.namespace().unwrap_or_default();
        let searches = [
            format!("{namespace}.svc.{domain}"),
            format!("svc.{domain}"),
            domain.into(),
        ];
        let mut nameservers = joined(vec![resolver.into()], "nameservers");
        nameservers.truncate(NAMESERVERS);
        let has_ndots = items(&own["options"]).any(|it| it["name"] == "ndots");
        let ndots = Vec::from_iter((!has_ndots).then(|| json!({"name": "ndots", "value": "5"})));
        spec["dnsPolicy"] = "None".into();
        spec["dnsConfig"] = json!({"nameservers": nameservers, "searches": joined(searches.map(Value::from).into(), "searches"), "options": joined(ndots, "options")});
    }
    let mut pointed = copy.with_manifest(&manifest);
    if has_immutable_pod_spec(&copy.key) {
        pointed.digest = copy.digest;
    }
    pointed
}

/// The DNS settings of a Pod or Job cannot be updated, and a Job that was recreated would run again.
fn has_immutable_pod_spec(key: &Key) -> bool {
    matches!(key.kind_str(), "Pod" | "Job.batch")
}

/// Makes a Pod or Job keep the settings that it was created with, whether DNS is turned on or off later.
pub fn keep_as_created(copy: &mut Object) {
    let spec = match copy.key.kind_str() {
        _ if !has_immutable_pod_spec(&copy.key) => return,
        "Pod" => "$.spec",
        _ => "$.spec.template.spec",
    };
    let paths = ["dnsPolicy", "dnsConfig"].map(|field| JsonPath::parse(&format!("{spec}.{field}")));
    copy.directives.ignore.extend(paths.into_iter().flatten());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_cannot_take_the_lookups_of_another_and_is_covered_all_the_same() {
        let names = [("shop", "shop-1"), ("shop-1", "shop-1-2")]
            .map(|(hub, member)| (hub.into(), member.into()));
        let text = corefile(&names.into(), "example.test");
        let rules = Vec::from_iter(
            text.lines()
                .filter(|line| line.starts_with("  rewrite stop name suffix")),
        );
        assert_eq!(
            rules,
            [
                "  rewrite stop name suffix .shop.svc.example.test. .shop-1.svc.example.test. answer auto"
            ]
        );
        assert_eq!(Vec::from_iter(covered(&text)), ["shop-1", "shop-1-2"]);
    }

    #[test]
    fn only_pods_that_would_ask_the_cluster_are_pointed_and_their_own_settings_stay() {
        let pod = |mut spec: Value| {
            spec["containers"] = json!([]);
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "namespace": "n"}, "spec": spec})
        };
        for (spec, is_pointed) in [
            (json!({}), true),
            (json!({"dnsPolicy": "None"}), false),
            (json!({"dnsPolicy": "Default"}), false),
            (json!({"hostNetwork": true}), false),
            (
                json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"}),
                true,
            ),
        ] {
            assert_eq!(
                pod_spec_path(&pod(spec.clone())).is_some(),
                is_pointed,
                "{spec}"
            );
        }
        let own = json!({"nameservers": ["192.0.2.1"], "searches": ["d", "corp"], "options": [{"name": "ndots", "value": "2"}]});
        let copy = Object::new(&pod(json!({"dnsConfig": own})), None).unwrap();
        let expected = json!({"nameservers": ["192.0.2.9", "192.0.2.1"], "searches": ["n.svc.d", "svc.d", "d", "corp"], "options": own["options"]});
        assert_eq!(
            point(&copy, "/spec", "192.0.2.9", "d").value()["spec"]["dnsConfig"],
            expected
        );
    }
}
