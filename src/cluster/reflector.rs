//! A local copy of one list, kept current by a watch. Unlike client-go's, it says when it is stale.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc::UnboundedSender, watch},
    task::JoinHandle,
    time::{Instant, sleep},
};

use super::{ApiError, Cause, Cluster, Query, list_watch::ListWatch, watch::WatchEvent};
use crate::object::{Key, Live};

/// Whether a reflector's store can be trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Freshness {
    Starting,
    Current,
    /// The last list or watch failed, so the store may be out of date.
    Stale(ApiError),
}

#[derive(Clone, Debug)]
pub enum Change {
    /// The object was added or modified.
    Object(Key),
    /// The object left the list, perhaps only by losing a label. This is its last state.
    Gone(Arc<Live>),
    /// A reflector became current or stale.
    State,
}

impl Change {
    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Object(key) => Some(key),
            Self::Gone(last) => Some(&last.key),
            Self::State => None,
        }
    }
}

pub struct Reflector {
    shared: Arc<ListWatcher>,
    task: JoinHandle<()>,
}

/// What a reflector shares with the task that lists and watches for it.
struct ListWatcher {
    query: Query,
    state: watch::Sender<Freshness>,
    store: Mutex<Store>,
    watches: bool,
    listeners: Mutex<Vec<UnboundedSender<Change>>>,
}

#[derive(Default)]
struct Store {
    objects: BTreeMap<Key, Arc<Live>>,
    /// The `resourceVersion` from which the next watch starts.
    version: String,
}

impl Reflector {
    /// Without `changes` it lists once and does not watch.
    pub fn start(
        cluster: &Cluster,
        query: Query,
        changes: Option<UnboundedSender<Change>>,
    ) -> Self {
        let shared = Arc::new(ListWatcher {
            query,
            state: watch::Sender::new(Freshness::Starting),
            store: Mutex::default(),
            watches: changes.is_some(),
            listeners: Mutex::new(changes.into_iter().collect()),
        });
        Self {
            task: tokio::spawn(shared.clone().run(cluster.clone())),
            shared,
        }
    }

    /// Adds a listener, and sends it a [`Change::State`] so that it reads what is already stored.
    pub fn subscribe(&self, changes: UnboundedSender<Change>) {
        if changes.send(Change::State).is_ok() {
            self.shared.listeners.lock().push(changes);
        }
    }

    pub fn query(&self) -> &Query {
        &self.shared.query
    }

    fn state(&self) -> Freshness {
        self.shared.state.borrow().clone()
    }

    /// Waits for the first list to succeed or fail.
    pub async fn started(&self) {
        let _ = self
            .shared
            .state
            .subscribe()
            .wait_for(|state| *state != Freshness::Starting)
            .await;
    }

