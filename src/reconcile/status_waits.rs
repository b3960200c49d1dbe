//! The waits for a status that names no generation, and has not changed since its object was updated.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::object::{Key, Live};

/// After this long, the controller is assumed to have had nothing to change.
pub const QUIET: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct StatusWaits {
    waits: Mutex<BTreeMap<Key, StatusWait>>,
    begun: Notify,
}

struct StatusWait {
    generation: Option<i64>,
    ends: Instant,
    is_announced: bool,
}

impl StatusWaits {
    /// The first call for a generation starts its wait.
    pub fn is_over(&self, live: &Live) -> bool {
        let mut waits = self.waits.lock();
        let wait = waits.get(&live.key);
        if let Some(wait) = wait.filter(|it| it.generation == live.generation) {
            return Instant::now() >= wait.ends;
        }
        let wait = StatusWait {
            generation: live.generation,
            ends: Instant::now() + QUIET,
            is_announced: false,
        };
        waits.insert(live.key.clone(), wait);
        self.begun.notify_one();
        false
    }

    pub fn forget(&self, key: &Key) {
        self.waits.lock().remove(key);
    }

    /// Ends with the objects whose wait is over next.
    pub async fn next_over(&self) -> Vec<Key> {
        let first_end = || {
            let waits = self.waits.lock();
            let running = waits.values().filter(|wait| !wait.is_announced);
            running.map(|wait| wait.ends).min()
        };
        match first_end() {
            Some(end) => sleep_until(end).await,
            None => self.begun.notified().await,
        }
        let (mut waits, now) = (self.waits.lock(), Instant::now());
        let ended = waits
            .iter_mut()
            .filter(|(_, wait)| now >= wait.ends && !wait.is_announced);
        Vec::from_iter(ended.map(|(key, wait)| {
            wait.is_announced = true;
            key.clone()
        }))
    }

    /// A note for each of these objects that counts as ready only because its wait is over.
    pub fn notes(&self, is_desired: impl Fn(&Key) -> bool) -> Vec<String> {
        let (waits, now) = (self.waits.lock(), Instant::now());
        let assumed = waits
            .iter()
            .filter(|(key, it)| now >= it.ends && is_desired(key));
        Vec::from_iter(assumed.map(|(key, _)| {
            format!(
                "{key} is assumed to be ready: its status names no generation, and did not change for {} s after the update",
                QUIET.as_secs()
            )
        }))
    }
}
