//! The objects of several kinds, from as few feeds as our rights allow.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use super::{ApiError, Cause, Change, Cluster, Detail, Feed, Query};
use crate::object::{Api, Key, Kind, Live};

/// "Could not read" is never "absent".
#[derive(Clone, Debug)]
pub enum Seen {
    Present(Arc<Live>),
    Absent,
    Unknown(ApiError),
}

pub struct Cache {
    cluster: Cluster,
    changes: Option<UnboundedSender<Change>>,
    shelves: Mutex<BTreeMap<Kind, Shelf>>,
}

/// One feed for the whole cluster or, where that is forbidden, one for each Namespace.
struct Shelf {
    query: Query,
    feeds: BTreeMap<Option<String>, Arc<Feed>>,
}

impl Cache {
    /// Without `changes`, each call of `track` lists afresh and nothing is watched.
    pub fn new(cluster: Cluster, changes: Option<UnboundedSender<Change>>) -> Self {
        Self {
            cluster,
            changes,
            shelves: Mutex::default(),
        }
    }

    /// Follows these kinds and no others; `namespaces` are where to look if a cluster-wide list is forbidden.
    pub async fn track(&self, queries: Vec<Query>, namespaces: &BTreeSet<String>) {
        let wanted = |shelf: &Shelf| self.changes.is_some() && queries.contains(&shelf.query);
        self.shelves.lock().retain(|_, shelf| wanted(shelf));
        join_all(queries.into_iter().map(|query| self.add(query, namespaces))).await;
    }

    /// Follows one more kind, if it is not followed yet.
    pub async fn add(&self, query: Query, namespaces: &BTreeSet<String>) {
        let (kind, namespaced) = (query.api.kind.clone(), query.api.namespaced);
        let start = |namespace: &Option<String>| {
            let query = Query {
                namespace: namespace.clone(),
                ..query.clone()
            };
            Arc::new(Feed::start(&self.cluster, query, self.changes.clone()))
        };
        let shelf = || Shelf {
            query: query.clone(),
            feeds: [(None, start(&None))].into(),
        };
        let whole = self
            .shelves
            .lock()
            .entry(kind.clone())
            .or_insert_with(shelf)
            .feeds
            .get(&None)
            .cloned();
        if let Some(whole) = whole {
            whole.started().await;
            if !namespaced
                || !whole
                    .check()
                    .is_err_and(|error| error.cause == Cause::Forbidden)
            {
                return;
            }
        }
        if let Some(shelf) = self.shelves.lock().get_mut(&kind) {
            let scopes = namespaces.iter().cloned().map(Some);
            let feeds = scopes
                .map(|scope| {
                    (
                        scope.clone(),
                        shelf.feeds.remove(&scope).unwrap_or_else(|| start(&scope)),
                    )
                })
                .collect();
            shelf.feeds = feeds;
        }
        join_all(self.feeds(&kind).iter().map(|feed| feed.started())).await;
    }

    pub fn get(&self, key: &Key) -> Seen {
        let Some(feed) = self.feed(key) else {
            return Seen::Unknown(ApiError::new(Cause::NotServed, "its kind is not listed"));
        };
        match feed.check() {
            Ok(()) => feed.get(key).map_or(Seen::Absent, Seen::Present),
            Err(error) => Seen::Unknown(error),
        }
    }

    /// The objects of every feed that is current.
    pub fn all(&self) -> Vec<Arc<Live>> {
        let shelves = self.shelves.lock();
        let feeds = shelves.values().flat_map(|shelf| shelf.feeds.values());
        feeds
            .filter(|feed| feed.check().is_ok())
            .flat_map(|feed| feed.all())
            .collect()
    }

    /// Each kind, and Namespace if it is listed by Namespace, of which we cannot be sure.
    pub fn blind_spots(&self) -> Vec<(Kind, Option<String>, ApiError)> {
        let shelves = self.shelves.lock();
        let feeds = shelves.iter().flat_map(|(kind, shelf)| {
            shelf
                .feeds
                .iter()
                .map(move |(scope, feed)| (kind, scope, feed))
        });
        feeds
            .filter_map(|(kind, scope, feed)| {
                Some((kind.clone(), scope.clone(), feed.check().err()?))
            })
            .collect()
    }

    pub fn api(&self, kind: &Kind) -> Option<Arc<Api>> {
        self.shelves
            .lock()
            .get(kind)
            .map(|shelf| shelf.query.api.clone())
    }

    /// Takes in an object that we have just written.
    pub fn note(&self, api: &Api, key: &Key, object: Value) -> Arc<Live> {
        let feed = self.feed(key);
        let live = Arc::new(
            feed.as_ref()
                .map_or(Detail::Health, |feed| feed.query().detail)
                .summarize(api, object),
        );
        if let Some(feed) = feed {
            feed.note(live.clone());
        }
        live
    }

    pub fn forget(&self, live: &Live) {
        if let Some(feed) = self.feed(&live.key) {
            feed.forget(&live.key, &live.uid);
        }
    }

    fn feed(&self, key: &Key) -> Option<Arc<Feed>> {
        let shelves = self.shelves.lock();
        let feeds = &shelves.get(&key.kind())?.feeds;
        feeds
            .get(&None)
            .or_else(|| feeds.get(&key.namespace().map(Into::into)))
            .cloned()
    }

    fn feeds(&self, kind: &Kind) -> Vec<Arc<Feed>> {
        self.shelves
            .lock()
            .get(kind)
            .map(|shelf| shelf.feeds.values().cloned().collect())
            .unwrap_or_default()
    }
}
