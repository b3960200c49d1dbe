//! When a pod scans its local files, and when a change of them is complete enough to load.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    plan::Trust,
    source::{QUIET, Snapshot},
};

/// How long the files must stay unchanged before objects that they lack may be pruned.
pub const SETTLE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(500);
/// A tree of very many files is scanned less often, to stay under a quarter of a percent of a core.
const REST_PER_WORK: u32 = 400;

pub struct FilePoll {
    changed_at: Instant,
    /// The fastest scan since the last change. Slower ones also waited for the CPU or the disk.
    cost: Duration,
    /// Whether the last scan found a change that cannot be half written.
    is_complete: bool,
}

impl FilePoll {
    pub fn start() -> Self {
        Self {
            changed_at: Instant::now(),
            cost: Duration::MAX,
            is_complete: false,
        }
    }

    /// The time until the next scan.
    pub fn rest(&self, trust: &Trust) -> Duration {
        match trust {
            Trust::Changing | Trust::Settling => POLL,
            _ => self.cost.saturating_mul(REST_PER_WORK).clamp(POLL, SETTLE),
        }
    }

    /// Returns whether the files have changed.
    pub fn note_scan(
        &mut self,
        before: &Snapshot,
        now: &Snapshot,
        took: Duration,
        trust: &Trust,
    ) -> bool {
        let has_changed = now != before;
        self.is_complete =
            has_changed && *trust != Trust::Changing && now.is_complete_change_from(before);
        self.cost = self.cost.min(took);
        if has_changed {
            (self.changed_at, self.cost) = (Instant::now(), took);
        }
        has_changed
    }

    /// Whether the changed files are no longer being written.
    pub fn may_load(&self) -> bool {
        self.is_complete || self.changed_at.elapsed() >= QUIET
    }

    pub fn has_settled(&self) -> bool {
        self.changed_at.elapsed() >= SETTLE
    }
}
