//! The mapping from a member's own objects to their mirrors on the hub.

pub(super) mod prune;

use std::{sync::Arc, time::Duration};

use tokio::sync::mpsc::unbounded_channel;

use self::prune::MirrorPruneRule;
use super::{
    context::LinkContext,
    replicator::{Mapping, Replicator, verifier::READS_AT_ONCE},
    resource::{SyncedResource, WatchedResource, watch_each},
};
use crate::{
    cluster::{ApiError, Cause, Change, Cluster, Detail, Propagation, Query, Reflector},
    hub::{
        options::RETRY,
        requests::{copy_status, has_finalizer, set_finalizer},
        rules::{LinkId, mirror},
        scoped_watch::ScopedWatch,
    },
    inventory::Owner,
    object::{Key, Live, Object, apis},
    plan::SetKind,
    queue::Queue,
};

const PROTECTION_FINALIZERS: [&str; 2] = [
    "kubernetes.io/pv-protection",
    "kubernetes.io/pvc-protection",
];

pub struct Up {
    replicator: Replicator,
    /// Mirrors that may be stuck in termination.
    terminating: Queue<Key>,
}

impl Mapping for Up {
    fn replicator(&self) -> &Replicator {
        &self.replicator
    }

    fn sources(&self, hub_namespace: Option<&str>) -> Vec<Key> {
        let mut keys = Vec::new();
        for WatchedResource { synced, watch } in self.replicator.resources() {
            // A PersistentVolume's key does not say which Namespace it belongs to, so all are taken.
            let hub_name = hub_namespace.filter(|_| synced.member.namespaced);
            let map = &self.context().namespace_map;
            let member_name = hub_name.map(|name| map.lock().member_name_or_expected(name));
            keys.extend(watch.keys_within(member_name.as_deref()));
            let mirrors = Key::span(&synced.member.kind, hub_name);
            keys.extend(self.replicator.index().sources_of(mirrors));
        }
        keys
    }

    fn desire(&self, source: &Key) {
        self.desire_mirror(source);
    }

    fn on_source_change(&self, change: &Change) -> Option<Key> {
        change.key().cloned()
    }

    fn on_replica_change(&self, mirror: Key) -> Option<Key> {
        let source = self.replicator.index().source_of(&mirror);
        if mirror::can_stick_in_termination(&mirror)
            && self.replicator.writer.active_replica(&mirror).is_none()
        {
            self.terminating.push(mirror);
        }
        source
    }

    async fn reconcile(&self, source: &Key) -> Option<Duration> {
        let error = self.try_reconcile(source).await.err()?;
        // Both mean that the mirror has changed, and its watch event requeues the source.
        if matches!(error.cause, Cause::Conflict | Cause::NotFound) {
            return None;
        }
        tracing::warn!(object = %source, "cannot mirror its status: {error}");
        Some(RETRY.cap)
    }
}

impl Up {
    /// `None` if the target has no upsync rule, and no mirrors of a former rule to release.
    pub async fn new(context: &Arc<LinkContext>, resources: &[SyncedResource]) -> Option<Self> {
        let (target, hub) = (&context.target, &context.on_hub);
        let owner = LinkId::mirrors(target.name(), &context.hub.options.namespace);
        if target.spec.upsync.is_empty() && !may_have_record(hub, &owner).await {
            return None;
        }
        let (on_member, changes) = unbounded_channel();
        let watched = watch_each(resources, |synced| {
            let query = Query::all(&synced.member, None, Detail::Whole).labelled(&synced.labels);
            let reflector = Reflector::start(&context.on_member, query, Some(on_member.clone()));
            ScopedWatch::Everywhere(reflector.into())
        });
        let rule = MirrorPruneRule {
            context: context.clone(),
            resources: watched.clone(),
        };
        Some(Self {
            replicator: Replicator::new(
                context,
                watched,
                changes,
                SetKind::Mirrors,
                resources,
                rule,
            ),
            terminating: Queue::default(),
        })
    }

