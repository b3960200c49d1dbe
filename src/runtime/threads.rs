//! Moves blocking work off the one thread that runs all tasks.

use std::panic::resume_unwind;

use tokio::task::{JoinError, spawn_blocking};

/// Runs `work` on another thread. A panic in `work` goes on in the caller.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    resume_panic(spawn_blocking(work).await)
}

/// The result of a task that is never cancelled. If the task panicked, so does the caller.
pub fn resume_panic<T>(joined: Result<T, JoinError>) -> T {
    joined.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}
