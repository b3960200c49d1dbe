//! Knows what the cluster serves, and lists or watches the set's objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc::UnboundedSender;

use super::{
    config::{Config, Mode, SharedDesiredSet},
    error::PassError,
};
use crate::{
    cluster::{Cache, Cause, Change, Cluster, Detail, Patience, Query},
    health,
    inventory::Record,
    object::{Api, Key, Kind, Live, fields::controller_fields, identity::apis, is_built_in},
    plan::{self, Observed, RequestFailure, order::teardown, webhooks},
};

pub struct Observer {
    config: Arc<Config>,
    cluster: Cluster,
    desired: SharedDesiredSet,
    cache: Cache,
    has_observed: AtomicBool,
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
            has_observed: AtomicBool::new(false),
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
        let patience = self.patience(stored.as_ref(), search);
        let mut record = stored.or(remembered).unwrap_or_default();
        self.track(&record, patience).await;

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
            let all_kinds = Record {
                kinds,
                ..Record::default()
            };
            self.track(&all_kinds, Patience::Long).await;
            for live in self.owned() {
                record.cover(owner, &live.key);
            }
            // The lost record may have named a kind that cannot be searched now.
            if record_lost {
                record.kinds.extend(self.unlisted(&all_kinds).into_keys());
            }
            self.track(&record, Patience::Long).await;
        }
        let unlisted = self.unlisted(&record);
        Observed {
            // A bundle that has been applied adds no objects, so the set's size can be counted later.
            is_partial: !unlisted.is_empty() && !self.is_applied(&record),
            unlisted,
            owned: self.owned(),
            is_first_install: false,
            record,
            record_lost,
        }
    }

    /// A list that stalls must not hold up the writes of other kinds, which may be what repairs it.
    fn patience(&self, stored: Option<&Record>, search: Search) -> Patience {
        // A one-off run lists afresh for each pass, so a slow list would be late for all of them.
        let is_repeat = self.has_observed.swap(true, Ordering::Relaxed);
        let is_urgent = match self.config.mode {
            Mode::Preview => false,
            Mode::Once | Mode::UntilReady => !is_repeat,
            Mode::Forever => true,
        };
        // Unless the record says how far the release has got, the listed objects decide which hooks run.
        let knows_release = |record: &Record| match &record.revision {
            Some(revision) => !revision.is_uninstall(),
            None => self.is_applied(record),
        };
        let has_hooks = self.desired.read().has_hooks();
        let can_plan = !has_hooks || stored.is_some_and(knows_release);
        match is_urgent && can_plan && search == Search::BundleFirst {
            true => Patience::Short,
            false => Patience::Long,
        }
    }

    fn is_applied(&self, record: &Record) -> bool {
        let hash = self.desired.read().hash().map(|hash| hash.to_string());
        hash.is_some() && hash == record.applied_hash
    }

    /// The kinds of the record that are not listed now, for a reason that may pass.
    pub fn unlisted(&self, record: &Record) -> BTreeMap<Kind, RequestFailure> {
        let mut unlisted = BTreeMap::new();
        for (kind, _, error) in self.cache.failed_lists() {
            if (error.is_transient() || error.is_outage()) && record.kinds.contains(&kind) {
                let failure = RequestFailure {
                    message: format!("{kind} cannot be listed: {error}"),
                    ..error.into()
                };
                unlisted.insert(kind, failure);
            }
        }
        unlisted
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

    /// Lists the record's kinds that have a status, with the whole of each object.
    pub async fn track_statuses(&self, record: &Record) {
        let catalog = self.desired.read().catalog().clone();
        let kinds = record.kinds.iter().filter(|kind| health::has_status(kind));
        let apis = kinds.filter_map(|kind| catalog.preferred(kind));
        let queries = apis.map(|api| self.query(api, Detail::Whole)).collect();
        self.cache.track(queries, self.namespaces(record));
        self.cache.wait_for_lists(Patience::Long).await;
    }

    /// Also lists the desired kinds that the cluster has begun to serve since `observe`.
    pub async fn track_new_kinds(&self, record: &Record) {
        let namespaces = self.namespaces(record);
        let queries = self.desired_queries().into_values();
        let new = queries.filter(|query| self.cache.api(&query.api.kind).is_none());
        self.cache.add(new.collect(), namespaces);
        self.cache.wait_for_lists(Patience::Short).await;
    }

    /// The kinds that may hold objects of ours but could not be listed, and a note for each failure.
    /// A kind whose CRD `is_deleted` holds none, though its watch fails and discovery may still have it.
    pub async fn unseen_kinds(
        &self,
        record: &Record,
        is_deleted: impl Fn(&Key) -> bool,
    ) -> (BTreeSet<Kind>, Vec<String>) {
        let mut unseen = BTreeSet::new();
        let mut notes = Vec::new();
        let definitions = apis::custom_resource_definitions();
        for (kind, namespace, error) in self.cache.failed_lists() {
            let definition = self
                .cache
                .api(&kind)
                .map(|api| Key::new(&definitions.kind, None, &api.resource()));
            if definition.is_some_and(|key| is_deleted(&key))
                || (error.cause == Cause::NotServed
                    && self.cluster.is_gone(&kind).await.unwrap_or(false))
            {
                continue;
            }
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
    async fn track(&self, record: &Record, patience: Patience) {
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
            .track(queries.into_values().collect(), namespaces);
        self.cache.wait_for_lists(patience).await;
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
            let needs_status =
                desired.needs_health(key, object) || matches!(key.kind_str(), "Job.batch" | "Pod");
            // Drift in a custom resource does not always show in its metadata.
            let is_custom = !is_built_in(api.kind.group());
            let needs_values = is_custom || controller_fields::needs_values(key.kind_str());
            let detail = match needs_status || needs_values {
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
        let selector = match self.config.policy.never_adopt {
            true => self.config.owner.selector(),
            false => self.config.owner.selector_with_shared(&api.kind),
        };
        Query::all(api, None, detail)
            .labelled(selector)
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
        // A link has no replica there, and an agent must not read that Namespace's Secrets.
        if self.config.verifier.is_none() {
            names.insert(&self.config.owner.namespace);
        }
        names.into_iter().map(Into::into).collect()
    }
}
