//! Input that is meant for Helm or Kustomize.

use std::path::Path;

use serde_json::Value;

use super::{File, problem::Findings, yaml};
use crate::object::Key;

const HOOK: &str = "helm.sh/hook";

/// How to render the chart or kustomization that `file` describes, if it describes one.
pub fn how_to_render(file: &File) -> Option<String> {
    let (what, command) = match file.base_name().to_lowercase().as_str() {
        "chart.yaml" => ("Helm chart", "helm template NAME"),
        "kustomization" | "kustomization.yaml" | "kustomization.yml" => {
            ("kustomization", "kustomize build")
        }
        _ => return None,
    };
    // Flux has a kind of the same name, and its manifests are often saved under it.
    let mut is_manifest = false;
    yaml::read_manifests(file, &mut Findings::default(), |document, _| {
        is_manifest |= document.value["kind"].is_string() && !is_kustomization(&document.value);
    });
    let folder = Path::new(&*file.name)
        .parent()
        .filter(|folder| *folder != Path::new(""))
        .unwrap_or(Path::new("."));
    (!is_manifest).then(|| {
        format!(
            "this is a {what}; pipe it in: {command} {} | sync -f -",
            folder.display()
        )
    })
}

pub fn is_kustomization(document: &Value) -> bool {
    let version = document["apiVersion"].as_str();
    version.map_or(document["kind"] == "Kustomization", |version| {
        version.starts_with("kustomize.config.k8s.io/")
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    /// Runs only under `helm test`.
    Test,
    Lifecycle,
}

impl Hook {
    pub fn of(manifest: &Value) -> Option<Self> {
        let events = manifest["metadata"]["annotations"][HOOK].as_str()?;
        let is_test =
            |event: &str| matches!(event.trim(), "test" | "test-success" | "test-failure");
        Some(if events.split(',').all(is_test) {
            Self::Test
        } else {
            Self::Lifecycle
        })
    }
}

/// One warning that names all hooks.
pub fn hook_warning(hooks: &[(Hook, Key)]) -> Option<String> {
    let sentence = |wanted, text| {
        let mut keys: Vec<_> = hooks
            .iter()
            .filter(|(hook, _)| *hook == wanted)
            .map(|(_, key)| key.as_str())
            .collect();
        keys.sort_unstable();
        (!keys.is_empty()).then(|| format!("{text}: {}", keys.join(", ")))
    };
    let sentences = [
        sentence(
            Hook::Lifecycle,
            "Helm install and upgrade hooks are applied like any other object, whatever their event",
        ),
        sentence(Hook::Test, "Helm test hooks are left out"),
    ];
    (!hooks.is_empty()).then(|| {
        sentences
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("; ")
    })
}
