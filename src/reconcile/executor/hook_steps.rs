//! The steps that run the hooks of one event.

use std::time::Duration;

use tokio::time::sleep;

use super::{
    context::StepContext,
    hook_cleanup::clean_up,
    hook_job::{HookJob, JobEnd},
    release::{Flow, Release},
};
use crate::{
    cluster::Seen,
    inventory::{Revision, RunState},
    object::{HookEvent, Key, NotReady, hook},
    plan::{Gate, Outcome, Reason, State},
    reconcile::{
        config::Notice, deadlines::Wait, error::PassError, gates::Blockage, verdicts::Verdict,
    },
    report::Halt,
};

const APPLY_RETRY: Duration = Duration::from_millis(500);

/// Gives each hook the outcome that it has before the plan runs.
pub fn note_hooks(context: &StepContext, revision: Option<&Revision>) {
    let desired = context.desired.read();
    let revision = revision.filter(|revision| !revision.is_uninstall());
    // A `sync` that stored no revision applied hooks as ordinary objects.
    let was_ordinary = revision.is_none() && desired.hash().is_some();
    for (key, object) in desired
        .all()
        .filter(|(_, object)| object.directives.hook.is_some())
    {
        let Some(hook) = desired.hook(key) else {
            continue;
        };
        let events = || {
            hook.events
                .iter()
                .copied()
                .filter(|event| *event != HookEvent::SyncFail)
        };
        let is_due = revision.is_some_and(|revision| events().any(|event| revision.is_due(event)));
        let is_of_revision = |event| {
            revision.is_some_and(|revision| {
                [revision.pre, revision.post, HookEvent::Sync].contains(&event)
            })
        };
        let outcome = match context.outcomes.state(key) {
            _ if !desired.runs_hooks() => State::Skipped.because(Reason::HooksAreOff),
            None if is_due => State::Pending.because(Reason::Gated),
            Some(state) if is_due || !matches!(state, State::Pending | State::Failed) => continue,
            _ if was_ordinary && events().any(HookEvent::is_of_sync) => {
                match context.observer.cache().get(key) {
                    Seen::Present(live) if live.digest == Some(object.digest) => {
                        State::Unchanged.into()
                    }
                    _ => State::Finished.because(Reason::HookDone),
                }
            }
            _ if events().any(is_of_revision) => State::Finished.because(Reason::HookDone),
            _ => State::Skipped.because(Reason::HookOfOtherEvents(
                hook.events.iter().copied().collect(),
            )),
        };
        context.outcomes.store_hook(key, object.digest, outcome);
    }
}

pub async fn run_hooks(
    release: &Release<'_>,
    event: HookEvent,
    keys: &[Key],
) -> Result<Flow, PassError> {
    let context = release.context;
    if release.is_preview() {
        keys.iter().for_each(|key| {
            context
                .apply_step
                .store_hook(key, State::Created.because(Reason::HookWouldRun(event)))
        });
        return Ok(Flow::Continue);
    }
    // The watch may be behind an earlier leader's last write, and a hook must not run twice.
    if release.revision().is_some() {
        context.records.reload().await?;
    }
    let Some(revision) = release.revision() else {
        return release.stand_by(Gate::Hooks(event)).await;
    };
    if !revision.is_due(event) {
        return Ok(Flow::Continue);
    }
    // After a failure, the hooks before the failed one have been cleaned up and are not made again.
    let has_failed = |key| {
        revision
            .run(event, key)
            .is_some_and(|run| matches!(run.state, RunState::Failed(_)))
    };
    let first = keys.iter().position(has_failed).unwrap_or_default();
    for (index, key) in keys.iter().enumerate().skip(first) {
        context.config.notify(Notice::Hook { event, key });
        let end = match hook::runs_to_completion(key.kind_str()) {
            true => {
                HookJob {
                    release,
                    event,
                    key,
                }
                .run()
                .await?
            }
            false => apply(release, event, key).await?,
        };
        match end {
            JobEnd::Succeeded => context.gates.set_blockage(None),
            JobEnd::Stopped => return Ok(Flow::Stop),
            JobEnd::Failed(message) => {
                let blockers = vec![(key.clone(), NotReady::Reported(message.into()))];
                let is_clean = clean_up(release, event, &keys[..index], Some(key))
                    .await
                    .is_ok();
                let blockage = Blockage::new(Gate::Hooks(event), blockers);
                release
                    .publish(Blockage {
                        halt: Some(Halt::Failed),
                        needs_retry: !is_clean,
                        ..blockage
                    })
                    .await?;
                return Ok(Flow::Stop);
            }
        }
    }
    Ok(Flow::Continue)
}

pub async fn end_hooks(
    release: &Release<'_>,
    event: HookEvent,
    keys: &[Key],
) -> Result<Flow, PassError> {
    if release.is_preview() {
        return Ok(Flow::Continue);
    }
    if release.revision().is_none() {
        return release.stand_by(Gate::Hooks(event)).await;
    }
    clean_up(release, event, keys, None).await?;
    let ended = release.advance(|revision| {
        revision.done.insert(event);
    });
    ended.await?;
    Ok(Flow::Continue)
}

/// A hook that is no Job or Pod is applied in place. Doing that twice is harmless, so it is not recorded.
async fn apply(release: &Release<'_>, event: HookEvent, key: &Key) -> Result<JobEnd, PassError> {
    loop {
        let outcome = release.context.apply_step.run_ahead(key).await?;
        let outcome = outcome.unwrap_or(Outcome::from(State::Pending));
        if outcome.state == State::Pending {
            return release
                .stand_by(Gate::Hooks(event))
                .await
                .map(|_| JobEnd::Stopped);
        }
        if !outcome.state.is_failure() {
            return Ok(JobEnd::Succeeded);
        }
        let verdict = Verdict::of_failure(&outcome);
        let halt = matches!(verdict, Verdict::Failed(_)).then_some(Halt::Failed);
        let blockers = Vec::from_iter(verdict.why_not_ready().map(|why| (key.clone(), why)));
        let blockage = Blockage {
            halt,
            needs_retry: true,
            ..Blockage::new(Gate::Hooks(event), blockers)
        };
        if release
            .pause(blockage, Wait::Hook(event, key.clone()), sleep(APPLY_RETRY))
            .await?
            == Flow::Stop
        {
            return Ok(JobEnd::Stopped);
        }
    }
}
