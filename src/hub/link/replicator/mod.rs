//! Replicates the objects of one cluster into another.
//!
//! A *source* is a watched object. Its *replica* is what the other cluster gets: a copy on the
//! member, or a mirror on the hub. The [`Replicator`] owns the watches, the queue, the index and
//! the engine. A [`Mapping`] supplies what differs between the two directions.

pub(super) mod index;
pub(super) mod verifier;
pub(super) mod writer;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use self::{
    index::{Replica, ReplicaIndex},
    verifier::{PruneRule, ReplicaVerifier},
    writer::ReplicaWriter,
};
use super::{
    context::LinkContext,
    resource::{SyncedResource, WatchedResource, WatchedResources},
};
use crate::{
    cluster::{Change, Reflector},
    object::{Key, Live, Object},
    plan::SetKind,
    queue::Queue,
};

pub trait Mapping {
    fn replicator(&self) -> &Replicator;

    /// The sources that belong to one hub Namespace, or to any. This includes deleted sources
    /// whose replica is still desired.
    fn sources(&self, hub_namespace: Option<&str>) -> Vec<Key>;

    /// Brings the desired replica of this source up to date, without a request.
    fn desire(&self, source: &Key);

    /// Handles a watch event from the source cluster, and returns the source to reconcile.
    fn on_source_change(&self, change: &Change) -> Option<Key>;

    /// Handles a write to a replica, ours or anyone's, and returns the source to reconcile.
    fn on_replica_change(&self, replica: Key) -> Option<Key>;

    /// Does the work for a source that needs requests, such as status and finalizers. Returns the
    /// delay before a retry, if one is needed.
    async fn reconcile(&self, source: &Key) -> Option<Duration>;

    /// Reconciles everything in one hub Namespace, or in all, again.
    fn requeue(&self, hub_namespace: Option<&str>) {
        for source in self.sources(hub_namespace) {
            self.replicator().queue.push(source);
        }
    }
}

pub struct Replicator {
    pub context: Arc<LinkContext>,
    pub writer: ReplicaWriter,
    /// The sources that are to be reconciled.
    pub queue: Queue<Key>,
    resources: WatchedResources,
    index: Arc<Mutex<ReplicaIndex>>,
    source_changes: tokio::sync::Mutex<UnboundedReceiver<Change>>,
    /// `None` stands for all replicas.
    replica_changes: tokio::sync::Mutex<UnboundedReceiver<Option<Key>>>,
}

impl Replicator {
    /// `source_changes` receives the events of the reflectors in `resources`.
    pub fn new(
        context: &Arc<LinkContext>,
        resources: WatchedResources,
        source_changes: UnboundedReceiver<Change>,
        kind: SetKind,
        synced: &[SyncedResource],
        prune_rule: impl PruneRule,
    ) -> Self {
        let (on_replica, replica_changes) = unbounded_channel();
        let index = Arc::<Mutex<ReplicaIndex>>::default();
        let verifier = ReplicaVerifier {
            context: context.clone(),
            index: index.clone(),
            rule: prune_rule,
        };
        Self {
            context: context.clone(),
            writer: ReplicaWriter::new(context, kind, synced, Arc::new(verifier), on_replica),
            queue: Queue::default(),
            resources,
            index,
            source_changes: source_changes.into(),
            replica_changes: replica_changes.into(),
        }
    }

    /// The resource of a source or of a replica.
    pub fn resource(&self, key: &Key) -> Option<&WatchedResource> {
        self.resources.get(&key.kind())
    }

    pub fn resources(&self) -> impl Iterator<Item = &WatchedResource> {
        self.resources.values()
    }

    pub fn reflectors(&self) -> impl Iterator<Item = Arc<Reflector>> {
        self.resources()
            .flat_map(|resource| resource.watch.reflectors())
    }

    /// The cached source, which is `Some(None)` if it does not exist or its Namespace is not selected.
    /// `None` means unknown: the caller must then leave the desired replica as it is.
    pub fn cached_source(&self, key: &Key) -> Option<Option<Arc<Live>>> {
        let reflector = self.resource(key)?.watch.of(key);
        let is_stale = reflector.as_ref().is_some_and(|it| it.check().is_err());
        (self.context.is_mapped() && !is_stale).then(|| reflector?.get(key))
    }

    /// Whether both sides are fully known, and every replica is desired.
    pub fn has_no_orphans(&self) -> bool {
        let is_known =
            self.reflectors().all(|it| it.check().is_ok()) && self.writer.failed_list().is_none();
        is_known
            && self.writer.is_first_run_done()
            && !self.writer.is_stuck()
            && !self.writer.has_orphans()
    }

    pub fn index(&self) -> MutexGuard<'_, ReplicaIndex> {
        self.index.lock()
    }

    /// Sets or clears the desired replica of a source. A replica that is no longer desired becomes
    /// an orphan, which the engine prunes only if the [`PruneRule`] agrees.
    pub fn set_replica(
        &self,
        source: &Key,
        made_from: Option<&Arc<Live>>,
        replica: Option<Arc<Object>>,
    ) {
        let key = replica.as_ref().map(|object| object.key.clone());
        let replica = replica.map(|object| Replica {
            object: self.writer.upsert(object),
            made_from: made_from.map_or_else(Weak::new, Arc::downgrade),
        });
        let dropped = self.index().set(source, replica);
        if let Some(key) = dropped {
            self.writer.remove(&key);
        }
        if let Some(time) = key.and_then(|key| self.index().selected_since(&key)) {
            self.context.sequence.note_selection(time);
        }
    }

    /// `workers` bounds how many sources are reconciled at once.
    pub async fn run(&self, mapping: &impl Mapping, workers: usize) -> ! {
        // The engine's first pass must see every desired replica, or it would take the rest for orphans.
        for source in mapping.sources(None) {
            mapping.desire(&source);
            self.queue.push(source);
            tokio::task::coop::consume_budget().await;
        }
        let reconcile = async |source: &Key| {
            if let Some(delay) = mapping.reconcile(source).await {
                self.queue.push_after(source.clone(), delay);
            }
        };
        tokio::select! {
            never = Box::pin(self.writer.engine.run()) => never,
            never = self.dispatch(mapping) => never,
            never = self.queue.work(workers, reconcile) => never,
        }
    }

    async fn dispatch(&self, mapping: &impl Mapping) -> ! {
        let mut source_changes = self.source_changes.lock().await;
        let mut replica_changes = self.replica_changes.lock().await;
        let enqueue = |source: Option<Key>| source.into_iter().for_each(|it| self.queue.push(it));
        loop {
            tokio::select! {
                Some(change) = source_changes.recv() => match change {
                    Change::State(namespace) => mapping.requeue(namespace.as_deref()),
                    change => enqueue(mapping.on_source_change(&change)),
                },
                Some(replica) = replica_changes.recv() => match replica {
                    Some(replica) => enqueue(mapping.on_replica_change(replica)),
                    None => mapping.requeue(None),
                },
            }
        }
    }
}
