//! The objects that one reflector holds, whether they can be trusted, and who hears of changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc::UnboundedSender},
    time::Instant,
};

use super::{
    change::Change,
    groups::{Groups, GroupsOf},
};
use crate::{
    cluster::{ApiError, Cause, Query},
    object::{Health, Key, Live, is_built_in},
};

/// Whether a store can be trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::cluster) enum Freshness {
    Starting,
    Current,
    /// The last list or watch failed, or was found to be wrong.
    Stale(ApiError),
}

pub struct Store {
    pub(super) query: Query,
    /// The user that lists and watches for this store, if that is not the process itself.
    pub(super) account: Option<Arc<str>>,
    contents: Mutex<Contents>,
    listeners: Mutex<Vec<UnboundedSender<Change>>>,
    freshness_changed: Notify,
    pub(super) list_requested: Notify,
}

struct Contents {
    freshness: Freshness,
    objects: BTreeMap<Key, Arc<Live>>,
    groups: Groups,
    /// The `resourceVersion` from which the next watch starts.
    version: String,
    /// Whether a watch follows the last list. If none does, only our own writes change the store.
    is_watched: bool,
    /// Whether versions have gone back since a watch could last be trusted.
    is_after_restore: bool,
    /// What we wrote while a list was under way.
    written: Option<Vec<Arc<Live>>>,
    /// The objects that have changed here since a comparison with the server began.
    changed: Option<BTreeSet<Key>>,
    /// When the first list last made progress. It starts as the time at which the store was made.
    progressed: Instant,
    compared: Instant,
    /// When a watch last brought a new version, with an event or a bookmark.
    advanced: Option<Instant>,
}

impl Store {
    pub(super) fn new(query: Query, changes: Option<UnboundedSender<Change>>) -> Self {
        Self {
            query,
            account: None,
            contents: Mutex::new(Contents {
                freshness: Freshness::Starting,
                objects: BTreeMap::new(),
                groups: Groups::default(),
                version: String::new(),
                is_watched: false,
                is_after_restore: false,
                written: None,
                changed: None,
                progressed: Instant::now(),
                compared: Instant::now(),
                advanced: None,
            }),
            listeners: Mutex::new(changes.into_iter().collect()),
            freshness_changed: Notify::new(),
            list_requested: Notify::new(),
        }
    }

    /// For a store that several sets read. Call it before the first list.
    pub(super) fn grouped(self, groups_of: GroupsOf) -> Self {
        self.contents.lock().groups = Groups::new(groups_of);
        self
    }

    /// The listener hears of one group's objects, for as long as the caller keeps it.
    pub(super) fn subscribe_to_group(&self, group: &str, listener: &Arc<UnboundedSender<Change>>) {
        self.contents.lock().groups.subscribe(group, listener);
    }

    pub(super) fn is_in_group(&self, group: &str, key: &Key) -> bool {
        self.contents.lock().groups.has(group, key)
    }

    pub(super) fn of_group(&self, group: &str) -> Vec<Arc<Live>> {
        let contents = self.contents.lock();
        let keys = contents.groups.keys(group);
        Vec::from_iter(keys.filter_map(|key| contents.objects.get(key).cloned()))
    }

    /// Adds a listener, and sends it a [`Change::State`] so that it reads what is already stored.
    pub fn subscribe(&self, changes: UnboundedSender<Change>) {
        let state = Change::State(self.query.namespace.clone());
        if changes.send(state).is_ok() {
            self.listeners.lock().push(changes);
        }
    }

    pub fn check(&self) -> Result<(), ApiError> {
        match &self.contents.lock().freshness {
            Freshness::Current => Ok(()),
            Freshness::Starting => Err(ApiError::new(Cause::Busy, "it has not been listed yet")),
            Freshness::Stale(error) => Err(error.clone()),
        }
    }

    pub(super) fn is_starting(&self) -> bool {
        self.contents.lock().freshness == Freshness::Starting
    }

