//! Runs work under leader election. Without a Lease, the process always leads.

use std::future::pending;

use tokio::time::timeout;

use super::CLEANUP_TIMEOUT;
use crate::cluster::{LeaderState, Lease};

/// Contends for the Lease while `work` runs, as leader or standby. `work` starts after the first
/// attempt at the Lease, and `on_change` hears whether this process leads.
pub async fn with_election<T>(
    lease: Option<&Lease>,
    work: impl Future<Output = T>,
    on_change: impl Fn(bool),
) -> T {
    let Some(lease) = lease else {
        return work.await;
    };
    let mut states = lease.leader_state();
    let mut first_state = lease.leader_state();
    let announce = async {
        while states.changed().await.is_ok() {
            let state = states.borrow_and_update().clone();
            tracing::info!("{state}");
            on_change(state.is_leading());
        }
        pending().await
    };
    let work = async {
        let _ = first_state.changed().await;
        work.await
    };
    tokio::select! {
        never = lease.keep() => never,
        never = announce => never,
        done = work => done,
    }
}

/// Contends for the Lease, and runs `work` only while holding it. When the Lease is lost, `work`
/// is dropped and `on_lost` runs; the next term starts `work` again.
pub async fn while_leading<T>(
    lease: Option<&Lease>,
    work: impl AsyncFn() -> T,
    on_lost: impl AsyncFn(),
) -> T {
    let Some(mut states) = lease.map(Lease::leader_state) else {
        return work().await;
    };
    let terms = async {
        while states.wait_for(LeaderState::is_leading).await.is_ok() {
            tokio::select! {
                done = work() => return done,
                _ = states.wait_for(|state| !state.is_leading()) => {}
            }
            on_lost().await;
        }
        pending().await
    };
    with_election(lease, terms, |_| {}).await
}

/// Hands the Lease on before exiting. If the server is slow, the Lease is left to expire.
pub async fn release(lease: &Lease) {
    let _ = timeout(CLEANUP_TIMEOUT, lease.release()).await;
}
