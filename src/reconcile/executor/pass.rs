//! A pass from start to end: observe, plan, run the plan, and log the result.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::{apply_step, hook::failure, progress::Progress, run::PlanRun};
use crate::{
    inventory::{History, HistoryEntry},
    object::{Key, Live},
    plan::{Observed, Plan, PlanInput, Provenance},
    reconcile::{
        Context, Mode, Notice, PassError,
        observer::{self, Search},
        reporting, takeover,
    },
    report::PassSummary,
};

/// One full pass. It may be dropped at any point and run again.
pub async fn sync(context: &Context) -> Result<(), PassError> {
    let _in_pass = context.in_pass.lock().await;
    let _in_flight = context.config.metrics.start_pass();
    let began = Instant::now();
    let mut notes = Vec::new();
    let result = try_sync(context, &mut notes).await;
    context.passes.drop_plan();

    let is_stopped =
        context.gates.failure().is_some() || !context.passes.history().stuck.is_empty();
    let succeeded = result.is_ok()
        && context.records().error().is_none()
        && context.outcomes.failures().is_empty()
        && !is_stopped;
    let summary = PassSummary {
        finished: Timestamp::now(),
        seconds: began.elapsed().as_secs_f64(),
        succeeded,
    };
    context.config.metrics.count_pass(&summary);
    context.passes.end_pass(
        Some(summary),
        result.clone().err(),
        notes,
        context.config.mode.keeps_history(),
    );
    context.notify(Notice::PassEnded {
        errors: &reporting::errors(context),
        notes: &context.passes.history().notes,
    });
    if context.desired().has_health_checks() {
        context.triggers.request_checks();
    }
    context.triggers.note_change();
    result
}

async fn try_sync(context: &Context, notes: &mut Vec<String>) -> Result<(), PassError> {
    let mut observed = observe(context, Search::BundleFirst).await?;
    context.records().begin_pass();
    if !may_release(context, &mut observed).await? {
        return Ok(());
    }
    check_source(context, &observed.record.history)?;
    Box::pin(takeover::check(context)).await?;
    observed.is_first_install = is_first_install(context, &observed).await?;
    if observed.record_lost {
        let record = context.config.owner.record_key();
        notes.push(format!(
            "{record} was lost and is rebuilt; this pass deletes nothing"
        ));
    }
    let plan = make_plan(context, &observed, |input| input.plan_sync());
    Box::pin(PlanRun::new(context, plan, observed, notes).run()).await
}

/// Refuses a bundle that only the set's history shows to be wrong.
fn check_source(context: &Context, history: &History) -> Result<(), PassError> {
    let Provenance::Source(source) = context.desired().provenance().clone() else {
        return Ok(());
    };
    if !context.config.policy.allow.empty {
        history.check_form(&source)?;
    }
    // A pod loads its chart again when it gains the Lease.
    let is_one_off = matches!(context.config.mode, Mode::Once | Mode::UntilReady);
    let is_unknown_to_render = |it: &&HistoryEntry| {
        source
            .rendered_after
            .is_some_and(|known| it.revision > known)
            && Some(&it.hash) != context.hash_text().as_ref()
    };
    let unseen = history
        .revisions
        .last()
        .filter(|_| is_one_off)
        .filter(is_unknown_to_render);
    unseen.map_or(Ok(()), |it| Err(PassError::StaleRender(it.revision)))
}

/// False until the owner of the engine has followed the record to another revision.
async fn may_release(context: &Context, observed: &mut Observed) -> Result<bool, PassError> {
    if context.is_preview() || !context.records().is_superseded() {
        return Ok(true);
    }
    if context.config.mode == Mode::Forever {
        return Ok(false);
    }
    context.records().check_not_replaced()?;
    let hash = context.hash_text();
    context
        .records()
        .retry_rejected(&hash.unwrap_or_default())
        .await?;
    observed.record = context.records().record().unwrap_or_default();
    Ok(!context.records().is_superseded())
}

/// Only hooks tell an install from an upgrade, so a bundle without any is spared the reads.
async fn is_first_install(context: &Context, observed: &Observed) -> Result<bool, PassError> {
    let has_hooks = context.desired().has_hooks();
    let is_new_set = context.records().uid().is_none() && !observed.record_lost;
    Ok(has_hooks && is_new_set && !observer::finds_any_object(context).await?)
}

