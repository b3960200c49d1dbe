//! Finds the part of a status that does not say which generation it is about, and so may be left from
//! before an update.

use serde_json::Value;

use super::{generation, observed::reports_generation};
use crate::object::{Digest, Kind, UndatedStatus, fields::Manager, pod::items};

pub fn undated_status(kind: &Kind, object: &Value) -> Option<UndatedStatus> {
    let status = &object["status"];
    if generation(&object["metadata"]["generation"]) <= Some(1) {
        return None;
    }
    // A Deployment's controller keeps this condition through later generations, until a rollout moves.
    if kind.as_str() == "Deployment.apps" {
        let is_timed_out = |it: &&Value| it["reason"] == "ProgressDeadlineExceeded";
        return Some(UndatedStatus {
            digest: Digest::of(items(&status["conditions"]).find(is_timed_out)?),
            is_only_failure: true,
            predates_apply: false,
        });
    }
    let has_status = status.as_object().is_some_and(|it| !it.is_empty());
    (has_status && !reports_generation(kind, object)).then(|| UndatedStatus {
        digest: Digest::of(status),
        is_only_failure: false,
        predates_apply: predates_apply(object),
    })
}

/// Whether the status was last written no later than our last apply. Both times come from `managedFields`, in a form
/// that orders as text.
fn predates_apply(object: &Value) -> bool {
    let of_status = Manager::all(object).filter(|it| it.fields().get("f:status").is_some());
    let written = of_status.filter_map(|it| it.0["time"].as_str()).max();
    let applied = Manager::ours(object).and_then(|it| it.0["time"].as_str());
    written.is_some_and(|written| Some(written) <= applied)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_status_without_a_generation_may_predate_our_apply() {
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let timed_out = json!({"conditions": [{"reason": "ProgressDeadlineExceeded"}]});
        let custom = "Database.example.test";
        for (kind, generation, status, written, expected) in [
            (custom, 2, ready.clone(), "1", Some(true)),
            (custom, 2, ready.clone(), "2", Some(true)),
            (custom, 2, ready.clone(), "3", Some(false)),
            (custom, 1, ready.clone(), "1", None),
            (custom, 2, json!({"observedGeneration": 1}), "1", None),
            (custom, 2, json!({}), "1", None),
            ("Deployment.apps", 2, timed_out, "1", Some(false)),
            ("Deployment.apps", 2, ready, "1", None),
        ] {
            let managers = json!([
                {"manager": "sync", "operation": "Apply", "time": "2", "fieldsV1": {"f:spec": {}}},
                {"manager": "operator", "time": written, "fieldsV1": {"f:status": {}}},
            ]);
            let metadata = json!({"generation": generation, "managedFields": managers});
            let object = json!({"metadata": metadata, "status": status});
            let found = undated_status(&kind.into(), &object);
            assert_eq!(found.map(|it| it.predates_apply), expected, "{object}");
        }
    }
}
