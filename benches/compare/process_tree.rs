//! The peak memory of processes together with their children, which come and go.

use std::fs;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::harness::Process;

const SAMPLE_EVERY: Duration = Duration::from_millis(20);

pub struct TreePeak {
    stop: Sender<()>,
    sampler: JoinHandle<u64>,
}

impl TreePeak {
    pub fn follow<'a>(roots: impl IntoIterator<Item = &'a Process>) -> Self {
        let roots = Vec::from_iter(roots.into_iter().map(|it| it.id().to_string()));
        assert!(
            fs::exists("/proc/thread-self/children").unwrap(),
            "this kernel does not list a process's children"
        );
        let (stop, stopped) = channel();
        let sampler = thread::spawn(move || {
            let mut peak = 0;
            while stopped.recv_timeout(SAMPLE_EVERY) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(roots.iter().map(|root| resident_kib(root, "")).sum());
            }
            peak
        });
        Self { stop, sampler }
    }

    /// The greatest sum of resident memory at one time.
    pub fn mib(self) -> f64 {
        drop(self.stop);
        self.sampler.join().unwrap() as f64 / 1024.0
    }
}

/// A process that ends meanwhile counts as nothing.
fn resident_kib(id: &str, parents_command: &str) -> u64 {
    let read = |name: &str| fs::read_to_string(format!("/proc/{id}/{name}")).unwrap_or_default();
    let command = read("cmdline");
    // Until it starts its program, a child shows its parent's memory.
    if command == parents_command {
        return 0;
    }
    let status = read("status");
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let own = resident.and_then(|it| it.split_whitespace().next()?.parse().ok());
    let threads = fs::read_dir(format!("/proc/{id}/task"))
        .into_iter()
        .flatten();
    let lists = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("children")).ok());
    let lists = String::from_iter(lists);
    let children = lists
        .split_whitespace()
        .map(|it| resident_kib(it, &command));
    own.unwrap_or(0) + children.sum::<u64>()
}