    pub async fn run(&self) -> ! {
        let finish_deletion = async |key: &Key| {
            if let Err(error) = self.finish_deletion(key).await {
                tracing::debug!(object = %key, "will try again to let it go: {error}");
                self.terminating.push_after(key.clone(), RETRY.after(3));
            }
        };
        tokio::select! {
            never = self.replicator.run(self, READS_AT_ONCE) => never,
            never = self.terminating.work(READS_AT_ONCE, finish_deletion) => never,
        }
    }

    pub fn problems(&self) -> Vec<String> {
        let lines = self.replicator.writer.problems(|_, _| true);
        lines
            .iter()
            .map(|line| format!("on the hub, {line}"))
            .collect()
    }

    fn context(&self) -> &LinkContext {
        &self.replicator.context
    }

    /// Returns the source and its mirror, if one is desired.
    fn desire_mirror(&self, key: &Key) -> Option<(Arc<Live>, Arc<Object>)> {
        let source = self.replicator.cached_source(key)?;
        let mirror = source.as_ref().and_then(|source| self.mirror_of(source));
        self.replicator.set_replica(key, None, mirror.clone());
        source.zip(mirror)
    }

    fn mirror_of(&self, source: &Live) -> Option<Arc<Object>> {
        let object = source.value();
        let member_name = mirror::source_namespace(source, &object)?;
        let map = self.context().namespace_map.lock();
        let hub_name = map.hub_name(member_name)?;
        if map.member_namespace(hub_name)?.usable() != Some(member_name) {
            return None;
        }
        mirror::make(&self.context().id, &object, hub_name)
            .inspect_err(
                |error| tracing::warn!(object = %source.key, "cannot be mirrored: {error}"),
            )
            .ok()
            .map(Arc::new)
    }

    /// The engine writes a mirror without its status. The status is compared here on every call, so
    /// a crash between the two writes loses nothing.
    async fn try_reconcile(&self, key: &Key) -> Result<(), ApiError> {
        let writer = &self.replicator.writer;
        if let Some(resource) = self.replicator.resource(key)
            && let Some((source, mirror)) = self.desire_mirror(key)
            && let Some(live) = writer.active_replica(&mirror.key)
        {
            let (hub, api) = (&self.context().on_hub, &resource.synced.hub);
            let is_current = live.digest == Some(mirror.digest);
            if let Some(written) = copy_status(hub, api, &source.value(), &live, is_current).await?
            {
                writer.engine.cache().note(api, &live.key, written);
            }
        }
        Ok(())
    }

    /// Does for a terminating mirror what a kubelet or a volume controller would. The mirror is
    /// read from the server, because the engine drops what it has deleted from its cache.
    async fn finish_deletion(&self, key: &Key) -> Result<(), ApiError> {
        let Some(resource) = self.replicator.resource(key) else {
            return Ok(());
        };
        let hub = &self.context().on_hub;
        let api = &resource.synced.hub;
        let Some(object) = hub.get(api, key).await? else {
            return Ok(());
        };
        let live = Live::new(&api.kind, &object);
        if !live.terminating || !self.replicator.writer.owns(&live) {
            return Ok(());
        }
        let finalizer = PROTECTION_FINALIZERS
            .into_iter()
            .find(|name| has_finalizer(&object, name));
        let grace_period = object["metadata"]["deletionGracePeriodSeconds"].as_u64();
        if let Some(name) = finalizer {
            set_finalizer(hub, api, &object, name, false).await?;
        } else if grace_period.is_some_and(|seconds| seconds > 0) {
            hub.delete(api, &live, Propagation::Immediate).await?;
        }
        Ok(())
    }
}

async fn may_have_record(hub: &Cluster, owner: &Owner) -> bool {
    match hub.get(&apis::config_maps(), &owner.record_key()).await {
        Ok(record) => record.is_some(),
        // An agent that is forbidden to read the record has never written one.
        Err(error) => error.is_transient(),
    }
}
