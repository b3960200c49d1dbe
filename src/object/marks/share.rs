//! The annotation by which a set says that it too wants an object that another set owns.

use serde_json::Value;

use crate::object::{Digest, Key, controller_fields::CRD, json::entries};

/// The domain of the annotation. The set's id is its name.
pub const DOMAIN: &str = "shared.syncpod.dev";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Share {
    pub id: Box<str>,
    /// As `namespace/name`.
    pub set: Box<str>,
    /// The digest of that set's manifest, as text.
    pub digest: Box<str>,
}

/// The kinds that hold other objects, and that unrelated bundles therefore both declare.
pub fn is_shareable(kind: &str) -> bool {
    matches!(kind, "Namespace" | CRD)
}

pub fn annotation(id: &str) -> String {
    format!("{DOMAIN}/{id}")
}

pub fn is_annotation(name: &str) -> bool {
    name.split_once('/')
        .is_some_and(|(domain, _)| domain == DOMAIN)
}

/// The field manager of a set on the objects that it shares. The owner's applies leave its fields alone.
pub fn manager(id: &str) -> String {
    format!("sync:{id}")
}

pub fn value(set: &str, key: &Key, digest: Digest) -> String {
    format!("{set}:{key}:{digest}")
}

/// The shares that name this very object. Others were copied from another.
pub fn read(key: &Key, metadata: &Value) -> Box<[Share]> {
    if !is_shareable(key.kind_str()) {
        return Box::default();
    }
    let share = |(name, value): (&String, &Value)| {
        let id = name.strip_prefix(DOMAIN)?.strip_prefix('/')?;
        let (set, rest) = value.as_str()?.split_once(':')?;
        let (object, digest) = rest.rsplit_once(':')?;
        (object == key.as_str()).then(|| Share {
            id: id.into(),
            set: set.into(),
            digest: digest.into(),
        })
    };
    let annotations = entries(&metadata["annotations"]);
    annotations.filter_map(share).collect()
}
