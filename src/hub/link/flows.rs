//! Runs both directions over the negotiated resources, and restarts them when those change.

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use futures::future::{OptionFuture, join_all};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    connection::MemberConnection,
    context::LinkContext,
    down::{
        Down,
        first_copies::{FirstCopies, FirstCopiesState},
        resolver::Resolver,
    },
    informers::{InformerFacts, Informers},
    negotiator::{Negotiator, SyncedResources},
    replicator::{Mapping, writer::ReplicaWriter},
    restore::RestoreWatch,
    up::Up,
};
use crate::{
    cluster::{ApiError, Cause, Patience, Reflector},
    hub::api::{ConditionReason, ConditionState, ConditionType::InformersSynced},
    object::Kind,
};

const POLL: Duration = Duration::from_millis(200);
const POLL_AT_REST: Duration = Duration::from_secs(1);
const PROBLEMS_SHOWN: usize = 10;

/// Returns only if the target is paused or its spec is invalid.
pub async fn run(connection: &Arc<MemberConnection>) {
    let (target, status) = (&connection.target, &connection.status);
    if target.spec.paused {
        let message = "spec.paused is set";
        status.fail(InformersSynced, ConditionReason::Paused, message);
    }
    if !target.may_sync() {
        return;
    }
    let mut negotiator = Negotiator::new(connection);
    // Set while a watch or a write fails in a way that a lost right or a removed kind would explain.
    let is_refused = watch::Sender::new(false);
    let mut resources = negotiator.next(None, &is_refused).await;
    loop {
        let replicate = async {
            loop {
                let flows = Flows::new(connection, &resources, &is_refused).await;
                let mirrors = flows.up.as_ref().map(Up::replicator);
                tokio::select! {
                    never = flows.run() => never,
                    () = flows.run_resolver() => {}
                    never = flows.context.sequence.cover_selections() => never,
                    never = flows.monitor(&is_refused) => never,
                    () = flows.restores.run(flows.down.replicator(), mirrors) => {}
                }
            }
        };
        resources = tokio::select! {
            never = replicate => never,
            changed = negotiator.next(Some(&resources), &is_refused) => changed,
        };
    }
}

/// Waits until the Namespaces of both sides are listed. Other watches start afterwards, or their events would pile up unread.
async fn wait_for_namespaces(context: &LinkContext, is_refused: &watch::Sender<bool>) {
    let (began, sync_timeout) = (Instant::now(), context.hub.options.cache_sync_timeout);
    let _ = timeout(
        POLL,
        join_all(context.reflectors().iter().map(|it| it.started())),
    )
    .await;
    while let Some(error) = context.reflectors().iter().find_map(|it| it.check().err()) {
        is_refused.send_replace(error.cause == Cause::Forbidden);
        if began.elapsed() > sync_timeout {
            let message = format!("Namespace cannot be watched: {error}");
            let status = &context.status;
            status.fail(InformersSynced, ConditionReason::CacheSyncTimeout, &message);
        }
        context.discard_changes().await;
        sleep(POLL).await;
    }
    context.discard_changes().await;
    context.fill_map();
}

/// Both directions of a link. Dropping this ends their watches.
struct Flows {
    context: Arc<LinkContext>,
    down: Down,
    up: Option<Up>,
    restores: RestoreWatch,
}

impl Flows {
    async fn new(
        connection: &Arc<MemberConnection>,
        resources: &SyncedResources,
        is_refused: &watch::Sender<bool>,
    ) -> Self {
        let context = Arc::new(LinkContext::new(connection));
        let restores = RestoreWatch::start(&context).await;
        wait_for_namespaces(&context, is_refused).await;
        let down = Down::new(&context, &resources.down, Resolver::start(&context).await);
        down.follow_selection(None);
        Self {
            down,
            up: Up::new(&context, &resources.up).await,
            restores,
            context,
        }
    }

    /// A list that stalls must not hold up the other kinds. But the guard on mass deletion needs all
    /// sources, so nothing is pruned until they are listed or `--cache-sync-timeout` has passed.
    async fn run(&self) -> ! {
        let reflectors = Vec::from_iter(self.reflectors());
        let sync_timeout = self.context.hub.options.cache_sync_timeout;
        let stalled = async {
            let all = Vec::from_iter(reflectors.iter().map(Arc::as_ref));
            Reflector::stalled(&all, Patience::Short).await;
        };
        // Each wait drops its reflector once that has listed, so that the watch can end when its Namespace is deselected.
        let listed = join_all(
            reflectors
                .clone()
                .into_iter()
                .map(async |it| it.started().await),
        );
        let mut listed = pin!(timeout(sync_timeout, listed));
        let is_listed = tokio::select! {
            biased;
            _ = &mut listed => true,
            () = stalled => false,
        };
        drop(reflectors);
        if is_listed {
            self.replicate().await;
        }
        self.writers()
            .for_each(|writer| writer.suspend_pruning(true));
        let resume = async {
            let _ = listed.await;
            self.writers()
                .for_each(|writer| writer.suspend_pruning(false));
            pending().await
        };
        tokio::select! {
            never = resume => never,
            never = self.replicate() => never,
        }
    }

