//! A hook that is applied in place. Doing that twice is harmless, so only its failure is recorded.

use super::job::HookEnd;
use crate::{
    inventory::{HookRun, RunState},
    object::{HookEvent, Key, NotReady},
    plan::{Gate, Outcome, State},
    reconcile::{
        PassError,
        deadlines::Wait,
        executor::{
            apply_step,
            progress::{Flow, Progress},
        },
        gates::Blockage,
        verdicts::{self, Verdict},
    },
};

pub async fn apply(
    progress: &Progress<'_>,
    event: HookEvent,
    key: &Key,
) -> Result<HookEnd, PassError> {
    loop {
        let outcome = apply_step::run_ahead(progress.context, key).await?;
        let outcome = outcome.unwrap_or(Outcome::from(State::Pending));
        if outcome.state == State::Pending {
            _ = progress.stand_by(Gate::Hooks(event)).await?;
            return Ok(HookEnd::Stopped);
        }
        if !outcome.state.is_failure() {
            return Ok(HookEnd::Succeeded);
        }
        if progress.pause_after_refusal(event, key, &outcome).await? == Flow::Stop {
            return Ok(HookEnd::Stopped);
        }
    }
}

/// Waits for one of Argo CD's hooks as a gate waits for any object.
pub async fn wait_until_ready(
    progress: &Progress<'_>,
    event: HookEvent,
    key: &Key,
) -> Result<HookEnd, PassError> {
    let (context, gate) = (progress.context, Gate::Hooks(event));
    loop {
        let woken = context.triggers.something_changed();
        let why = match verdicts::for_gate(context, key, gate) {
            Verdict::Ready => return Ok(HookEnd::Succeeded),
            Verdict::Progressing(why) => why,
            Verdict::Failed(why) => {
                return record_failure(progress, event, key, why.in_words()).await;
            }
        };
        if why == NotReady::NotChecked {
            context.triggers.request_checks();
        }
        let blockage = Blockage::new(gate, vec![(key.clone(), why)]);
        let wait = Wait::Hook(event, key.clone());
        if progress.pause(blockage, wait, woken).await? == Flow::Stop {
            return Ok(HookEnd::Stopped);
        }
    }
}

async fn record_failure(
    progress: &Progress<'_>,
    event: HookEvent,
    key: &Key,
    message: String,
) -> Result<HookEnd, PassError> {
    let run = HookRun {
        id: String::new(),
        object: key.clone(),
        state: RunState::Failed(message.clone()),
    };
    let recorded = progress.advance(|revision| {
        let runs = revision.runs.entry(event).or_default();
        runs.insert(key.clone(), run.clone());
        revision.awaits_failure = revision.is_sync();
    });
    recorded.await.map(|()| HookEnd::Failed(message))
}
