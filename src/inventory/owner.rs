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
    /// For a set of a platform, `PLATFORM.SET`. Only the names of a hub's sets have a dot too.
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
    /// The names of a hub's sets start with one of these and a dot, so no platform can have one.
    pub const OF_HUB: [&str; 2] = ["link", "mirror"];

    pub fn new(name: &str, namespace: &str) -> Self {
        let id = apply_set_id(&format!("sync-{name}"), namespace, "ConfigMap");
        Self {
            name: name.into(),
            namespace: namespace.into(),
            id,
        }
    }

    /// The set of this name in the same platform.
    pub fn member(&self, set: &str) -> Self {
        Self::new(&format!("{}.{set}", self.platform_name()), &self.namespace)
    }

    pub fn is_member(&self) -> bool {
        platform_and_set(&self.name).is_some()
    }

    /// For a set outside a platform, its own name.
    pub fn platform_name(&self) -> &str {
        platform_and_set(&self.name).map_or(&self.name, |(platform, _)| platform)
    }

    /// The name without the `PLATFORM.` prefix.
    pub fn set_name(&self) -> &str {
        platform_and_set(&self.name).map_or(&self.name, |(_, set)| set)
    }

    pub fn platform(&self) -> Self {
        Self::new(self.platform_name(), &self.namespace)
    }

    /// The set that the claim names, if it is this one's platform or another of its sets.
    pub fn sibling(&self, claim: &Claim) -> Option<Self> {
        let Claim::Set(set) = claim else { return None };
        let (namespace, name) = set.split_once('/')?;
        let other = Self::new(name, namespace);
        (namespace == self.namespace && other.platform_name() == self.platform_name())
            .then_some(other)
    }

    /// The set whose record would have this key.
    pub fn of_record(key: &Key) -> Option<Self> {
        Some(Self::new(
            key.name().strip_prefix("sync-")?,
            key.namespace()?,
        ))
    }

    /// The name of this platform's set whose record would have this key.
    pub fn member_with_record<'a>(&self, key: &'a Key) -> Option<&'a str> {
        let (platform, set) = platform_and_set(key.name().strip_prefix("sync-")?)?;
        (platform == self.platform_name() && key.namespace() == Some(&self.namespace))
            .then_some(set)
    }

    pub fn record_name(&self) -> String {
        format!("sync-{}", self.name)
    }

    /// The name of the roles and bindings that `--print-rbac` prints.
    pub fn role_name(&self) -> String {
        format!("syncpod:{}:{}", self.namespace, self.platform_name())
    }

    pub fn record_key(&self) -> Key {
        apis::config_maps().key(Some(&self.namespace), &self.record_name())
    }

    /// The key of one of the Secrets that hold the set's revisions.
    pub fn chunk_key(&self, number: u32) -> Key {
        let name = format!("{}.history.{number}", self.record_name());
        Key::new(&"Secret".into(), Some(&self.namespace), &name)
    }

    /// The key of one of the Secrets that hold earlier Secret values of another Namespace. Two sets of the same
    /// name may both write there, so the name includes the set's own Namespace.
    pub fn copy_key(&self, namespace: &str, number: u32) -> Key {
        let name = format!("{}.history.{}.{number}", self.record_name(), self.namespace);
        Key::new(&"Secret".into(), Some(namespace), &name)
    }

    /// Whether `sync` wrote this under a [`Self::copy_key`] of any set.
    pub fn is_copy(live: &Live) -> bool {
        let parts = Vec::from_iter(live.key.name().split('.'));
        let is_named = matches!(parts[..], [set, "history", _, number] | [set, _, "history", _, number]
            if set.starts_with("sync-") && number.parse::<u32>().is_ok());
        let is_only_written = live.fields.is_some() && live.owner_mark.is_none() && !live.protected;
        live.key.kind_str() == "Secret" && is_named && is_only_written
    }

    /// The sets of a platform have one Lease together.
    pub fn lease_key(&self) -> Key {
        let name = format!("sync-{}", self.platform_name());
        apis::leases().key(Some(&self.namespace), &name)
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
            true => Self::selector_of_all(),
            false => self.selector(),
        }
    }

    /// Selects the objects of every set.
    pub fn selector_of_all() -> String {
        format!("{}=true", marks::OWNED)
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
        let Self::Set(set) = self else {
            return self.name() == name;
        };
        // A platform's name stands for all its sets.
        let mut names = [set, self.name()].into_iter();
        names.any(|it| {
            it == name || platform_and_set(it).is_some_and(|(platform, _)| platform == name)
        })
    }
}

/// The name may follow its Namespace and a slash.
fn platform_and_set(name: &str) -> Option<(&str, &str)> {
    let is_hubs = |first: &str| Owner::OF_HUB.contains(&first.rsplit('/').next().unwrap_or(first));
    name.split_once('.').filter(|(first, _)| !is_hubs(first))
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

    #[test]
    fn only_the_sets_of_a_platform_share_a_lease() {
        for (name, lease, is_member) in [
            ("web", "sync-web", false),
            ("prod.web", "sync-prod", true),
            ("link.0123456789abcdef", "sync-link.0123456789abcdef", false),
            ("mirror.east", "sync-mirror.east", false),
        ] {
            let owner = Owner::new(name, "ops");
            assert_eq!(
                (owner.lease_key().name(), owner.is_member()),
                (lease, is_member)
            );
        }
    }
}
