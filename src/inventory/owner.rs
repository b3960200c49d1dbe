//! A set's identity, and the marks that tie an object to it.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::object::{
    Digest, Key, Kind, Live, Tool, apis, marks,
    share::{self, Share},
};

#[derive(Clone, Debug, derive_more::Display)]
#[display("{namespace}/{name}")]
pub struct Owner {
    pub name: String,
    pub namespace: String,
    /// The ApplySet id.
    pub id: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// Its mark names this set and this very object. Nothing else may be deleted.
    Ours,
    /// Ours under another API group that serves the same storage.
    Alias,
    Nobody,
    Other(Claim),
}

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Claim {
    /// Another of our sets, as `namespace/name`.
    #[display("the set {_0}")]
    Set(String),
    /// An ApplySet of another tool, by id.
    #[display("the ApplySet {_0}")]
    ApplySet(String),
    Tool(Tool),
}

impl Owner {
    pub fn new(name: &str, namespace: &str) -> Self {
        let id = apply_set_id(&format!("sync-{name}"), namespace, "ConfigMap");
        Self {
            name: name.into(),
            namespace: namespace.into(),
            id,
        }
    }

    /// The name of the set's record and of its Lease.
    pub fn record_name(&self) -> String {
        format!("sync-{}", self.name)
    }

    /// The name of the roles and bindings that `--print-rbac` prints.
    pub fn role_name(&self) -> String {
        format!("syncpod:{}:{}", self.namespace, self.name)
    }

    pub fn record_key(&self) -> Key {
        apis::config_maps().key(Some(&self.namespace), &self.record_name())
    }

    /// The key of one of the Secrets that hold the set's revisions. No set's name has a dot.
    pub fn chunk_key(&self, number: u32) -> Key {
        let name = format!("{}.history.{number}", self.record_name());
        Key::new(&"Secret".into(), Some(&self.namespace), &name)
    }

    /// The key of one of the Secrets that hold earlier Secret values of another Namespace. Sets
    /// with one name may meet there, so it names the set's own Namespace too.
    pub fn copy_key(&self, namespace: &str, number: u32) -> Key {
        let name = format!("{}.history.{}.{number}", self.record_name(), self.namespace);
        Key::new(&"Secret".into(), Some(namespace), &name)
    }

    /// Whether `sync` wrote this under a [`Self::copy_key`] of any set.
    pub fn is_copy(live: &Live) -> bool {
        let parts = Vec::from_iter(live.key.name().split('.'));
        let is_named = matches!(parts[..], [set, "history", _, number]
            if set.starts_with("sync-") && number.parse::<u32>().is_ok());
        let is_only_written = live.fields.is_some() && live.owner_mark.is_none() && !live.protected;
        live.key.kind_str() == "Secret" && is_named && is_only_written
    }

    pub fn lease_key(&self) -> Key {
        apis::leases().key(Some(&self.namespace), &self.record_name())
    }

    pub fn namespace_key(&self) -> Key {
        Key::new(&"Namespace".into(), None, &self.namespace)
    }

    /// Selects the set's objects, and whatever copied their labels.
    pub fn selector(&self) -> String {
        format!("{}={}", marks::PART_OF, self.id)
    }

    /// Also selects the objects of this kind that the set may share, which carry another set's id.
    pub fn selector_with_shared(&self, kind: &Kind) -> String {
        match share::is_shareable(kind.as_str()) {
            true => format!("{}=true", marks::OWNED),
            false => self.selector(),
        }
    }

    pub fn mark(&self, body: &mut Value, key: &Key, digest: Digest, adopted: bool) {
        self.mark_as_owner(body, key);
        set_mark(body, "annotations", marks::DIGEST, digest.to_string());
        if adopted {
            set_mark(body, "annotations", marks::ADOPTED, "true".into());
        }
    }

    pub fn mark_as_owner(&self, body: &mut Value, key: &Key) {
        set_mark(body, "labels", marks::OWNED, "true".into());
        set_mark(body, "labels", marks::PART_OF, self.id.clone());
        set_mark(body, "annotations", marks::OWNER, format!("{self}:{key}"));
    }

