//! One run of one plan: what each kind of step does, and what earlier steps leave for later ones.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::time::sleep;

use super::apply_step::ApplyStep;
use crate::{
    cluster::{Cause, Cluster, Propagation},
    inventory::Record,
    object::{Api, Key, Kind, Live, apis},
    plan::{
        self, Narrowing, Observed, Orphan, Plan, State, Step, Widening,
        prune::{PruneAction, PruneFacts},
    },
    reconcile::{
        apply::Applier,
        config::{Config, Notice, SharedDesiredSet},
        error::PassError,
        object_state::Trigger,
        observer::Observer,
        outcomes::Outcomes,
        pass_state::PassState,
        prune::{Guard, Pruner, RecordNamespace},
        record_store::RecordStore,
    },
};

/// Time for the server to take in a new CRD or role before failed objects are tried again.
const RETRY_DELAY: Duration = Duration::from_millis(700);

/// The parts that steps use.
pub struct StepContext {
    pub config: Arc<Config>,
    pub cluster: Cluster,
    pub desired: SharedDesiredSet,
    pub observer: Arc<Observer>,
    pub records: Arc<RecordStore>,
    pub outcomes: Arc<Outcomes>,
    pub passes: Arc<PassState>,
    pub applier: Arc<Applier>,
    pub apply_step: ApplyStep,
    pub pruner: Arc<Pruner>,
}

pub struct PlanRun<'a> {
    context: &'a StepContext,
    plan: Arc<Plan>,
    /// The record as the pass found or rebuilt it.
    record: Record,
    guard: Guard<'a>,
    /// How many desired objects had been written before this run.
    earlier_writes: usize,
    facts: PruneFacts,
    /// From `CheckOrphans`: the actions that replace the planned ones.
    checked_actions: HashMap<Key, PruneAction>,
    /// From `FindUnseenKinds`.
    unseen_kinds: BTreeSet<Kind>,
    notes: &'a mut Vec<String>,
}

impl<'a> PlanRun<'a> {
    pub fn new(
        context: &'a StepContext,
        plan: Plan,
        observed: Observed,
        notes: &'a mut Vec<String>,
    ) -> Self {
        Self {
            context,
            plan: Arc::new(plan),
            facts: PruneFacts {
                record_lost: observed.record_lost,
                size: observed.size(),
                ..PruneFacts::default()
            },
            record: observed.record,
            guard: context.pruner.guard(),
            earlier_writes: context.outcomes.count(State::is_write),
            checked_actions: HashMap::new(),
            unseen_kinds: BTreeSet::new(),
            notes,
        }
    }

    pub async fn run(mut self) -> Result<(), PassError> {
        let plan = self.plan.clone();
        for (index, step) in plan.steps.iter().enumerate() {
            self.context.passes.begin_step(&plan, index);
            self.step(step).await?;
        }
        Ok(())
    }

    async fn step(&mut self, step: &Step) -> Result<(), PassError> {
        let context = self.context;
        match step {
            Step::WidenRecord(widening) => self.widen_record(widening).await,
            &Step::BeginPhase { phase, objects } => {
                context.config.notify(Notice::Phase { phase, objects })
            }
            Step::Apply(keys) => context.apply_step.run(keys).await?,
            Step::OpenReadiness => context.passes.end_first_run(),
            Step::RetryFailed => self.retry_failed().await?,
            Step::CheckOrphans => self.check_orphans().await,
            Step::Prune(orphans) => self.prune(orphans).await,
            Step::FindUnseenKinds => {
                let (kinds, notes) = context.observer.unseen_kinds(&self.record).await;
                self.unseen_kinds = kinds;
                self.notes.extend(notes);
            }
            Step::NarrowRecord => self.narrow_record().await,
            Step::PruneRecordNamespace(namespace) => self.prune_record_namespace(namespace).await?,
            Step::DeleteRecord => self.delete_record().await?,
        }
        Ok(())
    }

    /// If this fails, what the record already covers is still synced.
    async fn widen_record(&self, widening: &Widening) {
        let records = &self.context.records;
        let widen = async || records.edit(|record| widening.apply_to(record)).await;
        let mut result = widen().await;
        let cause = result
            .as_ref()
            .err()
            .and_then(PassError::api_error)
            .map(|error| error.cause);
        if cause == Some(Cause::NotFound) {
            result = match self.create_record_namespace().await {
                Ok(()) => widen().await,
                error => error,
            };
        }
        records.set_error(result.err());
    }

    /// From its manifest if the bundle has one, and otherwise without our marks.
    async fn create_record_namespace(&self) -> Result<(), PassError> {
        let key = self.context.config.owner.namespace_key();
        let outcome = self.context.applier.apply(&key, Trigger::Forced).await;
        if outcome.is_some_and(|outcome| outcome.state.is_applied()) {
            return Ok(());
        }
        let created = self.context.cluster.create_namespace(key.name()).await;
        created.map_err(PassError::during("create the record's Namespace"))
    }

    async fn retry_failed(&self) -> Result<(), PassError> {
        let outcomes = &self.context.outcomes;
        let has_failures = outcomes.count(|state| state == State::Failed) > 0;
        if !has_failures || outcomes.count(State::is_write) <= self.earlier_writes {
            return Ok(());
        }
        sleep(RETRY_DELAY).await;
        self.context.apply_step.run_all(&self.plan).await
    }

