//! Objects born on a member flow up: each becomes a desired mirror for an engine on the hub.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use futures::{FutureExt, future::LocalBoxFuture};
use kube::core::SelectorExt;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::{
    context::{LinkContext, WatchedResource, copy_status},
    down::WatchedResources,
    engine_access::EngineAccess,
    negotiator::SyncedResource,
    verifier::READS_AT_ONCE,
};
use crate::{
    cluster::{ApiError, Cause, Change, Detail, Propagation, Query, Reflector, Seen},
    hub::{
        RETRY, cluster_id, has_finalizer, namespace_key, namespaces,
        rules::{LinkId, mirror},
        set_finalizer,
    },
    object::{Api, Key, Live, Object, apis, selector},
    plan::{Allow, Hold, Policy, prune::PruneAction},
    queue::Queue,
    reconcile::{Engine, PruneCandidate, PruneVerifier},
};

pub struct Up {
    sources: Arc<Sources>,
    engine: Engine,
    /// Of the member's objects.
    queue: Queue<Key>,
    /// Of mirrors that may be terminating.
    leaving: Queue<Key>,
    placed: Mutex<MirrorIndex>,
    inbox: tokio::sync::Mutex<(UnboundedReceiver<Change>, UnboundedReceiver<Key>)>,
}

#[derive(Default)]
struct MirrorIndex {
    mirror_of: HashMap<Key, Key>,
    source_of: BTreeMap<Key, Key>,
}

/// The member's side of the flow, which is also the verifier for pruning mirrors.
struct Sources {
    context: Arc<LinkContext>,
    sources: WatchedResources,
}

impl Up {
    /// `None` if nothing flows up, or ever did.
    pub async fn new(context: &Arc<LinkContext>, resources: &[SyncedResource]) -> Option<Self> {
        let owner = LinkId::mirrors(context.target.name(), &context.hub.options.namespace);
        let records = apis::config_maps();
        // An agent that may not read the record has never written one.
        let never_flowed = async || {
            context
                .clusters
                .hub
                .get(&records, &owner.record_key())
                .await
                .map_or_else(|error| !error.is_transient(), |found| found.is_none())
        };
        if context.target.spec.upsync.is_empty() && never_flowed().await {
            return None;
        }
        let ((on_member, member_changes), (on_hub, touched)) =
            (unbounded_channel(), unbounded_channel());
        let watched = |synced: &SyncedResource| {
            let query = Query::all(&synced.member, None, Detail::Whole).labelled(&synced.labels);
            let reflector = Arc::new(Reflector::start(
                &context.clusters.member,
                query,
                Some(on_member.clone()),
            ));
            (
                synced.member.kind.clone(),
                WatchedResource {
                    synced: synced.clone(),
                    reflector,
                },
            )
        };
        let sources = Arc::new(Sources {
            context: context.clone(),
            sources: Arc::new(resources.iter().map(watched).collect()),
        });
        let allow = Allow {
            many: true,
            data: true,
            failed: true,
        };
        let policy = Policy {
            allow,
            never_adopt: true,
            // A mirror only reflects its source, so deleting one loses and stops nothing.
            skip_dependent_checks: true,
            no_grace_period: true,
            recreate_any_kind: true,
            ..Policy::default()
        };
        let kinds = resources
            .iter()
            .map(|synced| (synced.hub.clone(), Detail::Whole))
            .collect();
        Some(Self {
            engine: Engine::new(
                context.clusters.hub.clone(),
                context.engine_config(owner, policy, kinds, sources.clone(), on_hub),
            ),
            sources,
            queue: Queue::default(),
            leaving: Queue::default(),
            placed: Mutex::default(),
            inbox: (member_changes, touched).into(),
        })
    }

