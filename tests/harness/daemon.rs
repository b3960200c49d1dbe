//! A long-running `sync` process.

use std::ops::Deref;
use std::process::Command;

use super::endpoints::Endpoints;
use super::{Process, Run, Signal, eventually};

/// It has the methods of its [`Endpoints`]. Dropping it kills it.
pub struct Daemon {
    pub process: Process,
    endpoints: Endpoints,
}

impl Daemon {
    /// Starts the command on a free port, and returns once it listens.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut process = Process::spawn(command.args(["--http-port", "0"]));
        let address = eventually("sync listens", || {
            process.assert_running();
            let log = process.stderr();
            let (_, rest) = log.split_once("listening on ")?;
            let (_, rest) = rest.split_once(':')?;
            let (port, _) = rest.split_once(|c: char| !c.is_ascii_digit())?;
            Some(format!("127.0.0.1:{port}"))
        });
        Self {
            process,
            endpoints: Endpoints::at(address),
        }
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log mentions {text:?}"), || {
            self.log().contains(text)
        });
    }

    /// Sends SIGTERM and expects a clean exit.
    #[track_caller]
    pub fn stop(self) -> Run {
        self.process.stop(Signal::TERM).exits(0)
    }

    pub fn kill(self) -> Run {
        self.process.stop(Signal::KILL)
    }
}

impl Deref for Daemon {
    type Target = Endpoints;

    fn deref(&self) -> &Endpoints {
        &self.endpoints
    }
}
