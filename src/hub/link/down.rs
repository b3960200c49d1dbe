//! Spec flows down: each hub object becomes a desired copy for the member's engine.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::{
    context::{LinkContext, WatchedResource},
    engine_access::EngineAccess,
    negotiator::SyncedResource,
    verifier::CopyVerifier,
};
use crate::{
    cluster::{ApiError, Cause, Change, Detail, Reflector},
    hub::{
        RETRY,
        api::{self, AllowPrune, DeletionPolicy, MemberEntry, MemberState, SyncStatus},
        has_finalizer, namespace_key, namespaces,
        rules::{copy, namespace_map::MemberNamespace},
        set_finalizer,
    },
    object::{Key, Kind, Live, Object},
    plan::{Allow, Policy, State, Wording},
    queue::Queue,
    reconcile::Engine,
};

pub type WatchedResources = Arc<HashMap<Kind, WatchedResource>>;

pub struct Down {
    pub(super) context: Arc<LinkContext>,
    pub(super) engine: Engine,
    pub(super) statuses: Arc<Reflector>,
    sources: WatchedResources,
    verifier: Arc<CopyVerifier>,
    /// Of hub objects, Namespaces among them.
    queue: Queue<Key>,
    /// By the key of the hub object.
    placed: Mutex<BTreeMap<Key, DesiredCopy>>,
    inbox: tokio::sync::Mutex<(UnboundedReceiver<Change>, UnboundedReceiver<Key>)>,
}

/// A copy that is desired, and the state of the hub object that it was made from.
struct DesiredCopy {
    copy: Arc<Object>,
    source: Weak<Live>,
}

/// What should become of one hub object on this member.
pub(super) enum Intent {
    /// It is gone, going, or not for this member.
    Withdraw,
    /// It is for this member but cannot be sent. An earlier copy stays as it is.
    Blocked(MemberEntry),
    /// It needs our finalizer before its copy may exist.
    Finalize,
    Send(Arc<Object>),
}

impl Down {
    pub fn new(context: &Arc<LinkContext>, resources: &[SyncedResource]) -> Self {
        let ((on_hub, hub_changes), (on_member, touched)) =
            (unbounded_channel(), unbounded_channel());
        let watched = |synced: &SyncedResource| {
            (
                synced.hub.kind.clone(),
                WatchedResource {
                    synced: synced.clone(),
                    reflector: context.hub.watches.of(&synced.hub, &on_hub),
                },
            )
        };
        let sources: WatchedResources = Arc::new(resources.iter().map(watched).collect());
        let verifier = Arc::new(CopyVerifier::new(context.clone(), sources.clone()));

        let detail = |synced: &SyncedResource| {
            if synced.collect_status || synced.copy_status {
                Detail::Whole
            } else {
                Detail::Metadata
            }
        };
        let kinds = resources
            .iter()
            .map(|synced| (synced.member.clone(), detail(synced)))
            .chain([(namespaces(), Detail::Metadata)]);
        let lifted = |guard| context.target.spec.allow_prune.contains(&guard);
        // One tenant's invalid object must not hold up another's deletion.
        let allow = Allow {
            many: lifted(AllowPrune::Many),
            data: lifted(AllowPrune::Data),
            failed: true,
        };
        let (owner, policy) = (
            context.id.copies(&context.hub.options.namespace),
            Policy {
                allow,
                never_adopt: true,
                ..Policy::default()
            },
        );
        Self {
            engine: Engine::new(
                context.clusters.member.clone(),
                context.engine_config(owner, policy, kinds.collect(), verifier.clone(), on_member),
            ),
            statuses: context.hub.watches.of(&api::statuses(), &on_hub),
            context: context.clone(),
            sources,
            verifier,
            queue: Queue::default(),
            placed: Mutex::default(),
            inbox: (hub_changes, touched).into(),
        }
    }

    pub fn reflectors(&self) -> impl Iterator<Item = &Reflector> {
        self.sources
            .values()
            .map(|watched| &*watched.reflector)
            .chain([&*self.statuses])
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// What no SyncStatus may be there to show: trouble with Namespaces, and deletions that are held.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = self
            .engine
            .troubles(|key, state| key.namespace().is_none() || state == State::Held);
        let namespace_map = self.context.namespace_map.lock();
        for hub_name in namespace_map.selected() {
            if let Some(MemberNamespace::Foreign(name)) = namespace_map.place(hub_name) {
                problems.push(namespace_map.conflict(hub_name, &name));
            }
        }
        problems
    }

    /// Looks again at one hub Namespace and all in it, or at everything.
    pub fn requeue(&self, namespace: Option<&str>) {
        self.keys(namespace)
            .into_iter()
            .for_each(|key| self.queue.push(key));
    }

