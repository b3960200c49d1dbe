//! The discovery and the watches that the sets of a platform share.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::mpsc::UnboundedSender, time::Instant};

use super::{change::Change, groups::GroupsOf, reflector::Reflector};
use crate::{
    cluster::{ApiError, Cluster, Query},
    object::{Catalog, Key, Kind, Live},
};

/// By kind and Namespace. Two queries for one kind differ in their detail, or in their health rules.
type Reflectors = HashMap<(Kind, Option<String>), Vec<Arc<Reflector>>>;

pub struct SharedReads {
    cluster: Cluster,
    /// Whether a watch follows each list.
    follows: bool,
    reflectors: Mutex<Reflectors>,
    /// The last discovery, and when it was requested.
    catalog: tokio::sync::Mutex<Option<(Instant, Arc<Catalog>)>>,
    apis_changed: Mutex<Option<Instant>>,
}

/// One reader's part of a reflector: all of it, or one group.
#[derive(derive_more::Deref)]
pub struct Subscription {
    #[deref]
    reflector: Arc<Reflector>,
    group: Option<Arc<str>>,
    _listener: Option<Arc<UnboundedSender<Change>>>,
}

impl SharedReads {
    pub fn new(cluster: &Cluster, follows: bool) -> Arc<Self> {
        Arc::new(Self {
            cluster: cluster.clone(),
            follows,
            reflectors: Mutex::default(),
            catalog: Default::default(),
            apis_changed: Mutex::default(),
        })
    }

    /// A catalog that was requested at most `age` ago, and after the last API change. Concurrent callers share one request.
    pub async fn catalog(&self, age: Duration) -> Result<Arc<Catalog>, ApiError> {
        let now = Instant::now();
        let mut known = self.catalog.lock().await;
        let changed = *self.apis_changed.lock();
        if let Some((asked, catalog)) = &*known
            && *asked + age >= now
            && changed.is_none_or(|changed| *asked > changed)
        {
            return Ok(catalog.clone());
        }
        let (asked, found) = (Instant::now(), self.cluster.catalog().await?);
        let same = known.take().map(|(_, it)| it).filter(|it| **it == found);
        Ok(known
            .insert((asked, same.unwrap_or(found.into())))
            .1
            .clone())
    }

    /// A set has written or deleted a CRD or an APIService.
    pub fn note_api_change(&self) {
        *self.apis_changed.lock() = Some(Instant::now());
    }

    /// Without a group, the subscriber reads all objects and hears of none.
    pub fn subscribe(
        &self,
        query: Query,
        groups_of: GroupsOf,
        group: Option<&str>,
        changes: Option<UnboundedSender<Change>>,
    ) -> Subscription {
        let mut all = self.reflectors.lock();
        let place = (query.api.kind.clone(), query.namespace.clone());
        let reflectors = all.entry(place).or_default();
        // Drop a failed reflector that has no subscriber, or that lists only once, so that this subscriber
        // gets a fresh list.
        reflectors.retain(|it| {
            it.is_starting() || it.check().is_ok() || (self.follows && Arc::strong_count(it) > 1)
        });
        let running = reflectors.iter().find(|it| *it.query() == query).cloned();
        let reflector = running.unwrap_or_else(|| {
            let started = Reflector::start_grouped(&self.cluster, query, groups_of, self.follows);
            let started = Arc::new(started);
            reflectors.push(started.clone());
            started
        });
        let listener = changes.map(Arc::new);
        if let Some((group, listener)) = group.zip(listener.as_ref()) {
            reflector.subscribe_to_group(group, listener);
        }
        Subscription {
            reflector,
            group: group.map(Into::into),
            _listener: listener,
        }
    }

    /// Ends the watches that no set reads now.
    pub fn drop_unused(&self) {
        self.reflectors.lock().retain(|_, reflectors| {
            reflectors.retain(|it| Arc::strong_count(it) > 1);
            !reflectors.is_empty()
        });
    }
}

impl Subscription {
    /// A subscription with a reflector of its own.
    pub fn start(
        cluster: &Cluster,
        query: Query,
        changes: Option<UnboundedSender<Change>>,
    ) -> Self {
        Self {
            reflector: Reflector::start(cluster, query, changes).into(),
            group: None,
            _listener: None,
        }
    }

    fn covers(&self, key: &Key) -> bool {
        let group = self.group.as_ref();
        group.is_none_or(|group| self.reflector.is_in_group(group, key))
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Live>> {
        self.reflector.get(key).filter(|_| self.covers(key))
    }

    pub fn all(&self) -> Vec<Arc<Live>> {
        match &self.group {
            Some(group) => self.reflector.of_group(group),
            None => self.reflector.all(),
        }
    }

    /// Removes an object that we have deleted from the store, unless it now belongs to another group.
    pub fn forget(&self, key: &Key, uid: &str) {
        if self.covers(key) {
            self.reflector.forget(key, uid);
        }
    }
}
