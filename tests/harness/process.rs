//! Child processes and temporary folders, none of which outlives this program, however it ends.

use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use super::within;

/// Above the two minutes that `sync` itself may wait.
const RUN_LIMIT: Duration = Duration::from_secs(300);

/// Every child joins one process group and every folder lies under one root. A shell outside that group reads a pipe
/// that only we can write; when we die, even by SIGKILL, the pipe closes and the shell removes both.
struct Watchdog {
    root: PathBuf,
    group_leader: Child,
    _shell: Child,
}

static WATCHDOG: LazyLock<Watchdog> = LazyLock::new(|| {
    const CLEAN_UP: &str = r#"read -r _; kill -s KILL -- "-$1" 2>/dev/null
        rm -rf "$2" 2>/dev/null || { sleep 1; rm -rf "$2"; }"#;
    let on_a_pipe = |command: &mut Command| {
        command
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap()
    };
    let root = TempDir::with_prefix("syncpod-")
        .expect("create a temporary folder")
        .keep();
    let group_leader = on_a_pipe(&mut Command::new("cat"));
    let group = group_leader.id().to_string();
    let shell = on_a_pipe(
        Command::new("sh")
            .args(["-c", CLEAN_UP, "watchdog", &group])
            .arg(&root),
    );
    Watchdog {
        root,
        group_leader,
        _shell: shell,
    }
});

pub fn temp_dir() -> TempDir {
    TempDir::with_prefix_in("", &WATCHDOG.root).expect("create a temporary folder")
}

/// Puts a command under the watchdog, for callers that need its pipes. Others use [`Process`].
pub fn supervised(command: &mut Command) -> &mut Command {
    command.process_group(WATCHDOG.group_leader.id() as i32)
}

/// A command that cannot find the user's own clusters, keys or proxies.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("HOME", &WATCHDOG.root);
    for name in [
        "KUBECONFIG",
        "DOCKER_CONFIG",
        "SOPS_AGE_KEY",
        "SOPS_AGE_KEY_FILE",
        "SOPS_AGE_KEY_CMD",
        "XDG_CONFIG_HOME",
        "KUBERNETES_SERVICE_HOST",
        "HTTPS_PROXY",
        "HTTP_PROXY",
        "ALL_PROXY",
    ] {
        command.env_remove(name).env_remove(name.to_lowercase());
    }
    command
}

#[track_caller]
pub fn run(command: &mut Command) -> Run {
    Process::spawn(command).wait()
}

#[track_caller]
pub fn run_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Run {
    Process::spawn_with_input(command, input.as_ref()).wait()
}

/// A running program. Dropping it kills it and, if a test is failing, shows the end of its log.
pub struct Process {
    command: String,
    child: Child,
    streams: TempDir,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with_input(command, b"")
    }

    pub fn spawn_with_input(command: &mut Command, input: &[u8]) -> Self {
        let streams = temp_dir();
        let path = |name| streams.path().join(name);
        fs::write(path("stdin"), input).unwrap();
        command.stdin(File::open(path("stdin")).unwrap());
        command
            .stdout(File::create(path("stdout")).unwrap())
            .stderr(File::create(path("stderr")).unwrap());
        let words = [command.get_program()]
            .into_iter()
            .chain(command.get_args());
        let line = words
            .map(OsStr::to_string_lossy)
            .collect::<Vec<_>>()
            .join(" ");
        let child = supervised(command)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {line}: {error}"));
        Self {
            command: line,
            child,
            streams,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("signal a child");
    }

    pub fn stdout(&self) -> String {
        self.stream("stdout")
    }

    pub fn stderr(&self) -> String {
        self.stream("stderr")
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert!(self.is_running(), "{} has exited", self.command);
    }

    #[track_caller]
    pub fn wait(mut self) -> Run {
        let status = within(RUN_LIMIT, &format!("{} exits", self.command), || {
            self.child.try_wait().unwrap()
        });
        Run {
            command: self.command.clone(),
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    #[track_caller]
    pub fn stop(self, signal: Signal) -> Run {
        self.signal(signal);
        self.wait()
    }

    fn stream(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.streams.path().join(name)).unwrap_or_default())
            .into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.stderr();
            let lines: Vec<_> = log.lines().collect();
            let program = self.command.split(' ').next().unwrap_or_default();
            eprintln!(
                "--- end of the log of {program}\n{}",
                lines[lines.len().saturating_sub(15)..].join("\n")
            );
        }
    }
}

/// A program that has ended. Its `Display` is the whole transcript, for use in assertion messages.
pub struct Run {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(
            self.status.code() == Some(code),
            "expected exit code {code}\n{self}"
        );
        self
    }

    /// Asserts that stdout or stderr holds the text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.mentions(text),
            "expected {text:?} in the output\n{self}"
        );
        self
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "$ {}\n{}\n--- stdout\n{}\n--- stderr\n{}",
            self.command, self.status, self.stdout, self.stderr
        )
    }
}
