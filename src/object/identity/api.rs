//! One API of a cluster.

use std::sync::Arc;

use crate::object::{Key, Kind};

/// One kind at one version: enough to address its objects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Api {
    pub kind: Kind,
    pub version: String,
    pub plural: String,
    pub namespaced: bool,
    /// Whether objects can be listed and deleted, unlike reviews and metrics.
    pub stored: bool,
    pub watchable: bool,
    pub has_status: bool,
}

impl Api {
    /// A kind that every supported cluster serves at `v1`.
    pub fn v1(kind: &str, plural: &str, namespaced: bool) -> Arc<Self> {
        Arc::new(Self {
            kind: kind.into(),
            version: "v1".into(),
            plural: plural.into(),
            namespaced,
            stored: true,
            watchable: true,
            has_status: false,
        })
    }

    pub fn key(&self, namespace: Option<&str>, name: &str) -> Key {
        Key::new(&self.kind, namespace, name)
    }

    pub fn api_version(&self) -> String {
        match self.kind.group() {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// OpenShift turns a write of a tag into one of its ImageStream, and drops the request's options.
    pub fn ignores_dry_run(&self) -> bool {
        self.kind.group() == "image.openshift.io"
            && matches!(self.kind.name(), "ImageStreamTag" | "ImageTag")
    }

    /// `plural.group`, as kubectl and RBAC name a resource.
    pub fn resource(&self) -> String {
        Kind::new(self.kind.group(), &self.plural).to_string()
    }
}

/// Whether kube-apiserver itself implements this group, rather than a CRD or an aggregated server.
pub fn is_built_in(group: &str) -> bool {
    const QUALIFIED: [&str; 14] = [
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
    ];
    matches!(group, "" | "apps" | "autoscaling" | "batch" | "policy")
        || group
            .strip_suffix(".k8s.io")
            .is_some_and(|name| QUALIFIED.contains(&name))
}

/// Whether a kind is namespaced, if that is known without discovery: for Kubernetes' own kinds, and for some
/// cluster-scoped kinds of OpenShift.
pub fn known_scope(kind: &Kind) -> Option<bool> {
    match (kind.group(), kind.name()) {
        ("", name) => Some(!matches!(name, "Namespace" | "Node" | "PersistentVolume")),
        (
            "apps"
            | "autoscaling"
            | "batch"
            | "coordination.k8s.io"
            | "discovery.k8s.io"
            | "events.k8s.io",
            _,
        ) => Some(true),
        (group, name) if is_built_in(group) => Some(matches!(
            name,
            "Role"
                | "RoleBinding"
                | "Ingress"
                | "NetworkPolicy"
                | "PodDisruptionBudget"
                | "CSIStorageCapacity"
                | "ResourceClaim"
                | "ResourceClaimTemplate"
                | "PodCertificateRequest"
        )),
        ("project.openshift.io", "Project")
        | ("security.openshift.io", "SecurityContextConstraints")
        | ("oauth.openshift.io", "OAuthClient")
        | ("user.openshift.io", "User" | "Group" | "Identity") => Some(false),
        _ => None,
    }
}
