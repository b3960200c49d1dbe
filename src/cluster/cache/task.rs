//! Background tasks that end with their owner and outlive a panic.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::{task::JoinHandle, time::sleep};

use crate::cluster::Backoff;

const RESTART: Backoff = Backoff::millis(1000, 30_000);

/// Dropping it stops the task.
pub(in crate::cluster) struct BackgroundTask(JoinHandle<()>);

impl BackgroundTask {
    /// Runs what `start` returns. If that panics, `on_panic` runs at once, and `start` again after a backoff.
    pub fn restarting<F: Future<Output = ()> + Send + 'static>(
        start: impl Fn() -> F + Send + 'static,
        on_panic: impl Fn() + Send + 'static,
    ) -> Self {
        Self(tokio::spawn(async move {
            let mut panics = 0;
            loop {
                let work = Box::pin(start());
                if AssertUnwindSafe(work).catch_unwind().await.is_ok() {
                    return;
                }
                on_panic();
                sleep(RESTART.after(panics)).await;
                panics += 1;
            }
        }))
    }
}

impl Drop for BackgroundTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_task_starts_again_after_each_panic_until_it_ends() {
        let log = Arc::new(Mutex::new(Vec::new()));
        let (of_work, of_panics) = (log.clone(), log.clone());
        let start = move || {
            let log = of_work.clone();
            async move {
                log.lock().push("start");
                assert!(log.lock().len() > 4);
            }
        };
        let mut task = BackgroundTask::restarting(start, move || of_panics.lock().push("panic"));
        (&mut task.0).await.unwrap();
        assert_eq!(*log.lock(), ["start", "panic", "start", "panic", "start"]);
    }
}
