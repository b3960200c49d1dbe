//! Exit codes, and the errors that end the program.

use std::fmt::Display;

/// How the program ends. `--diff` has its own meaning for the codes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    BadInput = 2,
}

/// An error, worded for the log, with the code to exit with.
pub struct Fatal {
    pub exit: Exit,
    pub message: String,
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