    /// Waits for the first list to succeed or fail.
    pub async fn started(&self) {
        loop {
            let changed = self.freshness_changed.notified();
            if !self.is_starting() {
                return;
            }
            changed.await;
        }
    }

    pub(super) fn enter(&self, freshness: Freshness) {
        let is_current = freshness == Freshness::Current;
        let old = std::mem::replace(&mut self.contents.lock().freshness, freshness);
        if old == Freshness::Starting || (old == Freshness::Current) != is_current {
            self.freshness_changed.notify_waiters();
            let change = Change::State(self.query.namespace.clone());
            self.contents.lock().groups.notify_all(&change);
            self.notify(change);
        }
    }

    /// Makes the store stale, and has its reflector drop what it is doing and list again.
    pub(super) fn invalidate(&self, why: ApiError) {
        if !self.is_starting() {
            self.enter(Freshness::Stale(why));
        }
        self.list_requested.notify_one();
    }

    pub(super) fn is_after_restore(&self) -> bool {
        self.contents.lock().is_after_restore
    }

    pub(super) fn set_after_restore(&self, is_after_restore: bool) {
        self.contents.lock().is_after_restore = is_after_restore;
    }

    /// Whether the store is current, and relies on a watch to stay so.
    pub(super) fn relies_on_watch(&self) -> bool {
        let contents = self.contents.lock();
        contents.is_watched && contents.freshness == Freshness::Current
    }

    /// False for custom kinds, which may be aggregated APIs with their own versions, and for Events, which
    /// often have their own etcd.
    pub(super) fn is_known_to_use_main_etcd(&self) -> bool {
        let kind = &self.query.api.kind;
        is_built_in(kind.group()) && kind.name() != "Event"
    }

    pub(super) fn version(&self) -> String {
        self.contents.lock().version.clone()
    }

    pub(super) fn progressed(&self) -> Instant {
        self.contents.lock().progressed
    }

