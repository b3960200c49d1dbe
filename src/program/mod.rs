//! Runs other programs, within bounds on time, memory and output. Nothing that they start outlives the run.

mod scratch;
mod used;
mod watchdog;

use std::{
    env,
    ffi::OsStr,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
    sync::mpsc::{self, Sender},
    thread,
    time::{Duration, Instant},
};

pub use scratch::{NoScratch, Scratch};
pub use used::used;

use self::watchdog::Watchdog;

const OUTPUT_BYTES: usize = 128 << 20;
const ERROR_BYTES: usize = 1 << 20;
#[cfg(target_os = "linux")]
const MEMORY_BYTES: u64 = 2 << 30;

#[derive(Debug, thiserror::Error)]
pub enum ProgramError {
    #[error("{0} is needed, and is not on the PATH; install it, or use the image that has it")]
    Missing(&'static str),
    #[error("{0} cannot be run: {1}")]
    Io(&'static str, io::Error),
    #[error("{} did not end within {}; try again, or raise --timeout", .0, humantime::format_duration(*.1))]
    TimedOut(&'static str, Duration),
    #[error("{0} wrote more than the limit of {limit} MiB, or a flood of errors; check its input for a loop", limit = OUTPUT_BYTES >> 20)]
    Flooded(&'static str),
    #[error("{0} was killed ({1}), perhaps for lack of memory; try again")]
    Killed(&'static str, ExitStatus),
    /// Holds the program's standard error, in which the caller has to mask secrets.
    #[error("{0} failed: {1}")]
    Failed(&'static str, String),
}

pub struct Program {
    name: &'static str,
    command: Command,
    input: Vec<u8>,
    timeout: Duration,
}

enum Event {
    Output(io::Result<Vec<u8>>),
    Errors(io::Result<Vec<u8>>),
    Exit(io::Result<ExitStatus>),
}

/// The program of this name on the `PATH`.
pub fn find(name: &'static str) -> Result<PathBuf, ProgramError> {
    used::note(name);
    let path = which::which(name).map_err(|_| ProgramError::Missing(name))?;
    // The `PATH` may have a relative entry, and a program starts in another folder.
    std::path::absolute(path).map_err(|error| ProgramError::Io(name, error))
}

impl Program {
    /// The program inherits this process's environment, in which it finds its credentials.
    pub fn new(name: &'static str, timeout: Duration) -> Result<Self, ProgramError> {
        Ok(Self {
            name,
            command: Command::new(find(name)?),
            input: Vec::new(),
            timeout,
        })
    }

    /// The program runs in `folder`, which is also its home, and inherits no variable but `PATH`.
    pub fn isolated(
        name: &'static str,
        folder: &Path,
        timeout: Duration,
    ) -> Result<Self, ProgramError> {
        let mut program = Self::new(name, timeout)?;
        program.command.env_clear().current_dir(folder);
        program
            .inherit(["PATH"])
            .env("HOME", folder)
            .env("TMPDIR", folder);
        Ok(program)
    }

    pub fn args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.command.args(args);
        self
    }

    pub fn env(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.command.env(name, value);
        self
    }

    /// Passes each of these variables on to the program, if this process has it.
    pub fn inherit<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) -> &mut Self {
        let set = names
            .into_iter()
            .filter_map(|it| Some((it, env::var_os(it)?)));
        self.command.envs(set);
        self
    }

    pub fn unset(&mut self, name: &str) -> &mut Self {
        self.command.env_remove(name);
        self
    }

    pub fn folder(&mut self, folder: &Path) -> &mut Self {
        self.command.current_dir(folder);
        self
    }

    pub fn input(&mut self, bytes: Vec<u8>) -> &mut Self {
        self.input = bytes;
        self
    }

    /// Runs the program, and returns its standard output if it succeeds. This blocks.
    pub fn run(&mut self) -> Result<Vec<u8>, ProgramError> {
        let (name, started) = (self.name, Instant::now());
        let broken = |error| ProgramError::Io(name, error);
        let watchdog = Watchdog::over_group(&mut self.command);
        let mut watchdog = Some(watchdog.map_err(|error| ProgramError::Io("/bin/sh", error))?);
        let (sender, events) = mpsc::channel();
        self.start(&sender).map_err(broken)?;
        let within = |read: io::Result<Vec<u8>>, limit| match read {
            Ok(bytes) if bytes.len() > limit => Err(ProgramError::Flooded(name)),
            read => read.map(Some).map_err(broken),
        };
        let (mut output, mut errors, mut status) = (None, None, None);
        loop {
            let event = events.recv_timeout(self.timeout.saturating_sub(started.elapsed()));
            match event.map_err(|_| ProgramError::TimedOut(name, self.timeout))? {
                Event::Output(read) => output = within(read, OUTPUT_BYTES)?,
                Event::Errors(read) => errors = within(read, ERROR_BYTES)?,
                Event::Exit(ended) => {
                    status = Some(ended.map_err(broken)?);
                    // A process that the program left behind may hold the pipes open, so kill its group.
                    drop(watchdog.take());
                }
            }
            let (Some(output), Some(errors), Some(status)) = (&mut output, &errors, status) else {
                continue;
            };
            let errors = String::from_utf8_lossy(errors);
            return match (status.code(), errors.trim()) {
                (Some(0), _) => Ok(std::mem::take(output)),
                (None, _) => Err(ProgramError::Killed(name, status)),
                (_, "") => Err(ProgramError::Failed(name, status.to_string())),
                (_, errors) => Err(ProgramError::Failed(name, errors.into())),
            };
        }
    }

    fn start(&mut self, events: &Sender<Event>) -> io::Result<()> {
        let piped = self.command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = piped.stderr(Stdio::piped()).spawn()?;
        #[cfg(target_os = "linux")]
        limit_memory(&child);
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        report(events, move || Event::Exit(child.wait()))?;
        let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        report(events, || Event::Output(read_past(stdout, OUTPUT_BYTES)))?;
        report(events, || Event::Errors(read_past(stderr, ERROR_BYTES)))?;
        let input = std::mem::take(&mut self.input);
        // A program that does not read its input says why in its own error.
        thread::Builder::new().spawn(move || drop(stdin.write_all(&input)))?;
        Ok(())
    }
}

fn report(events: &Sender<Event>, wait: impl FnOnce() -> Event + Send + 'static) -> io::Result<()> {
    let events = events.clone();
    let thread = thread::Builder::new().spawn(move || drop(events.send(wait())));
    thread.map(drop)
}

/// Reads to the end, or one byte past the limit.
fn read_past(pipe: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Bounds the child's memory, so that a template that builds an endless list fails instead of exhausting the machine.
#[cfg(target_os = "linux")]
fn limit_memory(child: &std::process::Child) {
    use rustix::process::{Pid, Resource, getrlimit, prlimit};
    let mut limit = getrlimit(Resource::Data);
    limit.current = Some(limit.current.unwrap_or(u64::MAX).min(MEMORY_BYTES));
    let _ = prlimit(Some(Pid::from_child(child)), Resource::Data, limit);
}
