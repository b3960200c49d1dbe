//! The database's pod template annotations, which change exactly when a workload's configuration does.
//!
//! The annotations' names and values must never change, because they are part of the bundle's hash.
//! `plan/apply/checksums.rs` decides what a live template gets in their place.

use std::{collections::HashMap, sync::Arc};

use serde_json::json;

use crate::object::{Checksum, Digest, Key, Object, pod};

/// Kubernetes' bound on the part of an annotation's name after the slash.
const NAME_LENGTH: usize = 63;

/// Annotates the workloads among `objects`, which must be sorted by key.
pub fn annotate(objects: &mut [Arc<Object>], salt: &str) {
    let configs = ConfigIndex::of(objects);
    // Many workloads may use one large config, so each checksum is computed once.
    let mut computed = HashMap::new();
    for index in 0..objects.len() {
        let workload = &objects[index];
        if !has_checksums(&workload.key) {
            continue;
        }
        let mut manifest = workload.value();
        let mut checksums = Vec::new();
        let mut annotations = Vec::new();
        for (kind, name) in pod::configs(pod::spec(&manifest)) {
            let used = configs.find(kind, workload.key.namespace(), name);
            let digests: Vec<_> = used
                .iter()
                .map(|&config| {
                    let compute = || objects[config].checksum(salt);
                    computed.entry(config).or_insert_with(compute).to_string()
                })
                .collect();
            let value = match digests.as_slice() {
                [] => continue,
                [only] => only.clone(),
                several => Digest::of(&json!(several)).to_string(),
            };
            let annotation = annotation(kind, name);
            let checksum = |at: &usize| Checksum {
                annotation: annotation.clone(),
                config: objects[*at].key.clone(),
            };
            checksums.extend(used.iter().map(checksum));
            annotations.push((annotation, value));
        }
        if annotations.is_empty() {
            continue;
        }
        for (annotation, value) in annotations {
            // `check` has made sure that each of these is a map or missing.
            manifest["spec"]["template"]["metadata"]["annotations"][annotation] = value.into();
        }
        let mut annotated = workload.with_manifest(&manifest);
        annotated.checksums = checksums;
        objects[index] = annotated.into();
    }
}

/// Undoes [`annotate`] for a workload from an earlier load, whose configs may have changed or left since.
pub fn without_annotations(object: Arc<Object>) -> Arc<Object> {
    if object.checksums.is_empty() {
        return object;
    }
    let mut manifest = object.value();
    let names = Vec::from_iter(object.checksums.iter().map(|it| &*it.annotation));
    crate::object::json::remove(&mut manifest, "/spec/template/metadata/annotations", &names);
    object.with_manifest(&manifest).into()
}

/// Whether objects of this kind get checksums.
pub fn has_checksums(key: &Key) -> bool {
    matches!(
        key.kind_str(),
        "Deployment.apps" | "DaemonSet.apps" | "StatefulSet.apps"
    )
}

/// The name of the annotation for a ConfigMap or Secret.
pub fn annotation(kind: &str, name: &str) -> String {
    let full = format!("{}-{name}", kind.to_lowercase());
    if full.len() <= NAME_LENGTH {
        return format!("checksum/{full}");
    }
    format!(
        "checksum/{}-{:.8}",
        &full[..full.floor_char_boundary(NAME_LENGTH - 9)],
        Digest::of_bytes(name)
    )
}

/// The ConfigMaps and Secrets that are to be applied, as indexes into the objects.
#[derive(Default)]
struct ConfigIndex {
    by_key: HashMap<Key, usize>,
    by_name: HashMap<Key, Vec<usize>>,
}

impl ConfigIndex {
    fn of(objects: &[Arc<Object>]) -> Self {
        let mut configs = Self::default();
        for (index, object) in objects.iter().enumerate() {
            let (key, directives) = (&object.key, &object.directives);
            // Local config counts, because the checksums that clusters already have include it.
            let is_counted = directives.apply || directives.local;
            if matches!(key.kind_str(), "ConfigMap" | "Secret") && is_counted {
                configs.by_key.insert(key.clone(), index);
                configs
                    .by_name
                    .entry(key.in_namespace(None))
                    .or_default()
                    .push(index);
            }
        }
        configs
    }

    /// The configs that a workload's reference may mean. The default Namespace is not known while
    /// loading, so an object without a Namespace matches one in any Namespace.
    fn find(&self, kind: &str, namespace: Option<&str>, name: &str) -> Vec<usize> {
        if name.contains('/') {
            return Vec::new();
        }
        let bare = Key::new(&kind.into(), None, name);
        match self
            .by_key
            .get(&bare.in_namespace(namespace))
            .or_else(|| self.by_key.get(&bare))
        {
            Some(index) => vec![*index],
            None if namespace.is_none() => self.by_name.get(&bare).cloned().unwrap_or_default(),
            None => Vec::new(),
        }
    }
}
