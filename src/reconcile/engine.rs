//! The one way in for the pod, a one-off run and the hub.

use std::{sync::Arc, time::Duration};

use tokio::sync::futures::Notified;

use super::{
    Condition, Config, Context, Mode, PassError,
    apply::applier,
    causes::Causes,
    executor::pass,
    inspector::{Inspector, namespace_problem},
    observer, readiness, reporting, scheduler, verdicts,
};
use crate::{
    cluster::{ApiError, Cache, Cluster},
    history::Chunks,
    inventory::{HistoryEntry, Owner, Record},
    object::{Api, Digest, Health, Key, Live, Object},
    plan::{
        DesiredBundle, DesiredSet, Duplicate, Narrowing, Outcome, Reason, SourceEvent, State,
        platform::Claims,
    },
    report::{Diagnoses, Problem, Report, Role},
};

/// A change to what the set should have. Whatever else is ours is an orphan.
pub enum DesiredChange {
    /// These objects are the whole set. A pass that is under way is abandoned.
    Bundle(DesiredBundle),
    /// Adds or updates one object. Its key must be the one that it has on the cluster.
    Insert(Arc<Object>),
    Remove(Key),
    /// Forgets the bundle, for `inspect`.
    Clear,
}

pub struct Engine {
    context: Box<Context>,
}

impl Engine {
    pub fn new(cluster: Cluster, config: Config) -> Self {
        let context = Box::new(Context::new(cluster, config));
        Self { context }
    }

    /// Only a whole bundle can be refused.
    pub fn desire(&self, change: DesiredChange) -> Result<(), Duplicate> {
        let context = &*self.context;
        match change {
            DesiredChange::Bundle(bundle) => {
                let is_new_revision = context.desired().hash() != Some(bundle.hash);
                context.desired.write().replace(bundle)?;
                self.restart(is_new_revision);
            }
            DesiredChange::Insert(object) => {
                let key = object.key.clone();
                if context.desired.write().insert(object) {
                    context.outcomes.forget(&key);
                    context.jobs().retain_desired();
                    match context.records().covers(&key) {
                        true => context.triggers.request_apply(key),
                        false => context.triggers.request_pass(),
                    }
                }
            }
            DesiredChange::Clear => {
                *context.desired.write() = DesiredSet::new(&context.config.owner.namespace);
            }
            DesiredChange::Remove(key) => {
                if context.desired.write().remove(&key) {
                    context.outcomes.forget(&key);
                    context.jobs().retain_desired();
                    context.triggers.request_pass();
                }
            }
        }
        Ok(())
    }

    /// Says what the sets of the platform want. Call it before a bundle of the same source is desired.
    pub fn set_claims(&self, claims: Arc<Claims>) {
        let context = &*self.context;
        context.desired.write().claims = Some(claims);
        context.desired.write().assumes_others_kinds = context.is_preview();
        let is_disputed = |_: &Key, it: &Outcome| {
            it.state == State::Conflict || matches!(it.reason.as_deref(), Some(Reason::HasMoved(_)))
        };
        if !context.outcomes.orphans().is_empty() || !self.outcomes(is_disputed).is_empty() {
            self.request_pass();
        }
    }

    /// The set's objects on the cluster. It writes nothing.
    pub async fn list_owned(&self) -> Result<Vec<Arc<Live>>, PassError> {
        pass::list_owned(&self.context).await
    }

    /// Begins the desired bundle again, with fresh timeouts, after the record's `retry`.
    pub fn retry(&self) {
        self.context.jobs().forget_unproven();
        self.restart(true);
    }

    fn restart(&self, with_hooks: bool) {
        let context = &*self.context;
        if with_hooks {
            context.outcomes.forget_hooks(&context.desired());
        }
        context.outcomes.retain_desired(&context.desired());
        context.jobs().retain_desired();
        pass::reset(context);
        context.triggers.supersede_pass();
    }

    /// Changes how far the desired bundle is trusted.
    pub fn note_source(&self, event: SourceEvent) {
        let trust = self.desired(|it| it.trust.clone().step(event.clone()));
        self.context.desired.write().trust = trust;
        let needs_pass = match event {
            SourceEvent::MayBeBehind | SourceEvent::Confirmed => true,
            SourceEvent::Settled => self.has_anything_to_prune(),
            _ => false,
        };
        if needs_pass {
            self.context.triggers.request_pass();
        }
    }

    /// The revision that keeps a stale bundle from being written.
    pub fn newer_revision(&self) -> Option<HistoryEntry> {
        self.context.records().newer_revision()
    }

    /// Whether the cache has an object of the set that is neither desired nor being deleted.
    pub fn has_orphans(&self) -> bool {
        let owned = observer::owned(&self.context);
        let desired = self.context.desired();
        owned
            .iter()
            .any(|live| !live.terminating && !desired.wants(&live.key))
    }

