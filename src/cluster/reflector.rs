//! One list, kept current by a watch. It always says whether it can be trusted.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc::UnboundedSender, watch},
    task::JoinHandle,
    time::{Instant, sleep, sleep_until},
};

use super::{
    ApiError, Backoff, Cause, Cluster, Detail, Query,
    read::{Event, WATCH_SECONDS},
};
use crate::object::{Key, Live, is_built_in};

const RECONNECT: Backoff = Backoff::millis(100, 5000);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReflectorState {
    Starting,
    Current,
    /// What it holds may be out of date.
    Stale(ApiError),
}

#[derive(Clone, Debug)]
pub enum Change {
    Object(Key),
    /// It left the list, perhaps only by losing a label. This is its last state.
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
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

struct Shared {
    query: Query,
    state: watch::Sender<ReflectorState>,
    contents: Mutex<Contents>,
    watches: bool,
    listeners: Mutex<Vec<UnboundedSender<Change>>>,
}

#[derive(Default)]
struct Contents {
    objects: BTreeMap<Key, Arc<Live>>,
    /// How far the list and the watch have got.
    version: String,
}

impl Reflector {
    /// Without `changes` it lists once and does not watch.
    pub fn start(
        cluster: &Cluster,
        query: Query,
        changes: Option<UnboundedSender<Change>>,
    ) -> Self {
        let shared = Arc::new(Shared {
            query,
            state: watch::Sender::new(ReflectorState::Starting),
            contents: Mutex::default(),
            watches: changes.is_some(),
            listeners: Mutex::new(changes.into_iter().collect()),
        });
        Self {
            task: tokio::spawn(shared.clone().run(cluster.clone())),
            shared,
        }
    }

    /// Adds a listener, which first hears of the reflector's state.
    pub fn subscribe(&self, changes: UnboundedSender<Change>) {
        if changes.send(Change::State).is_ok() {
            self.shared.listeners.lock().push(changes);
        }
    }

    pub fn query(&self) -> &Query {
        &self.shared.query
    }

    pub fn state(&self) -> ReflectorState {
        self.shared.state.borrow().clone()
    }

    /// Waits for the first list to succeed or fail.
    pub async fn started(&self) {
        let _ = self
            .shared
            .state
            .subscribe()
            .wait_for(|state| *state != ReflectorState::Starting)
            .await;
    }

