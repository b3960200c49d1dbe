//! The stores that follow one server, and the last changes that their lists and watches showed.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{store::Store, task::BackgroundTask};
use crate::{
    cluster::{ApiError, is_after},
    object::{Key, Live},
};

/// Changes closer together than this form a burst. A restore stops etcd for longer, so it never falls within a burst.
const BURST: Duration = Duration::from_secs(1);
/// More bursts than fit between two history checks. Each is kept, because a restore may have undone only that one.
const BURSTS_KEPT: usize = 32;

#[derive(Default)]
pub(in crate::cluster) struct Stores {
    stores: Mutex<Vec<Weak<Store>>>,
    /// The last change of each recent burst, oldest first.
    changes: Mutex<Vec<SeenChange>>,
    monitor: Mutex<Weak<BackgroundTask>>,
}

/// A list or a watch said that this object was written at this version. Only a restore can make that untrue.
#[derive(Clone)]
pub(in crate::cluster) struct SeenChange {
    pub store: Weak<Store>,
    pub key: Key,
    pub version: Box<str>,
    time: Instant,
}

impl Stores {
    /// Returns the task that monitors all stores. It runs for as long as one caller keeps it.
    pub fn add(
        &self,
        store: &Arc<Store>,
        start_monitor: impl FnOnce() -> BackgroundTask,
    ) -> Arc<BackgroundTask> {
        self.stores.lock().push(Arc::downgrade(store));
        let mut monitor = self.monitor.lock();
        let running = monitor
            .upgrade()
            .unwrap_or_else(|| Arc::new(start_monitor()));
        *monitor = Arc::downgrade(&running);
        running
    }

    pub fn all(&self) -> Vec<Arc<Store>> {
        let mut stores = self.stores.lock();
        stores.retain(|store| store.strong_count() > 0);
        stores.iter().filter_map(Weak::upgrade).collect()
    }

    /// Makes every store stale until it has listed again.
    pub fn invalidate_all(&self, why: &ApiError) {
        for store in self.all() {
            store.invalidate(why.clone());
        }
    }

    /// About how many stores there are.
    pub fn size(&self) -> usize {
        self.stores.lock().len()
    }

    pub fn note_change(&self, store: &Arc<Store>, live: &Live) {
        self.keep_change(SeenChange {
            store: Arc::downgrade(store),
            key: live.key.clone(),
            version: live.resource_version.clone(),
            time: Instant::now(),
        });
    }

    fn keep_change(&self, change: SeenChange) {
        let mut changes = self.changes.lock();
        changes.pop_if(|last| change.time - last.time < BURST);
        if changes.len() >= BURSTS_KEPT {
            changes.remove(0);
        }
        changes.push(change);
    }

    /// Notes a list's newest object as a change, for a restore that comes before any watch event.
    pub fn note_listed(&self, store: &Arc<Store>, newest: &Live) {
        let known = self.changes.lock().last().map(|last| last.version.clone());
        if is_after(&newest.resource_version, known.as_deref().unwrap_or("0")) {
            self.note_change(store, newest);
        }
    }

    pub fn changes(&self) -> Vec<SeenChange> {
        self.changes.lock().clone()
    }

    pub fn forget_change(&self, change: &SeenChange) {
        self.changes
            .lock()
            .retain(|kept| kept.key != change.key || kept.version != change.version);
    }

    pub fn forget_changes(&self) {
        self.changes.lock().clear();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        cluster::{Detail, Query},
        object::identity::apis,
    };

    #[tokio::test(start_paused = true)]
    async fn the_end_of_each_recent_burst_is_kept() {
        let query = Query::all(&apis::namespaces(), None, Detail::Metadata);
        let store = Arc::new(Store::new(query, None));
        let stores = Stores::default();
        for burst in 1..=40 {
            for change in 1..=3 {
                let object = json!({"metadata": {"resourceVersion": format!("{burst}{change}")}});
                stores.note_change(&store, &Live::new(&"Namespace".into(), &object));
            }
            tokio::time::advance(BURST).await;
        }
        let kept = stores.changes();
        let versions = Vec::from_iter(kept.iter().map(|change| &*change.version));
        assert_eq!(
            versions,
            Vec::from_iter((9..=40).map(|it| format!("{it}3")))
        );
    }
}
