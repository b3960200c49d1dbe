//! Keeps one kind, or one set, that hangs or answers 429 from holding up the requests for the others.

use std::{pin::pin, time::Duration};

use tokio::{
    sync::SemaphorePermit,
    time::{Instant, timeout},
};

use super::throttle::Throttle;
use crate::cluster::ApiError;

/// A request that takes longer gives up its slot in the connection's queue, and keeps only the one in its own.
const SHARED_SLOT_TIME: Duration = Duration::from_secs(1);
/// A request in its own queue is not retried after this long, so that its error gets reported.
pub(in crate::cluster) const OWN_QUEUE_RETRY_TIME: Duration = Duration::from_secs(30);
const READ_TIMEOUT: Duration = Duration::from_secs(2);
const READ_REMEMBERED: Duration = Duration::from_secs(2);

pub(in crate::cluster) struct OwnQueue {
    /// The bound on this queue's requests. A 429 shrinks only this bound, not the connection's.
    pub throttle: Throttle,
    last_read: tokio::sync::Mutex<Option<(Instant, Result<(), ApiError>)>>,
}

impl OwnQueue {
    pub fn new(concurrency: usize) -> Self {
        Self {
            throttle: Throttle::new(concurrency),
            last_read: tokio::sync::Mutex::default(),
        }
    }
    /// Runs `read` with a short deadline, unless another caller has just done so.
    pub async fn share_read(
        &self,
        read: impl Future<Output = Result<(), ApiError>>,
    ) -> Result<(), ApiError> {
        let mut last_read = self.last_read.lock().await;
        if let Some((time, result)) = &*last_read
            && time.elapsed() < READ_REMEMBERED
        {
            return result.clone();
        }
        let result = timeout(READ_TIMEOUT, read).await;
        let result = result.unwrap_or_else(|_| Err(ApiError::timed_out(READ_TIMEOUT)));
        *last_read = Some((Instant::now(), result.clone()));
        result
    }
}

/// Runs `exchange`, and gives the slot back if that takes long.
pub(in crate::cluster) async fn briefly_holding<T>(
    slot: Option<SemaphorePermit<'_>>,
    exchange: impl Future<Output = T>,
) -> T {
    let mut exchange = pin!(exchange);
    if let Some(_slot) = slot
        && let Ok(result) = timeout(SHARED_SLOT_TIME, &mut exchange).await
    {
        return result;
    }
    exchange.await
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_list_that_hangs_gives_its_shared_slot_back() {
        let shared = Throttle::new(1);
        let began = Instant::now();
        tokio::select! {
            () = briefly_holding(shared.enter().await, pending()) => {}
            slot = shared.enter() => assert!(slot.is_some()),
        }
        assert_eq!(began.elapsed(), SHARED_SLOT_TIME);
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_one_read_that_hangs_and_later_try_again() {
        let own_queue = OwnQueue::new(32);
        let began = Instant::now();
        for _ in 0..100 {
            assert!(own_queue.share_read(pending()).await.is_err());
        }
        assert_eq!(began.elapsed(), READ_TIMEOUT);
        tokio::time::advance(READ_REMEMBERED).await;
        assert_eq!(own_queue.share_read(async { Ok(()) }).await, Ok(()));
    }
}
