//! A pass from start to end: observe, plan, run the plan, and log the result.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use tokio::{sync::Mutex, time::Instant};

use super::{context::StepContext, hook::failure, release::Release, run::PlanRun};
use crate::{
    object::Key,
    plan::{Observed, Plan, PlanInput},
    reconcile::{
        config::{Mode, Notice},
        deadlines::Wait,
        error::PassError,
        observer::Search,
    },
    report::PassSummary,
};

pub struct Executor {
    context: StepContext,
    /// Held for the length of a pass.
    in_pass: Mutex<()>,
}

impl Executor {
    pub fn new(context: StepContext) -> Self {
        Self {
            context,
            in_pass: Mutex::default(),
        }
    }

    /// One full pass. It may be dropped at any point and run again.
    pub async fn sync(&self) -> Result<(), PassError> {
        let StepContext {
            config,
            records,
            outcomes,
            passes,
            gates,
            readiness,
            triggers,
            ..
        } = &self.context;
        let _in_pass = self.in_pass.lock().await;
        let _in_flight = config.metrics.start_pass();
        let began = Instant::now();
        let mut notes = Vec::new();
        let result = self.try_sync(&mut notes).await;
        passes.drop_plan();

        let is_stopped = gates.failure().is_some() || !passes.history().stuck.is_empty();
        let succeeded =
            result.is_ok() && records.error().is_none() && !outcomes.has_failures() && !is_stopped;
        let summary = PassSummary {
            finished: Timestamp::now(),
            seconds: began.elapsed().as_secs_f64(),
            succeeded,
        };
        config.metrics.count_pass(&summary);
        passes.end_pass(
            Some(summary),
            result.clone().err(),
            notes,
            config.mode.keeps_history(),
        );
        config.notify(Notice::PassEnded {
            errors: &readiness.errors(),
            notes: &passes.history().notes,
        });
        triggers.note_change();
        result
    }

    async fn try_sync(&self, notes: &mut Vec<String>) -> Result<(), PassError> {
        let mut observed = self.observe(Search::BundleFirst).await?;
        self.context.records.begin_pass();
        if !self.may_release(&mut observed).await? {
            return Ok(());
        }
        observed.is_first_install = self.is_first_install(&observed).await?;
        if observed.record_lost {
            let record = self.context.config.owner.record_key();
            notes.push(format!(
                "{record} was lost and is rebuilt; this pass deletes nothing"
            ));
        }
        let plan = self.plan(&observed, |input| input.plan_sync());
        Box::pin(PlanRun::new(&self.context, plan, observed, notes).run()).await
    }

    /// False until the owner of the engine has followed the record to another revision.
    async fn may_release(&self, observed: &mut Observed) -> Result<bool, PassError> {
        let StepContext {
            config,
            desired,
            records,
            ..
        } = &self.context;
        if config.mode == Mode::Preview || !records.is_superseded() {
            return Ok(true);
        }
        if config.mode == Mode::Forever {
            return Ok(false);
        }
        records.check_not_replaced()?;
        let hash = desired.read().hash().map(|hash| hash.to_string());
        records.retry_rejected(&hash.unwrap_or_default()).await?;
        observed.record = records.record().unwrap_or_default();
        Ok(!records.is_superseded())
    }

    /// Only hooks tell an install from an upgrade, so a bundle without any is spared the reads.
    async fn is_first_install(&self, observed: &Observed) -> Result<bool, PassError> {
        let StepContext {
            desired,
            observer,
            records,
            ..
        } = &self.context;
        let has_hooks = desired.read().has_hooks();
        let is_new_set = records.uid().is_none() && !observed.record_lost;
        Ok(has_hooks && is_new_set && !observer.finds_any_object().await?)
    }

