//! Moves the link's sequence on while both sides are intact, and decides when one that went back is
//! trusted again. Until then the verifier holds deletions, or releases mirrors.

pub(super) mod sequence;

use std::{cell::Cell, time::Duration};

use tokio::time::{sleep, timeout};

use super::{context::LinkContext, replicator::Replicator};
use crate::{
    cluster::ApiError,
    hub::{
        api::CONFIRM_RESTORE,
        options::RETRY,
        rules::sequence::{Continuity, Trusted},
    },
};

const POLL: Duration = Duration::from_millis(200);
/// Until a new member is trusted, the mirror of a deleted source is released. That should not outlast the first pass.
const POLL_AT_START: Duration = Duration::from_millis(10);
/// How long a reading counts while we wait to trust a side again.
const READING_AGE: Duration = Duration::from_secs(30);

pub struct RestoreWatch {
    /// As it was before the watches began, or after the last step.
    at_start: Cell<Option<Continuity>>,
    /// The member's number, while the hub's going back waits for a confirmation.
    unconfirmed: Cell<Option<u64>>,
}

impl RestoreWatch {
    pub async fn start(context: &LinkContext) -> Self {
        let reading = context.sequence.read().await;
        Self {
            at_start: reading.ok().map(|it| it.sequence().continuity()).into(),
            unconfirmed: Cell::default(),
        }
    }

    pub fn problem(&self, target: &str) -> Option<String> {
        Some(format!(
            "the hub has gone back, as after a restore or when a target is created again, so nothing is deleted; create again what is missing, then: kubectl annotate --overwrite synctarget/{target} {CONFIRM_RESTORE}={}",
            self.unconfirmed.get()?
        ))
    }

    /// Whether the hub was behind at the start, and is not trusted again yet.
    pub fn began_with_hub_behind(&self) -> bool {
        self.at_start.get() == Some(Continuity::HubWentBack)
    }

    /// Returns if the member has gone back since the start. Its watches may then miss what it has
    /// lost, so they have to begin again.
    pub async fn run(
        &self,
        context: &LinkContext,
        copies: &Replicator,
        mirrors: Option<&Replicator>,
    ) {
        let mut failures = 0;
        loop {
            let round = async {
                let reading = context.sequence.read().await?;
                let is_of_other_target = !reading.is_of_target(&context.target().uid);
                let sequence = reading.sequence();
                let continuity = sequence.continuity();
                if continuity == Continuity::MemberWentBack
                    && self.at_start.get() != Some(continuity)
                {
                    return Ok(false);
                }
                let is_confirmed = || {
                    let target = context.hub().target(context.target().name());
                    target.is_some_and(|it| it.confirmed_restore == Some(sequence.on_member))
                };
                let is_trusted = || match continuity {
                    Continuity::Intact => true,
                    Continuity::MemberWentBack => mirrors.is_none_or(Replicator::has_no_orphans),
                    // A target that was deleted and created again has lost its Lease, and perhaps nothing else.
                    Continuity::HubWentBack => {
                        is_confirmed() || (is_of_other_target && copies.has_no_orphans())
                    }
                };
                let trusted = async {
                    while !is_trusted() {
                        let is_known = !is_of_other_target || copies.writer.is_first_run_done();
                        let is_waiting = continuity == Continuity::HubWentBack && is_known;
                        self.unconfirmed
                            .set(is_waiting.then_some(sequence.on_member));
                        let is_starting = mirrors.is_some_and(|it| {
                            !it.writer.is_first_run_done() && !it.writer.is_stuck()
                        });
                        sleep(if is_starting { POLL_AT_START } else { POLL }).await;
                    }
                };
                if timeout(READING_AGE, trusted).await.is_err() {
                    return Ok(true);
                }
                // While the hub was behind, no step was made that would vouch for the member.
                let (trusted, afterwards) = match continuity {
                    Continuity::HubWentBack => (Trusted::Hub, Continuity::MemberWentBack),
                    _ => (Trusted::Both, Continuity::Intact),
                };
                context.sequence.step(&reading, trusted).await?;
                self.at_start.set(Some(afterwards));
                self.unconfirmed.set(None);
                if continuity == Continuity::HubWentBack {
                    copies.writer.request_pass();
                    mirrors.inspect(|it| it.writer.request_pass());
                } else {
                    context.sequence.step_due().await;
                }
                Ok::<_, ApiError>(true)
            };
            match round.await {
                Ok(true) => failures = 0,
                Ok(false) => return,
                // A creation has made a step meanwhile.
                Err(error) if error.is_conflict() => sleep(POLL_AT_START).await,
                Err(error) => {
                    tracing::debug!("cannot keep the sequence: {error}");
                    sleep(RETRY.after(failures)).await;
                    failures += 1;
                }
            }
        }
    }
}
