//! A repository's objects, for the tests of the reader.

use serde_json::Value;

use super::context::Context;
use crate::{
    bundle::{Expand, File, read_documents},
    expand::declared::{Declaration, DeclaredSet, References},
    object::{Key, Kind, Object},
};

pub fn yaml(text: &str) -> Value {
    read_documents(&File::new("", text.into()))
        .unwrap()
        .remove(0)
}

/// In the Namespace `apps`, with the bootstrap source.
pub fn kustomization(spec: &str) -> Value {
    yaml(&format!(
        "{{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {{name: web, namespace: apps}},
          spec: {{sourceRef: {{kind: GitRepository, name: flux-system, namespace: flux-system}}, {spec}}}}}"
    ))
}

/// Its chart is the OCIRepository `other`.
pub fn helm_release(spec: &str) -> Value {
    yaml(&format!(
        "{{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {{name: web, namespace: apps}},
          spec: {{chartRef: {{kind: OCIRepository, name: other}}, {spec}}}}}"
    ))
}

pub fn source(kind: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: source.toolkit.fluxcd.io/v1, kind: {kind}, metadata: {{name: other, namespace: apps}}, spec: {{{spec}}}}}"
    )
}

pub struct Repository {
    pub objects: Vec<Value>,
    pub root_path: Option<&'static str>,
    pub only_lists: bool,
}

impl Repository {
    pub fn of(objects: &str) -> Self {
        let objects = read_documents(&File::new("", objects.into())).unwrap();
        Self {
            objects,
            root_path: None,
            only_lists: false,
        }
    }

    fn declaring<T>(&self, manifest: &Value, run: impl FnOnce(&Declaration) -> T) -> T {
        run(&Declaration {
            key: &Object::key_of(manifest).unwrap(),
            manifest,
            root_path: self.root_path,
            only_lists: self.only_lists,
        })
    }

    pub fn read(&self, manifest: &Value) -> DeclaredSet {
        self.declaring(manifest, |it| Expand::Flux.read(it, self))
    }

    pub fn with_context<T>(&self, run: impl FnOnce(&Context) -> T) -> T {
        self.declaring(&kustomization("path: a"), |it| run(&Context::new(it, self)))
    }
}

impl References for Repository {
    fn get(&self, key: &Key) -> Option<Value> {
        self.objects
            .iter()
            .find(|it| Object::key_of(it).unwrap() == *key)
            .cloned()
    }

    fn get_declared(&self, key: &Key) -> Option<Value> {
        self.get(key)
    }

    fn settings(&self) -> &[Value] {
        &self.objects
    }

    fn list(&self, _: &Kind, _: &str, _: Option<&str>) -> Vec<Value> {
        Vec::new()
    }

    fn has_cluster(&self) -> bool {
        false
    }
}
