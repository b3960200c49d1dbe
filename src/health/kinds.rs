//! Judges from a live object's status whether it is ready.

use serde::Deserialize;
use serde_json::Value;

use crate::object::{Health, Key, Kind, NotReady, Object, is_built_in, pod::items};

/// False for a built-in kind that is ready as soon as it exists.
pub fn has_status(kind: &Kind) -> bool {
    !is_built_in(kind.group())
        || matches!(
            kind.as_str(),
            "APIService.apiregistration.k8s.io"
                | "CustomResourceDefinition.apiextensions.k8s.io"
                | "DaemonSet.apps"
                | "Deployment.apps"
                | "Job.batch"
                | "PersistentVolumeClaim"
                | "Pod"
                | "ReplicaSet.apps"
                | "ReplicationController"
                | "Service"
                | "StatefulSet.apps"
        )
}

/// Whether readiness takes this object into account.
pub fn is_awaited(key: &Key, object: &Object) -> bool {
    let by_default = matches!(
        key.kind_str(),
        "Deployment.apps" | "DaemonSet.apps" | "StatefulSet.apps" | "Route.route.openshift.io"
    );
    object.directives.wait.unwrap_or(by_default)
}

pub fn judge(kind: &str, object: &Value) -> Health {
    let (spec, status) = (&object["spec"], &object["status"]);
    if !object["metadata"]["deletionTimestamp"].is_null() && kind != "Job.batch" {
        return Health::Progressing(NotReady::Terminating);
    }
    match kind {
        "Deployment.apps" => {
            let (wanted, updated) = (replicas(spec), count(&status["updatedReplicas"]));
            let no_old_pods = count(&status["replicas"]) <= updated;
            rollout(
                object,
                updated,
                count(&status["availableReplicas"]),
                wanted,
                updated == wanted && no_old_pods,
            )
        }
        "DaemonSet.apps" => {
            let (wanted, updated) = (
                count(&status["desiredNumberScheduled"]),
                count(&status["updatedNumberScheduled"]),
            );
            rollout(
                object,
                updated,
                count(&status["numberAvailable"]),
                wanted,
                updated == wanted,
            )
        }
        "StatefulSet.apps" => {
            let (wanted, updated, strategy) = (
                replicas(spec),
                count(&status["updatedReplicas"]),
                &spec["updateStrategy"],
            );
            let rolled = strategy["type"] == "OnDelete"
                || updated >= wanted - count(&strategy["rollingUpdate"]["partition"]);
            rollout(
                object,
                updated,
                count(&status["readyReplicas"]),
                wanted,
                rolled,
            )
        }
        "ReplicaSet.apps" | "ReplicationController" => {
            let (wanted, present) = (replicas(spec), count(&status["replicas"]));
            rollout(
                object,
                present,
                count(&status["availableReplicas"]),
                wanted,
                present == wanted,
            )
        }
        "Route.route.openshift.io" => {
            let host = [&spec["host"], &status["ingress"][0]["host"]]
                .into_iter()
                .find_map(non_empty);
            host.map_or_else(
                || Health::Progressing(NotReady::NoHost),
                |host| Health::Probe(host.into()),
            )
        }
        "Job.batch" => match (
            true_condition(object, "Complete"),
            true_condition(object, "Failed"),
        ) {
            (Some(_), _) => Health::Ready,
            (_, Some(failed)) => Health::Failed(reported(describe(failed))),
            _ => Health::Progressing(NotReady::JobRunning),
        },
        "Pod" => match status["phase"].as_str() {
            Some("Succeeded") => Health::Ready,
            Some("Failed") => {
                Health::Failed(pod_trouble(object).map_or(NotReady::PodFailed, reported))
            }
            _ if true_condition(object, "Ready").is_some() => Health::Ready,
            _ => Health::Progressing(
                pod_trouble(object).map_or(NotReady::ContainersUnready, reported),
            ),
        },
        "PersistentVolumeClaim" => claim(object),
        "Service"
            if spec["type"] == "LoadBalancer" && status["loadBalancer"]["ingress"][0].is_null() =>
        {
            Health::Progressing(NotReady::NoAddress)
        }
        "APIService.apiregistration.k8s.io" => require(object, "Available"),
        "CustomResourceDefinition.apiextensions.k8s.io" => require(object, "Established"),
        _ if !has_status(&kind.into()) => Health::Ready,
        _ => conventional(kind, object),
    }
}

