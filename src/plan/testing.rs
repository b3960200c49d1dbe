//! Small inputs for the tests of this module.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    Dependent, DesiredBundle, DesiredSet, Orphan, Plan, Provenance, Step, offline,
    prune::PruneAction,
};
use crate::{
    health,
    inventory::Owner,
    object::{Api, Catalog, Digest, Hook, Key, Live, Object, Order},
};

pub fn owner() -> Owner {
    Owner::new("web", "ops")
}

/// A manifest with this key and no content.
pub fn manifest(key: &str) -> Value {
    let key = Key::parse(key).unwrap();
    let kind = key.kind();
    json!({
        "apiVersion": format!("{}/v1", kind.group()).trim_start_matches('/'),
        "kind": kind.name(),
        "metadata": {"namespace": key.namespace(), "name": key.name(), "uid": key},
    })
}

pub fn annotated(key: &str, name: &str, value: &str) -> Value {
    let mut manifest = manifest(key);
    manifest["metadata"]["annotations"][name] = value.into();
    manifest
}

/// Defines a namespaced kind in the group `x.test`.
pub fn crd(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let mut crd = manifest(&format!(
        "CustomResourceDefinition.apiextensions.k8s.io/{plural}.x.test"
    ));
    crd["spec"] = json!({
        "group": "x.test",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": true}],
    });
    crd
}

pub fn key(manifest: &Value) -> Key {
    Object::key_of(manifest).unwrap()
}

pub fn hook(key: &str, events: &str) -> Value {
    annotated(key, "helm.sh/hook", events)
}

/// A live object of the set.
pub fn owned_object(key: &str) -> Arc<Live> {
    owned_from(manifest(key))
}

pub fn owned_from(mut manifest: Value) -> Arc<Live> {
    let key = key(&manifest);
    owner().mark(&mut manifest, &key, Digest::of_bytes(""), false);
    let json = Some(manifest.to_string().into());
    Arc::new(Live {
        json,
        ..Live::new(&key.kind(), &manifest)
    })
}

pub fn live_as_applied(desired: &DesiredSet, key: &str) -> Arc<Live> {
    let key = Key::parse(key).unwrap();
    offline::as_applied(&key, desired.get(&key).unwrap())
}

/// On a cluster that serves a few built-in kinds.
pub fn desired(manifests: impl IntoIterator<Item = Value>) -> DesiredSet {
    let mut catalog = Catalog::default();
    for (kind, namespaced) in [
        ("Namespace", false),
        ("CustomResourceDefinition.apiextensions.k8s.io", false),
        ("APIService.apiregistration.k8s.io", false),
        (
            "ValidatingWebhookConfiguration.admissionregistration.k8s.io",
            false,
        ),
        ("Served.x.test", true),
        ("Job.batch", true),
        ("ConfigMap", true),
        ("Secret", true),
        ("Service", true),
        ("Deployment.apps", true),
    ] {
        catalog.add(Api {
            kind: kind.into(),
            version: "v1".into(),
            plural: String::new(),
            namespaced,
            stored: true,
            watchable: true,
            has_status: false,
        });
    }
    let objects = manifests.into_iter().map(loaded).collect();
    let mut desired = DesiredSet::new(&owner().namespace);
    desired.set_catalog(catalog).unwrap();
    let bundle = DesiredBundle {
        objects,
        hash: Digest::of_bytes(""),
        health: health::built_in(),
        wait_all: false,
        no_hooks: false,
        empty_file: None,
        provenance: Provenance::Source(Default::default()),
    };
    desired.replace(bundle).unwrap();
    desired
}

/// As the loader of a bundle leaves it.
pub fn loaded(manifest: Value) -> Arc<Object> {
    let mut object = Object::new(&manifest, None).unwrap();
    object.directives.hook = Hook::read(&manifest["metadata"]).unwrap().map(Box::new);
    object.directives.order = Order::read(&manifest["metadata"]).unwrap().map(Box::new);
    Arc::new(object)
}

/// The steps that write or wait, on one line, with objects by name.
pub fn outline(plan: &Plan) -> String {
    let orphan = |orphan: &Orphan| match orphan.action {
        PruneAction::Disown => format!("{}(release)", orphan.live.key.name()),
        _ => orphan.live.key.name().into(),
    };
    let names = |keys: &[Key]| Vec::from_iter(keys.iter().map(Key::name)).join(" ");
    let dependent = |(_, Dependent { key, needs, .. }): &(usize, Dependent)| {
        format!("{}<{}", key.name(), names(needs))
    };
    let step = |step: &Step| {
        Some(match step {
            Step::Apply(keys) => format!("apply {}", names(keys)),
            Step::CreateMissing(keys) => format!("create {}", names(keys)),
            Step::WaitUntilReady { keys, .. } => format!("wait {}", names(keys)),
            Step::ApplyWhenReady { dependents, .. } => format!(
                "when ready {}",
                Vec::from_iter(dependents.iter().map(dependent)).join(" ")
            ),
            Step::RunHooks { event, keys } => format!("{event} {}", names(keys)),
            Step::CheckGuards => "check guards".into(),
            Step::Prune(orphans) => format!(
                "prune {}",
                Vec::from_iter(orphans.iter().map(orphan)).join(" ")
            ),
            Step::WaitUntilGone => "gone".into(),
            Step::PruneRecordNamespace(_) => "record namespace".into(),
            _ => return None,
        })
    };
    Vec::from_iter(plan.steps.iter().filter_map(step)).join("; ")
}
