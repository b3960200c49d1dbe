//! The built-in APIs that `sync` itself uses. Every supported cluster serves them, so they need no discovery.

use std::sync::Arc;

use crate::object::{Api, controller_fields::CRD};

pub fn config_maps() -> Arc<Api> {
    Api::v1("ConfigMap", "configmaps", true)
}

pub fn endpoint_slices() -> Arc<Api> {
    Api::v1("EndpointSlice.discovery.k8s.io", "endpointslices", true)
}

pub fn events() -> Arc<Api> {
    Api::v1("Event", "events", true)
}

pub fn namespaces() -> Arc<Api> {
    Api::v1("Namespace", "namespaces", false)
}

pub fn nodes() -> Arc<Api> {
    Api::v1("Node", "nodes", false)
}

pub fn persistent_volume_claims() -> Arc<Api> {
    Api::v1("PersistentVolumeClaim", "persistentvolumeclaims", true)
}

pub fn persistent_volumes() -> Arc<Api> {
    Api::v1("PersistentVolume", "persistentvolumes", false)
}

pub fn pods() -> Arc<Api> {
    Api::v1("Pod", "pods", true)
}

pub fn resource_quotas() -> Arc<Api> {
    Api::v1("ResourceQuota", "resourcequotas", true)
}

pub fn service_accounts() -> Arc<Api> {
    Api::v1("ServiceAccount", "serviceaccounts", true)
}

pub fn secrets() -> Arc<Api> {
    Api::v1("Secret", "secrets", true)
}

pub fn services() -> Arc<Api> {
    Api::v1("Service", "services", true)
}

pub fn cluster_role_bindings() -> Arc<Api> {
    Api::v1(
        "ClusterRoleBinding.rbac.authorization.k8s.io",
        "clusterrolebindings",
        false,
    )
}

pub fn custom_resource_definitions() -> Arc<Api> {
    Api::v1(CRD, "customresourcedefinitions", false)
}

pub fn horizontal_pod_autoscalers() -> Arc<Api> {
    Api::v1(
        "HorizontalPodAutoscaler.autoscaling",
        "horizontalpodautoscalers",
        true,
    )
}

pub fn leases() -> Arc<Api> {
    Api::v1("Lease.coordination.k8s.io", "leases", true)
}

pub fn role_bindings() -> Arc<Api> {
    Api::v1(
        "RoleBinding.rbac.authorization.k8s.io",
        "rolebindings",
        true,
    )
}

pub fn storage_classes() -> Arc<Api> {
    Api::v1("StorageClass.storage.k8s.io", "storageclasses", false)
}
