//! How long to wait for lists that have stalled.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// How long to wait for first lists once none of them is getting any further. Those that are still
/// under way go on, and their kinds are unknown meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// For writes, which can read their objects instead.
    Short,
    /// For decisions that need the whole set. It outlasts the timeout of one request.
    Long,
}

impl Patience {
    pub fn duration(self) -> Duration {
        Duration::from_secs(match self {
            Self::Short => 2,
            Self::Long => 36,
        })
    }

    /// Ends once the last progress, whose time `progressed` returns, is [`Self::duration`] ago.
    pub(in crate::cluster) async fn run_out(self, progressed: impl Fn() -> Option<Instant>) {
        while let Some(progressed) = progressed()
            && progressed.elapsed() < self.duration()
        {
            sleep_until(progressed + self.duration()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_wait_is_counted_from_the_last_progress() {
        let began = Instant::now();
        let progressed = || Some(Instant::now().min(began + Duration::from_secs(10)));
        Patience::Short.run_out(progressed).await;
        assert_eq!(began.elapsed(), Duration::from_secs(12));
    }
}
