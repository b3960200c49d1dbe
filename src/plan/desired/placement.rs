//! Fits a bundle to a cluster: each object's real namespace, and what to do about unknown kinds.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    sync::Arc,
};

use crate::{
    object::{Catalog, Key, Kind, Object},
    plan::{Outcome, Reason, Stage, State, webhooks},
};

/// The kinds and groups that the bundle itself brings to the cluster.
#[derive(Debug, Default)]
pub struct Providers {
    definitions: HashMap<Kind, Definition>,
    /// The key of the APIService for each group.
    services: HashMap<String, Key>,
    /// For each kind that the bundle defines, the keys of its webhook configurations that see that kind.
    webhooks: HashMap<Kind, Vec<Key>>,
    /// For such a kind, the Services of those webhooks that have `failurePolicy: Ignore`.
    optional_services: HashMap<Kind, Vec<Key>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub key: Key,
    pub namespaced: bool,
    pub plural: String,
    /// The versions that are served.
    pub versions: Vec<String>,
}

/// What to do with an object whose kind or version the cluster does not serve.
#[derive(Debug, PartialEq, Eq)]
pub enum Unserved {
    /// Wait for it; it comes with this CRD or APIService of the bundle, if any.
    Await(Option<Key>),
    GiveUp,
}

impl Providers {
    pub fn of(objects: &[Arc<Object>]) -> Self {
        #[derive(serde::Deserialize)]
        struct Manifest {
            spec: Spec,
        }
        #[derive(Default, serde::Deserialize)]
        #[serde(default)]
        struct Spec {
            group: String,
            scope: String,
            names: Names,
            versions: Vec<Version>,
        }
        #[derive(Default, serde::Deserialize)]
        #[serde(default)]
        struct Names {
            kind: String,
            plural: String,
        }
        #[derive(Default, serde::Deserialize)]
        #[serde(default)]
        struct Version {
            name: String,
            served: bool,
        }

        let mut providers = Self::default();
        for object in objects.iter().filter(|object| object.directives.apply) {
            let is_definition = match object.key.kind_str() {
                "CustomResourceDefinition.apiextensions.k8s.io" => true,
                "APIService.apiregistration.k8s.io" => false,
                _ => continue,
            };
            // A malformed one provides nothing, and the server will say why.
            let Ok(Manifest { spec }) = object.parse() else {
                continue;
            };
            let key = object.key.in_namespace(None);
            if is_definition {
                let versions = spec
                    .versions
                    .into_iter()
                    .filter(|version| version.served)
                    .map(|version| version.name);
                let definition = Definition {
                    key,
                    namespaced: spec.scope != "Cluster",
                    plural: spec.names.plural,
                    versions: versions.collect(),
                };
                providers
                    .definitions
                    .insert(Kind::new(&spec.group, &spec.names.kind), definition);
            } else {
                providers.services.insert(spec.group, key);
            }
        }
        providers.find_webhooks(objects);
        providers
    }

    fn find_webhooks(&mut self, objects: &[Arc<Object>]) {
        for object in objects {
            let is_ordinary = object.directives.apply && object.directives.hook.is_none();
            if !is_ordinary || !webhooks::is_configuration(&object.key) {
                continue;
            }
            let configuration = object.value();
            for (kind, Definition { plural, .. }) in &self.definitions {
                if webhooks::intercepts(&configuration, kind.group(), plural) {
                    let seeing = self.webhooks.entry(kind.clone()).or_default();
                    seeing.push(object.key.in_namespace(None));
                    let services =
                        webhooks::optional_services(&configuration, kind.group(), plural);
                    let known = self.optional_services.entry(kind.clone()).or_default();
                    known.extend(services);
                }
            }
        }
    }

    pub fn webhooks_for(&self, kind: &Kind) -> &[Key] {
        self.webhooks.get(kind).map_or(&[], Vec::as_slice)
    }

    pub fn optional_services(&self, kind: &Kind) -> &[Key] {
        self.optional_services.get(kind).map_or(&[], Vec::as_slice)
    }

    /// The webhook configurations that intercept a kind which the bundle defines. A key may come more than once.
    pub fn webhook_configurations(&self) -> impl Iterator<Item = &Key> {
        self.webhooks.values().flatten()
    }

