//! A thread with a deep stack and a time limit for each job.
//!
//! MiniJinja recurses once for each link of a chain such as `a + b + c`, and counts no steps while
//! it compares a list or turns it into text. So it runs on a deep stack, and can be given up on.

use std::{
    io,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

/// The stack is only reserved; pages take memory once they are used.
const STACK: usize = 256 << 20;
/// The time limit is counted in ticks, so that time spent suspended (Ctrl-Z) counts as one tick.
const TICK: Duration = Duration::from_millis(100);

type WorkerJob<S> = Box<dyn FnOnce(&mut S) + Send>;

pub struct TimedWorker<S>(Option<Sender<WorkerJob<S>>>);

impl<S: Send + 'static> TimedWorker<S> {
    pub fn start(mut state: S) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<WorkerJob<S>>();
        thread::Builder::new()
            .stack_size(STACK)
            .spawn(move || jobs.into_iter().for_each(|job| job(&mut state)))?;
        Ok(Self(Some(sender)))
    }

    /// `None` if this job, or an earlier one, took too long. A thread cannot be stopped, so it runs on
    /// until its process ends.
    pub fn run<T: Send + 'static>(
        &mut self,
        limit: Duration,
        job: impl FnOnce(&mut S) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, result) = mpsc::channel();
        let jobs = self.0.take()?;
        jobs.send(Box::new(move |state| drop(sender.send(job(state)))))
            .ok()?;
        let mut ticks =
            (0..limit.as_millis() / TICK.as_millis()).map(|_| result.recv_timeout(TICK));
        let value = ticks
            .find(|tick| !matches!(tick, Err(RecvTimeoutError::Timeout)))?
            .ok()?;
        self.0 = Some(jobs);
        Some(value)
    }
}
