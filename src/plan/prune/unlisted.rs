//! Which orphans have to stay while a kind of the set cannot be listed.

use crate::{
    object::{Key, Kind, is_built_in},
    plan::{teardown, webhooks},
};

/// Whether an unseen object of this kind may need the orphan: a custom resource its operator, to run
/// its finalizers, or a webhook configuration its server.
pub fn may_need(kind: &Kind, orphan: &Key) -> bool {
    let needs_server = !is_built_in(kind.group()) || webhooks::is_configuration_kind(kind.as_str());
    let has_own_guard =
        matches!(orphan.kind_str(), "ConfigMap" | "Secret") || teardown::is_pruned_last(orphan);
    let serves_nothing = teardown::is_custom_resource(orphan) || webhooks::is_configuration(orphan);
    needs_server && !has_own_guard && !serves_nothing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_may_serve_an_unseen_object_stays() {
        let widget = "Widget.example.test";
        let webhook = "MutatingWebhookConfiguration.admissionregistration.k8s.io";
        for (kind, orphan, expected) in [
            (widget, "Deployment.apps/a/b", true),
            (widget, "ClusterRole.rbac.authorization.k8s.io/a", true),
            (webhook, "Service/a/b", true),
            (widget, "ConfigMap/a/b", false),
            (widget, "Gadget.example.test/a/b", false),
            (widget, &format!("{webhook}/a"), false),
            ("Secret", "Deployment.apps/a/b", false),
        ] {
            let key = Key::parse(orphan).unwrap();
            assert_eq!(may_need(&kind.into(), &key), expected, "{kind}: {orphan}");
        }
    }
}
