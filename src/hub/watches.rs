//! One watch on the hub for each kind, however many links read it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use crate::{
    cluster::{Change, Cluster, Detail, Query, Reflector},
    object::Api,
};

pub struct Watches {
    cluster: Cluster,
    /// Weak, so that a reflector stops when its last reader drops it.
    reflectors: Mutex<Vec<Weak<Reflector>>>,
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
        let mut reflectors = self.reflectors.lock();
        reflectors.retain(|reflector| reflector.strong_count() > 0);
        if let Some(reflector) = reflectors
            .iter()
            .filter_map(Weak::upgrade)
            .find(|reflector| *reflector.query() == query)
        {
            reflector.subscribe(changes.clone());
            return reflector;
        }
        let reflector = Arc::new(Reflector::start(
            &self.cluster,
            query,
            Some(changes.clone()),
        ));
        reflectors.push(Arc::downgrade(&reflector));
        reflector
    }

    /// Caches an object that we have just written, so that the write is not repeated before its watch event arrives.
    pub fn note(&self, api: &Arc<Api>, object: Value) {
        let query = Query::all(api, None, Detail::Whole);
        let reflector = self
            .reflectors
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .find(|reflector| *reflector.query() == query);
        // Removing the last finalizer of a terminating object deletes it, although the server returns it.
        let is_gone = !object["metadata"]["deletionTimestamp"].is_null()
            && object["metadata"]["finalizers"][0].is_null();
        if let Some(reflector) = reflector.filter(|_| !is_gone) {
            reflector.note(Arc::new(Detail::Whole.summarize(api, object)));
        }
    }
}