    pub fn check(&self) -> Result<(), ApiError> {
        match self.state() {
            Freshness::Current => Ok(()),
            Freshness::Starting => Err(ApiError::new(Cause::Busy, "it has not been listed yet")),
            Freshness::Stale(error) => Err(error),
        }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Live>> {
        self.shared.store.lock().objects.get(key).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Live>> {
        self.within(None)
    }

    /// The objects of one Namespace, or all.
    pub fn within(&self, namespace: Option<&str>) -> Vec<Arc<Live>> {
        let span = Key::span(&self.query().api.kind, namespace);
        self.shared
            .store
            .lock()
            .objects
            .range(span)
            .map(|(_, live)| live.clone())
            .collect()
    }

    /// Stores an object that we have just written, unless the watch has already passed its version.
    pub fn note(&self, live: Arc<Live>) {
        let mut store = self.shared.store.lock();
        if !self.shared.watches || is_after(&live.resource_version, &store.version) {
            store.keep(live);
        }
    }

    /// Removes an object that we have just deleted, without waiting for the watch.
    pub fn forget(&self, key: &Key, uid: &str) {
        let mut store = self.shared.store.lock();
        if store.objects.get(key).is_some_and(|live| *live.uid == *uid) {
            store.objects.remove(key);
        }
    }
}

impl Drop for Reflector {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl ListWatcher {
    async fn run(self: Arc<Self>, cluster: Cluster) {
        let mut state = ListWatch::START;
        loop {
            let began = Instant::now();
            let result = match state {
                ListWatch::List { .. } => self.list(&cluster).await,
                ListWatch::Watch { .. } => self.watch(&cluster).await,
            };
            match &result {
                Err(error) => self.enter(Freshness::Stale(error.clone())),
                Ok(()) if state == ListWatch::START => self.enter(Freshness::Current),
                // After a failure a list is not enough: the store is current again once the watch opens.
                Ok(()) => {}
            }
            if !self.watches {
                return;
            }
            let (next, delay) = state.step(&self.query, &result, began.elapsed());
            state = next;
            if !delay.is_zero() {
                sleep(delay).await;
            }
        }
    }

    async fn list(&self, cluster: &Cluster) -> Result<(), ApiError> {
        let mut objects = BTreeMap::new();
        let keep = |object| {
            let live = self.query.summarize(object);
            objects.insert(live.key.clone(), Arc::new(live));
        };
        let version = cluster.list_each(&self.query, keep).await?;
        let old = std::mem::replace(&mut *self.store.lock(), Store { objects, version });
        // The first list sends no change for each object: listeners read it all on `Change::State`.
        if !old.version.is_empty() {
            let store = self.store.lock();
            for live in store.objects.values() {
                let differs = |old: &Arc<Live>| {
                    old.resource_version != live.resource_version || old.json != live.json
                };
                if old.objects.get(&live.key).is_none_or(differs) {
                    self.notify(Change::Object(live.key.clone()));
                }
            }
            old.objects
                .into_values()
                .filter(|old| !store.objects.contains_key(&old.key))
                .for_each(|old| self.notify(Change::Gone(old)));
        }
        Ok(())
    }

    async fn watch(&self, cluster: &Cluster) -> Result<(), ApiError> {
        let since = self.store.lock().version.clone();
        let take = |event| match event {
            WatchEvent::Started => self.enter(Freshness::Current),
            WatchEvent::Bookmark(version) => self.store.lock().version = version,
            WatchEvent::Present(live) => {
                let key = live.key.clone();
                let mut store = self.store.lock();
                store.version = live.resource_version.to_string();
                store.keep(Arc::new(live));
                self.notify(Change::Object(key));
            }
            WatchEvent::Gone(live) => {
                let mut store = self.store.lock();
                store.version = live.resource_version.to_string();
                if !store.has_newer(&live) {
                    store.objects.remove(&live.key);
                }
                self.notify(Change::Gone(Arc::new(live)));
            }
        };
        cluster.watch(&self.query, &since, take).await
    }

    fn enter(&self, state: Freshness) {
        let is_current = state == Freshness::Current;
        let old = self.state.send_replace(state);
        if old == Freshness::Starting || (old == Freshness::Current) != is_current {
            self.notify(Change::State);
        }
    }

    fn notify(&self, change: Change) {
        self.listeners
            .lock()
            .retain(|listener| listener.send(change.clone()).is_ok());
    }
}

impl Store {
    fn keep(&mut self, live: Arc<Live>) {
        if !self.has_newer(&live) {
            self.objects.insert(live.key.clone(), live);
        }
    }

    fn has_newer(&self, live: &Live) -> bool {
        self.objects
            .get(&live.key)
            .is_some_and(|kept| is_after(&kept.resource_version, &live.resource_version))
    }
}

/// Versions of one kind are ordered numbers on every etcd-backed server. Where they are not, our
/// own writes reach the store only through the watch, which costs at most a needless read.
fn is_after(version: &str, other: &str) -> bool {
    matches!((version.parse::<u128>(), other.parse::<u128>()), (Ok(version), Ok(other)) if version > other)
}
