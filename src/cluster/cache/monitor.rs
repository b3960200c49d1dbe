//! Finds the watches that are open but wrong. One task does so for all that follow one server.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream};
use tokio::time::sleep;

use super::{etcd_history::EtcdHistory, store::Store, stores::SeenChange};
use crate::cluster::{ApiError, Backoff, Cause, Cluster, Detail, Query};

const HISTORY_PERIOD: Duration = Duration::from_secs(20);
const HISTORY_RETRY: Backoff = Backoff::millis(2000, 8000);
/// With a watch for each kind in each Namespace, comparing them all would be most of our requests.
const COMPARISONS_PER_INTERVAL: usize = 32;
/// The server sends a healthy watch a bookmark about this often, if its kind's version moves at all.
const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);
const COMPARISONS_AT_ONCE: usize = 32;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// How long a watch may take to bring a change that a list already shows.
const WATCH_LAG: Duration = Duration::from_secs(2);

impl Cluster {
    /// Versions have gone back, so every store of this server is stale until it has listed again.
    pub fn note_restore(&self) {
        tracing::warn!(
            "{} has gone back to an earlier state, as after a restore of etcd; listing everything again",
            self.server()
        );
        let stores = &self.connection.stores;
        stores.forget_changes();
        for store in stores.all() {
            store.set_after_restore(true);
        }
        stores.invalidate_all(&ApiError::restored());
    }

    pub(in crate::cluster) async fn monitor(self) {
        tokio::join!(self.keep_checking_history(), self.keep_comparing());
    }

    async fn keep_checking_history(&self) {
        loop {
            sleep(HISTORY_PERIOD).await;
            let mut failures = 0;
            while !self.check_history().await {
                sleep(HISTORY_RETRY.after(failures)).await;
                failures += 1;
            }
        }
    }

    /// Looks for a restore of etcd, and returns whether every request was answered. Our highest version shows a
    /// restore only until etcd reaches that version again. The recent changes show it even then.
    async fn check_history(&self) -> bool {
        let changes = self.connection.stores.changes();
        let mut checks = Vec::new();
        for (index, change) in changes.iter().enumerate() {
            checks.push(self.check_change(change, index + 1 == changes.len()));
        }
        let (highest, mut answers) = tokio::join!(self.check_highest_version(), join_all(checks));
        answers.push(highest);
        if answers.contains(&Ok(EtcdHistory::Lost)) {
            self.note_restore();
            return true;
        }
        answers.iter().all(Result::is_ok)
    }

    async fn check_highest_version(&self) -> Result<EtcdHistory, ApiError> {
        let mut stores = self.watched_stores();
        stores.retain(|store| store.is_known_to_use_main_etcd());
        let version = |store: &Arc<Store>| store.version().parse::<u64>().ok();
        match stores.into_iter().max_by_key(version) {
            Some(store) => {
                self.reader_of(&store)
                    .history(&store.query, &store.version(), None)
                    .await
            }
            None => Ok(EtcdHistory::Unknown),
        }
    }

    /// Checks one change, and forgets it. Only the latest is kept for the next check, until etcd has compacted it.
    async fn check_change(
        &self,
        change: &SeenChange,
        is_latest: bool,
    ) -> Result<EtcdHistory, ApiError> {
        let mut history = EtcdHistory::Unknown;
        if let Some(store) = change.store.upgrade() {
            let key = Some(&change.key);
            history = self
                .reader_of(&store)
                .history(&store.query, &change.version, key)
                .await?;
        }
        if !is_latest || history != EtcdHistory::Intact {
            self.connection.stores.forget_change(change);
        }
        Ok(history)
    }

    /// Compares the stores with lists, in turn. If one has missed a change, so may all the others.
    async fn keep_comparing(&self) {
        loop {
            let interval = self.connection.interval;
            sleep(interval.max(SHORTEST_INTERVAL)).await;
            let (due, others) = split_due(self.watched_stores(), interval);
            if self.compare_all(due).await {
                self.compare_all(others).await;
            }
        }
    }

