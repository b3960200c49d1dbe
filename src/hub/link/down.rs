//! Spec flows down: each hub object becomes a desired copy for the member's engine.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::{
    ground::{Ground, Lane},
    routes::Route,
    verifier::CopyVerifier,
};
use crate::{
    cluster::{ApiError, Cause, Change, Detail, Reflector},
    hub::{
        RETRY,
        api::{self, DeletionPolicy, Guard, Member, MemberState, SyncStatus},
        has_finalizer, namespace_key, namespaces,
        rules::{atlas::Place, copy},
        set_finalizer,
    },
    object::{Key, Kind, Live, Object},
    plan::{Allow, Policy, State},
    queue::Queue,
    reconcile::Engine,
};

pub type Lanes = Arc<HashMap<Kind, Lane>>;

pub struct Down {
    pub(super) ground: Arc<Ground>,
    pub(super) engine: Engine,
    pub(super) statuses: Arc<Reflector>,
    lanes: Lanes,
    verifier: Arc<CopyVerifier>,
    /// Of hub objects, Namespaces among them.
    queue: Queue<Key>,
    /// By the key of the hub object.
    placed: Mutex<BTreeMap<Key, Placed>>,
    inbox: tokio::sync::Mutex<(UnboundedReceiver<Change>, UnboundedReceiver<Key>)>,
}

/// A copy that is desired, and the state of the hub object that it was made from.
struct Placed {
    copy: Arc<Object>,
    source: Weak<Live>,
}

/// What should become of one hub object on this member.
pub(super) enum Intent {
    /// It is gone, going, or not for this member.
    Withdraw,
    /// It is for this member but cannot be sent. An earlier copy stays as it is.
    Blocked(Member),
    /// It needs our finalizer before its copy may exist.
    Finalize,
    Send(Arc<Object>),
}

impl Down {
    pub fn new(ground: &Arc<Ground>, routes: &[Route]) -> Self {
        let ((on_hub, hub_changes), (on_member, touched)) =
            (unbounded_channel(), unbounded_channel());
        let lane = |route: &Route| {
            (
                route.hub.kind.clone(),
                Lane {
                    route: route.clone(),
                    reflector: ground.hub.watches.of(&route.hub, &on_hub),
                },
            )
        };
        let lanes: Lanes = Arc::new(routes.iter().map(lane).collect());
        let verifier = Arc::new(CopyVerifier::new(ground.clone(), lanes.clone()));

        let detail = |route: &Route| {
            if route.collect_status || route.copy_status {
                Detail::Whole
            } else {
                Detail::Metadata
            }
        };
        let kinds = routes
            .iter()
            .map(|route| (route.member.clone(), detail(route)))
            .chain([(namespaces(), Detail::Metadata)]);
        let lifted = |guard| ground.target.spec.allow_prune.contains(&guard);
        // One tenant's invalid object must not hold up another's deletion.
        let allow = Allow {
            many: lifted(Guard::Many),
            data: lifted(Guard::Data),
            failed: true,
        };
        let (owner, policy) = (
            ground.id.copies(&ground.hub.options.namespace),
            Policy {
                allow,
                never_adopt: true,
                ..Policy::default()
            },
        );
        Self {
            engine: Engine::new(
                ground.ends.member.clone(),
                ground.engine_config(owner, policy, kinds.collect(), verifier.clone(), on_member),
            ),
            statuses: ground.hub.watches.of(&api::statuses(), &on_hub),
            ground: ground.clone(),
            lanes,
            verifier,
            queue: Queue::default(),
            placed: Mutex::default(),
            inbox: (hub_changes, touched).into(),
        }
    }

