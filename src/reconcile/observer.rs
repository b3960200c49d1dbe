//! Knows what the cluster serves, and lists or watches the set's objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use tokio::sync::mpsc::UnboundedSender;

use super::{
    config::{Config, SharedDesiredSet},
    error::PassError,
};
use crate::{
    cluster::{Cache, Change, Cluster, Detail, Query},
    inventory::Record,
    object::{Api, Key, Kind, Live, is_built_in},
    plan::{self, Observed, teardown, webhooks},
};

pub struct Observer {
    config: Arc<Config>,
    cluster: Cluster,
    desired: SharedDesiredSet,
    cache: Cache,
}

/// Where to look for the set's objects if it has no record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Search {
    /// In the bundle's kinds, and in all only if those show that the set exists.
    BundleFirst,
    AllKinds,
}

impl Observer {
    pub fn new(
        config: Arc<Config>,
        cluster: Cluster,
        desired: SharedDesiredSet,
        changes: Option<UnboundedSender<Change>>,
    ) -> Self {
        Self {
            cache: Cache::new(cluster.clone(), changes),
            config,
            cluster,
            desired,
        }
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// All that is provably ours, in the kinds that could be listed.
    pub fn owned(&self) -> Vec<Arc<Live>> {
        plan::owned(&self.cache.all(), &self.desired.read(), &self.config.owner)
    }

    /// Gives the desired set the cluster's catalog.
    pub async fn discover(&self) -> Result<(), PassError> {
        let catalog = self.cluster.catalog().await;
        let catalog = catalog.map_err(PassError::during("discover the cluster's APIs"))?;
        Ok(self.desired.write().set_catalog(catalog)?)
    }

    /// Lists the set's objects. `remembered` is the record that this process saw before `stored`.
    pub async fn observe(
        &self,
        stored: Option<Record>,
        remembered: Option<Record>,
        search: Search,
    ) -> Observed {
        let owner = &self.config.owner;
        let is_stored = stored.is_some();
        let is_known = is_stored || remembered.is_some();
        let mut record = stored.or(remembered).unwrap_or_default();
        self.track(&record).await;

        // The record's Namespace is created before the record, so it does not show a lost one.
        let has_owned = || {
            self.owned()
                .iter()
                .any(|live| live.key != owner.namespace_key())
        };
        let record_lost = !is_stored && (is_known || has_owned());
        let searches_all_kinds = record_lost || search == Search::AllKinds;
        if !is_known && searches_all_kinds {
            let catalog = self.desired.read().catalog().clone();
            let kinds = catalog.stored().map(|api| api.kind.clone()).collect();
            self.track(&Record {
                kinds,
                ..Record::default()
            })
            .await;
            for live in self.owned() {
                record.cover(owner, &live.key);
            }
            self.track(&record).await;
        }
        let mut failed_lists = self.cache.failed_lists().into_iter();
        Observed {
            is_partial: failed_lists
                .any(|(kind, _, error)| error.is_transient() && record.kinds.contains(&kind)),
            owned: self.owned(),
            is_first_install: false,
            record,
            record_lost,
        }
    }

    /// Whether an ordinary object of the bundle exists already, whoever owns it. Namespaces, CRDs and
    /// what Kubernetes makes by itself do not count: they are often there before an install.
    pub async fn finds_any_object(&self) -> Result<bool, PassError> {
        let candidates: Vec<_> = {
            let desired = self.desired.read();
            let is_counted = |key: &Key| {
                desired.hook(key).is_none()
                    && !teardown::is_pruned_last(key)
                    && !key.is_cluster_made()
            };
            let counted = desired.wanted().filter(|(key, _)| is_counted(key));
            counted
                .filter_map(|(key, object)| Some((desired.api(object)?.clone(), key.clone())))
                .collect()
        };
        let reads =
            stream::iter(&candidates).map(|(api, key)| self.cluster.get_leniently(api, key));
        let exists = reads
            .buffer_unordered(self.cluster.concurrency())
            .try_any(async |found| found.is_some());
        exists
            .await
            .map_err(PassError::during("tell an install from an upgrade"))
    }

    /// Also lists the desired kinds that the cluster has begun to serve since `observe`.
    pub async fn track_new_kinds(&self, record: &Record) {
        let namespaces = self.namespaces(record);
        let queries = self.desired_queries().into_values();
        let new = queries.filter(|query| self.cache.api(&query.api.kind).is_none());
        join_all(new.map(|query| self.cache.add(query, &namespaces))).await;
    }

    /// The kinds that may hold objects of ours but could not be listed, and a note for each failure.
    pub async fn unseen_kinds(&self, record: &Record) -> (BTreeSet<Kind>, Vec<String>) {
        let mut unseen = BTreeSet::new();
        let mut notes = Vec::new();
        for (kind, namespace, error) in self.cache.failed_lists() {
            let place = namespace
                .map(|name| format!(" in {name}"))
                .unwrap_or_default();
            notes.push(format!(
                "{kind} cannot be listed{place}, so it is not pruned: {error}"
            ));
            unseen.insert(kind);
        }
        for kind in record
            .kinds
            .iter()
            .filter(|kind| self.cache.api(kind).is_none())
        {
            let is_down = self.desired.read().catalog().down().contains(kind.group());
            if is_down || !self.cluster.is_gone(kind).await.unwrap_or(false) {
                notes.push(format!(
                    "the API of {kind} is unavailable, so it is not pruned"
                ));
                unseen.insert(kind.clone());
            }
        }
        (unseen, notes)
    }

    /// Lists the kinds of the record and of the desired set, and no others.
    async fn track(&self, record: &Record) {
        let catalog = self.desired.read().catalog().clone();
        let mut queries = self.desired_queries();
        for api in record
            .kinds
            .iter()
            .filter_map(|kind| catalog.preferred(kind))
        {
            queries
                .entry(api.kind.clone())
                .or_insert_with(|| self.query(api, Detail::Metadata));
        }
        let namespaces = self.namespaces(record);
        self.cache
            .track(queries.into_values().collect(), &namespaces)
            .await;
    }

    fn desired_queries(&self) -> BTreeMap<Kind, Query> {
        let desired = self.desired.read();
        let mut queries = BTreeMap::new();
        for (api, detail) in &self.config.always_tracked {
            queries.insert(api.kind.clone(), self.query(api, *detail));
        }
        for (key, object) in desired.applicable() {
            let Some(api) = desired.api(object) else {
                continue;
            };
            let needs_status = desired.needs_health(key, object) || key.kind_str() == "Job.batch";
            // Drift in a custom resource does not always show in its metadata.
            let detail = match needs_status || !is_built_in(api.kind.group()) {
                true => Detail::Summary,
                false => Detail::Metadata,
            };
            let query = queries
                .entry(api.kind.clone())
                .or_insert_with(|| self.query(api, detail));
            query.detail = query.detail.max(detail);
        }
        queries
    }

    fn query(&self, api: &Arc<Api>, detail: Detail) -> Query {
        // Teardown needs to know which Services a webhook configuration calls.
        let is_webhook = webhooks::is_configuration_kind(api.kind.as_str());
        let detail = if is_webhook { Detail::Whole } else { detail };
        Query::all(api, None, detail)
            .labelled(self.config.owner.selector())
            .with_health(self.desired.read().health().clone())
    }

    /// Where to list if a list across the cluster is forbidden.
    fn namespaces(&self, record: &Record) -> BTreeSet<String> {
        let desired = self.desired.read();
        let mut names: BTreeSet<_> = desired
            .applicable()
            .filter_map(|(key, _)| key.namespace())
            .collect();
        names.extend(record.namespaces.iter().map(String::as_str));
        names.insert(&self.config.owner.namespace);
        names.into_iter().map(Into::into).collect()
    }
}
