//! `namespaces` in `sync.yaml`: the Namespace, by folder, of objects that name none.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{
    check::defined_kind,
    problem::{Fault, Findings},
};
use crate::object::{Key, Kind, Object, Origin, controller_fields::CRD, known_scope};

/// Two folders from which symbolic links reach the same file or folder, which is read only once.
pub type Alias = [String; 2];

#[derive(Default)]
pub struct FolderNamespaces {
    /// Each folder ends in a slash, and the root is empty.
    by_folder: BTreeMap<String, FolderRule>,
    /// For the files that no rule covers.
    pub default: Option<String>,
    /// Custom resources that got a Namespace before their scope was known.
    assumed: HashSet<Key>,
}

struct FolderRule {
    namespace: String,
    origin: Origin,
    has_files: bool,
}

impl FolderNamespaces {
    pub fn add(&mut self, folder: &str, namespace: String, origin: Origin) -> Result<(), Fault> {
        if !crate::object::is_dns_label(&namespace) {
            return Err("this is not a Namespace's name; use up to 63 lower-case letters, digits and inner hyphens".into());
        }
        let parts = folder.split('/').filter(|part| !matches!(*part, "" | "."));
        let rule = FolderRule {
            namespace,
            origin,
            has_files: false,
        };
        let folder = parts.map(|part| format!("{part}/")).collect();
        match self.by_folder.insert(folder, rule) {
            Some(_) => Err("this folder is listed twice; remove one".into()),
            None => Ok(()),
        }
    }

    /// The Namespace for the objects of a file in this folder. The deepest rule wins.
    pub fn of_folder(&mut self, folder: &str) -> Option<String> {
        let mut namespace = self.default.clone();
        for (prefix, rule) in &mut self.by_folder {
            if folder.starts_with(prefix) {
                rule.has_files = true;
                namespace = Some(rule.namespace.clone());
            }
        }
        namespace
    }

    /// Linked folders must have the same Namespace, or a new link would move objects and prune the originals.
    pub fn check(&mut self, [first, second]: &Alias, findings: &mut Findings) {
        if self.of_folder(first) != self.of_folder(second) {
            findings.problem(
                "sync.yaml: namespaces",
                format!("./{first} and ./{second} reach the same manifests through a link, and have different Namespaces; copy them instead"),
            );
        }
    }

    /// The key that the object gets in place of the written one, if any.
    pub fn place(&mut self, written: &Key, namespace: Option<&str>) -> Option<Key> {
        let namespace = namespace.filter(|_| written.namespace().is_none())?;
        let placed = written.in_namespace(Some(namespace));
        let is_namespaced = known_scope(&written.kind()).unwrap_or_else(|| {
            self.assumed.insert(placed.clone());
            true
        });
        is_namespaced.then_some(placed)
    }

    /// Takes the Namespace back from objects that the bundle's own CRDs say are cluster-scoped.
    pub fn correct_scopes(&self, objects: &mut [Arc<Object>]) {
        if self.assumed.is_empty() {
            return;
        }
        let definitions = objects.iter().filter(|object| object.key.kind_str() == CRD);
        let cluster_scoped = HashSet::<Kind>::from_iter(definitions.filter_map(|definition| {
            let definition = definition.value();
            defined_kind(&definition).filter(|_| definition["spec"]["scope"] == "Cluster")
        }));
        for object in objects {
            if self.assumed.contains(&object.key) && cluster_scoped.contains(&object.key.kind()) {
                let mut manifest = object.value();
                if let Some(metadata) = manifest["metadata"].as_object_mut() {
                    metadata.remove("namespace");
                }
                *object = object.with_manifest(&manifest).into();
            }
        }
    }

    /// A misspelt folder would move its objects to the default Namespace, and prune the originals.
    pub fn report_unused(&self, findings: &mut Findings) {
        for (folder, rule) in self.by_folder.iter().filter(|(_, rule)| !rule.has_files) {
            findings.problem(
                format_args!("{}: namespaces", rule.origin),
                format!("no manifest is in the folder {folder}; give its path from the root of the bundle"),
            );
        }
    }
}
