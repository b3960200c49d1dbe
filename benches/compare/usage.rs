//! Time and memory, as Linux accounts for them.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::harness::process::{isolated, supervised};
use crate::harness::{Process, run, sync, temp_dir, tools};

/// What finished programs used.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: f64,
}

impl Usage {
    /// Runs a command that must succeed. GNU time starts it, since our own child would inherit our peak memory.
    pub fn of(command: &Command) -> Self {
        let files = temp_dir();
        let (account, log) = (files.path().join("account"), files.path().join("log"));
        let mut timed = Command::new("time");
        timed
            .args(["--format", "%U %S %M", "--output"])
            .arg(&account);
        timed.arg(command.get_program()).args(command.get_args());
        if let Some(folder) = command.get_current_dir() {
            timed.current_dir(folder);
        }
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => timed.env(name, value),
                None => timed.env_remove(name),
            };
        }
        timed
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log).unwrap());

        let began = Instant::now();
        let status = supervised(&mut timed)
            .status()
            .expect("the benchmark needs GNU time on PATH");
        let seconds = began.elapsed().as_secs_f64();

        assert!(
            status.success(),
            "{command:?} ended with {status}\n{}",
            fs::read_to_string(log).unwrap()
        );
        let account = fs::read_to_string(account).unwrap();
        let [user, system, kib] = numbers(&account)[..] else {
            panic!("GNU time wrote {account:?}")
        };
        Self {
            seconds,
            cpu_seconds: user + system,
            peak_mib: kib / 1024.0,
        }
    }

    pub fn then(self, next: Self) -> Self {
        Self {
            seconds: self.seconds + next.seconds,
            cpu_seconds: self.cpu_seconds + next.cpu_seconds,
            peak_mib: self.peak_mib.max(next.peak_mib),
        }
    }
}

pub fn peak_mib(process: &Process) -> f64 {
    mib(&process.id().to_string(), "VmHWM")
}

pub fn resident_mib(process: &Process) -> f64 {
    mib(&process.id().to_string(), "VmRSS")
}

pub fn open_files(process: &Process) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", process.id()));
    descriptors.unwrap().count()
}

fn mib(process: &str, name: &str) -> f64 {
    numbers(&field(&format!("/proc/{process}/status"), name))[0] / 1024.0
}

/// User and system time of all threads so far.
pub fn cpu_seconds(process: &Process) -> f64 {
    user_and_system_seconds(process, 10)
}

/// User and system time of the process's children that have ended, and of their children.
pub fn cpu_seconds_of_children(process: &Process) -> f64 {
    user_and_system_seconds(process, 12)
}

fn user_and_system_seconds(process: &Process, first: usize) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    let after_name = numbers(stat.rsplit_once(')').unwrap().1);
    (after_name[first] + after_name[first + 1]) / rustix::param::clock_ticks_per_second() as f64
}

pub fn machine() -> String {
    let cores = std::thread::available_parallelism().unwrap();
    let gib = numbers(&field("/proc/meminfo", "MemTotal"))[0] / 1024.0 / 1024.0;
    let load = numbers(&fs::read_to_string("/proc/loadavg").unwrap())[0];
    let (version, model) = (
        run(&mut sync(&["--version"])).exits(0).stdout,
        field("/proc/cpuinfo", "model name"),
    );
    // The speed of kubectl differs severalfold between its versions.
    let kubectl = run(isolated(tools::path("kubectl")).args(["version", "--client"])).exits(0);
    format!(
        "{} on {cores} cores ({model}) and {gib:.0} GiB, at a load of {load}. kubectl's {}.",
        version.trim(),
        kubectl.stdout.lines().next().unwrap()
    )
}

/// The value of a `name: value` line, or "".
fn field(file: &str, name: &str) -> String {
    let text = fs::read_to_string(file).unwrap();
    let found = text
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name);
    found
        .map(|(_, value)| value.trim().into())
        .unwrap_or_default()
}

fn numbers(text: &str) -> Vec<f64> {
    text.split_whitespace()
        .filter_map(|word| word.parse().ok())
        .collect()
}
