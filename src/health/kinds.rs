//! The rules for the kinds of Kubernetes itself, and for the Route.

use serde::Deserialize;
use serde_json::Value;

use super::{
    condition::{Condition, is_observed, is_outdated, require},
    route,
    trouble::pod_trouble,
};
use crate::object::{Health, Kind, NotReady, is_built_in, json::non_empty};

/// False for a built-in kind that is ready as soon as it exists.
pub fn has_status(kind: &Kind) -> bool {
    !is_built_in(kind.group()) || rule_for(kind).is_some()
}

pub fn rule_for(kind: &Kind) -> Option<fn(&Value) -> Health> {
    Some(match kind.as_str() {
        "APIService.apiregistration.k8s.io" => |object| with_condition(object, "Available"),
        "CustomResourceDefinition.apiextensions.k8s.io" => crd,
        "DaemonSet.apps" => daemon_set,
        "Deployment.apps" => deployment,
        "Job.batch" => job,
        "PersistentVolumeClaim" => claim,
        "Pod" => pod,
        "ReplicaSet.apps" | "ReplicationController" => replica_set,
        "Route.route.openshift.io" => route::judge,
        "Service" => service,
        "StatefulSet.apps" => stateful_set,
        _ => return None,
    })
}

fn deployment(object: &Value) -> Health {
    let status = &object["status"];
    let wanted = replicas(object);
    let present = count(&status["replicas"]);
    let updated = count(&status["updatedReplicas"]);
    let available = count(&status["availableReplicas"]);
    // A paused Deployment is scaled but starts no new version, so one that was created paused has no pods.
    let is_done = match object["spec"]["paused"] == true {
        true => present == 0 || available >= wanted,
        false => updated == wanted && present <= updated && available == wanted,
    };
    let has_timed_out = Condition::find(status, "Progressing")
        .is_some_and(|found| found.is_false() && found.reason() == "ProgressDeadlineExceeded");
    match rollout(object, updated, available, wanted, is_done) {
        Health::Progressing(why) if has_timed_out && is_observed(object) => Health::Failed(why),
        health => health,
    }
}

fn daemon_set(object: &Value) -> Health {
    let status = &object["status"];
    let wanted = count(&status["desiredNumberScheduled"]);
    let updated = count(&status["updatedNumberScheduled"]);
    let available = count(&status["numberAvailable"]);
    let has_rolled = object["spec"]["updateStrategy"]["type"] == "OnDelete" || updated == wanted;
    let is_done = has_rolled && available == wanted;
    rollout(object, updated, available, wanted, is_done)
}

fn stateful_set(object: &Value) -> Health {
    let strategy = &object["spec"]["updateStrategy"];
    let wanted = replicas(object);
    let updated = count(&object["status"]["updatedReplicas"]);
    let present = count(&object["status"]["replicas"]);
    let ready = match count(&object["spec"]["minReadySeconds"]) {
        0 => count(&object["status"]["readyReplicas"]),
        _ => count(&object["status"]["availableReplicas"]),
    };
    let held_back = count(&strategy["rollingUpdate"]["partition"]);
    let has_rolled = strategy["type"] == "OnDelete" || updated >= wanted.saturating_sub(held_back);
    // The counts include pods that a scale-down has yet to remove, and those stay while a wanted pod is down.
    let is_done = has_rolled && present <= wanted && ready == wanted;
    rollout(object, updated, ready, wanted, is_done)
}

fn replica_set(object: &Value) -> Health {
    let wanted = replicas(object);
    let present = count(&object["status"]["replicas"]);
    let available = count(&object["status"]["availableReplicas"]);
    let is_done = present == wanted && available == wanted;
    rollout(object, present, available, wanted, is_done)
}

fn rollout(object: &Value, updated: i32, available: i32, wanted: i32, is_done: bool) -> Health {
    match is_done && is_observed(object) {
        true => Health::Ready,
        false => Health::Progressing(NotReady::Rollout {
            updated,
            available,
            wanted,
        }),
    }
}

