//! Changes to the manifests that a program has rendered.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    bundle::{File, Problems, read_documents},
    object::json::escape_for_yaml,
    render::{RenderOptions, kustomize::Kustomization},
};

type Apply = dyn Fn(Vec<File>, &RenderOptions) -> Result<Vec<File>, Problems> + Send + Sync;

#[derive(Clone)]
pub struct Edit {
    /// All that the edit depends on. A chart is rendered again when it changes, and only its digest is stored.
    pub(in crate::render) identity: Value,
    apply: Arc<Apply>,
}

impl Edit {
    /// `apply` has to pass on each file's `secrets` and `decrypted`. A chart gives a file for each template.
    pub fn of_files(
        identity: Value,
        apply: impl Fn(Vec<File>, &RenderOptions) -> Result<Vec<File>, Problems> + Send + Sync + 'static,
    ) -> Self {
        let apply = Arc::new(apply);
        Self { identity, apply }
    }

    /// `edit` gets each manifest, also those of a list, and returns whether it stays.
    pub fn of_manifests(
        identity: Value,
        edit: impl Fn(&mut Value, &File) -> Result<bool, Problems> + Send + Sync + 'static,
    ) -> Self {
        Self::of_files(identity, move |files, _| {
            let mut edited = Vec::new();
            for file in files {
                let written = read_documents(&file)?;
                let manifests = edit_all(written.clone(), &|it| edit(it, &file))?;
                // The messages about a file that stays as it is keep their lines.
                match manifests == written {
                    true => edited.push(file),
                    false if manifests.is_empty() => {}
                    false => edited.push(file.with_documents(&manifests)),
                }
            }
            Ok(edited)
        })
    }

    pub fn apply(&self, files: Vec<File>, options: &RenderOptions) -> Result<Vec<File>, Problems> {
        (self.apply)(files, options)
    }

    pub fn then(self, next: Self) -> Self {
        let identity = Value::from(vec![self.identity.clone(), next.identity.clone()]);
        Self::of_files(identity, move |files, options| {
            next.apply(self.apply(files, options)?, options)
        })
    }
}

fn edit_all(
    documents: Vec<Value>,
    edit: &dyn Fn(&mut Value) -> Result<bool, Problems>,
) -> Result<Vec<Value>, Problems> {
    let mut kept = Vec::new();
    for mut document in documents {
        let is_list = document["kind"]
            .as_str()
            .is_some_and(|it| it.ends_with("List"));
        if let Some(Value::Array(items)) = document.get_mut("items").filter(|_| is_list) {
            *items = edit_all(std::mem::take(items), edit)?;
        } else if document.is_object() && !edit(&mut document)? {
            continue;
        }
        kept.push(document);
    }
    Ok(kept)
}

impl File {
    /// The same file with other content.
    pub fn with_documents(self, documents: &[Value]) -> Self {
        let texts = documents.iter().map(|it| escape_for_yaml(it.to_string()));
        Self {
            bytes: Vec::from_iter(texts).join("\n---\n").into_bytes().into(),
            lines_before: 0,
            ..self
        }
    }
}

/// Runs kustomize on these manifests. The kustomization has no `resources`, and can read no other file.
pub fn kustomize_manifests(
    name: &str,
    manifests: &[File],
    kustomization: Value,
    options: &RenderOptions,
) -> Result<File, Problems> {
    let built = Kustomization::of_manifests(name, manifests, kustomization)?.build(options)?;
    Ok(File {
        secrets: manifests.iter().find_map(|it| it.secrets.clone()),
        ..built
    })
}
