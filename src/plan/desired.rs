//! The objects that a set should have, each under the key that it has on the cluster.

use std::{collections::BTreeMap, sync::Arc};

use super::placement::{self, Duplicate, Providers, Unserved};
use crate::object::{Api, Catalog, Digest, Key, Kind, Object};

pub struct DesiredSet {
    /// For objects that name no Namespace.
    default_namespace: String,
    objects: BTreeMap<Key, Arc<Object>>,
    providers: Providers,
    /// Empty until the server has answered.
    catalog: Arc<Catalog>,
    hash: Option<Digest>,
    unsettled: bool,
}

impl DesiredSet {
    pub fn new(default_namespace: &str) -> Self {
        Self {
            default_namespace: default_namespace.into(),
            objects: BTreeMap::new(),
            providers: Providers::default(),
            catalog: Arc::default(),
            hash: None,
            unsettled: false,
        }
    }

    pub fn replace(&mut self, objects: Vec<Arc<Object>>, hash: Digest) -> Result<(), Duplicate> {
        let providers = Providers::of(&objects);
        let placed = placement::place(objects, &self.catalog, &providers, &self.default_namespace)?;
        self.store(placed);
        self.providers = providers;
        self.hash = Some(hash);
        Ok(())
    }

    /// Places the objects again, because a kind's scope is known only from the catalog.
    pub fn set_catalog(&mut self, catalog: Catalog) -> Result<(), Duplicate> {
        if catalog != *self.catalog {
            let objects = self.objects.values().cloned();
            let namespace = &self.default_namespace;
            self.store(placement::place(
                objects,
                &catalog,
                &self.providers,
                namespace,
            )?);
            self.catalog = Arc::new(catalog);
        }
        Ok(())
    }

    /// An object that has not changed keeps its old allocation. A reloaded bundle is then freed in
    /// one piece, which the allocator can use for the next reload.
    fn store(&mut self, placed: BTreeMap<Key, Arc<Object>>) {
        let mut old = std::mem::take(&mut self.objects);
        for (key, object) in placed {
            let (key, object) = match old.remove_entry(&key) {
                Some((key, kept)) if kept == object => (key, kept),
                _ => (key, object),
            };
            self.objects.insert(key, object);
        }
    }

    /// The object's key must be the one that it has on the cluster. Returns whether anything changed.
    pub fn insert(&mut self, object: Arc<Object>) -> bool {
        let is_new = !self.has_version(&object.key, object.digest);
        if is_new {
            self.objects.insert(object.key.clone(), object);
        }
        is_new
    }

    /// Returns whether the object was there.
    pub fn remove(&mut self, key: &Key) -> bool {
        self.objects.remove(key).is_some()
    }

    pub fn set_unsettled(&mut self, unsettled: bool) {
        self.unsettled = unsettled;
    }

    /// Whether the source may be in the middle of a change, so that objects may be missing.
    pub fn is_unsettled(&self) -> bool {
        self.unsettled
    }

    pub fn hash(&self) -> Option<Digest> {
        self.hash
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    pub fn providers(&self) -> &Providers {
        &self.providers
    }

    pub fn get(&self, key: &Key) -> Option<&Arc<Object>> {
        self.objects.get(key)
    }

    pub fn has_version(&self, key: &Key, digest: Digest) -> bool {
        self.get(key).is_some_and(|object| object.digest == digest)
    }

    /// The key that an object has now. A kind that was not served when `key` was made was taken to
    /// be namespaced, and may have turned out not to be.
    pub fn current_key(&self, key: &Key) -> Key {
        match self.catalog.preferred(&key.kind()) {
            Some(api) if !api.namespaced => key.in_namespace(None),
            _ => key.clone(),
        }
    }

    /// The key on the cluster of a ConfigMap or Secret that the database knows under `key`.
    pub fn config_key(&self, key: &Key) -> Key {
        key.in_namespace(key.namespace().or(Some(&self.default_namespace)))
    }

    /// Every object, those marked `apply: "false"` included.
    pub fn all(&self) -> impl Iterator<Item = (&Key, &Arc<Object>)> {
        self.objects.iter()
    }

    /// The objects that should be on the cluster.
    pub fn wanted(&self) -> impl Iterator<Item = (&Key, &Arc<Object>)> {
        self.all().filter(|(_, object)| object.directives.apply)
    }

    /// The wanted objects of one kind, in one Namespace or anywhere.
    pub fn wanted_of(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
    ) -> impl Iterator<Item = (&Key, &Arc<Object>)> {
        let objects = self.objects.range(Key::span(kind, namespace));
        objects.filter(|(_, object)| object.directives.apply)
    }

    pub fn wants(&self, key: &Key) -> bool {
        self.get(key).is_some_and(|object| object.directives.apply)
    }

    /// Also true if the catalog lacks the kind: its scope is then unknown, and so are the keys of
    /// its manifests.
    pub fn may_want(&self, key: &Key) -> bool {
        self.wants(key) || self.catalog.preferred(&key.kind()).is_none()
    }

    pub fn api(&self, object: &Object) -> Option<&Arc<Api>> {
        self.catalog.at(&object.key.kind(), object.version())
    }

    /// Whether the cluster serves the kind and version of every wanted object.
    pub fn is_fully_served(&self) -> bool {
        self.wanted().all(|(_, object)| self.api(object).is_some())
    }

    /// What to do about the object if the cluster does not serve its kind and version.
    pub fn unserved(&self, object: &Object) -> Option<Unserved> {
        let is_unserved = self.api(object).is_none();
        is_unserved.then(|| self.providers.unserved(object))
    }
}
