//! A pass from start to end: observe, plan, run the plan, and log the result.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use tokio::{sync::Mutex, time::Instant};

use super::run::{PlanRun, StepContext};
use crate::{
    object::Key,
    plan::{Observed, Plan, PlanInput},
    reconcile::{
        config::{Mode, Notice},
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
            ..
        } = &self.context;
        let _in_pass = self.in_pass.lock().await;
        let _in_flight = config.metrics.start_pass();
        let began = Instant::now();
        let mut notes = Vec::new();
        let result = self.try_sync(&mut notes).await;
        passes.drop_plan();

        let succeeded = result.is_ok() && records.error().is_none() && !outcomes.has_failures();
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
            errors: &passes.errors(records.error()),
            notes: &passes.history().notes,
        });
        result
    }

    async fn try_sync(&self, notes: &mut Vec<String>) -> Result<(), PassError> {
        let observed = self.observe(Search::BundleFirst).await?;
        if observed.record_lost {
            let record = self.context.config.owner.record_key();
            notes.push(format!(
                "{record} was lost and is rebuilt; this pass deletes nothing"
            ));
        }
        let plan = self.plan(&observed, |input| input.plan_sync());
        PlanRun::new(&self.context, plan, observed, notes)
            .run()
            .await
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
        let observed = self.observe(Search::AllKinds).await?;
        let plan = self.plan(&observed, |input| input.plan_uninstall(keep_objects));
        if records.uid().is_none() && observed.owned.is_empty() && outcomes.orphans().is_empty() {
            let owner = &config.owner;
            notes.push(format!(
                "there is no set {} in the Namespace {}",
                owner.name, owner.namespace
            ));
        }
        PlanRun::new(&self.context, plan, observed, notes)
            .run()
            .await
    }

    /// Applies objects that have changed one by one, in their stages but without a full pass.
    pub async fn apply_changes(&self, keys: &BTreeSet<Key>) -> Result<(), PassError> {
        let plan = self.context.desired.read().plan_changes(keys);
        self.context.apply_step.run_all(&plan).await
    }

    /// Forgets what held only for the bundle that has just been replaced.
    pub fn reset(&self) {
        self.context.passes.drop_plan();
        self.context.apply_step.reset_deadlines();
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
            ..
        } = &self.context;
        let plan = planner(PlanInput {
            owner: &config.owner,
            policy: &config.policy,
            desired: &desired.read(),
            observed,
            always_tracked: &config.always_tracked(),
            is_only_pass: config.mode == Mode::Once,
        });
        outcomes.retain_orphans(plan.orphans().map(|orphan| &orphan.live.key));
        plan
    }
}
