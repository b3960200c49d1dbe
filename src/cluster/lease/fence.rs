//! Stops a leader's writes before its Lease can pass to another process.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Open while it is certain that nobody else holds the Lease. It closes by itself unless renewed.
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    pub fn is_open(&self) -> bool {
        self.0.lock().is_some_and(|until| Instant::now() < until)
    }

    pub(in crate::cluster) fn open_until(&self, until: Instant) {
        *self.0.lock() = Some(until);
    }

    /// Returns whether it had been opened since it was last closed, even if that time has run out.
    pub(in crate::cluster) fn close(&self) -> bool {
        self.0.lock().take().is_some()
    }
}