    pub fn definition(&self, kind: &Kind) -> Option<&Definition> {
        self.definitions.get(kind)
    }

    pub fn definitions(&self) -> impl Iterator<Item = (&Kind, &Definition)> {
        self.definitions.iter()
    }

    /// Adds the kinds that other sets define, whose scope is then known before they are served.
    pub fn add_kinds<'a>(&mut self, others: impl Iterator<Item = (&'a Kind, &'a Definition)>) {
        for (kind, definition) in others {
            let known = self.definitions.entry(kind.clone());
            known.or_insert_with(|| definition.clone());
        }
    }

    pub fn service_groups(&self) -> impl Iterator<Item = &str> {
        self.services.keys().map(String::as_str)
    }

    /// The bundle's APIService for this group.
    pub fn service(&self, group: &str) -> Option<&Key> {
        self.services.get(group)
    }

    pub fn defined_by(&self, definition: &Key) -> Option<(&Kind, &Definition)> {
        self.definitions
            .iter()
            .find(|(_, found)| found.key == *definition)
    }

    pub fn unserved(&self, object: &Object) -> Unserved {
        let kind = object.key.kind();
        let definition = self
            .definition(&kind)
            .filter(|found| found.versions.iter().any(|name| name == object.version()));
        match definition
            .map(|found| &found.key)
            .or_else(|| self.services.get(kind.group()))
        {
            Some(provider) => Unserved::Await(Some(provider.clone())),
            None if !object.directives.if_served
                && Stage::of(&object.key).awaits_unknown_kinds() =>
            {
                Unserved::Await(None)
            }
            None => Unserved::GiveUp,
        }
    }

    /// An object comes after the bundle's APIService that has yet to serve it, and after its webhooks.
    pub fn stage(&self, object: &Object, catalog: &Catalog) -> Stage {
        let stage = Stage::of(&object.key);
        let kind = object.key.kind();
        if self.services.contains_key(kind.group()) && catalog.at(&kind, object.version()).is_none()
        {
            stage.max(Stage::Aggregated)
        } else if self.webhooks.contains_key(&kind) {
            stage.max(Stage::Admitted)
        } else {
            stage
        }
    }

    /// The outcome for an object whose kind is not served, once any wait is over.
    pub fn not_served(object: &Object, catalog: &Catalog) -> Outcome {
        let kind = object.key.kind();
        let api_version = object.api_version.clone();
        if catalog.down().contains(kind.group()) {
            return State::Failed.because(Reason::ApiUnavailable(api_version));
        }
        if object.directives.if_served {
            return State::Skipped.because(Reason::OptionalKindNotServed { kind, api_version });
        }
        let served = catalog.versions(&kind).iter().map(|api| api.api_version());
        State::Failed.because(Reason::KindNotServed {
            served: served.collect(),
            kind,
            api_version,
        })
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{key} is defined twice, at {first} and at {second}; remove or rename one")]
pub struct Duplicate {
    key: Key,
    first: String,
    second: String,
}

/// A kind of unknown scope is taken to be namespaced.
pub fn key_on_cluster(
    key: &Key,
    catalog: &Catalog,
    providers: &Providers,
    default_namespace: &str,
) -> Key {
    let kind = key.kind();
    let served = catalog.preferred(&kind).map(|api| api.namespaced);
    match served.or_else(|| providers.definition(&kind).map(|found| found.namespaced)) {
        Some(false) => key.in_namespace(None),
        _ => key.in_namespace(key.namespace().or(Some(default_namespace))),
    }
}

pub fn place(
    objects: impl IntoIterator<Item = Arc<Object>>,
    catalog: &Catalog,
    providers: &Providers,
    default_namespace: &str,
) -> Result<BTreeMap<Key, Arc<Object>>, Duplicate> {
    let mut placed = BTreeMap::new();
    for object in objects {
        let key = key_on_cluster(&object.key, catalog, providers, default_namespace);
        match placed.entry(key) {
            Entry::Vacant(entry) => drop(entry.insert(object)),
            Entry::Occupied(entry) => {
                let place = |object: &Object| match &object.origin {
                    Some(origin) => origin.to_string(),
                    None => object.key.to_string(),
                };
                return Err(Duplicate {
                    key: entry.key().clone(),
                    first: place(entry.get()),
                    second: place(&object),
                });
            }
        }
    }
    Ok(placed)
}
