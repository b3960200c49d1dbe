//! What follows hooks: their delete policies, and the TTL that a run had to do without.
//!
//! The last hook is deleted first, so that a Job goes before the account that it ran as.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use serde_json::{Value, json};

use super::job;
use crate::{
    cluster::{ApiError, Cause},
    inventory::{HookRun, Revision},
    object::{Api, HookEvent, Key, Live},
    plan::{Reason, State, Wording, hook::run, prune::PruneAction, update},
    reconcile::{
        Context, PassError,
        causes::Causes,
        executor::progress::Progress,
        prune::{Guard, Purpose, pruner},
    },
};

/// An uninstall deletes its hooks once their event has succeeded, whatever their policy.
pub async fn after_event(
    progress: &Progress<'_>,
    event: HookEvent,
    succeeded: &[Key],
    failed: Option<&Key>,
) -> Result<(), PassError> {
    let Some(cleanup) = Cleanup::new(progress) else {
        return Ok(());
    };
    let removes_all = cleanup.revision.is_uninstall() && failed.is_none();
    for key in succeeded.iter().chain(failed).rev() {
        let Some(hook) = progress.context.desired().hook(key).cloned() else {
            continue;
        };
        let by_policy = match Some(key) == failed {
            true => hook.delete_on_failure,
            false => hook.delete_on_success,
        };
        let fate = if removes_all {
            HookFate::Uninstalled
        } else if by_policy && !hook.lasts_for_sync(event) {
            HookFate::Deleted
        } else {
            HookFate::Kept
        };
        cleanup.hook(event, key, fate).await?;
    }
    Ok(())
}

/// Carries out the delete policy `HookSucceeded`. A sync with objects that were refused has not succeeded yet.
pub async fn after_success(
    progress: &Progress<'_>,
    hooks: &[(HookEvent, Key)],
) -> Result<(), PassError> {
    let Some(cleanup) = Cleanup::new(progress) else {
        return Ok(());
    };
    let has_failures = progress.context.outcomes.count(State::is_failure) > 0;
    for (event, key) in hooks.iter().rev().filter(|_| !has_failures) {
        cleanup.hook(*event, key, HookFate::Deleted).await?;
    }
    progress
        .advance(|revision| revision.awaits_success = has_failures)
        .await
}

/// Carries out the delete policy `HookFailed` for the hooks that have had their turn. If the sync succeeded and
/// only readiness failed later, no hook is deleted.
pub async fn after_failure(
    progress: &Progress<'_>,
    hooks: &[(HookEvent, Key)],
) -> Result<(), PassError> {
    let Some(cleanup) = Cleanup::new(progress).filter(|it| it.revision.awaits_failure) else {
        return Ok(());
    };
    let revision = &cleanup.revision;
    for (event, key) in hooks.iter().rev().filter(|_| !revision.has_synced()) {
        let state = progress.context.outcomes.state(key);
        let was_made = state.is_some_and(|state| state.is_applied() || state == State::Finished);
        let has_had_turn =
            was_made || revision.run(*event, key).is_some() || !revision.is_due(*event);
        if has_had_turn && !cleanup.is_running(*event, key) {
            cleanup.hook(*event, key, HookFate::Deleted).await?;
        }
    }
    let ended = progress.advance(|revision| {
        revision.awaits_failure = false;
        revision.done.insert(HookEvent::SyncFail);
    });
    ended.await
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum HookFate {
    Kept,
    /// Deleted by its delete policy, unless it holds data.
    Deleted,
    Uninstalled,
}

struct Cleanup<'a> {
    context: &'a Context,
    revision: Revision,
    guard: Guard<'a>,
    generated: HashMap<Key, Vec<Arc<Live>>>,
}

impl<'a> Cleanup<'a> {
    /// `None` if this process may not advance the revision.
    fn new(progress: &Progress<'a>) -> Option<Self> {
        let context = progress.context;
        Some(Self {
            context,
            revision: progress.revision()?,
            guard: Guard::new(context),
            generated: job::generated_objects(context),
        })
    }

