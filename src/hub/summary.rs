//! Keeps each SyncStatus's summary current, and deletes a SyncStatus that has no entries left.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    time::{Instant, sleep},
};

use super::{
    api::{self, MemberState, Summary, SyncStatus, SyncTarget},
    options::RETRY,
    requests::namespace_key,
    rules::{copy, kinds::refusal_down},
    scoped_watch::ScopedWatch,
    state::Hub,
};
use crate::{
    cluster::{ApiError, Cause, Change, Propagation, Reflector},
    object::{Api, Key, Kind, Live, apis},
    queue::Queue,
};

const TICK: Duration = Duration::from_millis(250);
const CATALOG_POLL: Duration = Duration::from_secs(3);

/// A source, if it exists, and the targets that collect its status.
type Collectors = (Option<Arc<Live>>, Vec<Arc<SyncTarget>>);
type Sources = HashMap<Kind, (Arc<Api>, ScopedWatch)>;

struct Summarizer<'a> {
    hub: &'a Hub,
    targets: Arc<Reflector>,
    statuses: Arc<Reflector>,
    namespaces: Arc<Reflector>,
    /// Watches on the resources whose status some target collects, in the Namespaces that have a SyncStatus.
    /// `None` until they have been looked up.
    sources: RefCell<Option<Sources>>,
    /// The SyncStatuses that are to be summarized.
    queue: Queue<Key>,
}

pub async fn run(hub: &Hub) -> ! {
    let (sender, changes) = unbounded_channel();
    let summarizer = Summarizer {
        hub,
        targets: hub.watches.of(&api::targets(), &sender),
        statuses: hub.watches.of(&api::statuses(), &sender),
        namespaces: hub.watches.of(&apis::namespaces(), &sender),
        sources: RefCell::default(),
        queue: Queue::default(),
    };
    tokio::select! {
        never = summarizer.dispatch(changes) => never,
        never = summarizer.follow_sources(&sender) => never,
        never = summarizer.queue.work(8, async |key| summarizer.attempt(key).await) => never,
    }
}

impl Summarizer<'_> {
    async fn dispatch(&self, mut changes: UnboundedReceiver<Change>) -> ! {
        let mut known = Vec::new();
        while let Some(change) = changes.recv().await {
            match change.key() {
                None => self.requeue(change.namespace()),
                Some(key) if key.kind() == api::statuses().kind => self.queue.push(key.clone()),
                Some(key) if key.kind_str() == "Namespace" => self.requeue(Some(key.name())),
                Some(key) if key.namespace().is_some() => self.queue.push(SyncStatus::key_for(key)),
                Some(_target) => {
                    if std::mem::replace(&mut known, self.target_inputs()) != known {
                        self.requeue(None);
                    }
                }
            }
        }
        std::future::pending().await
    }

    fn targets(&self) -> Vec<Arc<SyncTarget>> {
        self.hub.refresh_targets(&self.targets);
        self.hub.targets()
    }

    /// For each target, what a summary depends on: its UID, its generation, and whether it is stale.
    fn target_inputs(&self) -> Vec<(Box<str>, i64, bool)> {
        self.targets()
            .iter()
            .map(|target| (target.uid.clone(), target.generation, target.is_stale()))
            .collect()
    }

    fn requeue(&self, namespace: Option<&str>) {
        for live in self.statuses.within(namespace) {
            self.queue.push(live.key.clone());
        }
    }

    /// Watches the collected resources, and looks again now and then for those that are not served.
    async fn follow_sources(&self, changes: &UnboundedSender<Change>) -> ! {
        let mut watched = None;
        let mut retry_at = None;
        loop {
            let collected = self.collected();
            let has_changed = watched.as_ref() != Some(&collected);
            let is_retry_due = retry_at.is_some_and(|time| time <= Instant::now());
            let needs_update = has_changed || is_retry_due;
            if needs_update && self.targets.check().is_ok() {
                let is_complete = self.watch(&collected, changes).await.unwrap_or(false);
                watched = Some(collected);
                retry_at = (!is_complete).then(|| Instant::now() + CATALOG_POLL);
            }
            let has_statuses = |namespace: &str| self.statuses.has_any_in(namespace);
            for (_, watch) in self.sources.borrow().iter().flat_map(HashMap::values) {
                watch.retain(has_statuses);
            }
            sleep(TICK).await;
        }
    }

    fn collected(&self) -> BTreeSet<String> {
        let targets = self.targets();
        let rules = targets.iter().flat_map(|target| &target.spec.resources);
        rules
            .filter(|rule| rule.collect_status)
            .map(|rule| rule.resource.clone())
            .collect()
    }

    /// Returns whether the hub serves them all.
    async fn watch(
        &self,
        resources: &BTreeSet<String>,
        changes: &UnboundedSender<Change>,
    ) -> Result<bool, ApiError> {
        let catalog = self.hub.cluster.catalog().await?;
        let apis: Vec<_> = resources
            .iter()
            .filter_map(|resource| catalog.resource(resource).first())
            .collect();
        let mut old = self.sources.take().unwrap_or_default();
        let watch = |api: &Arc<Api>| {
            let known = old.remove(&api.kind).filter(|(known, _)| known == api);
            let entry =
                known.unwrap_or_else(|| (api.clone(), ScopedWatch::in_namespaces(api, changes)));
            (api.kind.clone(), entry)
        };
        let sent = apis
            .iter()
            .copied()
            .filter(|api| refusal_down(api).is_none());
        self.sources.replace(Some(sent.map(watch).collect()));
        self.requeue(None);
        Ok(apis.len() == resources.len())
    }

    async fn attempt(&self, key: &Key) {
        // A conflicting write or a delete arrives as a watch event, which requeues the key.
        if let Err(error) = self.summarize(key).await
            && !matches!(error.cause, Cause::Conflict | Cause::NotFound)
        {
            tracing::debug!(object = %key, "cannot write the summary: {error}");
            self.queue.push_after(key.clone(), RETRY.cap);
        }
    }

    async fn summarize(&self, key: &Key) -> Result<(), ApiError> {
        let is_current = [&self.targets, &self.statuses, &self.namespaces]
            .iter()
            .all(|reflector| reflector.check().is_ok());
        let Some(live) = self.statuses.get(key).filter(|_| is_current) else {
            return Ok(());
        };
        let Some(before) = SyncStatus::read(&live) else {
            return Ok(());
        };
        let (api, targets) = (api::statuses(), self.targets());
        let mut after = before.clone();
        let namespace_key = namespace_key(key.namespace().unwrap_or_default());
        let namespace = self.namespaces.get(&namespace_key).map(|live| live.value());
        // An agent cannot remove its entry from a Namespace that it no longer receives.
        let receives = |target: &SyncTarget| {
            target.spec_error.is_some()
                || namespace
                    .as_ref()
                    .is_none_or(|it| self.hub.selects(target, it))
        };
        after.members.retain(|name, _| {
            targets
                .iter()
                .any(|target| target.name() == name && receives(target))
        });
        if after.members.is_empty() {
            let deleted = self
                .hub
                .cluster
                .delete(&api, &live, Propagation::Background);
            return deleted.await.map(drop);
        }
        let source_key = before.source_key(key);
        let Some((source, collectors)) = self.collectors(&source_key, namespace.as_ref()) else {
            return Ok(());
        };
        after.summary = Some(summary(&after, source.as_deref(), &targets, &collectors));
        if after != before {
            let [before, after] = [before, after].map(|status| {
                let mut object = json!(status);
                object["metadata"] = json!({"resourceVersion": live.resource_version});
                object
            });
            let writer = self.hub.cluster.managed_by("sync-hub");
            let written = writer.edit(&api, key, "", &before, &after).await?;
            self.hub.watches.note(&api, written);
        }
        Ok(())
    }

    /// The source, and the targets that collect its status, whether or not they have reported it yet.
    /// `None` while that is not known.
    fn collectors(&self, key: &Key, namespace: Option<&Value>) -> Option<Collectors> {
        let sources = self.sources.borrow();
        let Some((api, watch)) = sources.as_ref()?.get(&key.kind()) else {
            return Some(Collectors::default());
        };
        // A push link watches this Namespace already, so this starts a new watch only for an agent's.
        watch.add(&self.hub.watches, key.namespace()?);
        watch.is_current_for(key).then_some(())?;
        let Some((source, namespace)) = watch.get(key).zip(namespace) else {
            return Some(Collectors::default());
        };
        let resource = api.resource();
        let mut targets = self.hub.recipients(&resource, &source, namespace);
        targets.retain(|it| it.rule(&resource).is_some_and(|rule| rule.collect_status));
        Some((Some(source), targets))
    }
}

