//! A local copy of one list, kept current by a watch. Unlike client-go's, it says when it is stale.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc::UnboundedSender,
    time::{Instant, sleep},
};

use super::{
    etcd_history::EtcdHistory,
    groups::GroupsOf,
    list_watch::ListWatch,
    store::{Freshness, Store},
    task::BackgroundTask,
};
use crate::{
    cluster::{
        ApiError, Cause, Change, Cluster, Patience, Query,
        api::watch::{WatchEnd, WatchEvent},
        is_after,
    },
    object::Live,
};

/// Between lists that stand in for a watch while something is expected to change.
const FAST_POLL: Duration = Duration::from_secs(3);
/// With many stores, that delay is this much for each of them, which bounds their total rate of lists.
const FAST_POLL_PER_STORE: Duration = Duration::from_millis(100);

/// Dereferences to its store. Dropping it stops the task that fills the store.
#[derive(derive_more::Deref)]
pub struct Reflector {
    #[deref]
    store: Arc<Store>,
    _task: BackgroundTask,
    _monitor: Option<Arc<BackgroundTask>>,
}

impl Reflector {
    /// Without `changes` it lists once and does not watch.
    pub fn start(
        cluster: &Cluster,
        query: Query,
        changes: Option<UnboundedSender<Change>>,
    ) -> Self {
        let follows = changes.is_some();
        Self::filling(Store::new(query, changes), cluster, follows)
    }

    /// For several readers, each of which has a group of its objects.
    pub(super) fn start_grouped(
        cluster: &Cluster,
        query: Query,
        groups_of: GroupsOf,
        follows: bool,
    ) -> Self {
        Self::filling(Store::new(query, None).grouped(groups_of), cluster, follows)
    }

    fn filling(mut store: Store, cluster: &Cluster, follows: bool) -> Self {
        store.account.clone_from(&cluster.account);
        let store = Arc::new(store);
        let start_monitor = || {
            let cluster = cluster.clone();
            BackgroundTask::restarting(move || cluster.clone().monitor(), || {})
        };
        let monitor = follows.then(|| cluster.connection.stores.add(&store, start_monitor));
        let list_watcher = ListWatcher {
            cluster: cluster.clone(),
            store: store.clone(),
            follows,
            has_watch_verb: store.query.api.watchable,
        };
        let of_task = store.clone();
        let on_panic = move || {
            let error = ApiError::new(Cause::Busy, "sync failed while reading it; see the log");
            of_task.enter(Freshness::Stale(error));
        };
        Self {
            _task: BackgroundTask::restarting(move || list_watcher.clone().run(), on_panic),
            _monitor: monitor,
            store,
        }
    }

    pub fn query(&self) -> &Query {
        &self.store.query
    }

    /// Ends once none of the reflectors' first lists has made progress for as long as `patience` allows.
    pub async fn stalled(reflectors: &[&Self], patience: Patience) {
        let progressed = || reflectors.iter().map(|each| each.progressed()).max();
        patience.run_out(progressed).await;
    }
}

/// The task that lists and watches for a reflector.
#[derive(Clone)]
struct ListWatcher {
    cluster: Cluster,
    store: Arc<Store>,
    /// Whether the store is kept current after the first list.
    follows: bool,
    has_watch_verb: bool,
}

impl ListWatcher {
    async fn run(mut self) {
        let store = self.store.clone();
        let mut state = Some(ListWatch::START);
        while let Some(current) = state {
            state = tokio::select! {
                biased;
                () = store.list_requested.notified() => Some(ListWatch::START),
                next = self.step(current) => next,
            };
        }
    }

    /// Makes this state's request, and waits until the next is due, if there is one.
    async fn step(&mut self, state: ListWatch) -> Option<ListWatch> {
        let began = Instant::now();
        let result = match state {
            // Boxed, so that a task at rest is only as large as its watch.
            ListWatch::List { .. } => match Box::pin(self.list()).await {
                Ok(false) if self.follows => {
                    self.store.enter(Freshness::Current);
                    self.wait_for_next_list().await;
                    return Some(ListWatch::START);
                }
                result => result.map(|_| WatchEnd::Planned),
            },
            ListWatch::Watch { .. } => match self.watch().await {
                Err(error) if error.is_unsupported_verb() => {
                    self.has_watch_verb = false;
                    return Some(ListWatch::START);
                }
                result => result,
            },
        };
        match &result {
            Err(error) => self.store.enter(Freshness::Stale(error.clone())),
            Ok(_) if state == ListWatch::START => self.store.enter(Freshness::Current),
            // After a failure a list is not enough: the store is current again once the watch opens.
            Ok(_) => {}
        }
        if !self.follows {
            return None;
        }
        let (next, delay) = state.step(&self.store.query, &result, began.elapsed());
        if !delay.is_zero() {
            sleep(delay).await;
        }
        Some(next)
    }

    /// Returns whether a watch can follow the list.
    async fn list(&self) -> Result<bool, ApiError> {
        let Self { cluster, store, .. } = self;
        let mut can_watch = self.follows && self.has_watch_verb;
        loop {
            let mut cached = None;
            if can_watch && store.is_after_restore() {
                cached = Some(cluster.watch_cache_version(&store.query).await?);
            }
            let mut objects = BTreeMap::new();
            let keep = |object| {
                let live = store.query.summarize(object);
                objects.insert(live.key.clone(), Arc::new(live));
                store.note_progress();
            };
            store.begin_list();
            let version = cluster.list_each(&store.query, keep).await?;
            store.note_progress();
            let is_ordered = can_watch && store.is_known_to_use_main_etcd();
            let candidates = objects.values().filter(|_| is_ordered);
            let newest = candidates.max_by_key(|live| live.resource_version.parse::<u64>().ok());
            match cached {
                // The server's watch cache is ahead of the restored etcd. Until etcd catches up, a watch
                // would replay lost changes and miss new ones.
                Some(cached) if is_after(&cached, &version) => can_watch = false,
                Some(_) => {
                    if self.is_of_lost_history(&version, newest).await? {
                        return Err(ApiError::watch_cache_ahead(self.fast_poll()));
                    }
                    store.set_after_restore(false);
                }
                None if can_watch && is_after(&store.version(), &version) => {
                    store.set_after_restore(true);
                    store.enter(Freshness::Stale(ApiError::restored()));
                    continue;
                }
                None => {}
            }
            if let Some(newest) = newest.filter(|_| can_watch) {
                cluster.connection.stores.note_listed(store, newest);
            }
            store.replace(objects, version, can_watch);
            return Ok(can_watch);
        }
    }

