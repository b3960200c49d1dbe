//! Recognises what Kubernetes, OpenShift or an add-on puts into every Namespace. It sees only an object's metadata.

use serde_json::Value;

use super::{Key, fields::Manager, marks, pod::items};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NamespaceDefault {
    /// Made by Kubernetes, GKE or an add-on.
    Anywhere,
    /// Made by OpenShift, so it also shows that the cluster is one.
    OfOpenShift,
    /// A default on OpenShift, and someone's own object on any other cluster.
    OnlyOnOpenShift,
}

/// The field managers of tools that apply people's manifests, besides kubectl. A browser's is `Mozilla`.
const USER_TOOLS: [&str; 9] = [
    "oc",
    "helm",
    "kapp",
    "Mozilla",
    "Terraform",
    "HashiCorp",
    "OpenAPI-Generator",
    "argocd-controller",
    "kustomize-controller",
];

impl NamespaceDefault {
    pub fn of(key: &Key, object: &Value) -> Option<Self> {
        // Controllers create these three again and again, so they cannot be anyone's own.
        if key.is_cluster_made() {
            return Some(match key.name() {
                "openshift-service-ca.crt" => Self::OfOpenShift,
                _ => Self::Anywhere,
            });
        }
        let default = Self::by_signs(key, object)?;
        let is_user =
            |manager: Manager| manager.is_kubectl() || USER_TOOLS.contains(&manager.name());
        if !Manager::all(object).any(is_user) {
            return Some(default);
        }
        // If only users' tools have written the object, it is a copy from an exported project that was applied again.
        // If a controller has written it too, a user has edited it, so it is no longer a default.
        match default {
            _ if !Manager::all(object).all(is_user) => None,
            Self::Anywhere => (key.kind_str() == "Secret").then_some(Self::OnlyOnOpenShift),
            default => Some(default),
        }
    }

    fn by_signs(key: &Key, object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let has_label = |name: &str| metadata["labels"][name].is_string();
        let is_of_pipelines = || {
            let is_operator = |owner: &Value| {
                let version = owner["apiVersion"].as_str();
                version.is_some_and(|version| version.starts_with("operator.tekton.dev/"))
            };
            items(&metadata["ownerReferences"]).any(is_operator)
        };
        match (key.kind_str(), key.name()) {
            ("ServiceAccount", "builder" | "deployer") => {
                has_only_openshift_marks(metadata).then_some(Self::OnlyOnOpenShift)
            }
            ("Secret", name) => generated_for_account(name, metadata),
            (
                "RoleBinding.rbac.authorization.k8s.io" | "RoleBinding.authorization.openshift.io",
                name,
            ) => match name {
                "system:image-pullers" | "system:image-builders" | "system:deployers" => true,
                "pipelines-scc-rolebinding" | "openshift-pipelines-edit" => is_of_pipelines(),
                _ => false,
            }
            .then_some(Self::OfOpenShift),
            ("ServiceAccount", "pipeline")
            | ("ConfigMap", "config-service-cabundle" | "config-trusted-cabundle") => {
                is_of_pipelines().then_some(Self::OfOpenShift)
            }
            ("ConfigMap", "istio-ca-root-cert" | "istio-ca-crl") => {
                has_label("istio.io/config").then_some(Self::Anywhere)
            }
            ("ClusterServiceVersion.operators.coreos.com", _) => {
                has_label("olm.copiedFrom").then_some(Self::Anywhere)
            }
            ("ResourceQuota", "gke-resource-quotas") => Some(Self::Anywhere),
            _ => None,
        }
    }
}

fn has_only_openshift_marks(metadata: &Value) -> bool {
    let maps = ["labels", "annotations"].map(|map| metadata[map].as_object());
    let mut names = maps.into_iter().flatten().flat_map(|map| map.keys());
    names.all(|name| name.starts_with("openshift.io/") || name == marks::LAST_APPLIED)
}

