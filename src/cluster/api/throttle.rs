//! The bound on requests in flight, which shrinks while the server answers 429.

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

/// Each 429 takes one slot away. One comes back after as many successes as there are slots.
pub struct Throttle {
    slots: Semaphore,
    pub(super) ceiling: usize,
    window: Mutex<Window>,
}

struct Window {
    size: usize,
    successes: usize,
}

impl Throttle {
    pub fn new(ceiling: usize) -> Self {
        Self {
            slots: Semaphore::new(ceiling),
            ceiling,
            window: Mutex::new(Window {
                size: ceiling,
                successes: 0,
            }),
        }
    }

    pub async fn enter(&self) -> Option<SemaphorePermit<'_>> {
        self.slots.acquire().await.ok()
    }

    pub fn leave(&self, slot: SemaphorePermit<'_>, told_to_slow_down: bool) {
        let mut window = self.window.lock();
        window.successes += 1;
        if told_to_slow_down {
            window.successes = 0;
            if window.size > 1 {
                window.size -= 1;
                slot.forget();
            }
        } else if window.successes >= window.size && window.size < self.ceiling {
            window.size += 1;
            window.successes = 0;
            self.slots.add_permits(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn slots_go_on_429_down_to_one_and_come_back() {
        let throttle = Throttle::new(4);
        for _ in 0..10 {
            throttle.leave(throttle.enter().await.unwrap(), true);
        }
        assert_eq!(throttle.slots.available_permits(), 1);
        for _ in 0..100 {
            throttle.leave(throttle.enter().await.unwrap(), false);
        }
        assert_eq!(throttle.slots.available_permits(), 4);
    }
}
