//! Stopping on a signal.

use std::{future::pending, time::Duration};

/// The bound on each step of cleaning up after the signal, so that a stop takes under five seconds.
pub const CLEANUP_TIMEOUT: Duration = Duration::from_secs(2);

/// Ends on SIGTERM or Ctrl-C. A container's first process ignores both unless it handles them.
///
/// SIGTERM is handled from this call on, so call it before the port opens.
pub fn stop_signal() -> impl Future<Output = ()> {
    let terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate());
    async move {
        if let Ok(mut terminate) = terminate {
            tokio::select! {
                _ = terminate.recv() => return,
                Ok(()) = tokio::signal::ctrl_c() => return,
            }
        }
        if tokio::signal::ctrl_c().await.is_err() {
            pending().await
        }
    }
}
