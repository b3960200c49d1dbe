//! One watch on the hub for each kind and Namespace, however many links read it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use crate::{
    cluster::{ApiError, Cause, Change, Cluster, Detail, Query, Reflector},
    object::{Api, Kind, json::is_terminating},
};

/// A kind in one Namespace, or in all.
type WatchScope = (Kind, Option<String>);

pub struct Watches {
    cluster: Cluster,
    /// Weak, so that a reflector stops when its last reader drops it.
    reflectors: Mutex<BTreeMap<WatchScope, Vec<Weak<Reflector>>>>,
}

impl Watches {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            reflectors: Mutex::default(),
        }
    }

    /// Every object of this kind, whole.
    pub fn of(&self, api: &Arc<Api>, changes: &UnboundedSender<Change>) -> Arc<Reflector> {
        self.join(Query::all(api, None, Detail::Whole), changes)
    }

    pub fn join(&self, query: Query, changes: &UnboundedSender<Change>) -> Arc<Reflector> {
        if let Some(reflector) = self.find(&query) {
            reflector.subscribe(changes.clone());
            return reflector;
        }
        let mut reflectors = self.reflectors.lock();
        reflectors.retain(|_, of_scope| {
            of_scope.retain(|reflector| reflector.strong_count() > 0);
            !of_scope.is_empty()
        });
        let of_scope = reflectors.entry(scope(&query)).or_default();
        let reflector = Arc::new(Reflector::start(
            &self.cluster,
            query,
            Some(changes.clone()),
        ));
        of_scope.push(Arc::downgrade(&reflector));
        reflector
    }

    /// Caches an object that we have just written, so that the write is not repeated before its watch event arrives.
    pub fn note(&self, api: &Arc<Api>, object: Value) {
        let metadata = &object["metadata"];
        let find = |namespace| self.find(&Query::all(api, namespace, Detail::Whole));
        let reflector = find(metadata["namespace"].as_str()).or_else(|| find(None));
        // Removing the last finalizer of a terminating object deletes it, although the server returns it.
        let is_gone = is_terminating(&object) && metadata["finalizers"][0].is_null();
        if let Some(reflector) = reflector.filter(|_| !is_gone) {
            reflector.note(Arc::new(Detail::Whole.summarize(api, object)));
        }
    }

    /// Calls [`Self::note`] with the answer to a write. An object that has been deleted meanwhile is no error.
    pub fn note_answer(
        &self,
        api: &Arc<Api>,
        answer: Result<Value, ApiError>,
    ) -> Result<(), ApiError> {
        match answer {
            Err(error) if error.cause == Cause::NotFound => Ok(()),
            answer => answer.map(|written| self.note(api, written)),
        }
    }

    fn find(&self, query: &Query) -> Option<Arc<Reflector>> {
        let reflectors = self.reflectors.lock();
        let mut alive = reflectors
            .get(&scope(query))?
            .iter()
            .filter_map(Weak::upgrade);
        alive.find(|reflector| reflector.query() == query)
    }
}

fn scope(query: &Query) -> WatchScope {
    (query.api.kind.clone(), query.namespace.clone())
}
