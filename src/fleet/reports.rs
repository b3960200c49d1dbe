//! The latest report of each cluster, and the wait for the first ones.

use std::time::Duration;

use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, timeout_at},
};

use super::progress::is_read;
use crate::inventory::{ClusterPin, PodAnswer};

/// A new leader takes a moment to say that it is `--pinned`.
const NEW_LEADER: Duration = Duration::from_secs(3);

/// Clusters are numbered through all stages, in order.
pub struct Reports {
    pub inbox: UnboundedReceiver<(usize, ClusterPin)>,
    pub seen: Vec<ClusterPin>,
    /// The highest rollout generation in the clusters' first reports. A later report may show a later run's.
    pub generation: u64,
    has_reported: Vec<bool>,
}

impl Reports {
    pub fn new(inbox: UnboundedReceiver<(usize, ClusterPin)>, clusters: usize) -> Self {
        Self {
            inbox,
            seen: vec![ClusterPin::default(); clusters],
            generation: 0,
            has_reported: vec![false; clusters],
        }
    }

    /// Takes all that has come, waiting for one report at least. Returns whether there was one in time.
    pub async fn receive(&mut self, deadline: Instant) -> bool {
        let mut next = timeout_at(deadline, self.inbox.recv()).await.ok().flatten();
        let has_any = next.is_some();
        while let Some((cluster, seen)) = next {
            if let Some(mark) = seen.request.mark()
                && !is_read(&self.seen[cluster])
            {
                self.generation = self.generation.max(mark.id.generation);
            }
            (self.seen[cluster], self.has_reported[cluster]) = (seen, true);
            next = self.inbox.try_recv().ok();
        }
        has_any
    }

    pub async fn wait_for_all(&mut self, deadline: Instant) {
        while self.has_reported.contains(&false) && self.receive(deadline).await {}
    }

    /// Every run marks one of the `first` clusters before any other, so those have the latest generation.
    pub async fn survey(&mut self, first: usize, deadline: Instant) {
        self.wait_for_all(deadline).await;
        let is_silent =
            |it: &ClusterPin| matches!(it.pod, PodAnswer::Unreachable(_)) && !is_read(it);
        while self.seen[..first].iter().all(is_silent) && self.receive(deadline).await {}
        let deadline = Instant::now() + NEW_LEADER;
        let is_not_pinned = |it: &ClusterPin| matches!(it.pod, PodAnswer::NotPinned(_));
        while self.seen.iter().any(is_not_pinned) && self.receive(deadline).await {}
    }
}