fn job(object: &Value) -> Health {
    let holds = |name| Condition::find_true(&object["status"], name);
    match (holds("Complete"), holds("Failed")) {
        (Some(_), _) => Health::Ready,
        (_, Some(failed)) => Health::Failed(failed.quote()),
        _ if object["spec"]["suspend"] == true => Health::Progressing(NotReady::JobSuspended),
        _ => Health::Progressing(NotReady::JobRunning),
    }
}

fn pod(object: &Value) -> Health {
    let trouble_or =
        |other| pod_trouble(object).map_or(other, |words| NotReady::Reported(words.into()));
    match object["status"]["phase"].as_str() {
        Some("Succeeded") => Health::Ready,
        Some("Failed") => Health::Failed(trouble_or(NotReady::PodFailed)),
        _ if Condition::find_true(&object["status"], "Ready").is_some() => {
            match is_outdated(object, &object["status"]) {
                true => Health::Progressing(NotReady::OutdatedStatus),
                false => Health::Ready,
            }
        }
        _ => Health::Progressing(trouble_or(NotReady::ContainersUnready)),
    }
}

/// A pending claim without a selected node may only be waiting for its first pod. Its StorageClass's binding mode
/// decides.
fn claim(object: &Value) -> Health {
    let annotations = &object["metadata"]["annotations"];
    let node = annotations.get("volume.kubernetes.io/selected-node");
    let class = non_empty(&object["spec"]["storageClassName"]);
    match (object["status"]["phase"].as_str(), class) {
        (Some("Bound"), _) => Health::Ready,
        (Some("Pending"), Some(class)) if node.is_none() => Health::Unbound(class.into()),
        _ => Health::Progressing(NotReady::NotBound),
    }
}

fn service(object: &Value) -> Health {
    let has_address = !object["status"]["loadBalancer"]["ingress"][0].is_null();
    match object["spec"]["type"] == "LoadBalancer" && !has_address {
        true => Health::Progressing(NotReady::NoAddress),
        false => Health::Ready,
    }
}

/// `Established` stays true when an update gives a CRD a name that is taken, so `NamesAccepted` is checked first.
fn crd(object: &Value) -> Health {
    match Condition::find(&object["status"], "NamesAccepted") {
        Some(names) if names.is_false() => Health::Progressing(names.quote()),
        _ => with_condition(object, "Established"),
    }
}

fn with_condition(object: &Value, name: &str) -> Health {
    require(object, &object["status"], name).map_or(Health::Ready, Health::Progressing)
}

fn replicas(object: &Value) -> i32 {
    i32::deserialize(&object["spec"]["replicas"]).unwrap_or(1)
}