    /// Returns whether a store had missed a change.
    async fn compare_all(&self, stores: Vec<Weak<Store>>) -> bool {
        let comparisons = Vec::from_iter(stores.into_iter().map(|store| self.compare(store)));
        let results = stream::iter(comparisons).buffer_unordered(COMPARISONS_AT_ONCE);
        results.collect::<Vec<bool>>().await.contains(&true)
    }

    /// The watch stays open meanwhile, so a store that is right costs one list of metadata.
    async fn compare(&self, store: Weak<Store>) -> bool {
        let Some(store) = store.upgrade() else {
            return false;
        };
        let query = Query {
            detail: Detail::Metadata,
            ..store.query.clone()
        };
        let mut listed = BTreeMap::new();
        let keep = |object| {
            let live = query.summarize(object);
            listed.insert(live.key, live.resource_version);
        };
        store.begin_comparison();
        let is_listed = Box::pin(self.reader_of(&store).list_each(&query, keep))
            .await
            .is_ok();
        let has_missed = || is_listed && store.relies_on_watch() && store.lacks_change_in(&listed);
        if has_missed() {
            sleep(WATCH_LAG).await;
        }
        let has_missed = has_missed();
        store.end_comparison(has_missed);
        if has_missed {
            let kind = &query.api.kind;
            tracing::info!("a watch of {kind} has missed a change; listing again");
            store.invalidate(ApiError::new(Cause::Expired, "its watch missed a change"));
        }
        has_missed
    }

    /// The process may lack a tenant's rights, and a tenant lacks those of the process.
    fn reader_of(&self, store: &Store) -> Self {
        let mut reader = self.clone();
        reader.account.clone_from(&store.account);
        reader
    }

    fn watched_stores(&self) -> Vec<Arc<Store>> {
        let mut stores = self.connection.stores.all();
        stores.retain(|store| store.relies_on_watch());
        stores
    }
}

/// The stores to compare now, and the others. Those whose watch has brought nothing for a whole
/// interval come first. With an interval under a minute, silent watches cannot be told from idle
/// ones, so all are compared.
fn split_due(
    mut stores: Vec<Arc<Store>>,
    interval: Duration,
) -> (Vec<Weak<Store>>, Vec<Weak<Store>>) {
    stores.sort_by_cached_key(|store| store.comparison_rank(interval));
    let mut due = Vec::from_iter(stores.iter().map(Arc::downgrade));
    if interval < BOOKMARK_PERIOD {
        return (due, Vec::new());
    }
    let others = due.split_off(due.len().min(COMPARISONS_PER_INTERVAL));
    (due, others)
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;
    use crate::object::identity::apis;

    const INTERVAL: Duration = Duration::from_secs(180);

    fn stores(count: usize) -> Vec<Arc<Store>> {
        let query = Query::all(&apis::namespaces(), None, Detail::Metadata);
        Vec::from_iter((0..count).map(|_| Arc::new(Store::new(query.clone(), None))))
    }

    /// Returns the positions of the stores that were due.
    fn compare_due(stores: &[Arc<Store>], interval: Duration) -> Vec<usize> {
        let (due, others) = split_due(stores.to_vec(), interval);
        assert_eq!(due.len() + others.len(), stores.len());
        let compare = |due: &Weak<Store>| {
            let due = due.upgrade().unwrap();
            due.end_comparison(false);
            stores.iter().position(|store| Arc::ptr_eq(store, &due))
        };
        due.iter().filter_map(compare).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn quiet_watches_are_compared_in_turn_or_all_on_a_short_interval() {
        let stores = stores(96);
        for turn in [0..32, 32..64, 64..96, 0..32] {
            advance(INTERVAL).await;
            assert_eq!(compare_due(&stores, INTERVAL), Vec::from_iter(turn));
        }
        assert_eq!(compare_due(&stores, Duration::from_secs(59)).len(), 96);
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_falls_silent_among_many_is_compared_next() {
        let stores = stores(900);
        for store in &stores {
            store.on_bookmark("1".into());
        }
        advance(INTERVAL).await;
        for (position, store) in stores.iter().enumerate() {
            match position {
                700 => {}
                800 => store.on_bookmark("1".into()),
                _ => store.on_bookmark("2".into()),
            }
        }
        assert_eq!(compare_due(&stores, INTERVAL)[..2], [700, 800]);
    }
}