    /// Whether there are orphans, or the record covers more than the bundle needs.
    fn has_anything_to_prune(&self) -> bool {
        let context = &*self.context;
        let owned = observer::owned(context);
        let has_orphans = !context.outcomes.orphans().is_empty();
        let record = context.records().record().unwrap_or_default();
        let desired = context.desired();
        let tracked = context.config.always_tracked();
        let mut narrowed = record.clone();
        Narrowing::new(
            &record,
            &desired,
            &[],
            &Default::default(),
            &context.config.owner,
            &tracked,
        )
        .apply_to(&mut narrowed);
        has_orphans || narrowed != record || owned.iter().any(|live| !desired.wants(&live.key))
    }

    /// One pass. It is repeated, up to the timeout, if the server got in its way, and once if it found
    /// orphans that its plan did not name.
    pub async fn run_once(&self) -> Result<(), PassError> {
        let pass = scheduler::while_watching(&self.context, self.first_pass());
        self.until_replaced(pass).await
    }

    async fn first_pass(&self) -> Result<(), PassError> {
        let context = &*self.context;
        let sync = async || pass::sync(context).await;
        scheduler::retry_while_server_fails(context, sync).await?;
        if context.passes.history().has_unplanned_orphans {
            scheduler::retry_while_server_fails(context, sync).await?;
        }
        Ok(())
    }

    /// Retries and waits until everything is applied and ready, or cannot be, or the time is up.
    pub async fn run_until_ready(&self) -> Result<(), PassError> {
        let context = &*self.context;
        let has_gates = context.desired().is_ordered();
        if !has_gates {
            self.until_replaced(self.first_pass()).await?;
        }
        let until_ready = async {
            if has_gates {
                self.first_pass().await?;
            }
            scheduler::run_until_ready(context).await
        };
        let watching = Box::pin(scheduler::while_watching(context, until_ready));
        self.until_replaced(watching).await
    }

    /// Keeps the cluster matching the desired set for as long as this runs.
    pub async fn run(&self) -> ! {
        scheduler::run(&self.context).await
    }

    /// Removes the set. Of the bundle, only the delete hooks count. With `keep_objects`, only our marks are removed.
    pub async fn uninstall(&self, keep_objects: bool) -> Result<(), PassError> {
        let context = &*self.context;
        context.desired.write().begin_uninstall();
        let uninstall = async || pass::uninstall(context, keep_objects).await;
        let uninstall = scheduler::retry_while_server_fails(context, uninstall);
        self.until_replaced(scheduler::while_watching(context, uninstall))
            .await
    }

    /// Runs the `SyncFail` hooks if the record says that the revision has failed and they have not run.
    /// They cannot change the verdict, so an error is only logged. A new bundle ends the wait for them.
    pub async fn after_failure(&self) {
        let context = &*self.context;
        let hooks = Box::pin(pass::after_failure(context));
        let result = match context.config.mode {
            Mode::Forever => tokio::select! {
                biased;
                () = context.triggers.pass_superseded() => Ok(()),
                result = hooks => result,
            },
            _ => Box::pin(scheduler::while_watching(context, hooks)).await,
        };
        if let Err(error) = result {
            tracing::warn!("after the revision failed: {error}");
        }
    }

    pub fn request_pass(&self) {
        self.context.triggers.request_pass();
    }

    /// After a preview: whether the bundle is new, and a read-only account could not list all of the set.
    pub async fn may_hide_changes(&self) -> bool {
        let failed = self.context.cache.failed_lists();
        failed.iter().any(|(_, _, error)| error.is_rbac_denial())
            && !self.context.is_bundle_applied()
            && self.context.is_read_only().await
    }

    /// Whether a preview has done without the server's dry runs.
    pub fn is_read_only(&self) -> bool {
        self.context.is_known_read_only()
    }

    /// Sends no request.
    pub fn report(&self) -> Report {
        reporting::report(&self.context)
    }

    /// The lines of `/ready`; none if the set is ready. Sends no request.
    pub fn problems(&self) -> Vec<Problem> {
        readiness::problems(&self.context)
    }

    /// Sends no request.
    pub fn condition(&self) -> Condition {
        readiness::condition(&self.context)
    }

    /// Whether a gate, a deletion or an awaited object has failed. Sends no request.
    pub fn has_terminal_failure(&self) -> bool {
        readiness::has_terminal_failure(&self.context)
    }

    /// What the pods behind the first `limit` of these problems say.
    pub async fn diagnose(&self, problems: &[Problem], limit: usize) -> Diagnoses {
        let mut found = Causes::new(&self.context).find(problems, limit).await;
        found.extend(self.context.outcomes.failed_hooks());
        found
    }

    /// In place of a pass: the problems of a set that another process keeps. Call `load_record` first.
    pub async fn inspect(&self) -> Result<Vec<Problem>, PassError> {
        let context = &self.context;
        let record = context.records().record().unwrap_or_default();
        Inspector { context, record }.problems().await
    }

    /// The problem, if the set's Namespace is being deleted. No watch shows that.
    pub async fn namespace_problem(&self) -> Option<Problem> {
        namespace_problem(&self.context).await
    }

    pub fn added_rest(&self) -> Duration {
        self.context.added_rest()
    }

