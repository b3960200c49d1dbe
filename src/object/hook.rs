//! The hook annotations of Helm and Argo CD.

use serde_json::Value;

const HELM: &str = "helm.sh/hook";
const ARGO: &str = "argocd.argoproj.io/hook";

/// The events of a hook that no install or upgrade runs, such as `pre-delete`.
pub fn events_outside_sync(metadata: &Value) -> Option<&str> {
    let annotation = |name: &str| metadata["annotations"][name].as_str();
    // Argo CD ignores Helm's annotation on an object that has its own.
    let events = annotation(ARGO).or_else(|| annotation(HELM))?;
    let is_outside_sync = |event: &str| {
        matches!(
            event.trim().to_ascii_lowercase().replace('-', "").as_str(),
            "predelete"
                | "postdelete"
                | "prerollback"
                | "postrollback"
                | "syncfail"
                | "skip"
                | "test"
                | "testsuccess"
                | "testfailure"
        )
    };
    let mut named = events.split(',').filter(|event| !event.trim().is_empty());
    (named.clone().next().is_some() && named.all(is_outside_sync)).then_some(events)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_hook_is_outside_a_sync_only_if_all_its_events_are() {
        for (annotations, expected) in [
            (json!({HELM: "pre-delete"}), true),
            (json!({HELM: "post-rollback, Pre-Delete,test,"}), true),
            (json!({HELM: "pre-delete,pre-upgrade"}), false),
            (json!({HELM: ""}), false),
            (json!({ARGO: "PostDelete"}), true),
            (json!({ARGO: "SyncFail"}), true),
            (json!({ARGO: "PreSync", HELM: "pre-delete"}), false),
            (json!({}), false),
        ] {
            let metadata = json!({"annotations": annotations});
            assert_eq!(
                events_outside_sync(&metadata).is_some(),
                expected,
                "{metadata}"
            );
        }
    }
}
