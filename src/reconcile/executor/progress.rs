//! What gates and hooks share: the revision in the record, and what a pass does when it has to wait.

use std::{cell::Cell, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};

use super::apply_step;
use crate::{
    inventory::{Record, Revision, RevisionState},
    object::{HookEvent, Key},
    plan::{Gate, Outcome, Plan},
    reconcile::{Context, Notice, PassError, deadlines::Wait, gates::Blockage, verdicts::Verdict},
    report::Halt,
};

const HOOK_RETRY: Duration = Duration::from_millis(500);

/// Whether the release goes on after a step.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Flow {
    Continue,
    Stop,
}

pub struct Progress<'a> {
    pub context: &'a Context,
    /// The hash of the plan's revision. Another process may have put its own revision in the record.
    hash: Option<String>,
    has_checked_gated: Cell<bool>,
    was_fully_served: Cell<bool>,
}

impl<'a> Progress<'a> {
    pub fn new(context: &'a Context, plan: &Plan) -> Self {
        let hash = plan.revision.as_ref().map(|revision| revision.hash.clone());
        Self {
            context,
            hash,
            has_checked_gated: Cell::new(false),
            was_fully_served: Cell::new(false),
        }
    }

    /// Whether the cluster serves every kind of the bundle. Each gate asks, so a yes is remembered.
    pub fn is_fully_served(&self) -> bool {
        let is_served = self.was_fully_served.get() || self.context.desired().is_fully_served();
        self.was_fully_served.set(is_served);
        is_served
    }

    /// Whether a gate has failed, or the record says that the revision has.
    pub fn has_failed(&self) -> bool {
        let state = |record: &Record| Some(record.history.current_with(self.hash.as_ref()?)?.state);
        self.context.gates.failure().is_some()
            || self.context.records().read(state).flatten() == Some(RevisionState::Failed)
    }

    /// The plan's revision as the record has it now, provided that we may advance it.
    pub fn revision(&self) -> Option<Revision> {
        let records = self.context.records();
        let stored = records.revision()?;
        let is_ours = Some(&stored.hash) == self.hash.as_ref();
        (is_ours && records.writes_take_effect() && records.error().is_none()).then_some(stored)
    }

    /// Stores progress. `edit` runs again if another write came first.
    pub async fn advance(&self, edit: impl Fn(&mut Revision)) -> Result<(), PassError> {
        let advance = |record: &mut Record| match &mut record.revision {
            Some(revision) if Some(&revision.hash) == self.hash.as_ref() => edit(revision),
            _ => {}
        };
        self.context.records().edit(advance).await
    }

    /// Waits until `woken`. Stops instead if the blockage is a failure, or the time for `wait` is up.
    pub async fn pause(
        &self,
        mut blockage: Blockage,
        wait: Wait,
        woken: impl Future<Output = ()>,
    ) -> Result<Flow, PassError> {
        let deadline = self.context.deadlines.of(wait);
        if blockage.halt.is_none() && Instant::now() >= deadline {
            blockage.halt = Some(Halt::TimedOut(self.context.config.timeout));
        }
        let is_halted = blockage.halt.is_some();
        self.publish(blockage).await?;
        if is_halted {
            return Ok(Flow::Stop);
        }
        let _ = timeout_at(deadline, woken).await;
        Ok(Flow::Continue)
    }

    /// Follows a hook that could not be written. It stops if another try cannot help, and otherwise pauses before one.
    pub async fn pause_after_refusal(
        &self,
        event: HookEvent,
        key: &Key,
        outcome: &Outcome,
    ) -> Result<Flow, PassError> {
        let verdict = Verdict::of_failure(outcome);
        let halt = matches!(verdict, Verdict::Failed(_)).then_some(Halt::Failed);
        let blockers = Vec::from_iter(verdict.why_not_ready().map(|why| (key.clone(), why)));
        let blockage = Blockage {
            halt,
            needs_retry: true,
            ..Blockage::new(Gate::Hooks(event), blockers)
        };
        let wait = Wait::Hook(event, key.clone());
        self.pause(blockage, wait, sleep(HOOK_RETRY)).await
    }

    /// Stops without failing the revision, because this process may not advance it.
    pub async fn stand_by(&self, gate: Gate) -> Result<Flow, PassError> {
        self.publish(Blockage::new(gate, Vec::new())).await?;
        Ok(Flow::Stop)
    }

    /// Makes the report say what waits and why. The first call also checks the objects behind the gate: those that
    /// already match the bundle count as applied, and so are repaired while the release waits.
    pub async fn publish(&self, blockage: Blockage) -> Result<(), PassError> {
        let context = self.context;
        context.notify(Notice::Stalled(&blockage.stall()));
        context.gates.set_blockage(Some(Arc::new(blockage)));
        if !self.has_checked_gated.replace(true) {
            apply_step::check_all(context, &context.gates.closed()).await?;
            context.passes.end_first_run();
        }
        Ok(())
    }
}
