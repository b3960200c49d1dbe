//! Recognises files that are not manifests: Helm's `Chart.yaml`, kustomizations and Git LFS pointers.

use std::path::Path;

use serde_json::Value;

use super::{File, ciphertext::is_ciphertext, problem::Findings, yaml};

pub const LFS_POINTER: &str = "is a Git LFS pointer, and not the file; keep it out of LFS, or use a checkout after git lfs pull";

/// What a folder is, if not plain manifests. The first wins where a folder has the files of both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Form {
    #[display("kustomization")]
    Kustomization,
    #[display("Helm chart")]
    Chart,
}

impl Form {
    pub const KUSTOMIZATION_NAMES: [&str; 3] =
        ["kustomization.yaml", "kustomization.yml", "Kustomization"];
    pub const FILE_NAMES: [&str; 4] = {
        let [first, second, third] = Self::KUSTOMIZATION_NAMES;
        [first, second, third, "Chart.yaml"]
    };

    /// What a file of this name may describe.
    pub fn named(base_name: &str) -> Option<Self> {
        let is_it = |name: &&str| name.eq_ignore_ascii_case(base_name);
        Some(match Self::FILE_NAMES.into_iter().find(is_it)? {
            "Chart.yaml" => Self::Chart,
            _ => Self::Kustomization,
        })
    }

    /// The form of the folder that has this file.
    pub fn of(file: &File) -> Option<Self> {
        let form = Self::named(file.base_name())?;
        // Flux's Kustomization is an ordinary manifest, and is often saved as `kustomization.yaml`.
        let mut is_manifest = false;
        yaml::read_manifests(file, &mut Findings::default(), |document, _| {
            let value = &document.value;
            is_manifest |= value["kind"].is_string()
                && !is_kustomization(value)
                && !is_ciphertext(&value["kind"]);
        });
        (!is_manifest).then_some(form)
    }
}

/// How to render the chart or kustomization that `file` describes, if it describes one.
pub fn how_to_render(file: &File) -> Option<String> {
    let form = Form::of(file)?;
    let folder = Path::new(&*file.name).parent();
    let folder = folder.filter(|folder| *folder != Path::new(""));
    let folder = folder.unwrap_or(Path::new(".")).display();
    Some(format!(
        "this is a {form}, which is rendered only as the root of -f; give -f {folder}, or SOURCE//PATH inside an archive or artifact"
    ))
}

pub fn is_kustomization(document: &Value) -> bool {
    let version = document["apiVersion"].as_str();
    version.map_or(document["kind"] == "Kustomization", |version| {
        version.starts_with("kustomize.config.k8s.io/")
    })
}
