//! When sources are polled: at an interval, and at once after `POST /reload`.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, Interval, MissedTickBehavior, interval_at},
};

/// One for the process.
#[derive(Clone, Default)]
pub struct PollTrigger(watch::Sender<()>);

/// One for each loop that polls.
pub struct PollRequests(watch::Receiver<()>);

impl PollTrigger {
    pub fn fire(&self) {
        self.0.send_replace(());
    }

    pub fn subscribe(&self) -> PollRequests {
        PollRequests(self.0.subscribe())
    }
}

impl PollRequests {
    /// All triggers since the last call count as one. It is safe to cancel.
    pub async fn next(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

/// The first tick comes after one `period`. Ticks that a slow poll has missed are not made up for.
pub fn poll_interval(period: Duration) -> Interval {
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
