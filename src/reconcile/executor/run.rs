//! One run of one plan: which code each kind of step runs.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{
    apply_step, gate_steps,
    hook::{cleanup, failure, steps},
    new_revision::NewRevision,
    preflight,
    progress::{Flow, Progress},
    prune_steps::PruneSteps,
};
use crate::{
    inventory::{Goal, Record},
    object::{HookEvent, Key, Kind},
    plan::{self, Observed, Orphan, Plan, State, Step, Widening},
    reconcile::{Context, Mode, Notice, PassError, observer},
};

/// Time for the server to take in a new CRD or role before failed objects are tried again.
const RETRY_DELAY: Duration = Duration::from_millis(700);

pub struct PlanRun<'a> {
    pub(super) context: &'a Context,
    pub(super) plan: Arc<Plan>,
    /// The record as the pass found or rebuilt it.
    pub(super) record: Record,
    /// Until the record has been widened.
    pub(super) new_revision: Option<NewRevision<'a>>,
    progress: Progress<'a>,
    pub(super) flow: Flow,
    pub(super) pruning: PruneSteps<'a>,
    /// How many desired objects had been written when failed ones were last tried.
    earlier_writes: usize,
    /// From `FindUnseenKinds`.
    pub(super) unseen_kinds: BTreeSet<Kind>,
    pub(super) notes: &'a mut Vec<String>,
}

impl<'a> PlanRun<'a> {
    pub fn new(
        context: &'a Context,
        plan: Plan,
        observed: Observed,
        notes: &'a mut Vec<String>,
    ) -> Self {
        Self {
            context,
            new_revision: NewRevision::of(context, &plan, &observed),
            progress: Progress::new(context, &plan),
            plan: Arc::new(plan),
            flow: Flow::Continue,
            pruning: PruneSteps::new(context, &observed),
            record: observed.record,
            earlier_writes: context.outcomes.count(State::is_write),
            unseen_kinds: BTreeSet::new(),
            notes,
        }
    }

    pub async fn run(mut self) -> Result<(), PassError> {
        let plan = self.plan.clone();
        if self.must_check() && !Box::pin(preflight::passes(self.context, &plan)).await? {
            return Box::pin(self.refuse()).await;
        }
        self.context.end_refusal();
        self.context.gates.begin_plan(&plan);
        steps::note_hooks(self.context, plan.revision.as_ref());
        for (index, step) in plan.steps.iter().enumerate() {
            if self.flow == Flow::Stop && step.advances_release() {
                continue;
            }
            if self.flow == Flow::Continue {
                self.context.passes.begin_step(&plan, index);
            }
            if self.step(step, index).await? == Flow::Stop {
                self.flow = Flow::Stop;
                self.pruning.note_stop(&plan);
            }
        }
        Ok(())
    }

    fn must_check(&self) -> bool {
        let context = self.context;
        let Some(Goal::Apply(hash)) = context.desired().goal() else {
            return false;
        };
        let is_new = self.new_revision.is_some();
        let is_due = plan::apply::preflight::is_due(&self.record, &hash, &self.plan, is_new);
        is_due && !context.config.policy.partial && context.records().writes_take_effect()
    }

    /// Records the revision as refused. Of its steps, only the hooks for a failure run.
    async fn refuse(&mut self) -> Result<(), PassError> {
        let (context, plan) = (self.context, self.plan.clone());
        steps::note_hooks(context, plan.revision.as_ref());
        context.passes.end_first_run();
        let has_hooks = !context.desired().hooks_of(HookEvent::SyncFail).is_empty();
        if let Some(new_revision) = &mut self.new_revision {
            new_revision.refuse();
        }
        for (index, step) in plan.steps.iter().enumerate() {
            match step {
                Step::WidenRecord(widening) if has_hooks => self.widen_record(widening).await?,
                Step::WidenRecord(_) => self.widen_record(&Widening::default()).await?,
                Step::OnFailure(_) if has_hooks => _ = self.step(step, index).await?,
                _ => {}
            }
        }
        Ok(())
    }

