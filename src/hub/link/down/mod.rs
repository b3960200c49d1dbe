//! The mapping from hub objects to their copies on the member.

mod finalizer;
pub(super) mod first_copies;
pub(super) mod namespace;
pub(super) mod prune;
pub(super) mod resolver;
pub(super) mod status;

use std::{sync::Arc, time::Duration};

use tokio::sync::mpsc::unbounded_channel;

use self::{
    first_copies::CopyProgress, prune::CopyPruneRule, resolver::Resolver, status::CopyReporter,
};
use super::{
    context::LinkContext,
    replicator::{Mapping, Replicator},
    resource::{SyncedResource, WatchedResource, watch_each},
};
use crate::{
    cluster::{ApiError, Cause, Change, Reflector},
    hub::{
        api::{self, MemberEntry, MemberState},
        options::RETRY,
        requests::{has_finalizer, namespace_key},
        rules::{copy, dns, namespace_map::MemberNamespace},
        scoped_watch::ScopedWatch,
    },
    object::{Key, Live, Object, apis},
    plan::{SetKind, State},
};

/// The hub-to-member direction. Its sources are the hub's objects and Namespaces.
pub struct Down {
    replicator: Replicator,
    reporter: CopyReporter,
    pub resolver: Option<Arc<Resolver>>,
}

/// What should happen on this member for one hub object.
enum Intent {
    /// The object is deleted, terminating, or not selected.
    Withdraw,
    /// The object is selected but cannot be sent. An earlier copy stays as it is.
    Blocked(MemberEntry),
    /// The object needs our finalizer before its copy may exist.
    AddFinalizer,
    Send(Arc<Object>),
}

impl Mapping for Down {
    fn replicator(&self) -> &Replicator {
        &self.replicator
    }

    fn sources(&self, hub_namespace: Option<&str>) -> Vec<Key> {
        let mut keys: Vec<_> = match hub_namespace {
            Some(name) => vec![namespace_key(name)],
            None => {
                let map = self.context().namespace_map.lock();
                map.selected().map(|name| namespace_key(name)).collect()
            }
        };
        let index = self.replicator.index();
        keys.extend(index.sources_in(Key::span(&apis::namespaces().kind, hub_namespace)));
        for WatchedResource { synced, watch } in self.replicator.resources() {
            keys.extend(watch.keys_within(hub_namespace));
            keys.extend(index.sources_in(Key::span(&synced.hub.kind, hub_namespace)));
        }
        let statuses = self.reporter.statuses.within(hub_namespace);
        keys.extend(
            statuses
                .iter()
                .filter_map(|status| self.reporter.reported_source(status)),
        );
        keys
    }

    fn desire(&self, source: &Key) {
        if source.namespace().is_none() {
            namespace::desire(&self.replicator, source);
        } else {
            self.desire_copy(source);
        }
    }

    fn on_source_change(&self, change: &Change) -> Option<Key> {
        let key = change.key()?;
        if key.kind() != api::statuses().kind {
            // Desire the copy now, so that its write does not wait in the queue behind status reports.
            self.desire(key);
            return Some(key.clone());
        }
        match change {
            Change::Gone(status) => self.reporter.reported_source(status),
            // The change may have removed our entry, so the source is reconciled even without one.
            _ => self.reporter.selected_source(key),
        }
    }

    fn on_replica_change(&self, copy: Key) -> Option<Key> {
        // Map the name, because the index has no entry for a copy that is being deleted.
        let map = self.context().namespace_map.lock();
        let hub_name = map.hub_name(copy.namespace()?)?;
        Some(copy.in_namespace(Some(hub_name)))
    }

    async fn reconcile(&self, source: &Key) -> Option<Duration> {
        match self.try_reconcile(source).await.err()? {
            // The write that caused the conflict arrives as a watch event, which requeues the source.
            error if error.cause == Cause::Conflict => None,
            error => {
                tracing::debug!(object = %source, "will try again: {error}");
                Some(RETRY.after(3))
            }
        }
    }
}