    async fn replicate(&self) -> ! {
        let requeue = |namespace: Option<&str>| {
            self.down.follow_selection(namespace);
            self.down.resolver.iter().for_each(|it| it.note_remapping());
            self.down.requeue(namespace);
            self.up.iter().for_each(|up| up.requeue(namespace));
        };
        let up = OptionFuture::from(self.up.as_ref().map(Up::run));
        tokio::select! {
            never = self.context.maintain_map(requeue) => never,
            never = self.down.run() => never,
            Some(never) = up => never,
        }
    }

    /// Returns if the resolver's address has changed, so that the flows restart and remake every workload's copy.
    async fn run_resolver(&self) {
        match &self.down.resolver {
            Some(resolver) => resolver.run(|| self.down.requeue(None)).await,
            None => pending().await,
        }
    }

    fn resolver_problem(&self) -> Option<String> {
        self.down.resolver.as_ref()?.problem()
    }

    /// Keeps `InformersSynced`, `status.problems` and `is_refused` current.
    async fn monitor(&self, is_refused: &watch::Sender<bool>) -> ! {
        let status = &self.context.status;
        let sync_timeout = self.context.hub.options.cache_sync_timeout;
        let mut informers = Informers::Waiting(Instant::now());
        let mut first_copies = None;
        loop {
            let facts = self.informer_facts();
            let is_write_refused = || self.writers().any(ReplicaWriter::is_refused);
            is_refused.send_replace(facts.is_list_refused() || is_write_refused());
            informers = informers.step(&facts, Instant::now(), sync_timeout);
            let condition = match &informers {
                Informers::Waiting(_) => None,
                Informers::Failing(_, condition) => Some(condition.clone()),
                Informers::Synced => self.state_while_watching(&mut first_copies),
            };
            let is_at_rest = informers == Informers::Synced && condition.is_some();
            if let Some(condition) = condition {
                status.set(InformersSynced, condition);
            }
            if facts.is_first_run_done || facts.is_stuck {
                status.set_problems(self.problems());
            }
            sleep(if is_at_rest { POLL_AT_REST } else { POLL }).await;
        }
    }

    fn informer_facts(&self) -> InformerFacts {
        InformerFacts {
            failed_list: self.failed_list(),
            is_agent: !self.context.target.is_push(),
            is_first_run_done: self.writers().all(ReplicaWriter::is_first_run_done),
            is_stuck: self.writers().any(ReplicaWriter::is_stuck),
            has_pending_resource: self.context.status.has_pending_resource(),
            sequence_refusal: self.context.sequence.problem(),
            resolver_problem: self.resolver_problem(),
            is_resolver_down: self.down.resolver.as_ref().is_some_and(|it| it.is_down()),
        }
    }

    /// `InformersSynced` for a link whose watches work. `None` while it is too early to say.
    fn state_while_watching(&self, copies: &mut Option<FirstCopies>) -> Option<ConditionState> {
        let target = &self.context.target;
        if let Some(restore) = self.restores.problem(target.name()) {
            return Some(ConditionState::no(
                ConditionReason::RestoreUnconfirmed,
                restore,
            ));
        }
        if self.restores.is_hub_behind() {
            return None;
        }
        // A restart of a link that had made its first copies must not turn its target unready.
        let conditions = &target.status.conditions;
        let stored = conditions.current(InformersSynced, target.generation);
        if stored.is_some_and(|stored| stored.status == "True") {
            return Some(ConditionState::yes());
        }
        let copies = copies.get_or_insert_with(|| FirstCopies::of(self.down.sources(None)));
        match copies.check(|source| self.down.progress(source)) {
            FirstCopiesState::Done => Some(ConditionState::yes()),
            FirstCopiesState::UnderWay => None,
            FirstCopiesState::Stalled(why) => {
                Some(ConditionState::no(ConditionReason::Pending, why))
            }
        }
    }

    fn reflectors(&self) -> impl Iterator<Item = Arc<Reflector>> {
        self.context
            .reflectors()
            .into_iter()
            .chain(self.down.reflectors())
            .chain(self.up.iter().flat_map(|up| up.replicator().reflectors()))
    }

    fn writers(&self) -> impl Iterator<Item = &ReplicaWriter> {
        let up = self.up.iter().map(Up::replicator);
        up.chain([self.down.replicator()])
            .map(|replicator| &replicator.writer)
    }

    /// A kind that cannot be watched on one of the two sides, and why.
    fn failed_list(&self) -> Option<(Kind, ApiError)> {
        let unlisted = self.reflectors().find_map(|reflector| {
            Some((reflector.query().api.kind.clone(), reflector.check().err()?))
        });
        unlisted.or_else(|| self.writers().find_map(ReplicaWriter::failed_list))
    }

    fn problems(&self) -> Vec<String> {
        let restore = self.restores.problem(self.context.target.name());
        restore
            .into_iter()
            .chain(self.context.sequence.problem())
            .chain(self.resolver_problem())
            .chain(self.down.problems())
            .chain(self.up.iter().flat_map(Up::problems))
            .take(PROBLEMS_SHOWN)
            .collect()
    }
}