    fn keys(&self, namespace: Option<&str>) -> Vec<Key> {
        let placed = |kind: &Kind| {
            Vec::from_iter(
                self.placed
                    .lock()
                    .range(Key::span(kind, namespace))
                    .map(|(key, _)| key.clone()),
            )
        };
        let mut keys: Vec<_> = match namespace {
            Some(name) => vec![namespace_key(name)],
            None => self
                .context
                .namespace_map
                .lock()
                .selected()
                .map(|name| namespace_key(name))
                .collect(),
        };
        keys.extend(placed(&namespaces().kind));
        for (kind, watched) in self.sources.iter() {
            keys.extend(
                watched
                    .reflector
                    .within(namespace)
                    .iter()
                    .map(|live| live.key.clone()),
            );
            keys.extend(placed(kind));
        }
        keys.extend(
            self.statuses
                .within(namespace)
                .iter()
                .filter_map(|live| self.source_of(live)),
        );
        keys
    }

    /// The source of a SyncStatus that has an entry of ours.
    fn source_of(&self, live: &Live) -> Option<Key> {
        let name = self.context.target.name();
        let status = SyncStatus::read(live).filter(|status| status.members.contains_key(name))?;
        Some(status.source_key(&live.key))
    }

    pub async fn run(&self) -> ! {
        // The first pass must see all that is desired, or it would take the rest for orphans.
        for key in self.keys(None) {
            self.desire(&key);
            self.queue.push(key);
            tokio::task::coop::consume_budget().await;
        }
        let reconcile = async |key: &Key| match self.reconcile(key).await {
            // The change that got in our way brings us back.
            Err(error) if error.cause != Cause::Conflict => {
                tracing::debug!(object = %key, "will try again: {error}");
                self.queue.push_after(key.clone(), RETRY.after(3));
            }
            _ => {}
        };
        tokio::select! {
            never = self.engine.run() => never,
            never = self.dispatch() => never,
            never = self.queue.work(self.context.clusters.hub.concurrency().div_ceil(2), reconcile) => never,
        }
    }

    async fn dispatch(&self) -> ! {
        let (hub_changes, touched) = &mut *self.inbox.lock().await;
        loop {
            let key = tokio::select! {
                Some(change) = hub_changes.recv() => match change {
                    Change::State => {
                        self.requeue(None);
                        None
                    }
                    Change::Gone(last) if last.key.kind() == api::statuses().kind => self.source_of(&last),
                    // Someone may have removed our entry, so the source is found whether or not it is there.
                    Change::Object(key) if key.kind() == api::statuses().kind => {
                        let is_mapped = key.namespace().is_some_and(|name| self.context.namespace_map.lock().place(name).is_some());
                        self.statuses.get(&key).filter(|_| is_mapped).and_then(|live| Some(SyncStatus::read(&live)?.source_key(&key)))
                    }
                    // The copy must not wait in the queue behind status reports.
                    change => change.key().cloned().inspect(|key| drop(self.desire(key))),
                },
                Some(copy) = touched.recv() => {
                    let namespace_map = self.context.namespace_map.lock();
                    copy.namespace().and_then(|name| namespace_map.hub_name(name)).map(|name| copy.in_namespace(Some(name)))
                }
            };
            key.into_iter().for_each(|key| self.queue.push(key));
        }
    }

    /// Tells the engine what is desired for this hub object. `None` while that cannot be known.
    fn desire(&self, key: &Key) -> Option<(Intent, Option<Arc<Live>>)> {
        if !self.context.is_mapped() {
            return None;
        }
        let (intent, source) = match self.sources.get(&key.kind()) {
            None if key.namespace().is_none() => (self.intend_namespace(key.name()), None),
            None => return None,
            Some(watched) => {
                watched.reflector.check().ok()?;
                let source = watched.reflector.get(key);
                (
                    source
                        .as_ref()
                        .map_or(Intent::Withdraw, |source| self.intend(source)),
                    source,
                )
            }
        };
        let old = match &intent {
            Intent::Send(copy) => {
                let source = source.as_ref().map_or_else(Weak::new, Arc::downgrade);
                let placed = DesiredCopy {
                    copy: self.engine.upsert(copy.clone()),
                    source,
                };
                self.placed
                    .lock()
                    .insert(key.clone(), placed)
                    .filter(|old| old.copy.key != copy.key)
            }
            _ => self.placed.lock().remove(key),
        };
        old.inspect(|old| self.engine.remove(&old.copy.key));
        Some((intent, source))
    }

    fn intend_namespace(&self, hub_name: &str) -> Intent {
        // A provider is not given a Namespace for each of a consumer's, only for those that use it.
        let rules = &self.context.target.spec.resources;
        let is_binding = !rules.is_empty() && rules.iter().all(|rule| rule.import_crd);
        let is_used = || {
            self.sources
                .values()
                .any(|watched| !watched.reflector.within(Some(hub_name)).is_empty())
        };
        let place = self.context.namespace_map.lock().place(hub_name);
        if place.is_some() {
            self.verifier.cancel_cleanup(hub_name);
        }
        match place {
            Some(MemberNamespace::Pending(_)) if is_binding && !is_used() => Intent::Withdraw,
            Some(MemberNamespace::Owned(name) | MemberNamespace::Pending(name)) => {
                copy::namespace(&self.context.id, hub_name, &name)
                    .map_or(Intent::Withdraw, |namespace| Intent::Send(namespace.into()))
            }
            _ => Intent::Withdraw,
        }
    }

