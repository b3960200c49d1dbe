//! Flux's kinds, and what becomes of each.

use crate::{
    expand::declared::Role,
    object::{Kind, Object},
};

pub const KUSTOMIZATION: &str = "Kustomization.kustomize.toolkit.fluxcd.io";
pub const HELM_RELEASE: &str = "HelmRelease.helm.toolkit.fluxcd.io";
pub const GENERATOR: &str = "ArtifactGenerator.source.extensions.fluxcd.io";
pub const INSTANCE: &str = "FluxInstance.fluxcd.controlplane.io";
pub const SOURCES: &str = "source.toolkit.fluxcd.io";

/// Where `flux bootstrap` installs Flux, and what it calls its source.
pub const FLUX_SYSTEM: &str = "flux-system";

/// The kinds in Flux's own install. Other kinds with its label, such as dashboards and monitors, are applied.
const KINDS_OF_INSTALL: [&str; 7] = [
    "ClusterRole",
    "ClusterRoleBinding",
    "Deployment",
    "NetworkPolicy",
    "ResourceQuota",
    "Service",
    "ServiceAccount",
];

pub fn role(object: &Object) -> Role {
    match role_of_kind(&object.key.kind()) {
        Role::Applied if installs_flux(object) => Role::LeftOut,
        role => role,
    }
}

/// An unknown kind of Flux may make objects, so it becomes a set, which is then refused with the kind's name.
pub fn role_of_kind(kind: &Kind) -> Role {
    match (kind.group(), kind.name()) {
        (SOURCES, _) => Role::Reference,
        _ if kind.as_str() == GENERATOR => Role::Reference,
        (group, _) if !is_of_flux(group) => Role::Applied,
        ("notification.toolkit.fluxcd.io" | "image.toolkit.fluxcd.io", _)
        | (_, "FluxInstance" | "FluxReport" | "ResourceSetInputProvider") => Role::LeftOut,
        _ => Role::Set,
    }
}

fn is_of_flux(group: &str) -> bool {
    group.ends_with(".toolkit.fluxcd.io")
        || matches!(
            group,
            "source.extensions.fluxcd.io" | "fluxcd.controlplane.io"
        )
}

fn installs_flux(object: &Object) -> bool {
    let kind = object.key.kind();
    if kind.name() == "CustomResourceDefinition" {
        let name = object.key.name().split_once('.');
        return name.is_some_and(|(_, group)| is_of_flux(group));
    }
    KINDS_OF_INSTALL.contains(&kind.name()) && object.text().contains("\"flux") && {
        let labels = &object.value()["metadata"]["labels"];
        labels["app.kubernetes.io/part-of"] == "flux"
            || labels["app.kubernetes.io/name"] == "flux-operator"
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_object_has_its_role() {
        use Role::*;
        let crd = "apiextensions.k8s.io/v1 CustomResourceDefinition";
        for (kind, name, part_of, expected) in [
            (
                "kustomize.toolkit.fluxcd.io/v1 Kustomization",
                "a",
                "flux",
                Set,
            ),
            ("helm.toolkit.fluxcd.io/v2 HelmRelease", "a", "", Set),
            ("fluxcd.controlplane.io/v1 ResourceSet", "a", "", Set),
            ("new.toolkit.fluxcd.io/v1 Thing", "a", "", Set),
            ("source.toolkit.fluxcd.io/v1 Bucket", "a", "", Reference),
            (
                "source.extensions.fluxcd.io/v1beta1 ArtifactGenerator",
                "a",
                "",
                Reference,
            ),
            ("fluxcd.controlplane.io/v1 FluxInstance", "a", "", LeftOut),
            (
                "notification.toolkit.fluxcd.io/v1 Receiver",
                "a",
                "",
                LeftOut,
            ),
            ("image.toolkit.fluxcd.io/v1 ImagePolicy", "a", "", LeftOut),
            ("apps/v1 Deployment", "a", "flux", LeftOut),
            ("apps/v1 Deployment", "flux", "shop", Applied),
            ("monitoring.coreos.com/v1 PodMonitor", "a", "flux", Applied),
            (crd, "buckets.source.toolkit.fluxcd.io", "", LeftOut),
            (crd, "canaries.flagger.app", "flux", Applied),
        ] {
            let (version, kind) = kind.split_once(' ').unwrap();
            let metadata = json!({"name": name, "labels": {"app.kubernetes.io/part-of": part_of}});
            let manifest = json!({"apiVersion": version, "kind": kind, "metadata": metadata});
            let object = Object::new(&manifest, None).unwrap();
            assert_eq!(role(&object), expected, "{kind} {name}");
        }
    }
}
