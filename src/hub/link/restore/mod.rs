//! Raises the link's sequence while both sides are intact, and after a restored side is trusted again.
//! While a side is not trusted, the verifier holds deletions (hub restored) or releases mirrors (member restored).

pub(super) mod sequence;
mod trust;

use std::{cell::Cell, ops::ControlFlow, time::Duration};

use tokio::time::{Instant, sleep};

use self::trust::{RestoreAction, RestoreFacts, RestoreState};
use super::{context::LinkContext, replicator::Replicator};
use crate::{
    cluster::{ApiError, retry_until_ok},
    hub::{
        api::CONFIRM_RESTORE,
        options::RETRY,
        rules::sequence::{Continuity, Trusted},
    },
};

const POLL: Duration = Duration::from_millis(200);
/// Until a new member is trusted, a mirror whose source is deleted is released instead of deleted. Polling
/// fast keeps that time short.
const POLL_AT_START: Duration = Duration::from_millis(10);
/// While we wait to trust a side again, the sequence is read anew after this long.
const READING_AGE: Duration = Duration::from_secs(30);

pub struct RestoreWatch(Cell<RestoreState>);

impl RestoreWatch {
    /// Call this before the watches begin.
    pub async fn start(context: &LinkContext) -> Self {
        let reading = context.sequence.read().await;
        Self(Cell::new(
            match reading.map(|it| it.sequence().continuity()) {
                Ok(Continuity::HubWentBack) => RestoreState::HubBehind,
                Ok(Continuity::MemberWentBack) => RestoreState::MemberBehind,
                Ok(Continuity::Intact) | Err(_) => RestoreState::Intact,
            },
        ))
    }

    pub fn problem(&self, target: &str) -> Option<String> {
        let RestoreState::Unconfirmed(number) = self.0.get() else {
            return None;
        };
        Some(format!(
            "the hub has gone back, as after a restore or when a target is created again, so nothing is deleted; create again what is missing, then: kubectl annotate --overwrite synctarget/{target} {CONFIRM_RESTORE}={number}"
        ))
    }

    pub fn is_hub_behind(&self) -> bool {
        matches!(
            self.0.get(),
            RestoreState::HubBehind | RestoreState::Unconfirmed(_)
        )
    }

    /// Returns if the watches have to begin again.
    pub async fn run(&self, copies: &Replicator, mirrors: Option<&Replicator>) {
        let round = async || match self.round(copies, mirrors).await {
            // The creation of a replica has raised the sequence since we read it.
            Err(error) if error.is_conflict() => {
                sleep(POLL_AT_START).await;
                Ok(ControlFlow::Continue(()))
            }
            result => result,
        };
        let log = |error| tracing::debug!("cannot keep the sequence: {error}");
        while retry_until_ok(RETRY, &round, log).await.is_continue() {}
    }

    /// Reads the sequence, and raises it once if both sides can be trusted within [`READING_AGE`].
    async fn round(
        &self,
        copies: &Replicator,
        mirrors: Option<&Replicator>,
    ) -> Result<ControlFlow<()>, ApiError> {
        let (context, target) = (&copies.context, &copies.context.target);
        let reading = context.sequence.read().await?;
        let (sequence, read_at) = (reading.sequence(), Instant::now());
        while read_at.elapsed() < READING_AGE {
            let stored = context.hub.target(target.name());
            let facts = RestoreFacts {
                sequence,
                confirmed: stored.and_then(|it| it.confirmed_restore),
                is_new_target: !reading.is_of_target(&target.uid),
                is_first_run_done: copies.writer.is_first_run_done(),
                has_all_sources: match sequence.continuity() {
                    Continuity::Intact => true,
                    Continuity::HubWentBack => copies.has_no_orphans(),
                    Continuity::MemberWentBack => mirrors.is_none_or(Replicator::has_no_orphans),
                },
            };
            match self.0.get().step(&facts) {
                RestoreAction::RestartWatches => return Ok(ControlFlow::Break(())),
                RestoreAction::Wait(state) => self.0.set(state),
                RestoreAction::Advance(trusted, state) => {
                    context.sequence.step(&reading, trusted).await?;
                    self.0.set(state);
                    if trusted == Trusted::Hub {
                        copies.writer.engine.request_pass();
                        mirrors.inspect(|it| it.writer.engine.request_pass());
                    } else {
                        context.sequence.wait_until_step_due().await;
                    }
                    break;
                }
            }
            let is_starting =
                mirrors.is_some_and(|it| !it.writer.is_first_run_done() && !it.writer.is_stuck());
            sleep(if is_starting { POLL_AT_START } else { POLL }).await;
        }
        Ok(ControlFlow::Continue(()))
    }
}
