//! What must exist before an object can work, and so is created ahead of its turn.

use std::collections::{BTreeMap, BTreeSet};

use super::grouped;
use crate::{
    object::{Key, hook, pod},
    plan::{DesiredSet, Stage, Step},
};

/// The keys of the object's Namespace and CRD, and of the ServiceAccount, ConfigMaps and Secrets of
/// its pods. They need not be in the bundle. A hook or a Job also needs its account's rights, since
/// it fails without them where another workload would wait.
pub fn prerequisites(desired: &DesiredSet, key: &Key) -> Vec<Key> {
    let Some(object) = desired.get(key).filter(|object| object.directives.apply) else {
        return Vec::new();
    };
    let namespace = key.namespace();
    let mut keys = Vec::from_iter(namespace.map(|name| Key::new(&"Namespace".into(), None, name)));
    let definition = desired.providers().definition(&key.kind());
    keys.extend(definition.map(|definition| definition.key.clone()));
    if Stage::of(key) != Stage::Workloads {
        return keys;
    }
    let (manifest, is_hook) = (object.value(), object.directives.hook.is_some());
    let spec = pod::spec(&manifest);
    let needs = pod::needs(spec).into_iter().filter(|_| spec.is_object());
    // A Workflow or a TaskRun names its account here.
    let account = manifest["spec"]["serviceAccountName"]
        .as_str()
        .filter(|_| is_hook);
    for (kind, name) in needs.chain(account.map(|name| ("ServiceAccount", name))) {
        let need = Key::new(&kind.into(), namespace, name);
        if is_hook || hook::runs_to_completion(key.kind_str()) {
            keys.extend(desired.rights_of(&need));
        }
        keys.push(need);
    }
    keys
}

pub fn create_missing(desired: &DesiredSet, keys: BTreeSet<Key>) -> impl Iterator<Item = Step> {
    let is_wanted = |key: &&Key| desired.get(key).is_some_and(|it| it.directives.apply);
    let stages = by_stage(desired, keys.iter().filter(is_wanted));
    stages.into_values().map(Step::CreateMissing)
}

pub fn by_stage<'a>(
    desired: &DesiredSet,
    keys: impl IntoIterator<Item = &'a Key>,
) -> BTreeMap<Stage, Vec<Key>> {
    grouped(keys.into_iter().filter_map(|key| {
        let stage = desired
            .providers()
            .stage(desired.get(key)?, desired.catalog());
        Some((stage, key.clone()))
    }))
}