    /// Does what follows a failure that the record got outside a pass, unless that has been done.
    pub async fn after_failure(&self) -> Result<(), PassError> {
        let StepContext {
            desired, records, ..
        } = &self.context;
        let hash = desired.read().hash().map(|hash| hash.to_string());
        let revision = records.read(|record| record.revision.clone()).flatten();
        let Some(revision) =
            revision.filter(|it| it.awaits_failure && Some(&it.hash) == hash.as_ref())
        else {
            return Ok(());
        };
        let plan = desired.read().plan_failure(revision);
        if plan.steps.is_empty() {
            return Ok(());
        }
        let _in_pass = self.in_pass.lock().await;
        let release = Release::new(&self.context, &plan);
        Box::pin(failure::run(&release, &plan.steps)).await
    }

    /// Removes the whole set. With `keep_objects`, only our marks are removed.
    pub async fn uninstall(&self, keep_objects: bool) -> Result<(), PassError> {
        let mut notes = Vec::new();
        let result = self.try_uninstall(keep_objects, &mut notes).await;
        self.context
            .passes
            .end_pass(None, result.clone().err(), notes, false);
        result
    }

    async fn try_uninstall(
        &self,
        keep_objects: bool,
        notes: &mut Vec<String>,
    ) -> Result<(), PassError> {
        let StepContext {
            config,
            records,
            outcomes,
            ..
        } = &self.context;
        // With delete hooks, nothing is written until every guard has passed. Their plan marks the record.
        let has_hooks = self.context.desired.read().all().next().is_some();
        if !has_hooks || keep_objects {
            records.begin_uninstall().await?;
        }
        let observed = self.observe(Search::AllKinds).await?;
        let plan = self.plan(&observed, |input| input.plan_uninstall(keep_objects));
        if records.uid().is_none() && observed.owned.is_empty() && outcomes.orphans().is_empty() {
            let owner = &config.owner;
            notes.push(format!(
                "there is no set {} in the Namespace {}",
                owner.name, owner.namespace
            ));
        }
        Box::pin(PlanRun::new(&self.context, plan, observed, notes).run()).await
    }

    /// Applies objects that have changed one by one, in their stages but without a full pass.
    pub async fn apply_changes(&self, keys: &BTreeSet<Key>) -> Result<(), PassError> {
        let plan = self.context.desired.read().plan_changes(keys);
        self.context.apply_step.run_all(&plan.steps).await
    }

    /// Forgets what held only for the bundle that has just been replaced.
    pub fn reset(&self) {
        self.context.passes.begin_bundle();
        self.context.end_refusal();
        self.context.deadlines.restart_all();
        let is_ordered = self.context.desired.read().is_ordered();
        self.context.gates.begin_bundle(is_ordered);
    }

    pub fn deadline(&self, wait: Wait) -> Instant {
        self.context.deadlines.of(wait)
    }

    pub fn is_idle(&self) -> bool {
        self.in_pass.try_lock().is_ok()
    }

    /// Ends once no pass is running.
    pub async fn idle(&self) {
        drop(self.in_pass.lock().await);
    }

    async fn observe(&self, search: Search) -> Result<Observed, PassError> {
        let StepContext {
            config,
            desired,
            observer,
            records,
            outcomes,
            ..
        } = &self.context;
        let remembered = records.record();
        tokio::try_join!(observer.discover(), records.load())?;
        outcomes.retain_desired(&desired.read());
        if !config.mode.keeps_history() {
            outcomes.forget_writes();
        }
        Ok(observer.observe(records.record(), remembered, search).await)
    }

    fn plan(&self, observed: &Observed, planner: impl FnOnce(PlanInput) -> Plan) -> Plan {
        let StepContext {
            config,
            desired,
            outcomes,
            passes,
            ..
        } = &self.context;
        passes.set_stuck(Vec::new());
        let plan = planner(PlanInput {
            owner: &config.owner,
            policy: &config.policy,
            desired: &desired.read(),
            observed,
            always_tracked: &config.always_tracked(),
            is_only_pass: config.mode == Mode::Once,
            retries_failures: config.mode != Mode::Forever
                && !passes.history().has_retried_failures,
        });
        outcomes.retain_orphans(plan.orphans().map(|orphan| &orphan.live.key));
        plan
    }
}