    pub fn reflectors(&self) -> impl Iterator<Item = &Reflector> {
        self.sources
            .sources
            .values()
            .map(|watched| &*watched.reflector)
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn problems(&self) -> Vec<String> {
        self.engine
            .troubles(|_, _| true)
            .into_iter()
            .map(|line| format!("on the hub, {line}"))
            .collect()
    }

    /// Looks again at all that would be mirrored into one hub Namespace, or at everything.
    pub fn requeue(&self, hub_name: Option<&str>) {
        for WatchedResource { synced, reflector } in self.sources.sources.values() {
            // A volume's key does not say which Namespace it belongs to.
            let hub_name = hub_name.filter(|_| synced.member.namespaced);
            let home = hub_name.map(|name| {
                self.sources
                    .context
                    .namespace_map
                    .lock()
                    .member_name_or_expected(name)
            });
            reflector
                .within(home.as_deref())
                .iter()
                .for_each(|source| self.queue.push(source.key.clone()));
            let mirrors = Key::span(&synced.member.kind, hub_name);
            self.placed
                .lock()
                .source_of
                .range(mirrors)
                .for_each(|(_, source)| self.queue.push(source.clone()));
        }
    }

    pub async fn run(&self) -> ! {
        // The first pass must see all that is desired, or it would take the rest for orphans.
        for live in self.reflectors().flat_map(Reflector::all) {
            self.desire(&live.key);
        }
        self.requeue(None);
        let reconcile = async |key: &Key| match self.reconcile(key).await {
            Err(error) if !matches!(error.cause, Cause::Conflict | Cause::NotFound) => {
                tracing::warn!(object = %key, "cannot mirror its status: {error}");
                self.queue.push_after(key.clone(), RETRY.cap);
            }
            _ => {}
        };
        let finish_deletion = async |key: &Key| {
            if let Err(error) = self.finish_deletion(key).await {
                tracing::debug!(object = %key, "will try again to let it go: {error}");
                self.leaving.push_after(key.clone(), RETRY.after(3));
            }
        };
        tokio::select! {
            never = self.engine.run() => never,
            never = self.dispatch() => never,
            never = self.queue.work(READS_AT_ONCE, reconcile) => never,
            never = self.leaving.work(READS_AT_ONCE, finish_deletion) => never,
        }
    }

    async fn dispatch(&self) -> ! {
        let (member_changes, touched) = &mut *self.inbox.lock().await;
        loop {
            tokio::select! {
                Some(change) = member_changes.recv() => match change.key() {
                    Some(key) => self.queue.push(key.clone()),
                    None => self.requeue(None),
                },
                Some(mirror) = touched.recv() => {
                    let source = self.placed.lock().source_of.get(&mirror).cloned();
                    source.into_iter().for_each(|source| self.queue.push(source));
                    if mirror::lingers(&mirror) && self.standing_mirror(&mirror).is_none() {
                        self.leaving.push(mirror);
                    }
                }
            }
        }
    }

    /// Tells the engine what is desired for this source, if that can be known.
    fn desire(&self, key: &Key) -> Option<(Arc<Live>, Arc<Object>)> {
        let (context, watched) = (
            &self.sources.context,
            self.sources.sources.get(&key.kind())?,
        );
        (context.is_mapped() && watched.reflector.check().is_ok()).then_some(())?;
        let wanted = watched.reflector.get(key).and_then(|source| {
            let object = source.value();
            let mirror = mirror::make(
                &context.id,
                &object,
                &self.sources.hub_name(&source, &object)?,
            );
            Some((
                source,
                Arc::new(
                    mirror
                        .inspect_err(
                            |error| tracing::warn!(object = %key, "cannot be mirrored: {error}"),
                        )
                        .ok()?,
                ),
            ))
        });
        let mut placed = self.placed.lock();
        if let Some(old) =
            placed.mirror_of.remove(key).filter(|old| wanted.as_ref().is_none_or(|(_, mirror)| mirror.key != *old))
            // When the Namespace moves, a source of the same name there may have taken the mirror over already.
            && placed.source_of.get(&old) == Some(key)
        {
            placed.source_of.remove(&old);
            self.engine.remove(&old);
        }
        let (source, mirror) = wanted?;
        placed.mirror_of.insert(key.clone(), mirror.key.clone());
        placed.source_of.insert(mirror.key.clone(), key.clone());
        self.engine.upsert(mirror.clone());
        Some((source, mirror))
    }

    /// The status is compared afresh each time, so a crash after the object's own write loses nothing.
    async fn reconcile(&self, key: &Key) -> Result<(), ApiError> {
        let Some(watched) = self.sources.sources.get(&key.kind()) else {
            return Ok(());
        };
        let Some((source, mirror)) = self.desire(key) else {
            return Ok(());
        };
        let Some(live) = self.standing_mirror(&mirror.key) else {
            return Ok(());
        };
        let (hub, api) = (&self.sources.context.clusters.hub, &watched.synced.hub);
        let written = copy_status(
            hub,
            api,
            &source.value(),
            &live,
            live.digest == Some(mirror.digest),
        )
        .await?;
        written
            .into_iter()
            .for_each(|written| drop(self.engine.cache().note(api, &live.key, written)));
        Ok(())
    }

    fn standing_mirror(&self, key: &Key) -> Option<Arc<Live>> {
        match self.engine.cache().get(key) {
            Seen::Present(live) if self.engine.owner().owns(&live) && !live.terminating => {
                Some(live)
            }
            _ => None,
        }
    }

    /// Finishes a mirror's deletion. It is read afresh, as the engine forgets what it has deleted.
    async fn finish_deletion(&self, key: &Key) -> Result<(), ApiError> {
        let Some(watched) = self.sources.sources.get(&key.kind()) else {
            return Ok(());
        };
        let (hub, api) = (&self.sources.context.clusters.hub, &watched.synced.hub);
        let Some(object) = hub.get(api, key).await? else {
            return Ok(());
        };
        let live = Live::new(&api.kind, &object);
        if !live.terminating || !self.engine.owner().owns(&live) {
            return Ok(());
        }
        let finalizers = [
            "kubernetes.io/pv-protection",
            "kubernetes.io/pvc-protection",
        ];
        if let Some(name) = finalizers
            .into_iter()
            .find(|name| has_finalizer(&object, name))
        {
            set_finalizer(hub, api, key, &object, name, false).await?;
        } else if object["metadata"]["deletionGracePeriodSeconds"]
            .as_u64()
            .is_some_and(|seconds| seconds > 0)
        {
            hub.delete(api, &live, Propagation::Immediate).await?;
        }
        Ok(())
    }
}

impl Sources {
    /// The hub Namespace that this object of the member belongs to, if it travels up at all.
    fn hub_name(&self, source: &Live, object: &serde_json::Value) -> Option<String> {
        let (home, namespace_map) = (
            mirror::home(source, object)?,
            self.context.namespace_map.lock(),
        );
        let hub_name = namespace_map.hub_name(home)?;
        (namespace_map.place(hub_name)?.usable() == Some(home)).then(|| hub_name.into())
    }

