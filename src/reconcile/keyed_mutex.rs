//! Keeps a pass and a repair from working on one object at the same time.

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::object::Key;

#[derive(Default)]
pub struct KeyedMutex {
    taken: Mutex<HashSet<Key>>,
    ended: Notify,
}

pub struct Turn<'a> {
    turns: &'a KeyedMutex,
    key: Key,
}

impl KeyedMutex {
    pub async fn take(&self, key: &Key) -> Turn<'_> {
        loop {
            let ended = self.ended.notified();
            if self.taken.lock().insert(key.clone()) {
                return Turn {
                    turns: self,
                    key: key.clone(),
                };
            }
            ended.await;
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.taken.lock().remove(&self.key);
        self.turns.ended.notify_waiters();
    }
}
