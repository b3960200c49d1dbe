//! The other tools that may manage an object, and the marks by which they claim it.

use serde_json::Value;

use crate::object::{
    fields::{FieldSet, Manager},
    marks::tool_marks::holds,
};

/// Before version 3, Argo CD tracked objects by this label, which charts also use.
pub(super) const INSTANCE: &str = "app.kubernetes.io/instance";

/// Displayed as the owner of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub enum Tool {
    Flux,
    #[display("Argo CD")]
    Argo,
    #[display("a Helm release")]
    Helm,
}

impl Tool {
    /// Flux first: a release that it runs has Helm's marks too.
    pub const ALL: [Self; 3] = [Self::Flux, Self::Argo, Self::Helm];

    /// As `--take-ownership` names it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Flux => "flux",
            Self::Argo => "argocd",
            Self::Helm => "helm",
        }
    }

    /// The labels and annotations with which it claims an object.
    pub fn marks(self) -> &'static [&'static str] {
        match self {
            Self::Flux => &[
                "kustomize.toolkit.fluxcd.io/name",
                "kustomize.toolkit.fluxcd.io/namespace",
                "helm.toolkit.fluxcd.io/name",
                "helm.toolkit.fluxcd.io/namespace",
            ],
            Self::Argo => &[
                "argocd.argoproj.io/tracking-id",
                "argocd.argoproj.io/instance",
            ],
            Self::Helm => &[
                "meta.helm.sh/release-name",
                "meta.helm.sh/release-namespace",
            ],
        }
    }

    pub fn managers(self) -> &'static [&'static str] {
        match self {
            Self::Flux => &["kustomize-controller", "helm-controller"],
            Self::Argo => &["argocd-controller", "argocd-application-controller"],
            Self::Helm => &["helm"],
        }
    }

    /// Whether this tool manages the object. A mark that we applied ourselves, as from a manifest
    /// that was exported from a cluster, does not count.
    pub fn claims(self, object: &Value) -> bool {
        let our_fields = Manager::ours(object).map_or(&Value::Null, Manager::fields);
        let marked = |name: &str| {
            let is_foreign =
                |map| object["metadata"][map].get(name).is_some() && !holds(our_fields, map, name);
            is_foreign("labels") || is_foreign("annotations")
        };
        self.marks().iter().any(|name| marked(name))
            || (self == Self::Argo && is_tracked_by_label(object))
    }
}

/// Only the field managers tell Argo CD's instance label from a chart's. The fields that a take-over
/// leaves with Argo CD, such as a finalizer, are no claim.
fn is_tracked_by_label(object: &Value) -> bool {
    if object["metadata"]["labels"].get(INSTANCE).is_none() {
        return false;
    }
    let holds_label = |manager: Manager| holds(manager.fields(), "labels", INSTANCE);
    let has_applied = |manager: Manager| {
        // Argo CD also uses this manager to update Applications that it did not apply. So if we applied the label, only
        // sharing that label is a claim.
        let may_only_operate = manager.name() == "argocd-application-controller";
        if may_only_operate && Manager::ours(object).is_some_and(holds_label) {
            return holds_label(manager);
        }
        let mut fields = FieldSet::read(manager.fields());
        fields.split_off_reserved();
        !fields.is_empty()
    };
    let mut managers = Manager::others(object);
    managers.any(|manager| Tool::Argo.managers().contains(&manager.name()) && has_applied(manager))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_instance_label_is_a_claim_only_while_argo_cd_applies_the_object() {
        let label = json!({"f:metadata": {"f:labels": {"f:app.kubernetes.io/instance": {}}}});
        let finalizer = json!({"f:metadata": {"f:finalizers": {".": {}, r#"v:"a/b""#: {}}}});
        let content = json!({"f:spec": {"f:size": {}}});
        let nothing = json!({});
        for (manager, theirs, ours, expected) in [
            ("argocd-controller", &label, &nothing, true),
            ("argocd-controller", &label, &label, true),
            ("argocd-controller", &content, &label, true),
            ("argocd-controller", &finalizer, &label, false),
            ("argocd-application-controller", &content, &nothing, true),
            ("argocd-application-controller", &label, &label, true),
            ("argocd-application-controller", &content, &label, false),
            ("helm", &label, &nothing, false),
        ] {
            let object = json!({"metadata": {"labels": {INSTANCE: "web"}, "managedFields": [
                {"manager": manager, "operation": "Update", "fieldsV1": theirs},
                {"manager": "sync", "operation": "Apply", "fieldsV1": ours},
            ]}});
            assert_eq!(Tool::Argo.claims(&object), expected, "{object}");
        }
    }
}