    async fn action(&self, api: &Api, mirror: &Live) -> Result<PruneAction, ApiError> {
        let context = &self.context;
        let Some(rule) = context
            .target
            .spec
            .upsync
            .iter()
            .find(|rule| rule.resource == api.resource())
        else {
            return Ok(PruneAction::Release);
        };
        let Some(watched) = self.sources.get(&api.kind) else {
            return Ok(Hold::Wanted("its resource is not syncing").into());
        };
        if mirror::is_of_another_hub(&context.id, &mirror.value()) {
            return Ok(Hold::Wanted("it was mirrored under another --hub-id").into());
        }
        watched.reflector.check()?;
        let home = mirror.key.namespace().map(|hub_name| {
            context
                .namespace_map
                .lock()
                .member_name_or_expected(hub_name)
        });
        let Some(object) = context
            .clusters
            .member
            .get(
                &watched.synced.member,
                &mirror.key.in_namespace(home.as_deref()),
            )
            .await?
        else {
            return Ok(PruneAction::Delete);
        };
        let labels = Deserialize::deserialize(&object["metadata"]["labels"]).unwrap_or_default();
        let matches = rule
            .selector
            .as_ref()
            .and_then(|found| selector::parse(found).ok())
            .is_none_or(|found| found.matches(&labels));
        let source = Live::new(&api.kind, &object);
        Ok(match mirror::home(&source, &object) {
            Some(home) if matches && self.confirm_mapped(home).await? => {
                Hold::Wanted("the member still has its source").into()
            }
            _ => PruneAction::Delete,
        })
    }

    /// A volume outlives the Namespace of its claim, so that Namespace is read too.
    async fn confirm_mapped(&self, home: &str) -> Result<bool, ApiError> {
        let Some(hub_name) = self
            .context
            .namespace_map
            .lock()
            .hub_name(home)
            .map(String::from)
        else {
            return Ok(false);
        };
        let namespace = self
            .context
            .clusters
            .member
            .get(&namespaces(), &namespace_key(home))
            .await?;
        let is_there =
            namespace.is_some_and(|namespace| namespace["metadata"]["deletionTimestamp"].is_null());
        Ok(is_there && self.context.confirm_selected(&hub_name).await?)
    }

    /// Between two probes, an empty cluster at the member's address would look like one whose sources have all gone.
    async fn confirm_member(&self) -> Result<(), ApiError> {
        let id = cluster_id(&self.context.clusters.member).await?;
        let pinned = self
            .context
            .hub
            .target(self.context.target.name())
            .and_then(|now| now.status.member_id.clone());
        (pinned == Some(id))
            .then_some(())
            .ok_or_else(|| ApiError::new(Cause::Conflict, "the member is another cluster"))
    }
}

impl PruneVerifier for Sources {
    fn verify<'a>(&'a self, orphans: &'a [PruneCandidate]) -> LocalBoxFuture<'a, Vec<PruneAction>> {
        let verify = async move {
            let actions = self
                .context
                .verify(orphans, async |api: &Api, mirror: &Live| {
                    self.action(api, mirror).await
                })
                .await;
            match self.confirm_member().await {
                Ok(()) => actions,
                Err(error) => vec![Hold::Unconfirmed(error.into()).into(); orphans.len()],
            }
        };
        verify.boxed_local()
    }
}
