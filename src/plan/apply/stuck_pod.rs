//! Finds the pod that a StatefulSet's controller waits for in vain.
//!
//! The controller replaces a pod only once all are ready. So a pod that a bad template broke stays,
//! even after the template is corrected or rolled back, until someone deletes it.

use serde_json::Value;

use crate::object::{
    Key,
    json::is_terminating,
    marks,
    pod::{items, statuses},
};

/// The one pod to delete now. `pods` are those that the StatefulSet's selector matches.
pub fn find<'a>(set: &Value, pods: &'a [Value]) -> Option<&'a Value> {
    let (spec, status) = (&set["spec"], &set["status"]);
    let is_observed = status["observedGeneration"] == set["metadata"]["generation"];
    if !is_observed || is_terminating(set) || spec["updateStrategy"]["type"] == "OnDelete" {
        return None;
    }
    let (current, update) = (&status["currentRevision"], &status["updateRevision"]);
    let replicas = replicas(set, pods);
    // While a pod terminates, or a pod of the new template is not ready, the controller is not stuck on an old pod.
    let is_awaited =
        |pod: &Value| is_terminating(pod) || (revision(pod) == update && !is_ready(pod));
    if !update.is_string() || replicas.iter().any(|(_, pod)| is_awaited(pod)) {
        return None;
    }
    // The controller goes by ordinals, and stops at the first pod that is missing or not ready.
    let position = replicas.iter().position(|(_, pod)| !is_ready(pod))?;
    let (index, pod) = replicas[position];
    let is_protected = marks::PROTECT.any_is(&pod["metadata"], true);
    if index != position as u64 || is_protected || !revision(pod).is_string() {
        return None;
    }
    if revision(pod) != current {
        return Some(pod);
    }
    // Below this index, the pod would come back with the template that it has.
    let partition = match spec["updateStrategy"].get("rollingUpdate") {
        Some(rolling) => rolling["partition"].as_u64().unwrap_or_default(),
        None => {
            let with_current = replicas.iter().filter(|(_, it)| revision(it) == current);
            with_current.count() as u64 - 1
        }
    };
    // A pod of the template that served last may only be busy, and come back by itself.
    (index >= partition && (has_fault(pod) || was_never_ready(pod))).then_some(pod)
}

/// What a person runs where `sync` may not.
pub fn command(pod: &Key) -> String {
    let namespace = pod.namespace().unwrap_or_default();
    format!("kubectl delete pod {} -n {namespace}", pod.name())
}

/// The pods that the StatefulSet controls and still wants, each with its index, in that order.
fn replicas<'a>(set: &Value, pods: &'a [Value]) -> Vec<(u64, &'a Value)> {
    let start = set["spec"]["ordinals"]["start"].as_u64();
    let count = set["spec"]["replicas"].as_u64().unwrap_or(1);
    let indexed = |pod: &'a Value| {
        let mut owners = items(&pod["metadata"]["ownerReferences"]);
        owners.find(|it| it["controller"] == true && it["uid"] == set["metadata"]["uid"])?;
        let ordinal = pod["metadata"]["name"].as_str()?.rsplit('-').next()?;
        let index = ordinal.parse::<u64>().ok()?;
        let index = index.checked_sub(start.unwrap_or_default())?;
        (index < count).then_some((index, pod))
    };
    let mut replicas = Vec::from_iter(pods.iter().filter_map(indexed));
    replicas.sort_by_key(|(index, _)| *index);
    replicas
}

fn revision(pod: &Value) -> &Value {
    &pod["metadata"]["labels"]["controller-revision-hash"]
}

fn ready_condition(pod: &Value) -> &Value {
    let ready = items(&pod["status"]["conditions"]).find(|it| it["type"] == "Ready");
    ready.unwrap_or(&Value::Null)
}

fn is_ready(pod: &Value) -> bool {
    ready_condition(pod)["status"] == "True"
}

/// Whether a container cannot start, or has crashed more than once.
fn has_fault(pod: &Value) -> bool {
    statuses(pod).any(|container| {
        let state = &container["state"];
        let waits_for = state["waiting"]["reason"].as_str();
        let has_ended = state["terminated"].is_object() && container["ready"] != true;
        waits_for.is_some_and(|it| !["ContainerCreating", "PodInitializing"].contains(&it))
            || (has_ended && container["restartCount"].as_u64() > Some(0))
    })
}