    pub fn reflectors(&self) -> impl Iterator<Item = &Reflector> {
        self.lanes
            .values()
            .map(|lane| &*lane.reflector)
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
        let atlas = self.ground.atlas.lock();
        for hub_name in atlas.selected() {
            if let Some(Place::Taken(name)) = atlas.place(hub_name) {
                problems.push(atlas.conflict(hub_name, &name));
            }
        }
        problems
            .iter()
            .map(|line| super::entry::in_hub_terms(line))
            .collect()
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
                .ground
                .atlas
                .lock()
                .selected()
                .map(|name| namespace_key(name))
                .collect(),
        };
        keys.extend(placed(&namespaces().kind));
        for (kind, lane) in self.lanes.iter() {
            keys.extend(
                lane.reflector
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
        let name = self.ground.target.name();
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
            never = self.queue.work(self.ground.ends.hub.concurrency().div_ceil(2), reconcile) => never,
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
                        let is_mapped = key.namespace().is_some_and(|name| self.ground.atlas.lock().place(name).is_some());
                        self.statuses.get(&key).filter(|_| is_mapped).and_then(|live| Some(SyncStatus::read(&live)?.source_key(&key)))
                    }
                    // The copy must not wait in the queue behind status reports.
                    change => change.key().cloned().inspect(|key| drop(self.desire(key))),
                },
                Some(copy) = touched.recv() => {
                    let atlas = self.ground.atlas.lock();
                    copy.namespace().and_then(|name| atlas.hub_name(name)).map(|name| copy.in_namespace(Some(name)))
                }
            };
            key.into_iter().for_each(|key| self.queue.push(key));
        }
    }

    /// Tells the engine what is desired for this hub object. `None` while that cannot be known.
    fn desire(&self, key: &Key) -> Option<(Intent, Option<Arc<Live>>)> {
        if !self.ground.is_mapped() {
            return None;
        }
        let (intent, source) = match self.lanes.get(&key.kind()) {
            None if key.namespace().is_none() => (self.intend_namespace(key.name()), None),
            None => return None,
            Some(lane) => {
                lane.reflector.check().ok()?;
                let source = lane.reflector.get(key);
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
                let placed = Placed {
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
        let rules = &self.ground.target.spec.resources;
        let is_binding = !rules.is_empty() && rules.iter().all(|rule| rule.import_crd);
        let is_used = || {
            self.lanes
                .values()
                .any(|lane| !lane.reflector.within(Some(hub_name)).is_empty())
        };
        let place = self.ground.atlas.lock().place(hub_name);
        if place.is_some() {
            self.verifier.cancel_cleanup(hub_name);
        }
        match place {
            Some(Place::Awaited(_)) if is_binding && !is_used() => Intent::Withdraw,
            Some(Place::Ours(name) | Place::Awaited(name)) => {
                copy::namespace(&self.ground.id, hub_name, &name)
                    .map_or(Intent::Withdraw, |namespace| Intent::Send(namespace.into()))
            }
            _ => Intent::Withdraw,
        }
    }

    fn intend(&self, source: &Arc<Live>) -> Intent {
        let (target, hub_name) = (
            &self.ground.target,
            source.key.namespace().unwrap_or_default(),
        );
        let Some(place) = self.ground.atlas.lock().place(hub_name) else {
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
            Place::Ours(name) | Place::Lent(name) => name,
            Place::Taken(name) => {
                return Intent::Blocked(
                    MemberState::Conflict
                        .because(&self.ground.atlas.lock().conflict(hub_name, name)),
                );
            }
            Place::Awaited(_) => {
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
        self.ground.target.deletion_policy() == DeletionPolicy::Wait
    }

    async fn reconcile(&self, key: &Key) -> Result<(), ApiError> {
        let Some(lane) = self.lanes.get(&key.kind()) else {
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
                self.finalize(lane, &source, &source.value(), true).await?;
                self.desire(key);
                Ok(())
            }
            Intent::Blocked(entry) => self.report(lane, &source, Some(entry)).await,
            Intent::Send(copy) => self.report_copy(lane, &source, &copy).await,
            Intent::Withdraw => self.finalize_source(lane, &source).await,
        }
    }

    /// Keeps our finalizer on a hub object for as long as its copy exists.
    async fn finalize_source(&self, lane: &Lane, source: &Live) -> Result<(), ApiError> {
        let (finalizer, json) = (
            self.ground.target.finalizer(),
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
        let home = source
            .key
            .namespace()
            .and_then(|name| self.ground.atlas.lock().member_name(name).map(String::from));
        if let Some(key) = home
            .map(|home| source.key.in_namespace(Some(&home)))
            .filter(|_| self.waits())
            && let Some(copy) = self.engine.find_ours(&lane.route.member, &key).await?
        {
            // The watch cannot tell of a copy that has lost its labels.
            self.queue.push_after(source.key.clone(), RETRY.cap);
            let Some(why) = self.why_it_stays(&copy) else {
                return Ok(());
            };
            let entry = Member {
                namespace: key.namespace().map(Into::into),
                ..MemberState::Deleting.because(&why)
            };
            return self.write_entry(&source.key, Some((source, entry))).await;
        }
        self.write_entry(&source.key, None).await?;
        self.finalize(lane, source, &object, false).await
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
        outcome
            .explanation()
            .map(|why| super::entry::in_hub_terms(&why))
    }

    async fn finalize(
        &self,
        lane: &Lane,
        source: &Live,
        object: &Value,
        present: bool,
    ) -> Result<(), ApiError> {
        let (ground, api) = (&self.ground, &lane.route.hub);
        match set_finalizer(
            &ground.ends.hub,
            api,
            &source.key,
            object,
            &ground.target.finalizer(),
            present,
        )
        .await
        {
            Ok(written) => ground.hub.watches.note(api, written),
            Err(error) if error.cause == Cause::NotFound => {}
            Err(error) if present && !error.is_transient() => {
                let entry = MemberState::Failed
                    .because(&format!("cannot add the finalizer on the hub: {error}"));
                return self.report(lane, source, Some(entry)).await.and(Err(error));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
