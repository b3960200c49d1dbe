//! The APIs that one cluster serves, as discovery reported them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::object::{Api, Kind, is_built_in};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    /// The versions of each kind, the preferred one first.
    kinds: BTreeMap<Kind, Vec<Arc<Api>>>,
    /// Further resources that serve a kind at its preferred version.
    secondary: Vec<Arc<Api>>,
    /// Groups whose server does not answer. What they hold is unknown, not absent.
    down: BTreeSet<String>,
    short_names: BTreeMap<String, Kind>,
}

impl Catalog {
    /// Of several resources that serve a kind at one version, the first that is added is used.
    pub fn add(&mut self, api: Api) {
        let versions = self.kinds.entry(api.kind.clone()).or_default();
        if versions.iter().all(|known| known.version != api.version) {
            versions.push(Arc::new(api));
            versions.sort_by_key(|api| !api.stored);
        } else if versions[0].version == api.version {
            self.secondary.push(Arc::new(api));
        }
    }

    pub fn add_short_name(&mut self, name: String, kind: &Kind) {
        self.short_names.entry(name).or_insert_with(|| kind.clone());
    }

    pub fn add_down(&mut self, group: &str) {
        self.down.insert(group.into());
    }

    pub fn versions(&self, kind: &Kind) -> &[Arc<Api>] {
        self.kinds.get(kind).map_or(&[], Vec::as_slice)
    }

    pub fn preferred(&self, kind: &Kind) -> Option<&Arc<Api>> {
        self.versions(kind).first()
    }

    pub fn at(&self, kind: &Kind, version: &str) -> Option<&Arc<Api>> {
        self.versions(kind)
            .iter()
            .find(|api| api.version == version)
    }

    /// The versions of the resource `plural.group`.
    pub fn resource(&self, resource: &str) -> &[Arc<Api>] {
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        let is_it = |versions: &&Vec<Arc<Api>>| {
            versions
                .iter()
                .any(|api| api.plural == plural && api.kind.group() == group)
        };
        self.kinds.values().find(is_it).map_or(&[], Vec::as_slice)
    }

    /// Finds a kind as people name it to kubectl. Built-in groups win where the group is left out.
    pub fn search(&self, text: &str) -> Option<&Arc<Api>> {
        let text = text.to_lowercase();
        let mut parts = text.splitn(2, '.');
        let (name, group) = (parts.next()?, parts.next());
        let is_named = |api: &&Arc<Api>| {
            api.plural == name
                || api.kind.name().eq_ignore_ascii_case(name)
                || self.short_names.get(name) == Some(&api.kind)
        };
        let found = self
            .stored()
            .filter(is_named)
            .filter(|api| group.is_none_or(|group| group == api.kind.group()));
        found.min_by_key(|api| !is_built_in(api.kind.group()))
    }

    /// Every kind, at each of its versions.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Api>> {
        self.kinds.values().flatten()
    }

    /// Every resource that stores objects, at its kind's preferred version.
    pub fn stored(&self) -> impl Iterator<Item = &Arc<Api>> {
        self.kinds
            .values()
            .filter_map(|versions| versions.first())
            .chain(&self.secondary)
            .filter(|api| api.stored)
    }

    pub fn down(&self) -> &BTreeSet<String> {
        &self.down
    }
}
