//! One watch on the hub for each kind, however many links read it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use crate::{
    cluster::{Change, Cluster, Detail, Feed, Query},
    object::Api,
};

pub struct Watches {
    cluster: Cluster,
    /// A feed ends with its last reader.
    feeds: Mutex<Vec<Weak<Feed>>>,
}

impl Watches {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            feeds: Mutex::default(),
        }
    }

    /// Every object of this kind, whole.
    pub fn of(&self, api: &Arc<Api>, changes: &UnboundedSender<Change>) -> Arc<Feed> {
        self.join(Query::all(api, None, Detail::Whole), changes)
    }

    pub fn join(&self, query: Query, changes: &UnboundedSender<Change>) -> Arc<Feed> {
        let mut feeds = self.feeds.lock();
        feeds.retain(|feed| feed.strong_count() > 0);
        if let Some(feed) = feeds
            .iter()
            .filter_map(Weak::upgrade)
            .find(|feed| *feed.query() == query)
        {
            feed.subscribe(changes.clone());
            return feed;
        }
        let feed = Arc::new(Feed::start(&self.cluster, query, Some(changes.clone())));
        feeds.push(Arc::downgrade(&feed));
        feed
    }

    /// Takes in an object that we have just written, so that nobody writes it again meanwhile.
    pub fn note(&self, api: &Arc<Api>, object: Value) {
        let query = Query::all(api, None, Detail::Whole);
        let feed = self
            .feeds
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .find(|feed| *feed.query() == query);
        // The last write before finalizers let go of an object is not stored.
        let is_gone = !object["metadata"]["deletionTimestamp"].is_null()
            && object["metadata"]["finalizers"][0].is_null();
        if let Some(feed) = feed.filter(|_| !is_gone) {
            feed.note(Arc::new(Detail::Whole.summarize(api, object)));
        }
    }
}