    pub fn ownership(&self, live: &Live) -> Ownership {
        if let Some(tool) = live.tool {
            return Ownership::Other(Claim::Tool(tool));
        }
        let Some(mark) = &live.owner_mark else {
            let foreign = live.part_of.as_deref().filter(|id| *id != self.id);
            return foreign.map_or(Ownership::Nobody, |id| {
                Ownership::Other(Claim::ApplySet(id.into()))
            });
        };
        let (set, key) = mark.split_once(':').unwrap_or_default();
        let Some(key) = Key::parse(key) else {
            return Ownership::Nobody;
        };
        let is_this_set = set.split_once('/') == Some((&self.namespace, &self.name));
        let kind = |key: &Key| key.as_stored().kind();
        let is_this_object =
            || key.path() == live.key.path() && kind(&key).name() == kind(&live.key).name();
        match is_this_set {
            true if key == live.key => Ownership::Ours,
            // Controllers and people copy annotations from one object to another.
            _ if !is_this_object() => Ownership::Nobody,
            true => Ownership::Alias,
            false => Ownership::Other(Claim::Set(set.into())),
        }
    }

    pub fn owns(&self, live: &Live) -> bool {
        self.ownership(live) == Ownership::Ours
    }

    /// This set's share of an object that it does not own.
    pub fn share_of<'a>(&self, live: &'a Live) -> Option<&'a Share> {
        let share = live.shares.iter().find(|share| *share.id == self.id);
        share.filter(|_| !self.owns(live))
    }

    /// Whether a listed object is part of the set: its own and with its label, or shared by it.
    pub fn includes(&self, live: &Live) -> bool {
        let is_labelled = live.part_of.as_deref() == Some(&self.id);
        (is_labelled && self.owns(live)) || self.share_of(live).is_some()
    }

    /// The other sets that share the object.
    pub fn other_sharers(&self, live: &Live) -> Vec<Self> {
        let sharer = |share: &Share| {
            let (namespace, name) = share.set.split_once('/')?;
            let sharer = Self::new(name, namespace);
            (*share.id == sharer.id && sharer.id != self.id).then_some(sharer)
        };
        live.shares.iter().filter_map(sharer).collect()
    }
}

impl Claim {
    /// As `--take-ownership` names it.
    pub fn name(&self) -> &str {
        match self {
            Self::Set(set) => set.rsplit('/').next().unwrap_or(set),
            Self::ApplySet(id) => id,
            Self::Tool(tool) => tool.name(),
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name() == name || matches!(self, Self::Set(set) if set == name)
    }
}

fn set_mark(body: &mut Value, map: &str, name: &str, value: String) {
    let map = &mut body["metadata"][map];
    if !map.is_object() {
        *map = json!({});
    }
    map[name] = value.into();
}

/// For a parent in the core group.
fn apply_set_id(name: &str, namespace: &str, kind: &str) -> String {
    let digest = Digest::of_bytes(format!("{name}.{namespace}.{kind}."));
    format!("applyset-{}-v1", URL_SAFE_NO_PAD.encode(digest.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_the_one_kubectl_computes() {
        assert_eq!(
            apply_set_id("my-set", "test", "Secret"),
            "applyset-0eFHV8ySqp7XoShsGvyWFQD3s96yqwHmzc4e0HR1dsY-v1"
        );
    }

    #[test]
    fn only_a_mark_that_names_the_set_and_the_object_is_proof() {
        let owner = Owner::new("web", "ops");
        for (mark, expected) in [
            ("ops/web:Event/ns/a:b", Ownership::Ours),
            ("ops/web:Event.events.k8s.io/ns/a:b", Ownership::Alias),
            ("ops/web:Event/ns/original", Ownership::Nobody),
            ("ops/web:Service/ns/a:b", Ownership::Nobody),
            ("ops/db:Event/ns/original", Ownership::Nobody),
            (
                "dev/web:Event/ns/a:b",
                Ownership::Other(Claim::Set("dev/web".into())),
            ),
            ("nonsense", Ownership::Nobody),
        ] {
            let object = json!({"metadata": {"namespace": "ns", "name": "a:b", "annotations": {marks::OWNER: mark}}});
            assert_eq!(
                owner.ownership(&Live::new(&"Event".into(), &object)),
                expected,
                "{mark}"
            );
        }
    }
}
