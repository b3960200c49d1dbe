//! Which workloads will still start pods, and what those pods will need.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::object::{
    Key,
    pod::{self, items},
};

/// The kinds that start pods from a template, each before the kinds that it creates.
pub const WORKLOADS: [&str; 9] = [
    "CronJob.batch",
    "Job.batch",
    "Deployment.apps",
    "StatefulSet.apps",
    "DaemonSet.apps",
    "Rollout.argoproj.io",
    "DeploymentConfig.apps.openshift.io",
    "ReplicaSet.apps",
    "ReplicationController",
];

/// The `imagePullSecrets` of each ServiceAccount in one Namespace.
pub type PullSecrets = HashMap<String, Vec<String>>;

/// The classes without which a pod is not admitted, by the field that names them.
const CLASSES: [(&str, &str); 2] = [
    ("priorityClassName", "PriorityClass.scheduling.k8s.io"),
    ("runtimeClassName", "RuntimeClass.node.k8s.io"),
];

/// Whether new pods can need an object of this kind.
pub fn is_needed_to_start(key: &Key) -> bool {
    is_usable(key) || CLASSES.iter().any(|(_, kind)| *kind == key.kind_str())
}

/// Whether running pods can need an object of this kind.
pub fn is_usable(key: &Key) -> bool {
    matches!(key.kind_str(), "ConfigMap" | "Secret" | "ServiceAccount")
}

/// A workload that is suspended or scaled to zero counts, because it is resumed without a new template.
pub fn will_start_pods(workload: &Value) -> bool {
    let metadata = &workload["metadata"];
    let is_over = match workload["kind"].as_str() {
        Some("Job") => items(&workload["status"]["conditions"]).any(|condition| {
            let ends = ["Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"];
            condition["status"] == "True" && ends.iter().any(|end| condition["type"] == *end)
        }),
        // An empty one that has a controller is only kept as history.
        Some("ReplicaSet" | "ReplicationController") => {
            workload["spec"]["replicas"] == 0
                && items(&metadata["ownerReferences"]).any(|owner| owner["controller"] == true)
        }
        _ => false,
    };
    !is_over && metadata["deletionTimestamp"].is_null() && pod::spec(workload).is_object()
}

/// The ControllerRevision from which a StatefulSet makes the pods below its partition, if that is an older one.
pub fn partitioned_revision(workload: &Value) -> Option<&str> {
    let partition = workload["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_u64();
    let is_partitioned = workload["kind"] == "StatefulSet" && partition > Some(0);
    workload["status"]["currentRevision"]
        .as_str()
        .filter(|_| is_partitioned)
}

/// What a pod with this spec needs. Admission gives a pod without pull Secrets those of its ServiceAccount.
pub fn needs(spec: &Value, namespace: Option<&str>, pull_secrets: &PullSecrets) -> BTreeSet<Key> {
    let mut needs = pod::needs(spec);
    if items(&spec["imagePullSecrets"]).next().is_none() {
        let inherited = pull_secrets
            .get(pod::service_account(spec))
            .into_iter()
            .flatten();
        needs.extend(inherited.map(|name| ("Secret", name.as_str())));
    }
    let key = |(kind, name): (&str, &str)| Key::new(&kind.into(), namespace, name);
    let class = |(field, kind): &(&str, &str)| {
        Some(Key::new(&(*kind).into(), None, spec[*field].as_str()?))
    };
    let classes = CLASSES.iter().filter_map(class);
    needs.into_iter().map(key).chain(classes).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_workload_counts_until_it_can_start_no_more_pods() {
        let ended = |how: &str| json!({"conditions": [{"type": how, "status": "True"}]});
        let controlled = json!({"ownerReferences": [{"controller": true}]});
        let none = json!({});
        for (kind, replicas, metadata, status, expected) in [
            ("Job", 0, &none, json!({"failed": 1}), true),
            ("Job", 0, &none, ended("Suspended"), true),
            ("Job", 0, &none, ended("Complete"), false),
            ("Job", 0, &none, ended("Failed"), false),
            ("Deployment", 0, &none, json!({}), true),
            (
                "Deployment",
                1,
                &json!({"deletionTimestamp": "now"}),
                json!({}),
                false,
            ),
            ("ReplicaSet", 1, &controlled, json!({}), true),
            ("ReplicaSet", 0, &controlled, json!({}), false),
            ("ReplicationController", 0, &none, json!({}), true),
        ] {
            let spec = json!({"replicas": replicas, "template": {"spec": {}}});
            let workload =
                json!({"kind": kind, "metadata": metadata, "spec": spec, "status": status});
            assert_eq!(will_start_pods(&workload), expected, "{workload}");
        }
    }

    #[test]
    fn every_way_to_name_a_secret_is_a_need() {
        let pull_secrets = PullSecrets::from([("puller".into(), vec!["s".into()])]);
        let named = json!({"name": "s"});
        for (spec, expected) in [
            (json!({"serviceAccountName": "puller"}), true),
            (
                json!({"serviceAccountName": "puller", "imagePullSecrets": [{"name": "own"}]}),
                false,
            ),
            (json!({"imagePullSecrets": [named]}), true),
            (
                json!({"initContainers": [{"envFrom": [{"secretRef": named}]}]}),
                true,
            ),
            (
                json!({"ephemeralContainers": [{"env": [{"valueFrom": {"secretKeyRef": named}}]}]}),
                true,
            ),
            (
                json!({"volumes": [{"projected": {"sources": [{"secret": named}]}}]}),
                true,
            ),
            (
                json!({"volumes": [{"csi": {"nodePublishSecretRef": named}}]}),
                true,
            ),
            (
                json!({"volumes": [{"azureFile": {"secretName": "s"}}]}),
                true,
            ),
            (json!({"volumes": [{"configMap": named}]}), false),
        ] {
            let secret = Key::parse("Secret/a/s").unwrap();
            assert_eq!(
                needs(&spec, Some("a"), &pull_secrets).contains(&secret),
                expected,
                "{spec}"
            );
        }
    }
}
