//! Asks each `--poll`, and at each trigger, whether a tag or a ref has moved, and whether a chart needs another load.
//!
//! A standby's artifact may be older than what the leader has released. So a process that gains the
//! Lease pulls at once, and until that succeeds it writes only the newest revision.

use std::{future::pending, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::sync::{mpsc, oneshot, watch};

use super::{chart_watch::ChartWatch, pin::Pinned};
use crate::{
    bundle::Problems,
    cluster::LeaderState,
    plan::SourceEvent,
    release::Controller,
    runtime::{PollRequests, poll_interval},
    source::{Bases, Remote},
};

pub enum ReloadRequest {
    /// The answer says whether the pod now has the source's bundle.
    Now(oneshot::Sender<bool>),
    /// The poll found nothing new. Load again only if the last load failed.
    IfRejected,
}

pub struct Puller<'a> {
    pub remotes: &'a [Arc<Remote>],
    pub bases: &'a Bases,
    pub chart: &'a ChartWatch,
    pub can_reload: bool,
    pub poll: Duration,
    pub triggers: PollRequests,
    pub pinned: Option<&'a Pinned>,
    pub controller: &'a Controller,
    /// `None` without leader election.
    pub leader: Option<watch::Receiver<LeaderState>>,
    pub reloads: mpsc::Sender<ReloadRequest>,
}

impl Puller<'_> {
    /// `on_poll` gets the failures of each round, which may be none.
    pub async fn follow(mut self, on_poll: impl Fn(Problems)) -> ! {
        if !self.can_reload {
            pending().await
        }
        let engine = &self.controller.engine;
        let mut ticks = poll_interval(self.poll);
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                () = self.triggers.next() => {}
                Some(()) = async { self.leader.as_mut()?.changed().await.ok() } => {}
            }
            let is_leading = self
                .leader
                .as_mut()
                .is_none_or(|it| it.borrow_and_update().is_leading());
            let must_confirm = is_leading && engine.desired(|desired| desired.trust.is_stale());
            let (is_new, mut failures) =
                pull_all(self.remotes, self.pinned.filter(|_| must_confirm)).await;
            let is_new = self.bases.have_moved().await || is_new;
            let is_new = Box::pin(self.chart.needs_load(engine)).await || is_new;
            let is_due = is_new || (must_confirm && failures.is_empty());
            let is_current = is_due && self.reload().await && failures.is_empty();
            if !is_due && failures.is_empty() {
                // If the channel is full, a request is waiting already.
                let _ = self.reloads.try_send(ReloadRequest::IfRejected);
            }
            let is_same_term = self
                .leader
                .as_ref()
                .is_none_or(|it| it.has_changed().is_ok_and(|it| !it));
            if must_confirm && is_current && is_same_term {
                engine.note_source(SourceEvent::Confirmed);
            } else if must_confirm
                && let Err(error) = self.controller.follow_stored_revision().await
            {
                failures.push("the newest revision cannot take its place", error);
            }
            on_poll(failures);
        }
    }

    async fn reload(&self) -> bool {
        let (request, answer) = oneshot::channel();
        self.reloads.send(ReloadRequest::Now(request)).await.is_ok() && answer.await == Ok(true)
    }
}

/// Returns whether any source has moved, and what failed. A new leader gives its pin as `unconfirmed`, to have it read first.
pub async fn pull_all(remotes: &[Arc<Remote>], unconfirmed: Option<&Pinned>) -> (bool, Problems) {
    if let Some(pinned) = unconfirmed
        && let Err(failures) = Box::pin(pinned.catch_up()).await
    {
        return (false, failures);
    }
    let (mut is_new, mut failures) = (false, Problems::default());
    for remote in remotes {
        let pull = AssertUnwindSafe(Box::pin(remote.pull())).catch_unwind();
        match pull.await {
            Ok(Ok(has_moved)) => is_new |= has_moved,
            Ok(Err(problems)) => failures.append(&problems),
            Err(_) => failures.push(remote.name(), "sync failed while pulling it; see the log"),
        }
    }
    (is_new, failures)
}
