//! The objects of several kinds, from as few reflectors as our rights allow.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use super::{ApiError, Cause, Change, Cluster, Query, Reflector};
use crate::object::{Api, Key, Kind, Live};

/// What the cache knows of one object. A failed list or watch gives `Unknown`, never `Absent`.
#[derive(Clone, Debug)]
pub enum Seen {
    Present(Arc<Live>),
    Absent,
    Unknown(ApiError),
}

pub struct Cache {
    cluster: Cluster,
    changes: Option<UnboundedSender<Change>>,
    kinds: Mutex<BTreeMap<Kind, KindCache>>,
}

/// One reflector for the whole cluster or, where that is forbidden, one for each Namespace.
struct KindCache {
    query: Query,
    reflectors: BTreeMap<Option<String>, Arc<Reflector>>,
}

impl Cache {
    /// Without `changes`, each call of `track` lists afresh and nothing is watched.
    pub fn new(cluster: Cluster, changes: Option<UnboundedSender<Change>>) -> Self {
        Self {
            cluster,
            changes,
            kinds: Mutex::default(),
        }
    }

    /// Follows these kinds and no others; `namespaces` are where to look if a cluster-wide list is forbidden.
    pub async fn track(&self, queries: Vec<Query>, namespaces: &BTreeSet<String>) {
        let wanted =
            |kind_cache: &KindCache| self.changes.is_some() && queries.contains(&kind_cache.query);
        self.kinds.lock().retain(|_, kind_cache| wanted(kind_cache));
        join_all(queries.into_iter().map(|query| self.add(query, namespaces))).await;
    }

    /// Follows one more kind, if it is not followed yet.
    pub async fn add(&self, query: Query, namespaces: &BTreeSet<String>) {
        let kind = &query.api.kind;
        let start = |namespace: Option<String>| {
            let query = Query {
                namespace,
                ..query.clone()
            };
            Arc::new(Reflector::start(&self.cluster, query, self.changes.clone()))
        };
        let new_cache = || KindCache {
            query: query.clone(),
            reflectors: [(None, start(None))].into(),
        };
        let cluster_wide = {
            let mut kinds = self.kinds.lock();
            let kind_cache = kinds.entry(kind.clone()).or_insert_with(new_cache);
            kind_cache.reflectors.get(&None).cloned()
        };
        if let Some(cluster_wide) = cluster_wide {
            cluster_wide.started().await;
            let is_forbidden = cluster_wide
                .check()
                .is_err_and(|error| error.cause == Cause::Forbidden);
            if !(is_forbidden && query.api.namespaced) {
                return;
            }
        }
        if let Some(kind_cache) = self.kinds.lock().get_mut(kind) {
            let mut running = std::mem::take(&mut kind_cache.reflectors);
            for scope in namespaces.iter().cloned().map(Some) {
                let reflector = running
                    .remove(&scope)
                    .unwrap_or_else(|| start(scope.clone()));
                kind_cache.reflectors.insert(scope, reflector);
            }
        }
        let reflectors = self.reflectors(kind);
        join_all(reflectors.iter().map(|reflector| reflector.started())).await;
    }

    pub fn get(&self, key: &Key) -> Seen {
        let Some(reflector) = self.reflector(key) else {
            return Seen::Unknown(ApiError::new(Cause::NotServed, "its kind is not listed"));
        };
        match reflector.check() {
            Ok(()) => reflector.get(key).map_or(Seen::Absent, Seen::Present),
            Err(error) => Seen::Unknown(error),
        }
    }

    /// The objects of every reflector that is current.
    pub fn all(&self) -> Vec<Arc<Live>> {
        let kinds = self.kinds.lock();
        let reflectors = kinds
            .values()
            .flat_map(|kind_cache| kind_cache.reflectors.values());
        reflectors
            .filter(|reflector| reflector.check().is_ok())
            .flat_map(|reflector| reflector.all())
            .collect()
    }

    /// The kind, Namespace (if it is listed by Namespace) and error of each reflector that is not current.
    pub fn failed_lists(&self) -> Vec<(Kind, Option<String>, ApiError)> {
        let kinds = self.kinds.lock();
        let reflectors = kinds.iter().flat_map(|(kind, kind_cache)| {
            kind_cache
                .reflectors
                .iter()
                .map(move |(scope, reflector)| (kind, scope, reflector))
        });
        reflectors
            .filter_map(|(kind, scope, reflector)| {
                Some((kind.clone(), scope.clone(), reflector.check().err()?))
            })
            .collect()
    }

    pub fn api(&self, kind: &Kind) -> Option<Arc<Api>> {
        self.kinds
            .lock()
            .get(kind)
            .map(|kind_cache| kind_cache.query.api.clone())
    }

    /// Stores an object that we have just written.
    pub fn note(&self, api: &Api, key: &Key, object: Value) -> Arc<Live> {
        let live = Arc::new(match self.kinds.lock().get(&key.kind()) {
            Some(kind_cache) => kind_cache.query.summarize_at(api, object),
            None => Live::new(&api.kind, &object),
        });
        if let Some(reflector) = self.reflector(key) {
            reflector.note(live.clone());
        }
        live
    }

    pub fn forget(&self, live: &Live) {
        if let Some(reflector) = self.reflector(&live.key) {
            reflector.forget(&live.key, &live.uid);
        }
    }

    fn reflector(&self, key: &Key) -> Option<Arc<Reflector>> {
        let kinds = self.kinds.lock();
        let reflectors = &kinds.get(&key.kind())?.reflectors;
        reflectors
            .get(&None)
            .or_else(|| reflectors.get(&key.namespace().map(Into::into)))
            .cloned()
    }

    fn reflectors(&self, kind: &Kind) -> Vec<Arc<Reflector>> {
        self.kinds
            .lock()
            .get(kind)
            .map(|kind_cache| kind_cache.reflectors.values().cloned().collect())
            .unwrap_or_default()
    }
}
