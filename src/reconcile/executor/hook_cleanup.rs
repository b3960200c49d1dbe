//! What follows the hooks of an event: their delete policies, and the TTL that a Job had to do without.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{context::StepContext, release::Release};
use crate::{
    cluster::{ApiError, Cause},
    object::{Api, HookEvent, Key, Live, hook},
    plan::{Orphan, Reason, State, Wording, hook_run, prune::PruneAction, update},
    reconcile::{error::PassError, prune::Purpose},
};

/// The last hook is deleted first, so that a Job goes before the account that it ran as. An
/// uninstall deletes its hooks once their event has succeeded, whatever their policy.
pub async fn clean_up(
    release: &Release<'_>,
    event: HookEvent,
    succeeded: &[Key],
    failed: Option<&Key>,
) -> Result<(), PassError> {
    let StepContext {
        config,
        cluster,
        desired,
        outcomes,
        pruner,
        apply_step,
        ..
    } = release.context;
    let Some(revision) = release.revision() else {
        return Ok(());
    };
    let removes_all = revision.is_uninstall() && failed.is_none();
    let guard = pruner.guard();
    for key in succeeded.iter().chain(failed).rev() {
        let Some((api, object)) = desired.read().with_api(key) else {
            continue;
        };
        let Some(hook) = &object.directives.hook else {
            continue;
        };
        let by_policy = if Some(key) == failed {
            hook.delete_on_failure
        } else {
            hook.delete_on_success
        };
        let is_deleted = removes_all || (by_policy && !update::holds_data(key));
        let ttl = object.value()["spec"][hook_run::TTL].clone();
        if !is_deleted && ttl.is_null() {
            continue;
        }
        let live_key = revision.run(event, key).map_or(key, |run| &run.object);
        let found = cluster.get(&api, live_key).await.map_err(during_cleanup)?;
        let Some(found) = found else { continue };
        let live = Arc::new(Live::new(&api.kind, &found));
        if !config.owner.owns(&live) {
            continue;
        }
        if !is_deleted || (!live.prunable && !removes_all) {
            restore_ttl(release.context, &api, &live, &found, ttl)
                .await
                .map_err(during_cleanup)?;
            continue;
        }
        let orphan = Orphan {
            live: live.clone(),
            action: PruneAction::Delete,
        };
        let Some(outcome) = pruner.prune(&orphan, &guard, Purpose::Hook).await else {
            continue;
        };
        // The event is not cleaned up twice, so it must not end on a delete that may work next time.
        if matches!(outcome.state, State::Failed | State::Pending) || outcome.is_unchecked() {
            return Err(PassError::HookCleanup {
                key: live_key.clone(),
                outcome,
            });
        }
        let explanation = || outcome.explanation(Wording::Flags).unwrap_or_default();
        match outcome.state {
            State::Deleted if hook::runs_to_completion(key.kind_str()) => {}
            State::Deleted => {
                apply_step.store_hook(key, State::Finished.because(Reason::HookRan(event)))
            }
            _ if removes_all => outcomes.store_orphan(&live, Some(outcome)),
            State::Deleting => {}
            _ => tracing::warn!("the hook {live_key} is not deleted: {}", explanation()),
        }
    }
    Ok(())
}

async fn restore_ttl(
    context: &StepContext,
    api: &Api,
    live: &Live,
    found: &Value,
    ttl: Value,
) -> Result<(), ApiError> {
    if live.key.kind_str() != "Job.batch"
        || ttl.is_null()
        || !found["spec"][hook_run::TTL].is_null()
    {
        return Ok(());
    }
    let patch = json!({"spec": {hook_run::TTL: ttl}});
    match context
        .cluster
        .edit(api, &live.key, "", &json!({}), &patch)
        .await
    {
        Err(error) if error.cause != Cause::NotFound => Err(error),
        _ => Ok(()),
    }
}

fn during_cleanup(error: ApiError) -> PassError {
    PassError::during("clean up after the hooks")(error)
}
