//! Drops the `env` entries that a later one of the same name overrides. Charts often emit such repeats.

use serde_json::Value;

use super::problem::Findings;
use crate::object::{Key, Origin, fields::env};

/// The list of kinds must not grow: dropping a repeat from another kind would change that object's digest, and so the
/// hash.
pub fn drop_overridden_env(
    key: &Key,
    origin: &Origin,
    manifest: &mut Value,
    findings: &mut Findings,
) {
    let pod_spec = match key.kind_str() {
        "Pod" => "/spec",
        "CronJob.batch" => "/spec/jobTemplate/spec/template/spec",
        "DaemonSet.apps"
        | "Deployment.apps"
        | "StatefulSet.apps"
        | "ReplicaSet.apps"
        | "Job.batch"
        | "ReplicationController" => "/spec/template/spec",
        _ => return,
    };
    for repeat in env::drop_overridden(manifest, pod_spec) {
        let found = format!("{} repeats {}", repeat.field, repeat.name);
        if repeat.is_dropped {
            findings.warn(format_args!(
                "{origin}: {key}: {found}; the last one counts"
            ));
        } else {
            let message = format!(
                "{found}, and a $(NAME) or an optional reference in that list needs an entry that is overridden; keep one of each name"
            );
            findings.in_object(origin, key, message);
        }
    }
}
