//! Keeps a pass and a repair from working on one object at the same time.

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::object::Key;

#[derive(Default)]
pub struct KeyedMutex {
    locked: Mutex<HashSet<Key>>,
    unlocked: Notify,
}

pub struct KeyGuard<'a> {
    mutex: &'a KeyedMutex,
    key: Key,
}

impl KeyedMutex {
    pub async fn lock(&self, key: &Key) -> KeyGuard<'_> {
        loop {
            let unlocked = self.unlocked.notified();
            if self.locked.lock().insert(key.clone()) {
                return KeyGuard {
                    mutex: self,
                    key: key.clone(),
                };
            }
            unlocked.await;
        }
    }
}

impl Drop for KeyGuard<'_> {
    fn drop(&mut self) {
        self.mutex.locked.lock().remove(&self.key);
        self.mutex.unlocked.notify_waiters();
    }
}
