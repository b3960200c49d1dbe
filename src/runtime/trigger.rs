//! Lets `POST /reload` bring the next poll forward.

use tokio::sync::watch;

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
