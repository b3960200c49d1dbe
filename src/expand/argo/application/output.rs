//! What Argo CD does to an Application's manifests once they are rendered.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::ignore::{self, IgnoreDifferencesRule};
use crate::{
    bundle::{File, Problems},
    expand::argo::{
        marks::{APPLICATION, APPLICATION_SET, PROJECT, SECRET_TYPE},
        project::Project,
    },
    object::{Key, Object, known_scope},
    render::{RenderOptions, recipe::Edit},
};

/// How often each object occurs.
pub type Counts = HashMap<Key, usize>;

pub struct OutputRules {
    /// Empty if the destination names none.
    pub namespace: String,
    pub project: Project,
    pub ignored: Vec<IgnoreDifferencesRule>,
}

impl OutputRules {
    /// `None` for a hook with a generated name, of which there may be several.
    fn key(&self, manifest: &Value) -> Option<Key> {
        self.placed_key(manifest)
            .filter(|_| manifest["metadata"]["name"].is_string())
    }

    fn placed_key(&self, manifest: &Value) -> Option<Key> {
        let key = Object::key_of(manifest).ok()?;
        let namespace = key.namespace().unwrap_or(&self.namespace);
        Some(key.in_namespace(Some(namespace).filter(|_| known_scope(&key.kind()) != Some(false))))
    }

    pub fn count(
        self: &Arc<Self>,
        files: &[File],
        options: &RenderOptions,
    ) -> Result<Counts, Problems> {
        let counts = Arc::new(Mutex::new(Counts::new()));
        let (rules, counted) = (self.clone(), counts.clone());
        let count = Edit::of_manifests(Value::Null, move |manifest, _| {
            if let Some(key) = rules.key(manifest) {
                *counted.lock().entry(key).or_default() += 1;
            }
            Ok(true)
        });
        count.apply(files.to_vec(), options)?;
        Ok(std::mem::take(&mut counts.lock()))
    }

    /// Drops the objects that a later source has too.
    pub fn without(self: &Arc<Self>, later: Counts) -> Edit {
        let (rules, mut keys) = (self.clone(), Vec::from_iter(later.keys().cloned()));
        keys.sort();
        Edit::of_manifests(json!(keys), move |manifest, _| {
            Ok(rules
                .key(manifest)
                .is_none_or(|it| !later.contains_key(&it)))
        })
    }

    /// Keeps the last manifest of each object, checks it, and marks its ignored fields.
    pub fn edit(self: &Arc<Self>, identity: Value) -> Edit {
        let rules = self.clone();
        Edit::of_files(identity, move |files, options| {
            let (left, rules) = (Mutex::new(rules.count(&files, options)?), rules.clone());
            let edit = Edit::of_manifests(Value::Null, move |manifest, file| {
                let checked = rules.check(manifest);
                checked.map_err(|it| Problems::one(&file.name, it))?;
                let Some(key) = rules.key(manifest) else {
                    return Ok(true);
                };
                let is_last = left.lock().get_mut(&key).is_none_or(|count| {
                    *count -= 1;
                    *count == 0
                });
                ignore::mark(&rules.ignored, &key, manifest);
                Ok(is_last)
            });
            edit.apply(files, options)
        })
    }

    /// Checks the Namespace, and whether the project allows an Application, AppProject or Argo CD setting. Those are
    /// refused during the load, before another set can read them.
    fn check(&self, manifest: &Value) -> Result<(), String> {
        let is_restricted = self.project.is_restricted();
        let Some(key) = self.placed_key(manifest) else {
            // The item of a typed list would get its kind only later.
            return match is_restricted && manifest["kind"].is_null() {
                true => {
                    Err("an object has no kind, so its AppProject cannot judge it; add one".into())
                }
                false => Ok(()),
            };
        };
        let is_read = match key.kind_str() {
            APPLICATION | APPLICATION_SET | PROJECT => true,
            "Secret" => manifest["metadata"]["labels"][SECRET_TYPE].is_string(),
            "ConfigMap" => key.name().starts_with("argocd-"),
            _ => false,
        };
        let checked = match key.namespace() {
            Some(namespace) if is_read && is_restricted => self.project.check_declared(&key, namespace, manifest),
            None if known_scope(&key.kind()) == Some(true) || (is_read && is_restricted) => {
                Err("it names no Namespace; give it one, or set spec.destination.namespace of its Application".into())
            }
            _ => Ok(()),
        };
        checked.map_err(|error| format!("{key}: {error}"))
    }
}
