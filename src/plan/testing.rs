//! Small inputs for the tests of this module.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    desired::DesiredSet,
    orphans::Orphan,
    prune::PruneAction,
    step::{Plan, Step},
};
use crate::{
    inventory::Owner,
    object::{Api, Catalog, Digest, Key, Live, Object},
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

/// A live object of the set.
pub fn owned_object(text: &str) -> Arc<Live> {
    let mut object = manifest(text);
    let key = key(&object);
    owner().mark(&mut object, &key, Digest::of_bytes(""), false);
    Arc::new(Live::new(&key.kind(), &object))
}

/// On a cluster that serves a few built-in kinds.
pub fn desired(manifests: impl IntoIterator<Item = Value>) -> DesiredSet {
    let mut catalog = Catalog::default();
    for (kind, namespaced) in [
        ("Namespace", false),
        ("CustomResourceDefinition.apiextensions.k8s.io", false),
        ("APIService.apiregistration.k8s.io", false),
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
            has_status: false,
        });
    }
    let object = |manifest| Arc::new(Object::new(&manifest, None).unwrap());
    let objects = manifests.into_iter().map(object).collect();
    let mut desired = DesiredSet::new(&owner().namespace);
    desired.set_catalog(catalog).unwrap();
    desired.replace(objects, Digest::of_bytes("")).unwrap();
    desired
}

/// The steps on one line, with objects by name.
pub fn outline(plan: &Plan) -> String {
    let orphan = |orphan: &Orphan| match orphan.action {
        PruneAction::Release => format!("{}(release)", orphan.live.key.name()),
        _ => orphan.live.key.name().into(),
    };
    let step = |step: &Step| {
        Some(match step {
            Step::WidenRecord(_) => "widen".into(),
            Step::BeginPhase { .. } => return None,
            Step::Apply(keys) => {
                format!(
                    "apply {}",
                    Vec::from_iter(keys.iter().map(Key::name)).join(" ")
                )
            }
            Step::OpenReadiness => "first run".into(),
            Step::RetryFailed => "retry".into(),
            Step::CheckOrphans => "check".into(),
            Step::Prune(orphans) => {
                format!(
                    "prune {}",
                    Vec::from_iter(orphans.iter().map(orphan)).join(" ")
                )
            }
            Step::FindUnseenKinds => "unseen".into(),
            Step::NarrowRecord => "narrow".into(),
            Step::PruneRecordNamespace(_) => "record namespace".into(),
            Step::DeleteRecord => "delete record".into(),
        })
    };
    Vec::from_iter(plan.steps.iter().filter_map(step)).join("; ")
}