    async fn check_orphans(&mut self) {
        let StepContext {
            config,
            desired,
            observer,
            records,
            outcomes,
            passes,
            pruner,
            ..
        } = self.context;
        self.facts.failures = outcomes.count(State::is_failure) > 0 || records.error().is_some();
        self.facts.unsettled = desired.read().is_unsettled();
        let mut actions = pruner.verify(self.plan.orphans()).await;

        // An orphan that appeared after planning waits for the next pass, but counts as one of many.
        let mut unplanned = plan::orphans(&observer.owned(), &desired.read(), &config.owner);
        unplanned.retain(|orphan| !actions.contains_key(&orphan.live.key));
        passes.set_unplanned_orphans(!unplanned.is_empty());
        let all_actions = actions
            .values()
            .chain(unplanned.iter().map(|orphan| &orphan.action));
        self.facts.count = all_actions
            .filter(|action| **action == PruneAction::Delete)
            .count();

        for (key, action) in &mut actions {
            *action = self.facts.restrict(action.clone(), &config.policy, key);
        }
        self.checked_actions = actions;
    }

    async fn prune(&self, orphans: &[Orphan]) {
        let prune = async |orphan: &Orphan| {
            let action = self
                .checked_actions
                .get(&orphan.live.key)
                .unwrap_or(&orphan.action);
            self.prune_one(orphan, action.clone(), RecordNamespace::Needed)
                .await;
        };
        stream::iter(orphans)
            .for_each_concurrent(self.context.cluster.concurrency(), prune)
            .await;
    }

    async fn prune_one(&self, orphan: &Orphan, action: PruneAction, namespace: RecordNamespace) {
        let orphan = Orphan {
            live: orphan.live.clone(),
            action,
        };
        let outcome = self
            .context
            .pruner
            .prune(&orphan, &self.guard, namespace)
            .await;
        self.context.outcomes.store_orphan(&orphan.live, outcome);
    }

    async fn narrow_record(&self) {
        let records = &self.context.records;
        if records.error().is_none() {
            let narrowing = self.narrowing();
            let result = records.edit(|record| narrowing.apply_to(record)).await;
            records.set_error(result.err());
        }
    }

    fn narrowing(&self) -> Narrowing {
        let StepContext {
            config,
            desired,
            observer,
            outcomes,
            passes,
            ..
        } = self.context;
        let owned = observer.owned();
        let desired = desired.read();
        let mut narrowing = match self.facts.may_lack_objects(&config.policy) {
            true => Narrowing::default(),
            false => Narrowing::new(
                &self.record,
                &desired,
                &owned,
                &self.unseen_kinds,
                &config.owner,
                &config.always_tracked(),
            ),
        };
        narrowing.size_before = self
            .facts
            .holds_many(&config.policy)
            .then_some(self.facts.size);
        narrowing.keeps_stored_size =
            !self.unseen_kinds.is_empty() || passes.history().has_unplanned_orphans;
        let is_applied =
            !outcomes.has_failures() && outcomes.count(|state| state == State::Pending) == 0;
        let is_all_tried = outcomes.count(|_| true) == desired.all().count();
        narrowing.applied_hash = desired.hash().filter(|_| is_applied && is_all_tried);
        narrowing
    }

    /// The Namespace is deleted with the record in it. If it holds anything else, it is released.
    async fn prune_record_namespace(&self, namespace: &Orphan) -> Result<(), PassError> {
        let is_release = namespace.action == PruneAction::Release;
        if !self.is_all_removed_except(Some(&namespace.live.key)) {
            if !is_release {
                self.prune(std::slice::from_ref(namespace)).await;
            }
            return Ok(());
        }
        if !is_release {
            for (_, live) in self.lease_and_record().await? {
                self.guard.mark_deleted(&live.uid);
            }
            self.prune_one(namespace, PruneAction::Delete, RecordNamespace::NotNeeded)
                .await;
        }
        let outcome = self.context.outcomes.of_orphan(&namespace.live.key);
        if is_release || outcome.is_some_and(|(outcome, _)| outcome.state == State::Held) {
            self.prune_one(namespace, PruneAction::Release, RecordNamespace::Needed)
                .await;
        }
        Ok(())
    }

    async fn delete_record(&mut self) -> Result<(), PassError> {
        if !self.is_all_removed_except(None) {
            let record = self.context.config.owner.record_key();
            self.notes.push(format!(
                "{record} stays, because the set is not empty; run --uninstall again"
            ));
            return Ok(());
        }
        for (api, live) in self.lease_and_record().await? {
            let deleted = self
                .context
                .cluster
                .delete(&api, &live, Propagation::Background)
                .await;
            deleted.map_err(PassError::during("delete the set's record"))?;
        }
        Ok(())
    }

    /// Whether every kind could be listed, and every object but `except` is deleted or released.
    fn is_all_removed_except(&self, except: Option<&Key>) -> bool {
        let has_left = |state| matches!(state, State::Deleted | State::Deleting | State::Released);
        let orphans = self.context.outcomes.orphans();
        let all_have_left = orphans
            .iter()
            .all(|(key, outcome)| Some(key) == except || has_left(outcome.state));
        all_have_left
            && self.unseen_kinds.is_empty()
            && self.context.records.write_blocked().is_none()
    }

    /// The set's Lease and then its record, where they exist.
    async fn lease_and_record(&self) -> Result<Vec<(Arc<Api>, Live)>, PassError> {
        let owner = &self.context.config.owner;
        let mut found = Vec::new();
        for (api, key) in [
            (apis::leases(), owner.lease_key()),
            (apis::config_maps(), owner.record_key()),
        ] {
            let object = match self.context.cluster.get(&api, &key).await {
                // A user who may not read Leases has made none.
                Err(error) if error.cause == Cause::Forbidden && key == owner.lease_key() => None,
                answer => answer.map_err(PassError::during("read the set's record"))?,
            };
            found.extend(object.map(|object| (api.clone(), Live::new(&api.kind, &object))));
        }
        Ok(found)
    }
}