fn rollout(object: &Value, updated: i32, available: i32, wanted: i32, rolled: bool) -> Health {
    let observed = generation(&object["status"]["observedGeneration"])
        >= generation(&object["metadata"]["generation"]);
    match observed && rolled && available == wanted {
        true => Health::Ready,
        false => Health::Progressing(NotReady::Rollout {
            updated,
            available,
            wanted,
        }),
    }
}

/// A claim that no pod has been scheduled for may only be waiting for one; its class knows.
fn claim(object: &Value) -> Health {
    let scheduled = object["metadata"]["annotations"]
        .get("volume.kubernetes.io/selected-node")
        .is_some();
    match (
        object["status"]["phase"].as_str(),
        non_empty(&object["spec"]["storageClassName"]),
    ) {
        (Some("Bound"), _) => Health::Ready,
        (Some("Pending"), Some(class)) if !scheduled => Health::Unbound(class.into()),
        _ => Health::Progressing(NotReady::NotBound),
    }
}

/// The kstatus conventions.
fn conventional(kind: &str, object: &Value) -> Health {
    let status = &object["status"];
    let is_custom = !is_built_in(Kind::from(kind).group());
    if is_custom && status.as_object().is_none_or(|status| status.is_empty()) {
        return Health::Progressing(NotReady::NoStatus);
    }
    if is_outdated(object, status) {
        return Health::Progressing(NotReady::OutdatedStatus);
    }
    if let Some(stalled) = true_condition(object, "Stalled") {
        return Health::Failed(reported(describe(stalled)));
    }
    if let Some(reconciling) = true_condition(object, "Reconciling") {
        return Health::Progressing(reported(describe(reconciling)));
    }
    match condition(object, "Ready") {
        Some(_) => require(object, "Ready"),
        None => Health::Ready,
    }
}

fn require(object: &Value, name: &'static str) -> Health {
    match condition(object, name) {
        None => Health::Progressing(NotReady::NoCondition(name)),
        Some(found) if is_outdated(object, found) => {
            Health::Progressing(NotReady::OutdatedCondition(name))
        }
        Some(found) if found["status"] == "True" => Health::Ready,
        Some(found) => Health::Progressing(reported(describe(found))),
    }
}

/// Why a workload's controller has given up, if it has.
pub fn rollout_trouble(object: &Value) -> Option<String> {
    let stuck = condition(object, "Progressing").filter(|found| found["status"] == "False");
    true_condition(object, "ReplicaFailure")
        .or(stuck)
        .map(describe)
}

/// Why a pod does not run, from its own status.
pub fn pod_trouble(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    let unscheduled = condition(pod, "PodScheduled")
        .filter(|found| found["status"] == "False")
        .map(describe);
    let container = || {
        items(&status["initContainerStatuses"])
            .chain(items(&status["containerStatuses"]))
            .find_map(|container| {
                let state = &container["state"];
                let stopped = state
                    .get("terminated")
                    .filter(|terminated| terminated["exitCode"] != 0);
                let cause = state
                    .get("waiting")
                    .filter(|waiting| waiting["reason"] != "PodInitializing")
                    .or(stopped)?;
                Some(format!(
                    "container {}: {}",
                    container["name"].as_str()?,
                    describe(cause)
                ))
            })
    };
    unscheduled
        .or_else(container)
        .or_else(|| non_empty(&status["reason"]).map(|_| describe(status)))
}

pub fn condition<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).find(|condition| condition["type"] == name)
}

fn true_condition<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    condition(object, name).filter(|condition| condition["status"] == "True")
}

