//! Input that is meant for Helm or Kustomize.

use std::path::Path;

use serde_json::Value;

use super::{File, problem::Findings, yaml};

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
