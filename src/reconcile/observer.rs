//! Knows what the cluster serves, and lists or watches the set's objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};

use super::{Context, Mode, PassError};
use crate::{
    cluster::{Cause, Detail, Patience, Query},
    health,
    inventory::{Owner, Record},
    object::{Api, Key, Kind, Live, apis, controller_fields, is_built_in},
    plan::{self, DesiredSet, Observed, RequestFailure, teardown, webhooks},
};

/// Many sets that wait for an API at once need not each ask for it.
const RECENT: Duration = Duration::from_millis(200);

/// Where to look for the set's objects if it has no record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Search {
    /// In the bundle's kinds, and in all only if those show that the set exists.
    BundleFirst,
    AllKinds,
}

/// All that is provably ours, in the kinds that could be listed.
pub fn owned(context: &Context) -> Vec<Arc<Live>> {
    plan::owned(
        &context.cache.all(),
        &context.desired(),
        &context.config.owner,
    )
}

/// Gives the desired set the cluster's catalog. A platform's shared catalog is reused, unless a kind is missing
/// from it or a group is down.
pub async fn discover(context: &Context) -> Result<(), PassError> {
    let take = async |age| {
        let catalog = context.catalog(age).await;
        let catalog = catalog.map_err(PassError::during("discover the cluster's APIs"))?;
        Ok::<_, PassError>(context.desired.write().set_catalog(catalog)?)
    };
    take(context.config.interval).await?;
    let is_served = |desired: &DesiredSet| {
        desired
            .applicable()
            .all(|(_, it)| desired.api(it).is_some())
    };
    let mut failed = context.cache.failed_lists().into_iter();
    let is_in_doubt = !is_served(&context.desired())
        || !context.desired().catalog().down().is_empty()
        || failed.any(|(.., error)| error.cause == Cause::NotServed);
    if is_in_doubt && context.config.membership.is_some() {
        take(RECENT).await?;
    }
    Ok(())
}

/// Lists the set's objects. `remembered` is the record that this process saw before `stored`.
pub async fn observe(
    context: &Context,
    stored: Option<Record>,
    remembered: Option<Record>,
    search: Search,
) -> Observed {
    let owner = &context.config.owner;
    let is_stored = stored.is_some();
    let is_known = is_stored || remembered.is_some();
    let patience = patience(context, stored.as_ref(), search);
    let mut record = stored.or(remembered).unwrap_or_default();
    track(context, &record, patience).await;
    context.cluster.drop_prefetched();

    // The record's Namespace is created before the record, so it does not show a lost one.
    let has_owned = || {
        owned(context)
            .iter()
            .any(|live| live.key != owner.namespace_key())
    };
    let record_lost = !is_stored && (is_known || has_owned());
    let searches_all_kinds = record_lost || search == Search::AllKinds;
    if !is_known && searches_all_kinds {
        let catalog = context.desired().catalog().clone();
        let kinds = catalog.stored().map(|api| api.kind.clone()).collect();
        let all_kinds = Record {
            kinds,
            ..Record::default()
        };
        track(context, &all_kinds, Patience::Long).await;
        for live in owned(context) {
            record.cover(owner, &live.key);
        }
        // The lost record may have named a kind that cannot be searched now.
        if record_lost {
            record
                .kinds
                .extend(unlisted(context, &all_kinds).into_keys());
        }
        track(context, &record, Patience::Long).await;
    }
    let unlisted = unlisted(context, &record);
    Observed {
        // A bundle that has been applied adds no objects, so the set's size can be counted later.
        is_partial: !unlisted.is_empty() && !is_applied(context, &record),
        unlisted,
        owned: owned(context),
        is_first_install: false,
        record,
        record_lost,
    }
}

