//! Stops a process's requests at a random write, so that a kill falls just before or just after it.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::Mutex;

use crate::chaos::random_fault;
use crate::harness::*;

/// What the proxy has seen since the wire was laid.
#[derive(Default)]
struct Traffic {
    writes: usize,
    latest: Option<Instant>,
}

pub struct Tripwire {
    traffic: Arc<Mutex<Traffic>>,
    last: usize,
    lull: Duration,
}

impl Tripwire {
    /// At one of the next `writes`. The requests before it meet `fault`.
    pub fn lay(proxy: &Proxy, rng: &mut Rng, writes: usize, fault: fn(&mut Rng) -> Fault) -> Self {
        let last = rng.usize(1..=writes);
        let is_stored = rng.bool();
        let lull = Duration::from_millis(rng.u64(80..250));
        let traffic = Arc::new(Mutex::new(Traffic::default()));
        let shared = traffic.clone();
        let rng = Mutex::new(rng.fork());
        proxy.rule(move |request| {
            let mut traffic = shared.lock();
            if traffic.writes >= last {
                return Fault::Hang;
            }
            traffic.latest = Some(Instant::now());
            traffic.writes +=
                usize::from(request.is_write() && !request.path().contains("/leases/"));
            match traffic.writes == last {
                true if is_stored => Fault::DelayResponse(wait::PATIENCE),
                true => Fault::Hang,
                false => match fault(&mut rng.lock()) {
                    // A revision whose chunk the server refuses is released without being stored.
                    Fault::Status(403 | 409 | 410)
                        if request.method != "DELETE" && request.path().contains(".history.") =>
                    {
                        Fault::Pass
                    }
                    fault => fault,
                },
            }
        });
        Self {
            traffic,
            last,
            lull,
        }
    }

    /// For a process that is so slow that the usual lull says nothing.
    pub fn with_patience(mut self, factor: u32) -> Self {
        self.lull *= factor;
        self
    }

    pub fn wait(&self, process: &mut Process) {
        eventually("the process ends, waits or reaches its last write", || {
            let traffic = self.traffic.lock();
            // A moment is enough for the last write to reach the server.
            let limit = if traffic.writes == self.last {
                Duration::from_millis(15)
            } else {
                self.lull
            };
            traffic.latest.is_some_and(|at| at.elapsed() > limit) || !process.is_running()
        });
    }
}

/// Kills `sync` just before or just after one of its first `writes`, or else while it waits for something. Returns
/// whether it was still running, and its log.
pub fn run_and_kill(
    mut command: Command,
    proxy: &Proxy,
    rng: &mut Rng,
    writes: usize,
) -> (bool, String) {
    let wire = Tripwire::lay(proxy, rng, writes, random_fault);
    let mut process = Process::spawn(&mut command);
    wire.wait(&mut process);
    kill(process, proxy)
}

/// Returns whether it was still running, and its log.
pub fn kill(mut process: Process, proxy: &Proxy) -> (bool, String) {
    let (was_running, log) = (process.is_running(), process.stderr());
    assert!(!log.contains("panicked"), "{log}");
    drop(process);
    proxy.drop_connections();
    (was_running, log)
}