/// The pull Secret and the token that a controller makes for each ServiceAccount. They are of no
/// use without the account, which counts by itself if it is someone's own.
fn generated_for_account(name: &str, metadata: &Value) -> Option<NamespaceDefault> {
    const RANDOM_SUFFIX: usize = 5;
    let annotation = |name: &str| metadata["annotations"][name].as_str();
    let (stem, suffix) = name.rsplit_once('-')?;
    let (account, default) = match stem.rsplit_once('-')? {
        (account, "dockercfg") => (account, NamespaceDefault::OfOpenShift),
        (account, "token") => (account, NamespaceDefault::Anywhere),
        _ => return None,
    };
    let of_registry = annotation("openshift.io/internal-registry-auth-token.service-account");
    let named = [
        annotation("kubernetes.io/service-account.name"),
        of_registry,
    ];
    let is_owned = items(&metadata["ownerReferences"])
        .any(|owner| owner["kind"] == "ServiceAccount" && owner["name"] == account);
    let is_for_account = named.contains(&Some(account)) || is_owned;
    // OpenShift shortens a long account's name in the Secret's, and these marks are its alone.
    let is_marked = of_registry.is_some()
        || annotation("openshift.io/token-secret.name").is_some()
        || annotation("kubernetes.io/created-by") == Some("openshift.io/create-dockercfg-secrets");
    (suffix.len() == RANDOM_SUFFIX && (is_for_account || is_marked)).then_some(default)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{NamespaceDefault::*, *};

    #[test]
    fn a_default_is_known_by_its_name_and_by_who_wrote_it() {
        const BINDING: &str = "RoleBinding.rbac.authorization.k8s.io/a/system:deployers";
        const BUILDER: &str = "ServiceAccount/a/builder";
        const ISTIO: &str = "ConfigMap/a/istio-ca-root-cert";
        const CSV: &str = "ClusterServiceVersion.operators.coreos.com/a/x.v1";
        const FOR_BUILDER: &str = "annotations: {kubernetes.io/service-account.name: builder}";
        const COPIED: &str = "managedFields: [{manager: kubectl-create}]";
        const EDITED: &str =
            "managedFields: [{manager: openshift-controller-manager}, {manager: oc}]";
        const BOUND: &str =
            "annotations: {openshift.io/internal-registry-auth-token.service-account: very-long}";
        for (key, metadata, expected) in [
            ("ServiceAccount/a/default", "", Some(Anywhere)),
            (
                "ConfigMap/a/openshift-service-ca.crt",
                "",
                Some(OfOpenShift),
            ),
            (BUILDER, "", Some(OnlyOnOpenShift)),
            (
                BUILDER,
                "annotations: {openshift.io/x: y}",
                Some(OnlyOnOpenShift),
            ),
            (
                BUILDER,
                "annotations: {eks.amazonaws.com/role-arn: x}",
                None,
            ),
            (BUILDER, "labels: {app: ci}", None),
            (BUILDER, COPIED, Some(OnlyOnOpenShift)),
            (BUILDER, EDITED, None),
            ("ConfigMap/a/builder", "", None),
            (BINDING, "", Some(OfOpenShift)),
            (BINDING, COPIED, Some(OfOpenShift)),
            (BINDING, EDITED, None),
            (
                "Secret/a/builder-token-x7k2p",
                &format!("{FOR_BUILDER}, {COPIED}"),
                Some(OnlyOnOpenShift),
            ),
            ("ResourceQuota/a/gke-resource-quotas", COPIED, None),
            (
                "RoleBinding.rbac.authorization.k8s.io/a/system:mine",
                "",
                None,
            ),
            (
                "Secret/a/builder-dockercfg-x7k2p",
                FOR_BUILDER,
                Some(OfOpenShift),
            ),
            (
                "Secret/a/very-1a2b-dockercfg-x7k2p",
                BOUND,
                Some(OfOpenShift),
            ),
            ("Secret/a/builder-dockercfg-x7k2p", "", None),
            ("Secret/a/builder-token-x7k2p", FOR_BUILDER, Some(Anywhere)),
            ("Secret/a/builder-token-ci", FOR_BUILDER, None),
            ("Secret/a/github-token-x7k2p", FOR_BUILDER, None),
            ("ServiceAccount/a/pipeline", "", None),
            (
                "ServiceAccount/a/pipeline",
                "ownerReferences: [{apiVersion: operator.tekton.dev/v1alpha1}]",
                Some(OfOpenShift),
            ),
            (ISTIO, "labels: {istio.io/config: 'true'}", Some(Anywhere)),
            (ISTIO, "", None),
            (CSV, "labels: {olm.copiedFrom: operators}", Some(Anywhere)),
            (CSV, "", None),
            ("ResourceQuota/a/gke-resource-quotas", "", Some(Anywhere)),
        ] {
            let parsed: Value = serde_yaml::from_str(&format!("{{{metadata}}}")).unwrap();
            let found =
                NamespaceDefault::of(&Key::parse(key).unwrap(), &json!({"metadata": parsed}));
            assert_eq!(found, expected, "{key} {metadata}");
        }
    }
}
