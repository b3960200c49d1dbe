//! Makes each write wait until this process holds the set's Lease. `run.rs` takes the Lease for it.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

use crate::cluster::{ApiError, Cause};

/// The Lease is kept for this long after a write, so that one pass takes it only once.
const LINGER: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct WriteLock(watch::Sender<LockState>);

struct LockState {
    access: Access,
    /// The writes that wait or are in flight.
    writes: usize,
    /// When the Lease may be released, if no write has come by then.
    idle_at: Instant,
}

/// What becomes of a write.
#[derive(Clone, PartialEq)]
pub(in crate::cluster) enum Access {
    /// It waits for the Lease to be taken.
    Closed,
    /// It is sent until this time, and then waits for a renewal.
    Held(Instant),
    /// It fails, as the request for the Lease did. The next one asks again.
    Failed(ApiError),
    /// It is sent, because the Lease's Namespace has yet to be created. The next one asks again.
    NoNamespace,
    /// It fails, because another process has written since its pass read the cluster.
    Contended,
    /// It is sent. This process cannot use the Lease, or is about to delete it.
    Off,
}

/// One write, from before it is sent until its answer.
pub(in crate::cluster) struct Write(WriteLock);

impl Default for WriteLock {
    fn default() -> Self {
        Self(watch::Sender::new(LockState {
            access: Access::Closed,
            writes: 0,
            idle_at: Instant::now(),
        }))
    }
}

impl LockState {
    fn reset_if_unused(&mut self) {
        if self.writes == 0 && matches!(self.access, Access::Failed(_) | Access::NoNamespace) {
            self.access = Access::Closed;
        }
    }
    /// `None` while a write has to wait.
    fn answer(&self) -> Option<Result<(), ApiError>> {
        match &self.access {
            Access::Closed => None,
            Access::Held(until) => (Instant::now() < *until).then_some(Ok(())),
            Access::NoNamespace | Access::Off => Some(Ok(())),
            Access::Failed(error) => Some(Err(error.clone())),
            Access::Contended => Some(Err(ApiError::new(
                Cause::Fenced,
                "another process is writing this set",
            ))),
        }
    }
}

impl WriteLock {
    pub(in crate::cluster) async fn begin_write(&self) -> Result<Write, ApiError> {
        self.0.send_modify(|state| state.writes += 1);
        let write = Write(self.clone());
        let mut states = self.0.subscribe();
        loop {
            let answer = states.borrow_and_update().answer();
            if let Some(answer) = answer {
                return answer.map(|()| write);
            }
            // The sender is `self`, so this waits.
            let _ = states.changed().await;
        }
    }

    /// Whether a write that has begun may still be sent.
    pub(in crate::cluster) fn is_open(&self) -> bool {
        self.0.borrow().answer() == Some(Ok(()))
    }

    pub(in crate::cluster) fn is_off(&self) -> bool {
        self.0.borrow().access == Access::Off
    }

    /// `Off` is final.
    pub(in crate::cluster) fn set(&self, access: Access) {
        self.0.send_modify(|state| {
            if state.access != Access::Off {
                state.access = access;
            }
            state.reset_if_unused();
        });
    }

    /// Keeps the Lease for this long, or until just after the next write.
    pub(in crate::cluster) fn reserve(&self, time: Duration) {
        self.0
            .send_modify(|state| state.idle_at = Instant::now() + time);
    }

    pub(in crate::cluster) fn is_idle(&self) -> bool {
        let state = self.0.borrow();
        state.writes == 0 && Instant::now() >= state.idle_at
    }

    /// Ends when a write waits for the Lease to be taken.
    pub(in crate::cluster) async fn wanted(&self) {
        let is_wanted = |state: &LockState| state.writes > 0 && state.access == Access::Closed;
        let _ = self.0.subscribe().wait_for(is_wanted).await;
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| {
            state.writes -= 1;
            state.idle_at = Instant::now() + LINGER;
            state.reset_if_unused();
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_write_waits_for_the_lease_and_keeps_it_until_its_answer() {
        let lock = WriteLock::default();
        let mut write = Box::pin(lock.begin_write());
        assert!(write.as_mut().now_or_never().is_none());
        assert!(lock.wanted().now_or_never().is_some());

        lock.set(Access::Held(Instant::now() + Duration::from_secs(3)));
        let write = write.await.unwrap();
        advance(Duration::from_secs(3)).await;
        assert!(!lock.is_idle() && !lock.is_open());

        drop(write);
        assert!(!lock.is_idle());
        advance(LINGER).await;
        assert!(lock.is_idle());
    }

    #[tokio::test]
    async fn only_contention_and_off_outlast_the_write_that_met_them() {
        for (access, is_sent, next) in [
            (Access::NoNamespace, true, None),
            (Access::Failed(ApiError::restored()), false, None),
            (Access::Contended, false, Some(false)),
            (Access::Off, true, Some(true)),
        ] {
            let lock = WriteLock::default();
            let mut write = Box::pin(lock.begin_write());
            assert!(write.as_mut().now_or_never().is_none());
            lock.set(access);
            assert_eq!(write.await.is_ok(), is_sent);
            assert_eq!(lock.begin_write().now_or_never().map(|it| it.is_ok()), next);
        }
    }
}
