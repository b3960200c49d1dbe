//! Exit codes, and the errors that end the program.

use std::{fmt::Display, process::ExitCode};

use crate::set::{RunResult, SetError};

/// How the program ends. `--diff` has its own meaning for the codes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done,
    Failed,
    BadInput,
    /// As the command of `sync exec` did.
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

/// An error, worded for the log, with the code to exit with.
pub struct Fatal {
    pub exit: Exit,
    pub message: String,
}

impl From<SetError> for Fatal {
    fn from(error: SetError) -> Self {
        match error {
            SetError::BadInput(message) => bad_input(message),
            SetError::Failed(message) => failure(message),
        }
    }
}

pub fn bad_input(error: impl Display) -> Fatal {
    Fatal {
        exit: Exit::BadInput,
        message: error.to_string(),
    }
}

pub fn failure(error: impl Display) -> Fatal {
    Fatal {
        exit: Exit::Failed,
        message: error.to_string(),
    }
}