/// Whether its Ready condition is no younger than its first start. The kubelet writes all these times,
/// in a form that sorts as text.
fn was_never_ready(pod: &Value) -> bool {
    let (status, since) = (&pod["status"], &ready_condition(pod)["lastTransitionTime"]);
    let first_runs = statuses(pod).filter(|it| it["restartCount"] == 0);
    let starts = first_runs.map(|it| &it["state"]["running"]["startedAt"]);
    let mut starts = starts
        .chain([&status["startTime"]])
        .filter_map(Value::as_str);
    let precedes = |since: &str| starts.any(|start| since <= start);
    status["phase"] == "Pending" || since.as_str().is_some_and(precedes)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// From words such as `b:crashing`: the pod's template, and how it does.
    fn pod((ordinal, words): (usize, &str)) -> Value {
        let (template, state) = words.split_once(':').unwrap_or((words, "ready"));
        let container = match state {
            "crashing" | "foreign" | "protected" => {
                json!({"waiting": {"reason": "CrashLoopBackOff"}})
            }
            _ => json!({"running": {"startedAt": "2026-01-01T00:00:05Z"}}),
        };
        let since = if state == "never" { "00" } else { "30" };
        let ready = json!({
            "type": "Ready",
            "status": if state == "ready" { "True" } else { "False" },
            "lastTransitionTime": format!("2026-01-01T00:00:{since}Z"),
        });
        json!({
            "metadata": {
                "name": format!("db-{ordinal}"),
                "labels": {"controller-revision-hash": template, "syncpod.dev/protect": (state == "protected").to_string()},
                "ownerReferences": [{"controller": true, "uid": if state == "foreign" { "other" } else { "db" }}],
                "deletionTimestamp": (state == "leaving").then_some("2026-01-01T00:01:00Z"),
            },
            "status": {
                "phase": if state == "pending" { "Pending" } else { "Running" },
                "conditions": [ready],
                "containerStatuses": [{"restartCount": 0, "state": container}],
            },
        })
    }

    #[test]
    fn only_a_pod_of_an_unwanted_template_that_blocks_the_rollout_is_stuck() {
        let same = json!({});
        let strategy = |it: Value| json!({"spec": {"updateStrategy": it}});
        let partition = strategy(json!({"rollingUpdate": {"partition": 2}}));
        let by_count = strategy(json!({"rollingUpdate": null}));
        let on_delete = strategy(json!({"type": "OnDelete"}));
        let unseen = json!({"metadata": {"generation": 3}});
        let leaving = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:01:00Z"}});
        let smaller = json!({"spec": {"replicas": 2}});
        let from_one = json!({"spec": {"ordinals": {"start": 1}}});
        // `a` served last.
        for (wanted, change, pods, expected) in [
            ("a", &same, "a a b:crashing", Some(2)),
            ("c", &same, "a a b:busy", Some(2)),
            ("c", &same, "a b:crashing b:crashing", Some(1)),
            ("a", &same, "a a b", None),
            ("b", &same, "a a b:crashing", None),
            ("b", &same, "a:crashing", Some(0)),
            ("b", &same, "a:never", Some(0)),
            ("b", &same, "a:pending", Some(0)),
            ("b", &same, "a:busy a b", None),
            ("b", &same, "a:crashing a b:never", None),
            ("b", &same, "a:crashing a a:leaving", None),
            ("c", &same, "a:busy a b:crashing", None),
            ("a", &same, "a a:foreign b:crashing", None),
            ("a", &same, "a a b:foreign", None),
            ("a", &same, "a a b:protected", None),
            ("a", &unseen, "a a b:crashing", None),
            ("a", &leaving, "a a b:crashing", None),
            ("a", &on_delete, "a a b:crashing", None),
            ("a", &smaller, "a a b:crashing", None),
            ("a", &from_one, "a:crashing a b:crashing", Some(2)),
            ("b", &partition, "a a:crashing a", None),
            ("b", &partition, "a a a:crashing", Some(2)),
            ("c", &partition, "a b:crashing c", Some(1)),
            ("b", &by_count, "a:crashing a a", None),
            ("b", &by_count, "a:crashing", Some(0)),
        ] {
            let mut set = json!({
                "metadata": {"uid": "db", "generation": 2},
                "spec": {"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 0}}},
                "status": {"observedGeneration": 2, "currentRevision": "a", "updateRevision": wanted},
            });
            json_patch::merge(&mut set, change);
            let all = Vec::from_iter(pods.split(' ').enumerate().map(pod));
            let expected = expected.map(|ordinal: usize| &all[ordinal]);
            assert_eq!(find(&set, &all), expected, "{wanted} {change}: {pods}");
        }
    }
}
