//! When each wait ends. One bundle waits only once for one thing, so later passes do not stall on it again.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    object::{HookEvent, Key, Kind},
    plan::Gate,
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Wait {
    /// For the cluster to serve a kind.
    Kind(Kind),
    /// For the webhooks of a kind to answer.
    Webhook(Kind),
    Gate(Gate),
    /// For the whole set to be ready.
    Ready,
    Hook(HookEvent, Key),
    /// For the object with this UID to be gone.
    Deletion(Box<str>),
}

pub struct Deadlines {
    timeout: Duration,
    begun: Mutex<HashMap<Wait, Instant>>,
}

impl Deadlines {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            begun: Mutex::default(),
        }
    }

    /// The first call starts the wait.
    pub fn of(&self, wait: Wait) -> Instant {
        *self
            .begun
            .lock()
            .entry(wait)
            .or_insert_with(|| Instant::now() + self.timeout)
    }

    pub fn restart(&self, wait: &Wait) {
        self.begun.lock().remove(wait);
    }

    pub fn restart_all(&self) {
        self.begun.lock().clear();
    }
}
