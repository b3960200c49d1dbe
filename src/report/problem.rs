//! Why a set is not ready. Each problem is one line of `/ready`.

use std::fmt;

use serde::{Serialize, Serializer};

use super::{Stall, one_line};
use crate::{
    object::{Key, Kind, NotReady},
    plan::{Outcome, Wording, some_of},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    FirstRun,
    Standby,
    /// A gate or a hook is still to come.
    Releasing(Option<Stall>),
    /// A standby that has found objects which only the leader could write.
    StandbyWithOtherBundle,
    /// No writer has finished the revision. These objects are known to lack their new content.
    Unapplied(Vec<Key>),
    /// An error of the process as a whole, such as the one that ended the last pass.
    Process(String),
    Unwatched {
        kind: Kind,
        error: String,
    },
    FailedToApply {
        key: Key,
        outcome: Outcome,
    },
    NotReady {
        key: Key,
        why: Unready,
    },
}

/// Why an object is not ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unready {
    pub reason: NotReady,
    /// What its pods or its controller say, where they were asked.
    pub cause: Option<String>,
}

impl From<NotReady> for Unready {
    fn from(reason: NotReady) -> Self {
        Self {
            reason,
            cause: None,
        }
    }
}

impl fmt::Display for Unready {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            Some(cause) => write!(f, "{}; {cause}", self.reason),
            None => self.reason.fmt(f),
        }
    }
}

impl Problem {
    /// The object that it is about, if it is about one.
    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::FailedToApply { key, .. } | Self::NotReady { key, .. } => Some(key),
            _ => None,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let about = |key: &Key, what: &str| format!("{} {} {what}", key.kind_str(), key.path());
        let line = match self {
            Self::FirstRun => "sync pod has not completed first run".into(),
            Self::Standby => "sync pod is a standby".into(),
            Self::StandbyWithOtherBundle => {
                "sync pod is a standby, and the cluster does not match its bundle".into()
            }
            Self::Releasing(None) => "the release is under way".into(),
            Self::Releasing(Some(stall)) => stall.to_string(),
            Self::Unapplied(keys) if keys.is_empty() => {
                "the revision's objects and hooks are not all done".into()
            }
            Self::Unapplied(keys) => format!("not applied yet: {}", some_of(keys)),
            Self::Process(error) => error.clone(),
            Self::Unwatched { kind, error } => format!("{kind} cannot be watched: {error}"),
            Self::FailedToApply { key, outcome } => {
                let why = outcome.explanation(Wording::Flags).unwrap_or_default();
                about(key, &format!("failed to apply: {why}"))
            }
            Self::NotReady { key, why } => about(key, &format!("is not ready: {why}")),
        };
        f.write_str(&one_line(&line))
    }
}

impl Serialize for Problem {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