/// A list that stalls must not hold up the writes of other kinds, which may be what repairs it.
fn patience(context: &Context, stored: Option<&Record>, search: Search) -> Patience {
    // A one-off run lists afresh for each pass, so a slow list would be late for all of them.
    let is_repeat = context.has_observed.swap(true, Ordering::Relaxed);
    let is_urgent = match context.config.mode {
        Mode::Preview => false,
        Mode::Once | Mode::UntilReady => !is_repeat,
        Mode::Forever => true,
    };
    // Unless the record says how far the release has got, the listed objects decide which hooks run.
    let knows_release = |record: &Record| match &record.revision {
        Some(revision) => !revision.is_uninstall(),
        None => is_applied(context, record),
    };
    let has_hooks = context.desired().has_hooks();
    let can_plan = !has_hooks || stored.is_some_and(knows_release);
    match is_urgent && can_plan && search == Search::BundleFirst {
        true => Patience::Short,
        false => Patience::Long,
    }
}

fn is_applied(context: &Context, record: &Record) -> bool {
    let hash = context.hash_text();
    hash.is_some() && hash == record.applied_hash
}

/// The kinds of the record that are not listed now, for a reason that may pass.
pub fn unlisted(context: &Context, record: &Record) -> BTreeMap<Kind, RequestFailure> {
    let mut unlisted = BTreeMap::new();
    for (kind, _, error) in context.cache.failed_lists() {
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
pub async fn finds_any_object(context: &Context) -> Result<bool, PassError> {
    let candidates: Vec<_> = {
        let desired = context.desired();
        let is_counted = |key: &Key| !teardown::is_pruned_last(key) && !key.is_cluster_made();
        let counted = desired.ordinary().filter(|(key, _)| is_counted(key));
        counted
            .filter_map(|(key, object)| Some((desired.api(object)?.clone(), key.clone())))
            .collect()
    };
    let reads = stream::iter(&candidates).map(|(api, key)| context.cluster.get_leniently(api, key));
    let exists = reads
        .buffer_unordered(context.cluster.concurrency())
        .try_any(async |found| found.is_some());
    exists
        .await
        .map_err(PassError::during("tell an install from an upgrade"))
}

/// Lists the record's kinds that have a status, with the whole of each object.
pub async fn track_statuses(context: &Context, record: &Record) {
    let catalog = context.desired().catalog().clone();
    let kinds = record.kinds.iter().filter(|kind| health::has_status(kind));
    let apis = kinds.filter_map(|kind| catalog.preferred(kind));
    let queries = apis.map(|api| query(context, api, Detail::Whole)).collect();
    context.cache.track(queries, namespaces(context, record));
    context.cache.wait_for_lists(Patience::Long).await;
}

/// Also lists the desired kinds that the cluster has begun to serve since `observe`.
pub async fn track_new_kinds(context: &Context, record: &Record) {
    let namespaces = namespaces(context, record);
    let queries = desired_queries(context).into_values();
    let new = queries.filter(|query| context.cache.api(&query.api.kind).is_none());
    context.cache.add(new.collect(), namespaces);
    context.cache.wait_for_lists(Patience::Short).await;
}

/// The kinds that may hold objects of ours but could not be listed, and a note for each failure.
/// A kind whose CRD `is_deleted` holds none, though its watch fails and discovery may still have it.
pub async fn unseen_kinds(
    context: &Context,
    record: &Record,
    is_deleted: impl Fn(&Key) -> bool,
) -> (BTreeSet<Kind>, Vec<String>) {
    let mut unseen = BTreeSet::new();
    let mut notes = Vec::new();
    let definitions = apis::custom_resource_definitions();
    for (kind, namespace, error) in context.cache.failed_lists() {
        let definition = context
            .cache
            .api(&kind)
            .map(|api| Key::new(&definitions.kind, None, &api.resource()));
        if definition.is_some_and(|key| is_deleted(&key))
            || (error.cause == Cause::NotServed
                && context.cluster.is_gone(&kind).await.unwrap_or(false))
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
        .filter(|kind| context.cache.api(kind).is_none())
    {
        let is_down = context.desired().catalog().down().contains(kind.group());
        if is_down || !context.cluster.is_gone(kind).await.unwrap_or(false) {
            notes.push(format!(
                "the API of {kind} is unavailable, so it is not pruned"
            ));
            unseen.insert(kind.clone());
        }
    }
    (unseen, notes)
}

/// Lists the kinds of the record and of the desired set, and no others.
async fn track(context: &Context, record: &Record, patience: Patience) {
    let catalog = context.desired().catalog().clone();
    let mut queries = desired_queries(context);
    for api in record
        .kinds
        .iter()
        .filter_map(|kind| catalog.preferred(kind))
    {
        queries
            .entry(api.kind.clone())
            .or_insert_with(|| query(context, api, Detail::Metadata));
    }
    let namespaces = namespaces(context, record);
    context
        .cache
        .track(queries.into_values().collect(), namespaces);
    context.cache.wait_for_lists(patience).await;
}

fn desired_queries(context: &Context) -> BTreeMap<Kind, Query> {
    let desired = context.desired();
    let mut queries = BTreeMap::new();
    for (api, detail) in &context.config.always_tracked {
        queries.insert(api.kind.clone(), query(context, api, *detail));
    }
    for (key, object) in desired.applicable() {
        let Some(api) = desired.api(object) else {
            continue;
        };
        let detail = detail_for(&api.kind, desired.needs_health(key, object));
        let query = queries
            .entry(api.kind.clone())
            .or_insert_with(|| query(context, api, detail));
        query.detail = query.detail.max(detail);
    }
    queries
}

fn query(context: &Context, api: &Arc<Api>, detail: Detail) -> Query {
    // Teardown needs to know which Services a webhook configuration calls.
    let is_webhook = webhooks::is_configuration_kind(api.kind.as_str());
    let detail = if is_webhook { Detail::Whole } else { detail };
    let (selector, mut rules) = (
        selector(context, &api.kind),
        context.desired().health().clone(),
    );
    // Rules for other kinds are no reason for a watch of its own.
    if context.cache.is_shared() && !rules.has_rule(&api.kind) {
        rules = health::built_in();
    }
    let query = Query::all(api, None, detail);
    query.labelled(selector).with_health(rules)
}

fn selector(context: &Context, kind: &Kind) -> String {
    match context.config.policy.kind.adopts() {
        _ if context.cache.is_shared() => Owner::selector_of_all(),
        true => context.config.owner.selector_with_shared(kind),
        false => context.config.owner.selector(),
    }
}

/// Where to list if a list across the cluster is forbidden.
fn namespaces(context: &Context, record: &Record) -> BTreeSet<String> {
    let desired = context.desired();
    let mut names: BTreeSet<_> = desired
        .applicable()
        .filter_map(|(key, _)| key.namespace())
        .collect();
    names.extend(record.namespaces.iter().map(String::as_str));
    // The record's Namespace is left out for a link, which has no replica there and whose agent must not read its
    // Secrets. It is also left out for a tenant, whose account usually may not list in it.
    if !context.config.policy.kind.is_replica() && !context.cluster.is_impersonating() {
        names.insert(&context.config.owner.namespace);
    }
    names.into_iter().map(Into::into).collect()
}

/// The list that a pass makes of a kind of its bundle, unless waves, hooks or health settings ask for more.
pub fn usual_query(owner: &Owner, api: &Arc<Api>) -> Query {
    let needs_health = health::is_awaited_kind(&api.kind, &health::built_in());
    let is_webhook = webhooks::is_configuration_kind(api.kind.as_str());
    let detail = detail_for(&api.kind, needs_health || is_webhook);
    Query::all(api, None, detail).labelled(owner.selector_with_shared(&api.kind))
}

fn detail_for(kind: &Kind, needs_health: bool) -> Detail {
    let needs_status = needs_health || matches!(kind.as_str(), "Job.batch" | "Pod");
    // Drift in a custom resource does not always show in its metadata.
    let needs_values = !is_built_in(kind.group()) || controller_fields::needs_values(kind.as_str());
    match needs_status || needs_values {
        true => Detail::Summary,
        false => Detail::Metadata,
    }
}