    async fn step(&mut self, step: &Step, index: usize) -> Result<Flow, PassError> {
        let context = self.context;
        let progress = &self.progress;
        match step {
            Step::WidenRecord(widening) => {
                self.widen_record(widening).await?;
                self.create_default_namespace().await;
            }
            &Step::BeginWave(wave) => context.notify(Notice::Wave(wave)),
            &Step::BeginPhase { phase, objects } => {
                context.notify(Notice::Phase { phase, objects })
            }
            Step::Apply(keys) => apply_step::run(context, keys).await?,
            Step::CreateMissing(keys) => apply_step::create_missing(context, keys).await?,
            Step::WaitUntilReady { gate, keys } => {
                return gate_steps::wait_until_ready(progress, *gate, keys).await;
            }
            Step::ApplyWhenReady { wave, dependents } => {
                return gate_steps::apply_when_ready(progress, *wave, dependents).await;
            }
            Step::RunHooks {
                event: HookEvent::PostDelete,
                ..
            } if !self.pruning.have_all_left() => return Ok(Flow::Stop),
            Step::RunHooks { event, keys } => {
                return steps::run_hooks(progress, *event, keys).await;
            }
            Step::EndHooks { event, keys } => {
                return steps::end_hooks(progress, *event, keys).await;
            }
            Step::CompleteRevision => self.complete_revision().await?,
            Step::EndSync(hooks) => cleanup::after_success(progress, hooks).await?,
            Step::OnFailure(steps) => failure::run(progress, steps).await?,
            Step::EndFailedSync(hooks) => cleanup::after_failure(progress, hooks).await?,
            Step::OpenReadiness => context.passes.end_first_run(),
            Step::RetryFailed => self.retry_failed(index).await?,
            Step::CheckOrphans => {
                self.confirm_not_replaced().await?;
                let notes = self.pruning.check_orphans(&self.plan).await;
                self.notes.extend(notes);
            }
            Step::CheckGuards if self.pruning.check_guards(&self.plan).await => {}
            Step::CheckGuards => return Ok(Flow::Stop),
            Step::Prune(orphans) => self.pruning.prune(orphans).await,
            Step::WaitUntilGone => self.pruning.wait_until_gone().await,
            Step::ConfirmDeletions => {
                let must_be_gone =
                    self.plan.is_uninstall() || context.config.mode == Mode::UntilReady;
                self.pruning.confirm_deletions(must_be_gone).await;
            }
            Step::FindUnseenKinds => {
                let is_deleted = |key: &Key| {
                    let orphan = context.outcomes.of_orphan(key);
                    orphan.is_some_and(|(outcome, _)| outcome.state == State::Deleted)
                };
                let (kinds, notes) =
                    observer::unseen_kinds(context, &self.record, is_deleted).await;
                self.unseen_kinds = kinds;
                self.notes.extend(notes);
            }
            Step::NarrowRecord => self.narrow_record().await,
            Step::PruneRecordNamespace(namespace) => self.prune_record_namespace(namespace).await?,
            Step::DeleteRecord => self.delete_record().await?,
        }
        Ok(Flow::Continue)
    }

    /// A writer that does not use the Lease may have recorded a bundle which has these orphans.
    async fn confirm_not_replaced(&self) -> Result<(), PassError> {
        let context = self.context;
        let deletes = self.plan.orphans().any(Orphan::is_to_be_deleted);
        if deletes && !context.cluster.is_fenced() && context.records().has_joined() {
            context.records().reload().await?;
        }
        Ok(())
    }

    async fn retry_failed(&mut self, index: usize) -> Result<(), PassError> {
        let outcomes = &self.context.outcomes;
        let has_failures = outcomes.count(|state| state == State::Failed) > 0;
        if has_failures && outcomes.count(State::is_write) > self.earlier_writes {
            sleep(RETRY_DELAY).await;
            apply_step::run_all(self.context, &self.plan.steps[..index]).await?;
            self.earlier_writes = outcomes.count(State::is_write);
        }
        Ok(())
    }

    async fn complete_revision(&self) -> Result<(), PassError> {
        let completed = self.progress.advance(|revision| {
            revision.complete = true;
            revision.dependents.clear();
            revision.depth = None;
        });
        completed.await?;
        self.context.gates.complete();
        Ok(())
    }
}
