//! Why a workload or a pod does not come up, in the words of its controller.

use serde_json::Value;

use super::condition::{Condition, is_observed, reason_and_message};
use crate::object::{json::non_empty, pod::statuses};

/// Why a workload's controller has given up, if it has.
pub fn rollout_trouble(object: &Value) -> Option<String> {
    let status = &object["status"];
    let stuck = Condition::find(status, "Progressing").filter(|found| found.is_false());
    Condition::find_true(status, "ReplicaFailure")
        .or(stuck)
        .map(Condition::describe)
}

/// Whether the controller of a built-in workload has yet to act on its latest spec.
pub fn is_unobserved(workload: &Value) -> bool {
    let status = &workload["status"];
    match (workload["apiVersion"].as_str(), workload["kind"].as_str()) {
        (Some("apps/v1"), _) => !is_observed(workload),
        (Some("batch/v1"), Some("Job")) => {
            workload["spec"]["suspend"] != true
                && status["startTime"].is_null()
                && status["conditions"].is_null()
        }
        _ => false,
    }
}

/// Names the controller that has not acted.
pub fn describe_unobserved(workload: &Value) -> String {
    let kind = workload["kind"].as_str().unwrap_or_default();
    match non_empty(&workload["spec"]["managedBy"]) {
        Some(other) if other != "kubernetes.io/job-controller" => {
            format!("its controller {other} has not seen it")
        }
        _ => {
            format!("the {kind} controller of kube-controller-manager has not seen its latest spec")
        }
    }
}

/// Why a Node runs no pod. One that does not exist is `None`.
pub fn node_trouble(node: Option<&Value>) -> Option<String> {
    let Some(node) = node else {
        return Some("does not exist".into());
    };
    match Condition::find(&node["status"], "Ready") {
        Some(ready) if ready.is_true() => None,
        Some(ready) => Some(format!("is not ready: {}", ready.describe())),
        None => Some("has never reported its status".into()),
    }
}

/// Why a pod does not run, from its own status.
pub fn pod_trouble(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    let unscheduled = Condition::find(status, "PodScheduled").filter(|found| found.is_false());

    unscheduled
        .map(Condition::describe)
        .or_else(|| statuses(pod).find_map(container_trouble))
        .or_else(|| non_empty(&status["reason"]).and(reason_and_message(status)))
}

fn container_trouble(container: &Value) -> Option<String> {
    let state = &container["state"];
    let name = container["name"].as_str()?;
    let waiting = state.get("waiting");
    let stopped = state.get("terminated");
    let words = match waiting.filter(|waiting| waiting["reason"] != "PodInitializing") {
        Some(waiting) => reason_and_message(waiting),
        // The message of a container that has ended is its own output, or the end of its log.
        None => non_empty(&stopped.filter(|it| it["exitCode"] != 0)?["reason"]).map(Into::into),
    };
    Some(format!("container {name}: {}", words.unwrap_or_default()))
}
