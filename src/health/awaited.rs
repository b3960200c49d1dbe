//! Which objects readiness waits for. Any other counts only once it has failed.

use super::{built_in, shipped};
use crate::object::{HealthCheck, Key, Kind, Object};

/// Whether the object is waited for, leaving the user's `health:` rules aside.
pub fn is_awaited(key: &Key, object: &Object) -> bool {
    let by_kind = || is_awaited_kind(&key.kind(), &built_in());
    object.directives.wait.unwrap_or_else(by_kind)
}

pub fn is_awaited_kind(kind: &Kind, rules: &HealthCheck) -> bool {
    is_workload(kind)
        || matches!(kind.as_str(), "Job.batch" | "Route.route.openshift.io")
        || rules.has_rule(kind)
        || shipped::rule_for(kind).is_some()
}

pub fn is_workload(kind: &Kind) -> bool {
    matches!(
        kind.as_str(),
        "Deployment.apps" | "DaemonSet.apps" | "StatefulSet.apps"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workloads_jobs_and_kinds_with_a_rule_are_awaited() {
        for (kind, expected) in [
            ("Deployment.apps", true),
            ("Job.batch", true),
            ("Certificate.cert-manager.io", true),
            ("Pod", false),
            ("Service", false),
            ("Database.example.test", false),
        ] {
            let rules = built_in();
            assert_eq!(is_awaited_kind(&kind.into(), &rules), expected, "{kind}");
        }
    }
}
