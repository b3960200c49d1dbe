//! The kinds of Kubernetes itself: the names that each takes, and which one a typo stands for.

use super::names::NameRule;
use crate::object::{Kind, is_built_in};

/// Each row has a group, its kinds whose names are DNS subdomains, and its other kinds.
const KINDS: [(&str, &str, &str); 19] = [
    (
        "",
        "ConfigMap Endpoints LimitRange Node PersistentVolume PersistentVolumeClaim Pod PodTemplate \
         ReplicationController ResourceQuota Secret ServiceAccount",
        "Binding ComponentStatus Event List Namespace Service",
    ),
    (
        "apps",
        "ControllerRevision DaemonSet Deployment ReplicaSet",
        "StatefulSet",
    ),
    ("autoscaling", "HorizontalPodAutoscaler", ""),
    ("batch", "Job", "CronJob"),
    ("policy", "", "Eviction PodDisruptionBudget"),
    (
        "admissionregistration.k8s.io",
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration \
         ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
        "",
    ),
    ("apiextensions.k8s.io", "CustomResourceDefinition", ""),
    ("apiregistration.k8s.io", "", "APIService"),
    (
        "certificates.k8s.io",
        "",
        "CertificateSigningRequest ClusterTrustBundle PodCertificateRequest",
    ),
    ("coordination.k8s.io", "Lease", "LeaseCandidate"),
    ("discovery.k8s.io", "EndpointSlice", ""),
    ("events.k8s.io", "", "Event"),
    (
        "flowcontrol.apiserver.k8s.io",
        "FlowSchema PriorityLevelConfiguration",
        "",
    ),
    (
        "networking.k8s.io",
        "Ingress IngressClass NetworkPolicy ServiceCIDR",
        "IPAddress",
    ),
    ("node.k8s.io", "RuntimeClass", ""),
    (
        "rbac.authorization.k8s.io",
        "",
        "ClusterRole ClusterRoleBinding Role RoleBinding",
    ),
    (
        "resource.k8s.io",
        "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice",
        "DeviceTaintRule ResourceClaimParameters ResourceClass ResourceClassParameters",
    ),
    ("scheduling.k8s.io", "PriorityClass", ""),
    (
        "storage.k8s.io",
        "CSINode CSIStorageCapacity StorageClass VolumeAttributesClass",
        "CSIDriver VolumeAttachment",
    ),
];

fn has(list: &str, name: &str) -> bool {
    list.split(' ').any(|it| it == name)
}

pub fn name_rule(kind: &Kind) -> NameRule {
    let is_listed =
        |(group, names, _): &(&str, &str, &str)| *group == kind.group() && has(names, kind.name());
    match kind.as_str() {
        // A Service's name starts with a letter too, unless a feature gate relaxes that.
        "Namespace" | "Service" | "StatefulSet.apps" => NameRule::Label,
        // The controller adds 11 characters for each Job.
        "CronJob.batch" => NameRule::Subdomain(52),
        _ if KINDS.iter().any(is_listed) => NameRule::SUBDOMAIN,
        _ if is_built_in(kind.group()) => NameRule::Any,
        _ => NameRule::Rendered,
    }
}

/// The group and name of the built-in kind that was probably meant. A kind that resembles no known one is not a
/// mistake: it may come from a newer Kubernetes.
pub fn likely(kind: &Kind) -> Option<(&'static str, &'static str)> {
    let is_listed = |(group, names, others): &(&str, &str, &str)| {
        *group == kind.group() && (has(names, kind.name()) || has(others, kind.name()))
    };
    if !is_built_in(kind.group()) || KINDS.iter().any(is_listed) {
        return None;
    }
    let written = kind.name().replace(['-', '_'], "").to_lowercase();
    let all = KINDS.iter().flat_map(|&(group, names, others)| {
        let names = names.split_whitespace().chain(others.split_whitespace());
        names.map(move |name| (group, name))
    });
    let near = all.filter_map(|(group, name)| {
        let allowed = if name.len() > 6 { 2 } else { 1 };
        let is_plural = name
            .strip_suffix('y')
            .is_some_and(|it| it.to_lowercase() + "ies" == written);
        let distance = match name.len().abs_diff(written.len()) <= allowed {
            true => strsim::osa_distance(&name.to_lowercase(), &written),
            false => usize::MAX,
        };
        (distance <= allowed || is_plural).then_some((distance, group != kind.group(), group, name))
    });
    near.min().map(|(_, _, group, name)| (group, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_miss_in_a_built_in_group_has_a_likely_kind() {
        for (written, expected) in [
            ("STATEFULSET.apps", Some("StatefulSet.apps")),
            ("Deplyoment.apps", Some("Deployment.apps")),
            ("Configmap", Some("ConfigMap")),
            ("service_account", Some("ServiceAccount")),
            ("Secrets", Some("Secret")),
            (
                "NetworkPolicies.networking.k8s.io",
                Some("NetworkPolicy.networking.k8s.io"),
            ),
            ("Deployment", Some("Deployment.apps")),
            ("Events.events.k8s.io", Some("Event.events.k8s.io")),
            ("Endpoints", None),
            ("ResourceClass.resource.k8s.io", None),
            ("PodGroup.scheduling.k8s.io", None),
            ("Route", None),
            ("Deployments.example.test", None),
        ] {
            let found = likely(&written.into()).map(|(group, name)| Kind::new(group, name));
            assert_eq!(found.as_ref().map(Kind::as_str), expected, "{written}");
        }
    }
}
