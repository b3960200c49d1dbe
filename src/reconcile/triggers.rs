//! Requests for work. Any part may make one, and the scheduler serves them.

use std::{collections::BTreeSet, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, futures::Notified},
    time::Instant,
};

use crate::{object::Key, queue::Queue};

#[derive(Default)]
pub struct Triggers {
    pass_requested: Notify,
    superseded: Notify,
    changed: Mutex<BTreeSet<Key>>,
    change_added: Notify,
    something_changed: Notify,
    last_change: Mutex<Option<Instant>>,
    checks_requested: Notify,
    /// Objects to look at again, after a watch event or when a retry is due.
    pub repairs: Queue<Key>,
}

impl Triggers {
    pub fn request_pass(&self) {
        self.pass_requested.notify_one();
    }

    pub async fn pass_requested(&self) {
        self.pass_requested.notified().await;
    }

    /// Abandons the pass that is under way, and starts another.
    pub fn supersede_pass(&self) {
        self.superseded.notify_waiters();
    }

    /// Ends at the first `supersede_pass` after this call, even if it has not been polled by then.
    pub fn pass_superseded(&self) -> Notified<'_> {
        self.superseded.notified()
    }

    /// Wakes whatever waits for an object's health or outcome.
    pub fn note_change(&self) {
        *self.last_change.lock() = Some(Instant::now());
        self.something_changed.notify_waiters();
    }

    pub fn unchanged_for(&self) -> Duration {
        self.last_change
            .lock()
            .map(|it| it.elapsed())
            .unwrap_or_default()
    }

    /// Ends at the first `note_change` after this call, even if it has not been polled by then.
    pub fn something_changed(&self) -> Notified<'_> {
        self.something_changed.notified()
    }

    pub fn request_checks(&self) {
        self.checks_requested.notify_one();
    }

    pub async fn checks_requested(&self) {
        self.checks_requested.notified().await;
    }

    /// Asks for a desired object that has changed to be applied without a full pass.
    pub fn request_apply(&self, key: Key) {
        self.changed.lock().insert(key);
        self.change_added.notify_one();
    }

    /// Waits for such requests, and takes all that have been made.
    pub async fn requested_applies(&self) -> BTreeSet<Key> {
        self.change_added.notified().await;
        std::mem::take(&mut self.changed.lock())
    }
}