    pub async fn rest(&self, time: Duration) {
        self.context.rest(time).await;
    }

    /// Ends when an object, the record or a pass has changed after this call.
    pub fn something_changed(&self) -> Notified<'_> {
        self.context.triggers.something_changed()
    }

    pub async fn load_record(&self) -> Result<(), PassError> {
        self.context.records().load().await
    }

    /// Notes that the record already asks for the desired bundle, so that a pass does not record it again.
    pub fn join(&self) {
        self.context.records().join();
    }

    /// Fails if another process has recorded something else since this one recorded its own work.
    pub fn check_not_replaced(&self) -> Result<(), PassError> {
        self.context.records().check_not_replaced()
    }

    /// [`Self::check_not_replaced`] on a fresh read of the record, for when another process is known to have
    /// written.
    pub async fn catch_up(&self) -> Result<(), PassError> {
        self.context.records().reload().await?;
        self.check_not_replaced()
    }

    /// Ends the work of a one-off run as soon as it is replaced.
    async fn until_replaced(
        &self,
        work: impl Future<Output = Result<(), PassError>>,
    ) -> Result<(), PassError> {
        let replaced = async {
            loop {
                let woken = self.something_changed();
                self.check_not_replaced()?;
                woken.await;
            }
        };
        let result = tokio::select! {
            replaced = replaced => replaced,
            result = Box::pin(work) => result,
        };
        self.check_not_replaced().and(result)
    }

    /// Reads the record as it was last seen. `read` must not call the engine.
    pub fn record<T>(&self, read: impl FnOnce(&Record) -> T) -> Option<T> {
        self.context.records().read(read)
    }

    /// Writes the record if `edit` changes it and this process may write.
    pub async fn edit_record(&self, edit: impl Fn(&mut Record)) -> Result<(), PassError> {
        self.context.records().edit(edit).await
    }

    /// The current revision, if it is that of the bundle with this hash.
    pub fn current_with(&self, hash: &str) -> Option<HistoryEntry> {
        self.record(|it| it.history.current_with(hash).cloned())?
    }

    pub fn chunks(&self) -> Chunks<'_> {
        self.context.chunks()
    }

    /// The hash of the desired bundle.
    pub fn hash(&self) -> Option<Digest> {
        self.context.desired().hash()
    }

    pub fn cluster(&self) -> &Cluster {
        &self.context.cluster
    }

    /// Reads the desired set. `read` must not call the engine.
    pub fn desired<T>(&self, read: impl FnOnce(&DesiredSet) -> T) -> T {
        read(&self.context.desired())
    }

    /// The outcome of a desired object or an orphan. `None` until the desired version has been tried.
    pub fn outcome(&self, key: &Key) -> Option<Outcome> {
        let context = &*self.context;
        match context.desired().get(key) {
            Some(_) => context.outcomes.of_desired(key),
            None => context.outcomes.of_orphan(key).map(|(outcome, _)| outcome),
        }
    }

    /// The chosen outcomes of desired objects, and then of orphans.
    pub fn outcomes(&self, is_chosen: impl Fn(&Key, &Outcome) -> bool) -> Vec<(Key, Outcome)> {
        self.context.outcomes.select(is_chosen)
    }

    /// What kept the last pass from doing all its work, failures of single objects aside.
    pub fn errors(&self) -> Vec<String> {
        reporting::errors(&self.context)
    }

    /// Whether nothing of the desired bundle is written, because a part of it would be refused.
    pub fn is_refused(&self) -> bool {
        self.context.gates.has_refusal()
    }

    /// The object's health, less what its status may have kept from before our last update.
    pub fn health_of(&self, live: &Live) -> Option<Health> {
        verdicts::health_of(&self.context, &live.key, live)
    }

    /// Whether a pass has ended since the desired bundle came.
    pub fn has_tried_bundle(&self) -> bool {
        self.context.passes.history().has_tried_bundle
    }

    /// Whether an object that does not count for readiness keeps the bundle from being applied.
    pub fn lacks_exempt_object(&self) -> bool {
        readiness::lacks_exempt_object(&self.context)
    }

    /// A note for each object that counts as ready without a sign from its controller.
    pub fn assumptions(&self) -> Vec<String> {
        reporting::assumptions(&self.context)
    }

    pub fn is_first_run_done(&self) -> bool {
        self.context.passes.history().first_run_done
    }

    /// The set's objects as the watches have them.
    pub fn cache(&self) -> &Cache {
        &self.context.cache
    }

    /// The object, if the cluster has it as ours. A `None` comes from a read of the server, made
    /// after any write of the object that was under way.
    pub async fn find_ours(&self, api: &Api, key: &Key) -> Result<Option<Arc<Live>>, ApiError> {
        applier::find_ours(&self.context, api, key).await
    }

    pub fn owner(&self) -> &Owner {
        &self.context.config.owner
    }

    pub fn role(&self) -> Role {
        self.context.records().role()
    }

    pub fn record_uid(&self) -> Option<String> {
        self.context.records().uid()
    }
}