    fn intend(&self, source: &Arc<Live>) -> Intent {
        let (target, hub_name) = (
            &self.context.target,
            source.key.namespace().unwrap_or_default(),
        );
        let Some(place) = self.context.namespace_map.lock().place(hub_name) else {
            return Intent::Withdraw;
        };
        if let Some(placed) = self.placed.lock().get(&source.key)
            && placed.source.as_ptr() == Arc::as_ptr(source)
            && placed.copy.key.namespace() == place.usable()
        {
            return Intent::Send(placed.copy.clone());
        }
        let object = source.value();
        if source.terminating || !copy::is_selected(target, source, &object) {
            return Intent::Withdraw;
        }
        let namespace = match &place {
            MemberNamespace::Owned(name) | MemberNamespace::Lent(name) => name,
            MemberNamespace::Foreign(name) => {
                return Intent::Blocked(
                    MemberState::Conflict
                        .because(&self.context.namespace_map.lock().conflict(hub_name, name)),
                );
            }
            MemberNamespace::Pending(_) => {
                self.queue.push(namespace_key(hub_name));
                return Intent::Blocked(
                    MemberState::Pending.because("its Namespace on the member is not ready"),
                );
            }
        };
        match copy::make(target.name(), &object, namespace) {
            Err(entry) => Intent::Blocked(entry),
            Ok(_) if self.waits() && !has_finalizer(&object, &target.finalizer()) => {
                Intent::Finalize
            }
            Ok(copy) => Intent::Send(copy.into()),
        }
    }

    fn waits(&self) -> bool {
        self.context.target.deletion_policy() == DeletionPolicy::Wait
    }

    async fn reconcile(&self, key: &Key) -> Result<(), ApiError> {
        let Some(watched) = self.sources.get(&key.kind()) else {
            if key.namespace().is_none() {
                self.desire(key);
                return Ok(());
            }
            return self.withdraw_if_dropped(key).await;
        };
        let Some((intent, source)) = self.desire(key) else {
            return Ok(());
        };
        let Some(source) = source else {
            return self.write_entry(key, None).await;
        };
        match intent {
            Intent::Finalize => {
                self.finalize(watched, &source, &source.value(), true)
                    .await?;
                self.desire(key);
                Ok(())
            }
            Intent::Blocked(entry) => self.report(watched, &source, Some(entry)).await,
            Intent::Send(copy) => self.report_copy(watched, &source, &copy).await,
            Intent::Withdraw => self.finalize_source(watched, &source).await,
        }
    }

    /// Keeps our finalizer on a hub object for as long as its copy exists.
    async fn finalize_source(
        &self,
        watched: &WatchedResource,
        source: &Live,
    ) -> Result<(), ApiError> {
        let (finalizer, json) = (
            self.context.target.finalizer(),
            source.json.as_deref().unwrap_or_default(),
        );
        // Most objects are another member's business, and not worth parsing.
        let object = if json.contains(&finalizer) {
            source.value()
        } else {
            Value::Null
        };
        if !has_finalizer(&object, &finalizer) {
            return self.write_entry(&source.key, None).await;
        }
        let home = source.key.namespace().and_then(|name| {
            self.context
                .namespace_map
                .lock()
                .member_name(name)
                .map(String::from)
        });
        if let Some(key) = home
            .map(|home| source.key.in_namespace(Some(&home)))
            .filter(|_| self.waits())
            && let Some(copy) = self.engine.find_ours(&watched.synced.member, &key).await?
        {
            // The watch cannot tell of a copy that has lost its labels.
            self.queue.push_after(source.key.clone(), RETRY.cap);
            let Some(why) = self.why_it_stays(&copy) else {
                return Ok(());
            };
            let entry = MemberEntry {
                namespace: key.namespace().map(Into::into),
                ..MemberState::Deleting.because(&why)
            };
            return self.write_entry(&source.key, Some((source, entry))).await;
        }
        self.write_entry(&source.key, None).await?;
        self.finalize(watched, source, &object, false).await
    }

    /// `None` while its deletion is merely under way.
    fn why_it_stays(&self, copy: &Live) -> Option<String> {
        if copy.terminating {
            return Some("the copy's finalizers have yet to run".into());
        }
        let outcome = self
            .engine
            .outcome(&copy.key)
            .filter(|outcome| !outcome.state.is_write())?;
        outcome.explanation(Wording::TargetSpec)
    }

    async fn finalize(
        &self,
        watched: &WatchedResource,
        source: &Live,
        object: &Value,
        present: bool,
    ) -> Result<(), ApiError> {
        let (context, api) = (&self.context, &watched.synced.hub);
        match set_finalizer(
            &context.clusters.hub,
            api,
            &source.key,
            object,
            &context.target.finalizer(),
            present,
        )
        .await
        {
            Ok(written) => context.hub.watches.note(api, written),
            Err(error) if error.cause == Cause::NotFound => {}
            Err(error) if present && !error.is_transient() => {
                let entry = MemberState::Failed
                    .because(&format!("cannot add the finalizer on the hub: {error}"));
                return self
                    .report(watched, source, Some(entry))
                    .await
                    .and(Err(error));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
