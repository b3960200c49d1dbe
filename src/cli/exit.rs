//! Exit codes, and the errors that end the program.

use std::process::ExitCode;

use crate::set::RunResult;
pub use crate::set::{Fatal, bad_input, failure};

/// How the program ends. `--diff` has its own meaning for the codes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done,
    Failed,
    BadInput,
    /// The exit code of the command that `sync exec` ran.
    Command(u8),
}

impl Exit {
    pub fn done_if(succeeded: bool) -> Self {
        if succeeded { Self::Done } else { Self::Failed }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Done => 0,
            Exit::Failed => 1,
            Exit::BadInput => 2,
            Exit::Command(code) => code,
        })
    }
}

impl From<RunResult> for Exit {
    fn from(result: RunResult) -> Self {
        match result {
            RunResult::Succeeded => Self::Done,
            RunResult::Failed | RunResult::WouldWrite => Self::Failed,
            RunResult::WouldFail => Self::BadInput,
        }
    }
}

impl From<&Fatal> for Exit {
    fn from(error: &Fatal) -> Self {
        match error {
            Fatal::BadInput(_) | Fatal::HasSets => Self::BadInput,
            Fatal::Failed(_) => Self::Failed,
        }
    }
}