impl Down {
    pub fn new(
        context: &Arc<LinkContext>,
        resources: &[SyncedResource],
        resolver: Option<Arc<Resolver>>,
    ) -> Self {
        let (on_hub, changes) = unbounded_channel();
        let watched = watch_each(resources, |it| ScopedWatch::in_namespaces(&it.hub, &on_hub));
        let rule = CopyPruneRule {
            context: context.clone(),
            resources: watched.clone(),
        };
        Self {
            replicator: Replicator::new(
                context,
                watched,
                changes,
                SetKind::Copies,
                resources,
                rule,
            ),
            reporter: CopyReporter::new(context, &on_hub),
            resolver,
        }
    }

    pub async fn run(&self) -> ! {
        let workers = self.context().on_hub.concurrency().div_ceil(2);
        self.replicator.run(self, workers).await
    }

    pub fn reflectors(&self) -> impl Iterator<Item = Arc<Reflector>> {
        self.replicator
            .reflectors()
            .chain(self.reporter.statuses.reflectors())
    }

    /// Makes the watches on the hub follow the selection of one Namespace, or of all.
    pub fn follow_selection(&self, hub_namespace: Option<&str>) {
        let map = self.context().namespace_map.lock();
        let is_in_question = |name: &str| hub_namespace.is_none_or(|changed| changed == name);
        let watches = self.replicator.resources().map(|resource| &resource.watch);
        for watch in watches.chain([&self.reporter.statuses]) {
            watch.retain(|name| !is_in_question(name) || map.member_namespace(name).is_some());
            for name in map.selected().filter(|name| is_in_question(name)) {
                watch.add(&self.context().hub.watches, name);
            }
        }
    }

    /// The problems that may have no SyncStatus to show them: Namespaces, and held deletions.
    pub fn problems(&self) -> Vec<String> {
        let lacks_status = |key: &Key, state| key.namespace().is_none() || state == State::Held;
        let mut problems = self.replicator.writer.problems(lacks_status);
        problems.extend(namespace::problems(self.context()));
        problems
    }

    pub fn progress(&self, key: &Key) -> CopyProgress {
        let awaited = |why: &str| CopyProgress::Awaited(why.into());
        if self.replicator.resource(key).is_none() {
            return CopyProgress::NotDue;
        }
        let Some(source) = self.replicator.cached_source(key) else {
            return awaited("the hub cannot be watched");
        };
        match self.intent(source.as_ref()) {
            Intent::Blocked(entry) if entry.state == MemberState::Pending => {
                awaited(&entry.message)
            }
            Intent::Withdraw | Intent::Blocked(_) => CopyProgress::NotDue,
            Intent::AddFinalizer => awaited("its finalizer has yet to be added"),
            Intent::Send(copy) => self.replicator.writer.progress(&copy),
        }
    }

    fn context(&self) -> &LinkContext {
        &self.replicator.context
    }

    /// Returns the intent, and the source if it exists. `None` while the caches cannot tell.
    fn desire_copy(&self, key: &Key) -> Option<(Intent, Option<Arc<Live>>)> {
        let source = self.replicator.cached_source(key)?;
        let intent = self.intent(source.as_ref());
        let copy = match &intent {
            Intent::Send(copy) => Some(copy.clone()),
            _ => None,
        };
        self.replicator.set_replica(key, source.as_ref(), copy);
        let is_waiting = matches!(intent, Intent::Blocked(_) | Intent::AddFinalizer);
        self.replicator.index().set_waiting(key, is_waiting);
        Some((intent, source))
    }

