//! Runs work under leader election. Without a Lease, the process always leads.

use std::future::pending;

use crate::cluster::{LeaderState, Lease};

/// Runs `work` only while the process holds the Lease. When that is lost, `work` is dropped and
/// `on_lost` runs; the next term starts `work` again.
pub async fn while_leading<T>(
    lease: Option<&Lease>,
    work: impl AsyncFn() -> T,
    on_lost: impl AsyncFn(),
) -> T {
    let Some(mut states) = lease.map(Lease::leader_state) else {
        return work().await;
    };
    while states.wait_for(LeaderState::is_leading).await.is_ok() {
        tokio::select! {
            done = work() => return done,
            _ = states.wait_for(|state| !state.is_leading()) => {}
        }
        on_lost().await;
    }
    pending().await
}
