//! Keeps each SyncStatus's summary true, and removes those that have nothing left to say.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use serde_json::json;
use tokio::{sync::mpsc::unbounded_channel, time::interval};

use super::{
    Hub, RETRY,
    api::{self, MemberState, Summary, SyncStatus, Target},
    namespace_key, namespaces,
    rules::{atlas, copy},
};
use crate::{
    cluster::{ApiError, Cause, Change, Feed, Propagation},
    object::{Key, Kind, Live},
    queue::Queue,
};

const CATALOG_POLL: Duration = Duration::from_secs(3);

struct Summarizer<'a> {
    hub: &'a Hub,
    targets: Arc<Feed>,
    statuses: Arc<Feed>,
    namespaces: Arc<Feed>,
    /// Of the resources whose status some target collects.
    sources: RefCell<HashMap<Kind, Arc<Feed>>>,
}

pub(super) async fn run(hub: &Hub) -> ! {
    let (sender, mut changes) = unbounded_channel();
    let [targets, statuses, namespaces] =
        [api::targets(), api::statuses(), namespaces()].map(|api| hub.watches.of(&api, &sender));
    let summarizer = Summarizer { hub, targets, statuses, namespaces, sources: RefCell::default() };
    let queue = Queue::default();
    let requeue = |namespace: Option<&str>| {
        let all = summarizer.statuses.all().into_iter().map(|live| live.key.clone());
        all.filter(|key| namespace.is_none() || key.namespace() == namespace).for_each(|key| queue.push(key));
    };
    let dispatch = async {
        let mut outline = Vec::new();
        while let Some(change) = changes.recv().await {
            match change.key() {
                Some(key) if key.kind() == api::statuses().kind => queue.push(key.clone()),
                Some(key) if key.kind_str() == "Namespace" => requeue(Some(key.name())),
                Some(key) if key.namespace().is_some() => queue.push(SyncStatus::key_for(key)),
                _ => {
                    hub.read_targets(&summarizer.targets);
                    let now: Vec<_> = hub
                        .targets()
                        .iter()
                        .map(|target| (target.uid.clone(), target.generation, target.is_stale()))
                        .collect();
                    if std::mem::replace(&mut outline, now) != outline || matches!(change, Change::State) {
                        requeue(None);
                    }
                }
            }
        }
        std::future::pending().await
    };
    let follow_sources = async {
        let (mut tick, mut asked) = (interval(Duration::from_millis(250)), None);
        loop {
            let now = tick.tick().await;
            let targets = hub.targets();
            let rules = targets.iter().flat_map(|target| &target.spec.resources);
            let wanted: BTreeSet<_> =
                rules.filter(|rule| rule.collect_status).map(|rule| rule.resource.clone()).collect();
            let followed: BTreeSet<_> =
                summarizer.sources.borrow().values().map(|feed| feed.query().api.resource()).collect();
            let asked_lately =
                asked.as_ref().is_some_and(|(time, resources)| *resources == wanted && now - *time < CATALOG_POLL);
            if wanted == followed || asked_lately {
                continue;
            }
            if let Ok(catalog) = hub.cluster.catalog().await {
                let apis = wanted
                    .iter()
                    .filter_map(|resource| catalog.resource(resource).first())
                    .filter(|api| super::rules::refusal_down(api).is_none());
                let old = summarizer.sources.take();
                let feed = |api: &Arc<crate::object::Api>| {
                    old.get(&api.kind).cloned().unwrap_or_else(|| hub.watches.of(api, &sender))
                };
                summarizer.sources.replace(apis.map(|api| (api.kind.clone(), feed(api))).collect());
                requeue(None);
            }
            asked = Some((now, wanted));
        }
    };
    let summarize = async |key: &Key| match summarizer.summarize(key).await {
        Err(error) if !matches!(error.cause, Cause::Conflict | Cause::NotFound) => {
            tracing::debug!(object = %key, "cannot write the summary: {error}");
            queue.push_after(key.clone(), RETRY.cap);
        }
        // The change that got in our way brings us back.
        _ => {}
    };
    tokio::select! {
        never = dispatch => never,
        never = follow_sources => never,
        never = queue.work(8, summarize) => never,
    }
}

impl Summarizer<'_> {
    async fn summarize(&self, key: &Key) -> Result<(), ApiError> {
        let is_current = [&self.targets, &self.statuses, &self.namespaces].iter().all(|feed| feed.check().is_ok());
        let Some(live) = self.statuses.get(key).filter(|_| is_current) else { return Ok(()) };
        let Some(before) = SyncStatus::read(&live) else { return Ok(()) };
        self.hub.read_targets(&self.targets);
        let (targets, mut after) = (self.hub.targets(), before.clone());
        after.members.retain(|name, _| targets.iter().any(|target| target.name() == name));
        if after.members.is_empty() {
            return self.hub.cluster.delete(&api::statuses(), &live, Propagation::Background).await.map(drop);
        }
        let Some(selecting) = self.selecting(&targets, &before.source_key(key)) else { return Ok(()) };
        after.summary = Some(summary(&after, &targets, &selecting));
        if after != before {
            let versioned = |status: &SyncStatus| {
                let mut object = json!(status);
                object["metadata"] = json!({"resourceVersion": live.resource_version});
                object
            };
            let written = self
                .hub
                .cluster
                .managed_by("sync-hub")
                .edit(&api::statuses(), key, "", &versioned(&before), &versioned(&after))
                .await?;
            self.hub.watches.note(&api::statuses(), written);
        }
        Ok(())
    }

    /// The targets that collect this object's status, whether or not they have reported it yet.
    /// `None` while that is not known.
    fn selecting<'a>(&self, targets: &'a [Arc<Target>], key: &Key) -> Option<Vec<&'a str>> {
        let Some(feed) = self.sources.borrow().get(&key.kind()).cloned() else {
            // Its watch is still to start, unless nobody collects it and the entries are failures.
            let is_collected = |target: &Arc<Target>| target.spec.resources.iter().any(|rule| rule.collect_status);
            return (!targets.iter().any(is_collected) || !self.sources.borrow().is_empty()).then(Vec::new);
        };
        feed.check().ok()?;
        let namespace_name = key.namespace()?;
        let (Some(source), Some(namespace)) = (feed.get(key), self.namespaces.get(&namespace_key(namespace_name)))
        else {
            return Some(Vec::new());
        };
        let (object, namespace, resource) = (Live::value(&source), namespace.value(), feed.query().api.resource());
        let selects = |target: &&Arc<Target>| {
            target.rule(&resource).is_some_and(|rule| rule.collect_status)
                && atlas::is_selected(target, &self.hub.options.namespace, namespace_name, &namespace)
                && copy::is_selected(target, &source, &object)
        };
        Some(targets.iter().filter(selects).map(|target| target.name()).collect())
    }
}

fn summary(status: &SyncStatus, targets: &[Arc<Target>], selecting: &[&str]) -> Summary {
    let mut summary = Summary::default();
    for target in targets {
        let entry = status.members.get(target.name());
        if entry.is_none() && !selecting.contains(&target.name()) {
            continue;
        }
        summary.selected += 1;
        if target.is_stale() {
            summary.stale.push(target.name().into());
        } else if entry.is_some_and(|entry| entry.state == MemberState::Ready) {
            summary.ready += 1;
        }
    }
    summary
}