    fn intent(&self, source: Option<&Arc<Live>>) -> Intent {
        let target = &self.context().target;
        let hub_name = source.and_then(|it| it.key.namespace()).unwrap_or_default();
        let place = self
            .context()
            .namespace_map
            .lock()
            .member_namespace(hub_name);
        let Some((source, place)) = source.zip(place) else {
            return Intent::Withdraw;
        };
        if let Some(copy) = self.replicator.index().made_from(source)
            && copy.key.namespace() == place.usable()
        {
            return Intent::Send(copy);
        }
        let object = source.value();
        if source.terminating || !copy::is_selected(target, source, &object) {
            return Intent::Withdraw;
        }
        let pending = |why| Intent::Blocked(MemberState::Pending.because(why));
        let namespace = match &place {
            MemberNamespace::Owned(name) | MemberNamespace::Lent(name) => name,
            MemberNamespace::Foreign(name) => {
                let conflict = self.context().namespace_map.lock().conflict(hub_name, name);
                return Intent::Blocked(MemberState::Conflict.because(&conflict));
            }
            MemberNamespace::Pending(_) => {
                self.replicator.queue.push(namespace_key(hub_name));
                return pending("its Namespace on the member is not ready");
            }
        };
        let lacks_finalizer =
            target.waits_for_copies() && !has_finalizer(&object, &target.finalizer());
        let mut copy = match copy::make(target.name(), &object, namespace) {
            Err(entry) => return Intent::Blocked(entry),
            Ok(_) if lacks_finalizer => return Intent::AddFinalizer,
            Ok(copy) => copy::without_default_class(copy, source, &object),
        };
        let resource = self.replicator.resource(&source.key);
        copy.directives.recreate =
            resource.is_some_and(|it| copy::may_recreate(target, &it.synced.hub.resource()));
        dns::keep_as_created(&mut copy);
        let pointed = match &self.resolver {
            Some(resolver) => resolver.point(copy),
            None => Some(copy),
        };
        match pointed {
            Some(copy) => Intent::Send(copy.into()),
            None => pending("the DNS resolver is not ready"),
        }
    }

    async fn try_reconcile(&self, key: &Key) -> Result<(), ApiError> {
        if key.namespace().is_none() {
            namespace::desire(&self.replicator, key);
            return namespace::tighten_pod_security(self.context(), key.name()).await;
        }
        match self.replicator.resource(key) {
            Some(resource) => self.reconcile_copy(&resource.synced, key).await,
            None => self.reconcile_unsynced(key).await,
        }
    }

    async fn reconcile_copy(&self, resource: &SyncedResource, key: &Key) -> Result<(), ApiError> {
        let Some((intent, source)) = self.desire_copy(key) else {
            return Ok(());
        };
        let Some(source) = source else {
            return self.reporter.remove_entry(key).await;
        };
        match intent {
            Intent::AddFinalizer => {
                self.add_finalizer(resource, &source).await?;
                self.desire_copy(key);
                Ok(())
            }
            Intent::Blocked(entry) => self.reporter.report(resource, &source, entry).await,
            Intent::Send(copy) => match self.replicator.writer.copy_state(&copy) {
                Some(state) => {
                    self.reporter
                        .report_copy(resource, &source, &copy, state)
                        .await
                }
                // The stored entry stays until there is something newer to report.
                None => Ok(()),
            },
            Intent::Withdraw => self.remove_finalizer(resource, &source).await,
        }
    }

    /// Removes our entry for a source whose resource has left the target's spec. The entry stays
    /// if the spec still names the resource, which is then only blocked.
    async fn reconcile_unsynced(&self, source: &Key) -> Result<(), ApiError> {
        if !self.reporter.has_entry(source) {
            return Ok(());
        }
        let writer = &self.replicator.writer;
        let resource = writer.resource_name(&source.kind());
        if resource.is_some_and(|resource| self.context().target.rule(&resource).is_some()) {
            return Ok(());
        }
        if !writer.is_first_run_done() {
            // The member's kinds are not known yet.
            self.replicator
                .queue
                .push_after(source.clone(), RETRY.after(3));
            return Ok(());
        }
        self.reporter.remove_entry(source).await
    }
}
