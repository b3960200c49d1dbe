//! The order of writes. Deletes go in reverse.

use serde::Serialize;

use crate::object::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(transparent)]
pub struct Phase(u8);

impl Phase {
    pub fn number(self) -> u8 {
        self.0
    }

    pub fn title(self) -> &'static str {
        match self.0 {
            1 => "CRDs",
            2 => "Namespaces",
            3 => "ServiceAccounts",
            4 => "Secrets and ConfigMaps",
            5 => "StorageClasses",
            6 => "Everything else",
            7 => "Service catalog",
            _ => "Monitoring",
        }
    }

    /// Monitoring never holds readiness back.
    pub fn gates_readiness(self) -> bool {
        self.0 < 8
    }
}

/// A group of objects that are written at the same time. Phase 6 has several. Stages are
/// written in the order in which they are declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Definitions,
    Namespaces,
    ServiceAccounts,
    Configs,
    StorageClasses,
    /// Roles, quotas, policies and classes.
    Rules,
    /// Role bindings, and the Services and volumes that pods look for when they start.
    Bindings,
    Workloads,
    /// What intercepts or serves API requests, and so must not exist before its backend.
    Extensions,
    /// Custom resources that a webhook of the bundle has to see.
    Admitted,
    /// Kinds that an APIService of the bundle has yet to serve.
    Aggregated,
    ServiceCatalog,
    Monitoring,
}

impl Stage {
    pub fn of(key: &Key) -> Self {
        let kind = key.kind_str();
        match kind.split_once('.').unwrap_or((kind, "")) {
            ("CustomResourceDefinition", "apiextensions.k8s.io") => Self::Definitions,
            ("Namespace", "") | ("Project", "project.openshift.io") => Self::Namespaces,
            ("ServiceAccount", "") => Self::ServiceAccounts,
            ("Secret" | "ConfigMap", "") => Self::Configs,
            ("StorageClass", "storage.k8s.io") => Self::StorageClasses,
            (_, "servicecatalog.k8s.io") => Self::ServiceCatalog,
            (_, "monitoring.coreos.com") => Self::Monitoring,
            (
                "Role" | "ClusterRole",
                "rbac.authorization.k8s.io" | "authorization.openshift.io",
            )
            | ("ResourceQuota" | "LimitRange", "")
            | ("NetworkPolicy" | "IngressClass", "networking.k8s.io")
            | ("CSIDriver" | "VolumeAttributesClass", "storage.k8s.io")
            | ("DeviceClass", "resource.k8s.io")
            | ("SecurityContextConstraints", "security.openshift.io")
            | (
                "ValidatingAdmissionPolicy" | "MutatingAdmissionPolicy",
                "admissionregistration.k8s.io",
            )
            | ("PriorityClass", "scheduling.k8s.io")
            | ("RuntimeClass", "node.k8s.io")
            | (_, "policy") => Self::Rules,
            (
                "RoleBinding" | "ClusterRoleBinding",
                "rbac.authorization.k8s.io" | "authorization.openshift.io",
            )
            | ("Service" | "PersistentVolume" | "PersistentVolumeClaim", "") => Self::Bindings,
            (_, "admissionregistration.k8s.io" | "apiregistration.k8s.io") => Self::Extensions,
            _ => Self::Workloads,
        }
    }

    /// Whether a kind that the cluster does not serve is waited for, although the bundle does not
    /// define it. An operator of an earlier stage is expected to.
    pub fn awaits_unknown_kinds(self) -> bool {
        matches!(self, Self::ServiceCatalog | Self::Monitoring)
    }

    pub fn phase(self) -> Phase {
        Phase(match self {
            Self::Definitions => 1,
            Self::Namespaces => 2,
            Self::ServiceAccounts => 3,
            Self::Configs => 4,
            Self::StorageClasses => 5,
            Self::Rules
            | Self::Bindings
            | Self::Workloads
            | Self::Extensions
            | Self::Admitted
            | Self::Aggregated => 6,
            Self::ServiceCatalog => 7,
            Self::Monitoring => 8,
        })
    }
}
