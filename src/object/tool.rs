//! The other tools that may manage an object, and the marks by which they claim it.

use serde_json::Value;

use super::fields::Manager;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tool {
    Flux,
    Argo,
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
        let ours = Manager::ours(object).map_or(&Value::Null, |ours| &ours.fields()["f:metadata"]);
        let marked = |name: &str| {
            [("labels", "f:labels"), ("annotations", "f:annotations")]
                .iter()
                .any(|(map, node)| {
                    object["metadata"][map].get(name).is_some()
                        && ours[node].get(format!("f:{name}")).is_none()
                })
        };
        // Before version 3, Argo CD tracked by a label that charts also use; its manager tells them apart.
        let has_argo_label = || {
            self == Self::Argo
                && object["metadata"]["labels"]
                    .get("app.kubernetes.io/instance")
                    .is_some()
                && Manager::others(object).any(|manager| self.managers().contains(&manager.name()))
        };
        self.marks().iter().any(|name| marked(name)) || has_argo_label()
    }
}