fn describe(condition: &Value) -> String {
    let parts: Vec<_> = [&condition["reason"], &condition["message"]]
        .into_iter()
        .filter_map(non_empty)
        .collect();
    match (
        parts.is_empty(),
        condition["type"].as_str(),
        condition["status"].as_str(),
    ) {
        (true, Some(name), Some(status)) => format!("{name} is {status}"),
        _ => parts.join(": "),
    }
}

fn is_outdated(object: &Value, part: &Value) -> bool {
    let observed = generation(&part["observedGeneration"]);
    observed.is_some() && observed < generation(&object["metadata"]["generation"])
}

/// Some controllers write a generation as a string.
pub fn generation(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

fn replicas(spec: &Value) -> i32 {
    i32::deserialize(&spec["replicas"]).unwrap_or(1)
}

fn count(value: &Value) -> i32 {
    i32::deserialize(value).unwrap_or(0)
}

fn non_empty(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

fn reported(words: String) -> NotReady {
    NotReady::Reported(words.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn verdict(kind: &str, spec: Value, status: Value) -> String {
        match judge(
            kind,
            &json!({"metadata": {"generation": 2}, "spec": spec, "status": status}),
        ) {
            Health::Ready => "ready".into(),
            Health::Progressing(why) => why.to_string(),
            Health::Failed(why) => format!("failed: {why}"),
            Health::Probe(host) => format!("probe {host}"),
            Health::Unbound(class) => format!("class {class}"),
        }
    }

    #[test]
    fn a_deployment_is_ready_when_only_its_new_pods_are_left() {
        for (observed, total, updated, available, expected) in [
            (2, 1, 1, 1, "ready"),
            (1, 1, 1, 1, "1,1/1"),
            (2, 2, 1, 1, "1,1/1"),
            (2, 1, 1, 0, "1,0/1"),
            (2, 1, 0, 1, "0,1/1"),
        ] {
            let status = json!({"observedGeneration": observed, "replicas": total, "updatedReplicas": updated, "availableReplicas": available});
            assert_eq!(verdict("Deployment.apps", json!({}), status), expected);
        }
    }

    #[test]
    fn a_daemon_set_without_status_is_not_ready() {
        assert_eq!(verdict("DaemonSet.apps", json!({}), json!({})), "0,0/0");
    }

    #[test]
    fn a_stateful_set_allows_for_partition_and_on_delete() {
        let status = json!({"observedGeneration": 2, "updatedReplicas": 1, "readyReplicas": 3});
        for (strategy, expected) in [
            (json!({}), "1,3/3"),
            (json!({"type": "OnDelete"}), "ready"),
            (json!({"rollingUpdate": {"partition": 2}}), "ready"),
            (json!({"rollingUpdate": {"partition": 1}}), "1,3/3"),
        ] {
            assert_eq!(
                verdict(
                    "StatefulSet.apps",
                    json!({"replicas": 3, "updateStrategy": strategy}),
                    status.clone()
                ),
                expected
            );
        }
    }

    #[test]
    fn a_custom_resource_follows_the_kstatus_conventions() {
        let ready = |observed: Value| json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": observed}]});
        for (status, expected) in [
            (json!(null), "it has no status yet"),
            (
                json!({"observedGeneration": "1"}),
                "its status is from an older generation",
            ),
            (json!({"observedGeneration": "2"}), "ready"),
            (
                ready(json!(1)),
                "its Ready condition is from an older generation",
            ),
            (ready(json!(2)), "ready"),
            (
                json!({"conditions": [{"type": "Ready", "status": "False"}]}),
                "Ready is False",
            ),
            (
                json!({"conditions": [{"type": "Stalled", "status": "True", "reason": "Quota"}]}),
                "failed: Quota",
            ),
        ] {
            assert_eq!(verdict("Thing.example.test", json!({}), status), expected);
        }
    }

    #[test]
    fn a_pod_says_why_it_does_not_run() {
        let status = json!({"containerStatuses": [{"name": "app", "state": {"waiting": {"reason": "ImagePullBackOff"}}}]});
        assert_eq!(
            verdict("Pod", json!({}), status),
            "container app: ImagePullBackOff"
        );
    }
}