    pub(super) fn note_progress(&self) {
        let mut contents = self.contents.lock();
        if contents.freshness == Freshness::Starting {
            contents.progressed = Instant::now();
        }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Live>> {
        self.contents.lock().objects.get(key).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Live>> {
        self.within(None)
    }

    /// The objects of one Namespace, or all.
    pub fn within(&self, namespace: Option<&str>) -> Vec<Arc<Live>> {
        let span = Key::span(&self.query.api.kind, namespace);
        let contents = self.contents.lock();
        let objects = contents.objects.range(span);
        objects.map(|(_, live)| live.clone()).collect()
    }

    pub fn has_any_in(&self, namespace: &str) -> bool {
        let span = Key::span(&self.query.api.kind, Some(namespace));
        self.contents.lock().objects.range(span).next().is_some()
    }

    /// Whether an object is expected to become ready, or to go, without our doing.
    pub(super) fn has_unsettled_object(&self) -> bool {
        let contents = self.contents.lock();
        let mut objects = contents.objects.values();
        objects.any(|live| live.terminating || matches!(live.health, Some(Health::Progressing(_))))
    }

    /// Stores an object that we have just written, unless the watch has already passed its version.
    pub fn note(&self, live: Arc<Live>) {
        let mut contents = self.contents.lock();
        if let Some(written) = &mut contents.written {
            written.push(live.clone());
        }
        if !contents.is_watched || is_after(&live.resource_version, &contents.version) {
            contents.keep(live);
        }
    }

    /// Removes an object that we have just deleted, without waiting for the watch.
    pub fn forget(&self, key: &Key, uid: &str) {
        let mut contents = self.contents.lock();
        if let Some(written) = &mut contents.written {
            written.retain(|live| *live.uid != *uid);
        }
        let kept = contents.objects.get(key);
        if kept.is_some_and(|live| *live.uid == *uid) {
            contents.remove(key);
        }
    }

    pub(super) fn begin_list(&self) {
        self.contents.lock().written = Some(Vec::new());
    }

    /// Takes in a list. What we wrote after the server took that list stays.
    pub(super) fn replace(
        &self,
        objects: BTreeMap<Key, Arc<Live>>,
        version: String,
        is_watched: bool,
    ) {
        let mut contents = self.contents.lock();
        let contents = &mut *contents;
        let old = std::mem::replace(&mut contents.objects, objects);
        for (key, live) in &contents.objects {
            contents.groups.put(old.get(key), live);
        }
        let gone = old
            .values()
            .filter(|it| !contents.objects.contains_key(&it.key));
        gone.for_each(|live| contents.groups.remove(live));
        for live in contents.written.take().unwrap_or_default() {
            if is_after(&live.resource_version, &version) {
                contents.keep(live);
            }
        }
        contents.version = version;
        contents.is_watched = is_watched;
        contents.changed = None;
        // The first list sends no change for each object: listeners read it all on `Change::State`.
        if contents.freshness == Freshness::Starting {
            return;
        }
        for live in contents.objects.values() {
            let differs = |old: &Arc<Live>| !is_same_version(old, live) || old.json != live.json;
            if old.get(&live.key).is_none_or(differs) {
                self.notify_about(contents, live, Change::Object(live.key.clone()));
            }
        }
        old.into_values()
            .filter(|old| !contents.objects.contains_key(&old.key))
            .for_each(|old| self.notify_about(contents, &old, Change::Gone(old.clone())));
    }

    pub(super) fn on_bookmark(&self, version: String) {
        self.contents.lock().advance(&version);
    }

    pub(super) fn on_present(&self, live: Live) {
        let (live, mut contents) = (Arc::new(live), self.contents.lock());
        contents.advance(&live.resource_version);
        contents.keep(live.clone());
        self.notify_about(&contents, &live, Change::Object(live.key.clone()));
    }

    pub(super) fn on_gone(&self, live: Live) {
        let (live, mut contents) = (Arc::new(live), self.contents.lock());
        contents.advance(&live.resource_version);
        if !contents.has_newer(&live) {
            // The last state may have lost the label by which its group is known.
            if let Some(stored) = contents.objects.get(&live.key) {
                let gone = Change::Gone(live.clone());
                contents.groups.notify_left(stored, &live, &gone);
            }
            contents.remove(&live.key);
        }
        self.notify_about(&contents, &live, Change::Gone(live.clone()));
    }

    /// Whether a watch has brought a new version within `period`, and when a comparison with the
    /// server last found nothing missing. The lowest is compared first.
    pub(super) fn comparison_rank(&self, period: Duration) -> (bool, Instant) {
        let contents = self.contents.lock();
        let has_advanced = contents.advanced.is_some_and(|it| it.elapsed() < period);
        (has_advanced, contents.compared)
    }

    /// Call it before asking for the list to compare with.
    pub(super) fn begin_comparison(&self) {
        self.contents.lock().changed = Some(BTreeSet::new());
    }

    /// Whether the list, by key and `resourceVersion`, has a change that has not arrived here. An object
    /// that has changed here since `begin_comparison` may be newer than the list, so it is left out.
    pub(super) fn lacks_change_in(&self, listed: &BTreeMap<Key, Box<str>>) -> bool {
        let contents = self.contents.lock();
        let Some(changed) = &contents.changed else {
            return false;
        };
        let stored = |key| contents.objects.get(key).map(|live| &live.resource_version);
        let mut keys = listed.keys().chain(contents.objects.keys());
        keys.any(|key| !changed.contains(key) && stored(key) != listed.get(key))
    }

    /// A store that has missed a change stays first in line for the next comparison.
    pub(super) fn end_comparison(&self, has_missed: bool) {
        let mut contents = self.contents.lock();
        contents.changed = None;
        if !has_missed {
            contents.compared = Instant::now();
        }
    }

    fn notify_about(&self, contents: &Contents, live: &Live, change: Change) {
        contents.groups.notify(live, &change);
        self.notify(change);
    }

    fn notify(&self, change: Change) {
        self.listeners
            .lock()
            .retain(|listener| listener.send(change.clone()).is_ok());
    }
}

impl Contents {
    fn advance(&mut self, version: &str) {
        if self.version != version {
            version.clone_into(&mut self.version);
            self.advanced = Some(Instant::now());
        }
    }

    fn keep(&mut self, live: Arc<Live>) {
        if !self.has_newer(&live) {
            self.note_change(&live.key);
            self.groups.put(self.objects.get(&live.key), &live);
            self.objects.insert(live.key.clone(), live);
        }
    }

    fn remove(&mut self, key: &Key) {
        self.note_change(key);
        if let Some(live) = self.objects.remove(key) {
            self.groups.remove(&live);
        }
    }

    fn note_change(&mut self, key: &Key) {
        if let Some(changed) = &mut self.changed {
            changed.insert(key.clone());
        }
    }

    fn has_newer(&self, live: &Live) -> bool {
        self.objects
            .get(&live.key)
            .is_some_and(|kept| is_after(&kept.resource_version, &live.resource_version))
    }
}

/// The UID is compared too, because after a restore etcd gives out the same versions again.
fn is_same_version(one: &Live, other: &Live) -> bool {
    one.resource_version == other.resource_version && one.uid == other.uid
}

/// Versions of one kind are ordered numbers on every etcd-backed server. Where they are not, our
/// own writes reach the store only through the watch, which costs at most a needless read.
pub fn is_after(version: &str, other: &str) -> bool {
    matches!((version.parse::<u128>(), other.parse::<u128>()), (Ok(version), Ok(other)) if version > other)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{cluster::Detail, object::identity::apis};

    fn live(name: &str, version: u32) -> Live {
        let metadata = json!({"name": name, "uid": name, "resourceVersion": version.to_string()});
        Live::new(&"Namespace".into(), &json!({"metadata": metadata}))
    }

    fn list(store: &Store, objects: &[(&str, u32)], version: u32) {
        let objects = objects.iter().map(|&(name, version)| live(name, version));
        let objects = objects.map(|live| (live.key.clone(), Arc::new(live)));
        store.replace(objects.collect(), version.to_string(), true);
    }

    fn store_of(objects: &[(&str, u32)], version: u32) -> Store {
        let query = Query::all(&apis::namespaces(), None, Detail::Metadata);
        let store = Store::new(query, None);
        list(&store, objects, version);
        store
    }

    #[test]
    fn a_list_replaces_all_but_what_we_wrote_after_it_was_taken() {
        let store = store_of(&[("restored", 90)], 90);
        store.note(Arc::new(live("lost", 91)));
        store.begin_list();
        store.note(Arc::new(live("deleted", 19)));
        store.note(Arc::new(live("late", 21)));

        list(&store, &[("restored", 10), ("late", 11)], 20);

        let stored = store.within(None);
        let stored = stored
            .iter()
            .map(|live| (live.key.name(), &*live.resource_version));
        assert_eq!(Vec::from_iter(stored), [("late", "21"), ("restored", "10")]);
    }

    #[test]
    fn only_a_change_that_the_watch_does_not_bring_counts_as_missed() {
        let nothing: fn(&Store) = |_| {};
        for (case, listed, meanwhile, expected) in [
            ("the same", &[("a", 5)][..], nothing, false),
            ("edited", &[("a", 6)], nothing, true),
            ("restored", &[("a", 4)], nothing, true),
            ("deleted", &[], nothing, true),
            ("added", &[("a", 5), ("b", 6)], nothing, true),
            ("late", &[("a", 6)], |s| s.on_present(live("a", 6)), false),
            ("newer", &[("a", 5)], |s| s.on_gone(live("a", 6)), false),
            ("another", &[], |s| s.on_present(live("b", 7)), true),
            ("listed again", &[], |s| list(s, &[("b", 7)], 7), false),
        ] {
            let store = store_of(&[("a", 5)], 5);
            store.begin_comparison();
            meanwhile(&store);
            let listed = listed.iter().map(|&(name, version)| live(name, version));
            let listed = listed.map(|live| (live.key, live.resource_version));
            assert_eq!(store.lacks_change_in(&listed.collect()), expected, "{case}");
        }
    }
}
