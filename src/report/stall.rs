//! Where a release or a teardown has stopped, and why.

use std::{fmt, time::Duration};

use crate::{
    object::{Key, NotReady},
    plan::Gate,
};

/// A gate that the release has come to and has not passed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stall {
    pub gate: Gate,
    /// What it waits for. `None` if this process may not go on, as when the set is paused.
    pub first: Option<(Key, NotReady)>,
    /// How many more objects it waits for.
    pub others: usize,
    pub halt: Option<Halt>,
}

/// Why a wait has ended and failed the revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    Failed,
    TimedOut(Duration),
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gate = self.gate;
        let Some((key, why)) = &self.first else {
            return write!(f, "the release has not passed {gate}");
        };
        let others = match self.others {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let why = why.in_words();
        match self.halt {
            None => write!(f, "{gate} waits for {key}{others}"),
            Some(Halt::Failed) => write!(
                f,
                "the release stopped at {gate}, because {key} has failed: {why}"
            ),
            Some(Halt::TimedOut(timeout)) => {
                let timeout = humantime::format_duration(timeout);
                write!(
                    f,
                    "the release stopped at {gate}, after {timeout} of waiting for {key}{others}: {why}"
                )
            }
        }
    }
}

/// An object that was deleted and is still there at the timeout.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{key} is still being deleted; check what runs its finalizers ({}), then run this again", finalizers.join(", "))]
pub struct StuckDeletion {
    pub key: Key,
    pub finalizers: Vec<Box<str>>,
}