fn summary(
    status: &SyncStatus,
    source: Option<&Live>,
    targets: &[Arc<SyncTarget>],
    collectors: &[Arc<SyncTarget>],
) -> Summary {
    let is_current = |entry| source.is_none_or(|source| copy::is_current(status, entry, source));
    let mut summary = Summary::default();
    for target in targets {
        let entry = status.members.get(target.name());
        if entry.is_none() && !collectors.iter().any(|it| it.uid == target.uid) {
            continue;
        }
        summary.selected += 1;
        if target.is_stale() {
            summary.stale.push(target.name().into());
        } else if let Some(entry) = entry.filter(|entry| entry.state == MemberState::Ready) {
            match is_current(entry) {
                true => summary.ready += 1,
                false => summary.outdated.push(target.name().into()),
            }
        }
    }
    summary
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hub::api::{ConditionReason, ConditionState, ConditionType};

    #[test]
    fn a_member_counts_if_it_reports_or_should_and_is_ready_only_while_it_is_up() {
        for (state, collects, is_stale, selected, ready) in [
            (None, false, false, 0, 0),
            (None, true, false, 1, 0),
            (Some(MemberState::Failed), false, false, 1, 0),
            (Some(MemberState::Ready), true, false, 1, 1),
            (Some(MemberState::Ready), true, true, 1, 0),
        ] {
            let mut target = SyncTarget::for_test("east", &json!({}));
            if is_stale {
                let missed = ConditionState::no(ConditionReason::HeartbeatMissed, "");
                target
                    .status
                    .conditions
                    .set(ConditionType::HeartbeatHealthy, &missed, 1);
            }
            let targets = [Arc::new(target)];
            let collectors = if collects { &targets[..] } else { &[] };
            let mut status = SyncStatus::default();
            status
                .members
                .extend(state.map(|state| ("east".into(), state.because(""))));
            let stale = Vec::from_iter(is_stale.then(|| "east".into()));
            assert_eq!(
                summary(&status, None, &targets, collectors),
                Summary {
                    selected,
                    ready,
                    stale,
                    outdated: Vec::new()
                }
            );
        }
    }
}