/// Does what follows a failure that the record got outside a pass, unless that has been done.
pub async fn after_failure(context: &Context) -> Result<(), PassError> {
    let hash = context.hash_text();
    let revision = context.records().revision();
    let Some(revision) = revision.filter(|it| it.awaits_failure && Some(&it.hash) == hash.as_ref())
    else {
        return Ok(());
    };
    let plan = context.desired().plan_failure(revision);
    if plan.steps.is_empty() {
        return Ok(());
    }
    let _in_pass = context.in_pass.lock().await;
    let progress = Progress::new(context, &plan);
    Box::pin(failure::run(&progress, &plan.steps)).await
}

/// Removes the whole set. With `keep_objects`, only our marks are removed.
pub async fn uninstall(context: &Context, keep_objects: bool) -> Result<(), PassError> {
    let mut notes = Vec::new();
    let result = try_uninstall(context, keep_objects, &mut notes).await;
    context
        .passes
        .end_pass(None, result.clone().err(), notes, false);
    result
}

async fn try_uninstall(
    context: &Context,
    keep_objects: bool,
    notes: &mut Vec<String>,
) -> Result<(), PassError> {
    // An uninstall desires only its delete hooks. If it has any, nothing is written until every guard has passed,
    // so the record is marked as uninstalling by the plan and not here.
    let desires_nothing = context.desired().all().next().is_none();
    if desires_nothing || keep_objects {
        context.records().begin_uninstall().await?;
    }
    let observed = observe(context, Search::AllKinds).await?;
    let plan = make_plan(context, &observed, |input| {
        input.plan_uninstall(keep_objects)
    });
    if context.records().uid().is_none()
        && observed.owned.is_empty()
        && context.outcomes.orphans().is_empty()
    {
        let owner = &context.config.owner;
        notes.push(format!(
            "there is no set {} in the Namespace {}",
            owner.name, owner.namespace
        ));
    }
    Box::pin(PlanRun::new(context, plan, observed, notes).run()).await
}

/// The set's objects on the cluster. It fails unless all kinds could be listed.
pub async fn list_owned(context: &Context) -> Result<Vec<Arc<Live>>, PassError> {
    let observed = observe(context, Search::AllKinds).await?;
    let (unseen, _) = observer::unseen_kinds(context, &observed.record, |_| false).await;
    match unseen.into_iter().next() {
        Some(kind) => Err(PassError::Unlisted(kind)),
        None => Ok(observed.owned),
    }
}

/// Applies objects that have changed one by one, in their stages but without a full pass.
pub async fn apply_changes(context: &Context, keys: &BTreeSet<Key>) -> Result<(), PassError> {
    let plan = context.desired().plan_changes(keys);
    apply_step::run_all(context, &plan.steps).await
}

/// Forgets what held only for the bundle that has just been replaced.
pub fn reset(context: &Context) {
    context.passes.begin_bundle();
    context.checks().forget_foreign_results();
    context.end_refusal();
    context.deadlines.restart_all();
    let is_ordered = context.desired().is_ordered();
    context.gates.begin_bundle(is_ordered);
}

async fn observe(context: &Context, search: Search) -> Result<Observed, PassError> {
    let records = context.records();
    let remembered = records.record();
    tokio::try_join!(observer::discover(context), records.load())?;
    records.check_not_platform()?;
    context.desire_health_checks();
    context.outcomes.retain_desired(&context.desired());
    if !context.config.mode.keeps_history() {
        context.outcomes.forget_writes();
    }
    Ok(observer::observe(context, records.record(), remembered, search).await)
}

fn make_plan(
    context: &Context,
    observed: &Observed,
    planner: impl FnOnce(PlanInput) -> Plan,
) -> Plan {
    context.passes.set_stuck(Vec::new());
    let plan = planner(PlanInput {
        owner: &context.config.owner,
        policy: &context.config.policy,
        desired: &context.desired(),
        observed,
        always_tracked: &context.config.always_tracked(),
        is_only_pass: context.config.mode == Mode::Once,
        retries_failures: context.config.mode != Mode::Forever
            && !context.passes.history().has_retried_failures,
    });
    context.outcomes.retain_orphans(
        context.config.mode,
        plan.orphans().map(|orphan| &orphan.live.key),
    );
    plan
}