fn count(value: &Value) -> i32 {
    i32::deserialize(value).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::{
        judge,
        testing::{object, rows, words},
    };

    #[track_caller]
    fn check(kind: &str, table: &str) {
        for [spec, status, expected] in rows(table) {
            let live = object(&format!("spec: {{{spec}}}, status: {{{status}}}"));
            assert_eq!(words(judge(kind, &live)), expected, "{spec} {status}");
        }
    }

    #[test]
    fn a_deployment_is_ready_when_only_its_new_pods_are_left() {
        check("Deployment.apps", "
            replicas: 1 | observedGeneration: 2, replicas: 1, updatedReplicas: 1, availableReplicas: 1 | ready
            replicas: 1 | observedGeneration: 1, replicas: 1, updatedReplicas: 1, availableReplicas: 1 | 1,1/1
            replicas: 1 | observedGeneration: 2, replicas: 2, updatedReplicas: 1, availableReplicas: 1 | 1,1/1
            paused: false | observedGeneration: 2, replicas: 1, updatedReplicas: 1 | 1,0/1
            paused: false | observedGeneration: 2, replicas: 1, availableReplicas: 1 | 0,1/1
        ");
    }

    #[test]
    fn a_deployment_fails_only_by_the_deadline_of_its_current_generation() {
        check("Deployment.apps", "
            replicas: 1 | observedGeneration: 2, conditions: [Progressing=False/ProgressDeadlineExceeded] | failed: 0,0/1
            replicas: 1 | observedGeneration: 1, conditions: [Progressing=False/ProgressDeadlineExceeded] | 0,0/1
            replicas: 1 | observedGeneration: 2, conditions: [Progressing=False/ReplicaSetCreateError] | 0,0/1
        ");
    }

    #[test]
    fn a_workload_that_will_not_roll_needs_only_its_pods_to_be_up() {
        check(
            "Deployment.apps",
            "
            paused: true | observedGeneration: 2, replicas: 1, availableReplicas: 1 | ready
            paused: true | observedGeneration: 2 | ready
            paused: true | observedGeneration: 2, replicas: 1 | 0,0/1
            paused: true, replicas: 3 | observedGeneration: 2, replicas: 1, availableReplicas: 1 | 0,1/3
            paused: true | observedGeneration: 1, replicas: 1, availableReplicas: 1 | 0,1/1
        ",
        );
        check("DaemonSet.apps", "
            updateStrategy: {type: OnDelete} | observedGeneration: 2, desiredNumberScheduled: 2, numberAvailable: 2 | ready
            updateStrategy: {type: OnDelete} | observedGeneration: 2, desiredNumberScheduled: 2, numberAvailable: 1 | 0,1/2
            updateStrategy: {} | observedGeneration: 2, desiredNumberScheduled: 2, numberAvailable: 2 | 0,2/2
            updateStrategy: {} |  | 0,0/0
        ");
        check("StatefulSet.apps", "
            replicas: 3 | observedGeneration: 2, updatedReplicas: 1, readyReplicas: 3 | 1,3/3
            replicas: 3, updateStrategy: {type: OnDelete} | observedGeneration: 2, readyReplicas: 3 | ready
            replicas: 3, updateStrategy: {rollingUpdate: {partition: 2}} | observedGeneration: 2, updatedReplicas: 1, readyReplicas: 3 | ready
            replicas: 3, updateStrategy: {rollingUpdate: {partition: 1}} | observedGeneration: 2, updatedReplicas: 1, readyReplicas: 3 | 1,3/3
        ");
    }

    #[test]
    fn a_stateful_set_counts_only_the_pods_that_it_wants_and_that_are_available() {
        check("StatefulSet.apps", "
            replicas: 2 | observedGeneration: 2, replicas: 3, updatedReplicas: 3, readyReplicas: 2 | 3,2/2
            replicas: 2 | observedGeneration: 2, replicas: 2, updatedReplicas: 2, readyReplicas: 2 | ready
            replicas: 0 | observedGeneration: 2, replicas: 1, updatedReplicas: 1 | 1,0/0
            replicas: 1, minReadySeconds: 30 | observedGeneration: 2, replicas: 1, updatedReplicas: 1, readyReplicas: 1 | 1,0/1
            replicas: 1, minReadySeconds: 30 | observedGeneration: 2, replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1 | ready
        ");
    }

    #[test]
    fn a_suspended_job_says_so() {
        check("Job.batch", "
            suspend: true | conditions: [Suspended=True] | it is suspended; set spec.suspend to false to let it run
            suspend: true | conditions: [Complete=True] | ready
        ");
    }

    #[test]
    fn a_crd_needs_its_names_too() {
        check("CustomResourceDefinition.apiextensions.k8s.io", "
            group: a | conditions: [Established=True, NamesAccepted=True] | ready
            group: a | conditions: [Established=True, NamesAccepted=False/ShortNamesConflict] | ShortNamesConflict
        ");
    }

    #[test]
    fn a_pod_says_why_it_does_not_run() {
        check("Pod", "
            nodeName: a | containerStatuses: [{name: app, state: {waiting: {reason: ImagePullBackOff}}}] | container app: ImagePullBackOff
            nodeName: a | phase: Failed, reason: Evicted | failed: Evicted
        ");
    }

    #[test]
    fn other_built_in_kinds_are_ready_whatever_their_status() {
        let live = object("status: {observedGeneration: 1, conditions: [Ready=False]}");
        for kind in [
            "ConfigMap",
            "CronJob.batch",
            "HorizontalPodAutoscaler.autoscaling",
            "Ingress.networking.k8s.io",
            "PodDisruptionBudget.policy",
        ] {
            assert!(!has_status(&kind.into()), "{kind}");
            assert_eq!(judge(kind, &live), Health::Ready, "{kind}");
        }
        assert!(has_status(&"Service".into()) && has_status(&"Thing.example.test".into()));
    }
}
