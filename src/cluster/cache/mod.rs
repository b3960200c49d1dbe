//! The objects of several kinds, from as few reflectors as our rights allow.

pub(super) mod change;
pub(super) mod etcd_history;
pub(super) mod groups;
pub(super) mod list_watch;
pub(super) mod monitor;
pub(super) mod patience;
pub(super) mod reflector;
pub(super) mod sentinel;
pub(super) mod shared;
pub(super) mod store;
pub(super) mod stores;
pub(super) mod task;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::mpsc::UnboundedSender, time::Instant};

use super::{ApiError, Cause, Change, Cluster, Patience, Query, SharedReads, Subscription};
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
    /// The platform's watches, and the id of the set whose objects these are.
    shared: Option<(Arc<SharedReads>, String)>,
    kinds: Mutex<BTreeMap<Kind, KindCache>>,
}

/// One reflector for the whole cluster or, where that is forbidden, one for each Namespace.
struct KindCache {
    query: Query,
    /// Where to list if a list across the cluster is forbidden.
    namespaces: Arc<BTreeSet<String>>,
    reflectors: BTreeMap<Option<String>, Arc<Subscription>>,
}

impl Cache {
    /// Without `changes`, each call of `track` lists afresh and nothing is watched.
    pub fn new(cluster: Cluster, changes: Option<UnboundedSender<Change>>) -> Self {
        Self {
            cluster,
            changes,
            shared: None,
            kinds: Mutex::default(),
        }
    }

    /// Reads through a platform's shared watches. They cover all sets, and this cache shows only what
    /// `set_id` owns or shares.
    pub fn sharing(self, reads: Arc<SharedReads>, set_id: &str) -> Self {
        Self {
            shared: Some((reads, set_id.into())),
            ..self
        }
    }

    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    /// Follows these kinds and no others; `namespaces` are where to look if a cluster-wide list is forbidden.
    pub fn track(&self, queries: Vec<Query>, namespaces: BTreeSet<String>) {
        let wanted =
            |kind_cache: &KindCache| self.changes.is_some() && queries.contains(&kind_cache.query);
        self.kinds.lock().retain(|_, kind_cache| wanted(kind_cache));
        self.add(queries, namespaces);
    }

    /// Follows these kinds too.
    pub fn add(&self, queries: Vec<Query>, namespaces: BTreeSet<String>) {
        let namespaces = Arc::new(namespaces);
        let mut kinds = self.kinds.lock();
        for query in queries {
            let kind_cache = kinds
                .entry(query.api.kind.clone())
                .or_insert_with(|| KindCache {
                    reflectors: [(None, self.start(&query, None))].into(),
                    namespaces: Arc::default(),
                    query,
                });
            kind_cache.namespaces = namespaces.clone();
            self.split_by_namespace(kind_cache);
        }
    }

    /// Waits until each first list has succeeded or failed, or none has made progress for as long as `patience` allows.
    pub async fn wait_for_lists(&self, patience: Patience) {
        let kinds = Vec::from_iter(self.kinds.lock().keys().cloned());
        tokio::select! {
            biased;
            _ = join_all(kinds.iter().map(|kind| self.wait_for_kind(kind))) => {}
            () = patience.run_out(|| self.progressed()) => {}
        }
    }

    async fn wait_for_kind(&self, kind: &Kind) {
        self.started(kind).await;
        if let Some(kind_cache) = self.kinds.lock().get_mut(kind) {
            self.split_by_namespace(kind_cache);
        }
        self.started(kind).await;
    }

    async fn started(&self, kind: &Kind) {
        let of_kind = |it: &KindCache| Vec::from_iter(it.reflectors.values().cloned());
        let reflectors = self.kinds.lock().get(kind).map(of_kind);
        for reflector in reflectors.unwrap_or_default() {
            reflector.started().await;
        }
    }

    fn progressed(&self) -> Option<Instant> {
        self.all_reflectors().map(|each| each.progressed()).max()
    }

    /// Runs one reflector for each Namespace, once the list across the cluster has been forbidden.
    fn split_by_namespace(&self, kind_cache: &mut KindCache) {
        let is_forbidden = kind_cache.reflectors.get(&None).is_none_or(|cluster_wide| {
            let listed = cluster_wide.check();
            listed.is_err_and(|error| error.cause == Cause::Forbidden)
        });
        if !(is_forbidden && kind_cache.query.api.namespaced) {
            return;
        }
        let mut running = std::mem::take(&mut kind_cache.reflectors);
        for scope in kind_cache.namespaces.iter().cloned().map(Some) {
            let reflector = running
                .remove(&scope)
                .unwrap_or_else(|| self.start(&kind_cache.query, scope.clone()));
            kind_cache.reflectors.insert(scope, reflector);
        }
    }

    fn start(&self, query: &Query, namespace: Option<String>) -> Arc<Subscription> {
        let query = Query {
            namespace,
            ..query.clone()
        };
        let changes = self.changes.clone();
        Arc::new(match &self.shared {
            Some((reads, id)) => reads.subscribe(query, set_ids, Some(id), changes),
            None => Subscription::start(&self.cluster, query, changes),
        })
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
        self.all_reflectors()
            .filter(|reflector| reflector.check().is_ok())
            .flat_map(|reflector| reflector.all())
            .collect()
    }

    /// The kind, Namespace (if it is listed by Namespace) and error of each reflector that is not current.
    pub fn failed_lists(&self) -> Vec<(Kind, Option<String>, ApiError)> {
        let failure = |reflector: Arc<Subscription>| {
            let (error, query) = (reflector.check().err()?, reflector.query());
            Some((query.api.kind.clone(), query.namespace.clone(), error))
        };
        self.all_reflectors().filter_map(failure).collect()
    }

    pub fn api(&self, kind: &Kind) -> Option<Arc<Api>> {
        Some(self.kinds.lock().get(kind)?.query.api.clone())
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

    fn reflector(&self, key: &Key) -> Option<Arc<Subscription>> {
        let kinds = self.kinds.lock();
        let reflectors = &kinds.get(&key.kind())?.reflectors;
        reflectors
            .get(&None)
            .or_else(|| reflectors.get(&key.namespace().map(Into::into)))
            .cloned()
    }

    fn all_reflectors(&self) -> impl Iterator<Item = Arc<Subscription>> {
        let kinds = self.kinds.lock();
        let reflectors = kinds.values().flat_map(|kind| kind.reflectors.values());
        Vec::from_iter(reflectors.cloned()).into_iter()
    }
}

fn set_ids(live: &Live) -> Vec<&str> {
    let sharers = live.shares.iter().map(|share| &*share.id);
    live.part_of.as_deref().into_iter().chain(sharers).collect()
}
