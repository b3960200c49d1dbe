//! Which set wants which object. With that, an object that moves between two sets changes its owner
//! in place, whichever of them goes first.

pub(super) mod duplicates;
mod orphans;
#[cfg(test)]
mod tests;
pub(super) mod transfer;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::contents::SetOutline;
use crate::{
    inventory::{MemberRecord, Owner},
    object::{Key, Kind, Object, known_scope},
    plan::desired::placement::Definition,
};

#[derive(Clone, Default)]
pub struct Claims {
    /// By the key that the object has on the cluster, as far as that can be told without one.
    wanted: BTreeMap<Key, Vec<Want>>,
    /// The sets with objects in each Namespace.
    users: BTreeMap<String, BTreeSet<Arc<str>>>,
    definitions: BTreeMap<Kind, Definition>,
    /// The sets whose bundles could not be loaded.
    unknown: BTreeSet<Arc<str>>,
    /// The ServiceAccount of each tenant's set.
    tenants: BTreeMap<Arc<str>, Key>,
    /// By set, its default Namespace if no set has a manifest for it.
    undeclared: BTreeMap<Arc<str>, String>,
    /// The objects that are read instead of applied.
    spared: BTreeSet<Key>,
}

#[derive(Clone)]
struct Want {
    set: Arc<str>,
    object: Arc<Object>,
}

impl Claims {
    /// `home` is the platform's Namespace.
    pub fn new(sets: &[SetOutline], home: &str) -> Self {
        let mut claims = Self::default();
        // Where two sets define a kind, the platform's own definition wins over a tenant's.
        let (tenants, others): (Vec<&SetOutline>, _) =
            sets.iter().partition(|set| set.account.is_some());
        for contents in others.iter().chain(&tenants).filter_map(|set| set.contents) {
            for (kind, definition) in contents.providers.definitions() {
                let known = claims.definitions.entry(kind.clone());
                known.or_insert_with(|| definition.clone());
            }
        }
        for set in sets {
            let name = Arc::<str>::from(set.name);
            let account = set.account.map(|it| (name.clone(), it.clone()));
            claims.tenants.extend(account);
            match set.contents {
                Some(contents) => claims.add(&name, &contents.objects, home),
                None => _ = claims.unknown.insert(name),
            }
        }
        for (set, contents) in others.iter().filter_map(|it| Some((it.name, it.contents?))) {
            let namespace = &contents.namespace;
            let is_used = claims
                .users
                .get(namespace)
                .is_some_and(|it| it.contains(set));
            if is_used
                && contents.creates_namespace
                && !claims.wanted.contains_key(&namespace_key(namespace))
            {
                claims.undeclared.insert(set.into(), namespace.clone());
            }
        }
        claims
    }

    /// Names the Flux and Argo CD objects that are read as sets. A set may have applied them earlier, and must not
    /// delete them: their controller would then delete all that they declare.
    pub fn sparing<'a>(mut self, keys: impl Iterator<Item = &'a Key>, home: &str) -> Self {
        self.spared = keys.map(|it| self.place(it, home)).collect();
        self
    }

    /// Adds the account of a set that has left the list. A set with the same account inherits all that it wants.
    pub fn for_leaving(self: &Arc<Self>, set: &str, member: &MemberRecord) -> Arc<Self> {
        let mut claims = self.clone();
        if let Some(account) = member.service_account.clone() {
            Arc::make_mut(&mut claims)
                .tenants
                .insert(set.into(), account);
        }
        claims
    }

    fn add(&mut self, set: &Arc<str>, objects: &[Arc<Object>], home: &str) {
        for object in objects {
            let key = self.place(&object.key, home);
            if let Some(namespace) = key.namespace() {
                match self.users.get_mut(namespace) {
                    Some(users) => _ = users.insert(set.clone()),
                    None => _ = self.users.insert(namespace.into(), [set.clone()].into()),
                }
            }
            let wants = self.wanted.entry(key);
            wants.or_insert_with(|| Vec::with_capacity(1)).push(Want {
                set: set.clone(),
                object: object.clone(),
            });
        }
    }

    /// A kind of unknown scope is taken to be namespaced.
    pub fn place(&self, written: &Key, home: &str) -> Key {
        let key = written.as_stored();
        let defined = || Some(self.definitions.get(&key.kind())?.namespaced);
        match known_scope(&key.kind()).or_else(defined) {
            Some(false) => key.in_namespace(None),
            _ => key.in_namespace(key.namespace().or(Some(home))),
        }
    }

    /// `key` is one on the cluster, whose kind may have turned out to have no Namespace.
    fn wants(&self, key: &Key) -> impl Iterator<Item = &Want> {
        let key = key.as_stored();
        let is_misplaced = key.namespace().is_none() && known_scope(&key.kind()).is_none();
        let range = match is_misplaced {
            true => self.wanted.range(Key::span(&key.kind(), None)),
            false => self.wanted.range(key.clone()..=key.clone()),
        };
        let named = range.filter(move |(other, _)| other.name() == key.name());
        named.flat_map(|(_, wants)| wants)
    }

    /// The sets that want this object, also as a hook.
    pub fn wanted_by(&self, key: &Key) -> impl Iterator<Item = &Arc<str>> {
        self.wants(key).map(|want| &want.set)
    }

    /// Each set that wants this object, with its manifest.
    pub fn manifests<'a>(
        &'a self,
        key: &Key,
    ) -> impl Iterator<Item = (&'a str, &'a Object)> + use<'a> {
        let wants = self.wanted.get(&key.as_stored()).into_iter().flatten();
        wants.map(|want| (&*want.set, &*want.object))
    }

    /// The Namespace that a set creates itself, without marks, as a single set does that of its record.
    pub fn undeclared_namespace(&self, owner: &Owner) -> Option<&str> {
        let found = self.undeclared.get(owner.set_name());
        found.filter(|_| owner.is_member()).map(String::as_str)
    }

    pub fn provides_namespace(&self, name: &str) -> bool {
        self.wanted.contains_key(&namespace_key(name))
            || self.undeclared.values().any(|it| it == name)
    }

    pub fn of_others(&self, owner: &Owner) -> impl Iterator<Item = &Key> {
        let is_others = move |wants: &[Want]| wants.iter().any(|it| !is_set(owner, &it.set));
        let wanted = self.wanted.iter();
        wanted.filter_map(move |(key, wants)| is_others(wants).then_some(key))
    }

    pub fn definitions(&self) -> impl Iterator<Item = (&Kind, &Definition)> {
        self.definitions.iter()
    }
}

/// Whether `owner` is the set of this name. The platform itself is none, even if one of its sets has its name.
fn is_set(owner: &Owner, name: &str) -> bool {
    owner.is_member() && owner.set_name() == name
}

fn namespace_key(name: &str) -> Key {
    Key::new(&"Namespace".into(), None, name)
}