    fn is_running(&self, event: HookEvent, key: &Key) -> bool {
        self.revision
            .run(event, key)
            .is_some_and(|run| !run.has_ended())
    }

    async fn hook(&self, event: HookEvent, key: &Key, fate: HookFate) -> Result<(), PassError> {
        let during_cleanup = PassError::during("clean up after the hooks");
        let Some((api, object)) = self.context.desired().with_api(key) else {
            return Ok(());
        };
        let is_kept =
            fate == HookFate::Kept || (fate == HookFate::Deleted && update::holds_data(key));
        let ttl = object.value()["spec"][run::ttl_field(key)].clone();
        if (is_kept && ttl.is_null()) || self.is_running(event, key) {
            return Ok(());
        }
        let hook = object.directives.hook.as_ref();
        let is_generated = hook.is_some_and(|it| it.is_generated);
        for live_key in self.objects(event, key, is_generated) {
            let found = self.context.cluster.get(&api, live_key).await;
            let Some(found) = found.map_err(&during_cleanup)? else {
                continue;
            };
            let live = Live::new(&api.kind, &found);
            if !self.context.config.owner.owns(&live) {
                continue;
            }
            if self
                .revision
                .run(event, key)
                .is_some_and(HookRun::has_failed)
            {
                // The pods of a failed hook say why it failed, and go with it.
                Causes::new(self.context).keep(key, live_key).await;
            }
            if is_kept || (!live.prunable && fate == HookFate::Deleted) {
                let restored = self.restore_ttl(&api, &live, &found, &ttl).await;
                restored.map_err(&during_cleanup)?;
            } else {
                self.delete(event, key, &live, fate).await?;
            }
        }
        Ok(())
    }

    /// With `generateName`, the record names the hook's object, or else that object's mark does.
    fn objects<'k>(
        &'k self,
        event: HookEvent,
        key: &'k Key,
        is_generated: bool,
    ) -> BTreeSet<&'k Key> {
        if !is_generated {
            return [key].into();
        }
        let generated = self.generated.get(key).into_iter().flatten();
        let marked = generated.filter(|live| self.revision.event_of(live) == Some(event));
        let recorded = self.revision.run(event, key).map(|run| &run.object);
        marked.map(|live| &live.key).chain(recorded).collect()
    }

    async fn delete(
        &self,
        event: HookEvent,
        key: &Key,
        live: &Live,
        fate: HookFate,
    ) -> Result<(), PassError> {
        let context = self.context;
        let pruned = pruner::prune(
            context,
            live,
            &PruneAction::Delete,
            &self.guard,
            Purpose::Hook,
        );
        let Some(outcome) = pruned.await else {
            return Ok(());
        };
        // A cleanup that has ended is never repeated. So a delete that may work next time fails the pass.
        if matches!(outcome.state, State::Failed | State::Pending) || outcome.is_unchecked() {
            return Err(PassError::HookCleanup {
                key: live.key.clone(),
                outcome,
            });
        }
        let explanation = || outcome.explanation(Wording::Flags).unwrap_or_default();
        match outcome.state {
            State::Deleted if context.outcomes.has_failed(key) => {}
            State::Deleted => {
                context.store_hook(key, State::Finished.because(Reason::HookRan(event)))
            }
            _ if fate == HookFate::Uninstalled => context.store_orphan(live, Some(outcome)),
            State::Deleting => {}
            _ => tracing::warn!("the hook {} is not deleted: {}", live.key, explanation()),
        }
        Ok(())
    }

    async fn restore_ttl(
        &self,
        api: &Api,
        live: &Live,
        found: &Value,
        ttl: &Value,
    ) -> Result<(), ApiError> {
        let field = run::ttl_field(&live.key);
        if live.hook_run.is_none() || ttl.is_null() || !found["spec"][field].is_null() {
            return Ok(());
        }
        let patch = json!({"spec": {field: ttl}});
        match self
            .context
            .cluster
            .edit(api, &live.key, "", &json!({}), &patch)
            .await
        {
            Err(error) if error.cause != Cause::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}
