//! The one short watch that notices a hang on behalf of all long ones.
//!
//! A proxy that ends HTTP/2 answers pings itself, even if its own connections to the API server
//! are silent. So one watch at a time stays short, and if it outlasts its time, all stores list again.

use std::time::Duration;

use tokio::{
    sync::{Mutex, MutexGuard},
    time::sleep,
};

const VACANCY_CHECK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Sentinel {
    role: Mutex<()>,
    /// Held by the one long watch that checks whether the role is vacant.
    successor: Mutex<()>,
}

impl Sentinel {
    /// The caller is the sentinel until it drops the guard.
    pub fn take_role(&self) -> Option<MutexGuard<'_, ()>> {
        self.role.try_lock().ok()
    }

    /// Returns once there is no sentinel, to one waiting watch at a time. That watch restarts, and becomes the sentinel.
    pub async fn vacancy(&self) {
        let _turn = self.successor.lock().await;
        loop {
            sleep(VACANCY_CHECK).await;
            if self.take_role().is_some() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream::FuturesUnordered};
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_vacant_role_restarts_one_long_watch_and_no_more() {
        let sentinel = Sentinel::default();
        let mut long: FuturesUnordered<_> = (0..3).map(|_| sentinel.vacancy()).collect();
        let mut restarts = async || timeout(VACANCY_CHECK * 10, long.next()).await.is_ok();

        let first = sentinel.take_role().unwrap();
        assert!(sentinel.take_role().is_none() && !restarts().await);
        drop(first);
        assert!(restarts().await);
        let _second = sentinel.take_role().unwrap();
        assert!(!restarts().await);
    }
}