    /// Whether a list came from a watch cache that has outlived a restore. Once etcd has passed the
    /// list's version, only an object can show that.
    async fn is_of_lost_history(
        &self,
        version: &str,
        newest: Option<&Arc<Live>>,
    ) -> Result<bool, ApiError> {
        let Self { cluster, store, .. } = self;
        let of_newest = newest.map(|live| (&*live.resource_version, Some(&live.key)));
        for (version, key) in [(version, None)].into_iter().chain(of_newest) {
            if cluster.history(&store.query, version, key).await? == EtcdHistory::Lost {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn watch(&self) -> Result<WatchEnd, ApiError> {
        let Self { cluster, store, .. } = self;
        let take = |event| match event {
            WatchEvent::Started => store.enter(Freshness::Current),
            WatchEvent::Bookmark(version) => store.on_bookmark(version),
            WatchEvent::Present(live) => {
                cluster.connection.stores.note_change(store, &live);
                store.on_present(live);
            }
            WatchEvent::Gone(live) => store.on_gone(live),
        };
        cluster.watch(&store.query, &store.version(), take).await
    }

    /// Waits to list a store that has no watch: for the interval, or briefly if an object is unsettled or a
    /// watch may work again.
    async fn wait_for_next_list(&self) {
        let interval = self.cluster.connection.interval;
        let listed = Instant::now();
        loop {
            let until_due = interval.saturating_sub(listed.elapsed());
            sleep(self.fast_poll().min(until_due)).await;
            let is_due = listed.elapsed() >= interval;
            if is_due || self.has_watch_verb || self.store.has_unsettled_object() {
                return;
            }
        }
    }

    fn fast_poll(&self) -> Duration {
        let stores = self.cluster.connection.stores.size();
        FAST_POLL.max(FAST_POLL_PER_STORE * stores as u32)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        net::TcpListener,
        sync::atomic::{AtomicBool, Ordering},
        thread,
    };

    use serde_json::{Value, json};
    use tokio::{sync::mpsc::unbounded_channel, time::timeout};

    use super::*;
    use crate::{
        cluster::{Detail, Kubeconfig, Settings},
        object::{Health, HealthCheck, HealthRules, Kind, identity::apis},
    };

    struct PanicsOnce(AtomicBool);

    impl HealthRules for PanicsOnce {
        fn judge(&self, _: &Kind, _: &Value) -> Health {
            assert!(self.0.swap(true, Ordering::Relaxed), "a bug");
            Health::Ready
        }

        fn has_rule(&self, _: &Kind) -> bool {
            false
        }

        fn specs(&self) -> &Value {
            &Value::Null
        }
    }

    /// Answers one request on each connection with the next body, and leaves the last one open.
    async fn cluster_answering(bodies: Vec<String>) -> Cluster {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            let mut open = None;
            for body in bodies {
                let (mut socket, _) = listener.accept().unwrap();
                let mut request = BufReader::new(&socket).lines();
                request.find(|line| line.as_ref().unwrap().is_empty());
                write!(socket, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}").unwrap();
                open = body.is_empty().then_some(socket);
            }
            // Until the client closes it.
            open.map(|socket| socket.peek(&mut [0]))
        });
        let kubeconfig = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": server}}],
            "users": [{"name": "a", "user": {}}],
        });
        let settings = Settings {
            concurrency: 1,
            timeout: Duration::from_secs(30),
            interval: Duration::from_secs(3600),
            on_request: Arc::new(|_, _| {}),
        };
        let kubeconfig = Kubeconfig::from_value(kubeconfig).unwrap();
        let cluster = Cluster::from_kubeconfig(kubeconfig, &settings).await;
        cluster.unwrap()
    }

    #[tokio::test]
    async fn after_a_panic_it_is_stale_until_it_has_listed_again() {
        let added = json!({"metadata": {"name": "added", "resourceVersion": "2"}});
        let cluster = cluster_answering(vec![
            json!({"metadata": {"resourceVersion": "1"}}).to_string(),
            format!("{}\n", json!({"type": "ADDED", "object": added})),
            json!({"metadata": {"resourceVersion": "2"}, "items": [added]}).to_string(),
            String::new(),
        ])
        .await;
        let query = Query::all(&apis::namespaces(), None, Detail::Summary)
            .with_health(HealthCheck::new(PanicsOnce(AtomicBool::new(false))));
        let (sender, mut changes) = unbounded_channel();

        let reflector = Reflector::start(&cluster, query, Some(sender));

        let mut until = async |is_wanted: fn(Result<(), ApiError>) -> bool| {
            while !is_wanted(reflector.check()) {
                let change = timeout(Duration::from_secs(30), changes.recv()).await;
                change.unwrap().unwrap();
            }
        };
        until(|state| state.is_err_and(|error| error.message.contains("sync failed"))).await;
        assert!(reflector.all().is_empty());
        until(|state| state.is_ok()).await;
        assert_eq!(reflector.all().len(), 1);
    }
}
