//! Which objects are Argo CD's own.

use serde::Deserialize;
use serde_json::Value;

use super::marks::{APPLICATION, APPLICATION_SET, PROJECT, SECRET_TYPE};
use crate::{expand::Role, object::Object};

const IMAGE_UPDATER_GROUP: &str = "argocd-image-updater.argoproj.io";
const DEFINITIONS: [&str; 4] = [
    "applications.argoproj.io",
    "applicationsets.argoproj.io",
    "appprojects.argoproj.io",
    "imageupdaters.argocd-image-updater.argoproj.io",
];

#[derive(Deserialize)]
struct Head {
    metadata: Value,
}

pub fn role(object: &Object) -> Role {
    let key = &object.key;
    match key.kind_str() {
        APPLICATION | APPLICATION_SET => Role::Set,
        PROJECT => Role::Reference,
        // Argo CD's operator would install Argo CD for this object.
        "ArgoCD.argoproj.io" => Role::LeftOut,
        "CustomResourceDefinition.apiextensions.k8s.io" if DEFINITIONS.contains(&key.name()) => {
            Role::LeftOut
        }
        _ if key.kind().group() == IMAGE_UPDATER_GROUP || has_own_label(object) => Role::LeftOut,
        _ => Role::Applied,
    }
}

/// Without a manifest for the AppProject `default`, that project allows everything.
pub fn restricts_sets(object: &Object) -> bool {
    object.key.kind_str() == PROJECT && object.key.name() == "default"
}

fn has_own_label(object: &Object) -> bool {
    object.text().contains("argocd")
        && object.parse().is_ok_and(|Head { metadata }| {
            let labels = &metadata["labels"];
            let part_of = labels["app.kubernetes.io/part-of"].as_str();
            matches!(part_of, Some("argocd" | "argocd-image-updater"))
                || (object.key.kind_str() == "Secret" && labels[SECRET_TYPE].is_string())
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_argo_cd_itself_is_left_out() {
        let (argo, crd) = ("argoproj.io/v1alpha1", "apiextensions.k8s.io/v1");
        let (none, own) = (json!({}), json!({"app.kubernetes.io/part-of": "argocd"}));
        let other = json!({"app.kubernetes.io/part-of": "argo-rollouts", "note": "argocd"});
        for (version, kind, name, labels, expected) in [
            (argo, "Application", "a", &own, Role::Set),
            (argo, "ApplicationSet", "a", &none, Role::Set),
            (argo, "AppProject", "a", &own, Role::Reference),
            (argo, "Rollout", "a", &none, Role::Applied),
            (
                "app.k8s.io/v1beta1",
                "Application",
                "a",
                &none,
                Role::Applied,
            ),
            ("apps/v1", "Deployment", "a", &own, Role::LeftOut),
            ("apps/v1", "Deployment", "a", &other, Role::Applied),
            (
                "v1",
                "Secret",
                "a",
                &json!({SECRET_TYPE: "repository"}),
                Role::LeftOut,
            ),
            (
                crd,
                "CustomResourceDefinition",
                DEFINITIONS[0],
                &none,
                Role::LeftOut,
            ),
            (
                crd,
                "CustomResourceDefinition",
                "rollouts.argoproj.io",
                &none,
                Role::Applied,
            ),
            (
                "argocd-image-updater.argoproj.io/v1alpha1",
                "ImageUpdater",
                "a",
                &none,
                Role::LeftOut,
            ),
        ] {
            let metadata = json!({"name": name, "labels": labels});
            let manifest = json!({"apiVersion": version, "kind": kind, "metadata": metadata});
            assert_eq!(
                role(&Object::new(&manifest, None).unwrap()),
                expected,
                "{manifest}"
            );
        }
    }
}
