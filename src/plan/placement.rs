//! Fits a bundle to a cluster: each object's real namespace, and what to do about unknown kinds.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    sync::Arc,
};

use super::{
    outcome::{Outcome, State},
    phase::Stage,
    reason::Reason,
};
use crate::object::{Catalog, Key, Kind, Object};

/// The kinds and groups that the bundle itself brings to the cluster.
#[derive(Debug, Default)]
pub struct Providers {
    definitions: HashMap<Kind, Definition>,
    /// The key of the APIService for each group.
    services: HashMap<String, Key>,
}

#[derive(Debug)]
pub struct Definition {
    pub key: Key,
    pub namespaced: bool,
    pub plural: String,
    versions: Vec<String>,
}

/// What to do with an object whose kind or version the cluster does not serve.
#[derive(Debug, PartialEq, Eq)]
pub enum Unserved {
    /// Wait for it; it comes with this CRD or APIService of the bundle, if any.
    Await(Option<Key>),
    GiveUp,
}

impl Providers {
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Arc<Object>>) -> Self {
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
        for object in objects.into_iter().filter(|object| object.directives.apply) {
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
        providers
    }

    pub fn definition(&self, kind: &Kind) -> Option<&Definition> {
        self.definitions.get(kind)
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

    /// An object that an APIService of the bundle has yet to serve must come after that APIService.
    pub fn stage(&self, object: &Object, catalog: &Catalog) -> Stage {
        let (stage, kind) = (Stage::of(&object.key), object.key.kind());
        match self.services.contains_key(kind.group())
            && catalog.at(&kind, object.version()).is_none()
        {
            true => stage.max(Stage::Aggregated),
            false => stage,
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
fn key_on_cluster(
    object: &Object,
    catalog: &Catalog,
    providers: &Providers,
    default_namespace: &str,
) -> Key {
    let kind = object.key.kind();
    let served = catalog.preferred(&kind).map(|api| api.namespaced);
    match served.or_else(|| providers.definition(&kind).map(|found| found.namespaced)) {
        Some(false) => object.key.in_namespace(None),
        _ => object
            .key
            .in_namespace(object.key.namespace().or(Some(default_namespace))),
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
        match placed.entry(key_on_cluster(
            &object,
            catalog,
            providers,
            default_namespace,
        )) {
            Entry::Vacant(entry) => drop(entry.insert(object)),
            Entry::Occupied(entry) => {
                let place = |object: &Object| {
                    object
                        .origin
                        .as_ref()
                        .map_or_else(|| object.key.to_string(), ToString::to_string)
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