    pub fn check(&self) -> Result<(), ApiError> {
        match self.state() {
            ReflectorState::Current => Ok(()),
            ReflectorState::Starting => {
                Err(ApiError::new(Cause::Busy, "it has not been listed yet"))
            }
            ReflectorState::Stale(error) => Err(error),
        }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Live>> {
        self.shared.contents.lock().objects.get(key).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Live>> {
        self.within(None)
    }

    /// The objects of one Namespace, or all.
    pub fn within(&self, namespace: Option<&str>) -> Vec<Arc<Live>> {
        let span = Key::span(&self.query().api.kind, namespace);
        self.shared
            .contents
            .lock()
            .objects
            .range(span)
            .map(|(_, live)| live.clone())
            .collect()
    }

    /// Takes in the answer to one of our own requests, unless the watch is already past it.
    pub fn note(&self, live: Arc<Live>) {
        let mut contents = self.shared.contents.lock();
        if !self.shared.watches || is_after(&live.resource_version, &contents.version) {
            contents.keep(live);
        }
    }

    /// Takes in one of our own deletes.
    pub fn forget(&self, key: &Key, uid: &str) {
        let mut contents = self.shared.contents.lock();
        if contents
            .objects
            .get(key)
            .is_some_and(|live| *live.uid == *uid)
        {
            contents.objects.remove(key);
        }
    }
}

impl Drop for Reflector {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Shared {
    async fn run(self: Arc<Self>, cluster: Cluster) {
        let (mut listed, mut failures) = (false, 0);
        loop {
            let began = Instant::now();
            let result = if listed {
                self.watch(&cluster).await
            } else {
                self.list(&cluster, failures == 0).await
            };
            match &result {
                Ok(()) if listed => failures = 0,
                Ok(()) => {}
                Err(error) => self.enter(ReflectorState::Stale(error.clone())),
            }
            if !self.watches {
                return;
            }
            match result {
                // A proxy that ends every watch at once must not make us spin.
                Ok(()) if listed => {
                    listed = !self.may_have_lost_fields(began.elapsed());
                    sleep_until(began + Duration::from_millis(250)).await;
                }
                Ok(()) => listed = true,
                Err(error) => {
                    // After a lost connection the watch can go on from where it was.
                    listed &= error.cause == Cause::Unreachable;
                    if began.elapsed() > RECONNECT.cap {
                        failures = 0;
                    }
                    sleep(RECONNECT.after(failures).max(error.retry_after())).await;
                    failures += 1;
                }
            }
        }
    }

    /// When a CRD changes, the server ends its watches early. Until it does, they leave out the new fields.
    fn may_have_lost_fields(&self, watched: Duration) -> bool {
        let is_custom = !is_built_in(self.query.api.kind.group());
        is_custom
            && self.query.detail == Detail::Whole
            && watched.as_secs() < *WATCH_SECONDS.start()
    }

    /// After a failure, the reflector is current again only once its watch is open too.
    async fn list(&self, cluster: &Cluster, trust: bool) -> Result<(), ApiError> {
        let mut objects = BTreeMap::new();
        let keep = |object| {
            let live = self.query.summarize(object);
            objects.insert(live.key.clone(), Arc::new(live));
        };
        let version = cluster.list_each(&self.query, keep).await?;
        let old = std::mem::replace(&mut *self.contents.lock(), Contents { objects, version });
        // Listeners read the first list whole, when the reflector turns current.
        if !old.version.is_empty() {
            let contents = self.contents.lock();
            for live in contents.objects.values() {
                let differs = |old: &Arc<Live>| {
                    old.resource_version != live.resource_version || old.json != live.json
                };
                if old.objects.get(&live.key).is_none_or(differs) {
                    self.tell(Change::Object(live.key.clone()));
                }
            }
            old.objects
                .into_values()
                .filter(|old| !contents.objects.contains_key(&old.key))
                .for_each(|old| self.tell(Change::Gone(old)));
        }
        if trust {
            self.enter(ReflectorState::Current);
        }
        Ok(())
    }

    async fn watch(&self, cluster: &Cluster) -> Result<(), ApiError> {
        let since = self.contents.lock().version.clone();
        let take = |event| match event {
            Event::Started => self.enter(ReflectorState::Current),
            Event::Bookmark(version) => self.contents.lock().version = version,
            Event::Present(live) => {
                let (key, mut contents) = (live.key.clone(), self.contents.lock());
                contents.version = live.resource_version.to_string();
                contents.keep(Arc::new(live));
                self.tell(Change::Object(key));
            }
            Event::Gone(live) => {
                let mut contents = self.contents.lock();
                contents.version = live.resource_version.to_string();
                if !contents.has_newer(&live) {
                    contents.objects.remove(&live.key);
                }
                self.tell(Change::Gone(Arc::new(live)));
            }
        };
        cluster.watch(&self.query, &since, take).await
    }

    fn enter(&self, state: ReflectorState) {
        let is_current = state == ReflectorState::Current;
        let old = self.state.send_replace(state);
        if old == ReflectorState::Starting || (old == ReflectorState::Current) != is_current {
            self.tell(Change::State);
        }
    }

    fn tell(&self, change: Change) {
        self.listeners
            .lock()
            .retain(|listener| listener.send(change.clone()).is_ok());
    }
}

impl Contents {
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

/// Versions of one kind are ordered numbers on every etcd-backed server. Where they are not, the
/// watch alone keeps the reflector, which costs at most a needless read.
fn is_after(version: &str, other: &str) -> bool {
    matches!((version.parse::<u128>(), other.parse::<u128>()), (Ok(version), Ok(other)) if version > other)
}
