//! A work queue like client-go's: a key waits in it at most once, and never runs twice at the same time.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    hash::Hash,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

pub struct Queue<K> {
    state: Mutex<QueueState<K>>,
    pushed: Notify,
}

struct QueueState<K> {
    order: VecDeque<K>,
    /// Keys in `order`, and running keys that were pushed again.
    waiting: HashSet<K>,
    running: HashSet<K>,
    /// At most one for each key.
    timers: BTreeSet<(Instant, K)>,
    timer_of: HashMap<K, Instant>,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let state = QueueState {
            order: VecDeque::new(),
            waiting: HashSet::new(),
            running: HashSet::new(),
            timers: BTreeSet::new(),
            timer_of: HashMap::new(),
        };
        Self {
            state: Mutex::new(state),
            pushed: Notify::new(),
        }
    }
}

impl<K: Clone + Ord + Hash> Queue<K> {
    pub fn push(&self, key: K) {
        self.state.lock().push(key);
        self.pushed.notify_one();
    }

    pub fn push_after(&self, key: K, delay: Duration) {
        self.push_at(key, Instant::now() + delay);
    }

    /// Replaces any other timer for this key.
    pub fn push_at(&self, key: K, time: Instant) {
        let mut state = self.state.lock();
        if let Some(old) = state.timer_of.insert(key.clone(), time) {
            state.timers.remove(&(old, key.clone()));
        }
        state.timers.insert((time, key));
        self.pushed.notify_one();
    }

    /// Handles keys for ever, up to `at_once` at a time. If the future is dropped, the next call restarts the keys that
    /// were running.
    pub async fn work(&self, at_once: usize, handle: impl AsyncFn(&K)) -> ! {
        self.state.lock().requeue_running();
        let mut running = FuturesUnordered::new();
        let run = async |key: K| {
            handle(&key).await;
            // Yield now and then: handlers that never await would hold the thread until the queue is empty.
            tokio::task::coop::consume_budget().await;
            key
        };
        loop {
            let next_timer = {
                let mut state = self.state.lock();
                state.fire_timers();
                while running.len() < at_once
                    && let Some(key) = state.start_next()
                {
                    running.push(run(key));
                }
                state.timers.first().map(|(time, _)| *time)
            };
            tokio::select! {
                Some(key) = running.next() => self.state.lock().finish(key),
                () = self.pushed.notified() => {}
                () = sleep_until(next_timer.unwrap_or_else(Instant::now)), if next_timer.is_some() => {}
            }
        }
    }
}

impl<K: Clone + Ord + Hash> QueueState<K> {
    fn push(&mut self, key: K) {
        if self.waiting.insert(key.clone()) && !self.running.contains(&key) {
            self.order.push_back(key);
        }
    }

    fn fire_timers(&mut self) {
        let now = Instant::now();
        while self.timers.first().is_some_and(|(time, _)| *time <= now)
            && let Some((_, key)) = self.timers.pop_first()
        {
            self.timer_of.remove(&key);
            self.push(key);
        }
    }

    fn start_next(&mut self) -> Option<K> {
        let key = self.order.pop_front()?;
        self.waiting.remove(&key);
        self.running.insert(key.clone());
        Some(key)
    }

    fn requeue_running(&mut self) {
        for key in std::mem::take(&mut self.running) {
            self.waiting.insert(key.clone());
            self.order.push_back(key);
        }
    }

    fn finish(&mut self, key: K) {
        self.running.remove(&key);
        if self.waiting.contains(&key) {
            self.order.push_back(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pushes_during_a_run_end_in_one_more_run_after_it() {
        let queue = Queue::default();
        let began = Instant::now();
        let starts = RefCell::new(Vec::new());
        queue.push("a");
        queue.push_after("b", Duration::from_secs(5));
        queue.push_after("b", Duration::from_secs(30));
        let handle = async |key: &&'static str| {
            starts.borrow_mut().push((*key, began.elapsed().as_secs()));
            if starts.borrow().len() == 1 {
                (0..3).for_each(|_| queue.push("a"));
            }
            sleep(Duration::from_secs(10)).await;
        };
        let _ = timeout(Duration::from_secs(100), queue.work(4, handle)).await;
        assert_eq!(starts.into_inner(), [("a", 0), ("a", 10), ("b", 30)]);
    }
}
