//! Each problem of a set in words. The page, `/status` and `sync status` all show these.

use std::{collections::BTreeMap, fmt, io};

use itertools::{Itertools, chain};
use serde::Serialize;

use super::{Halt, Problem, one_line};
use crate::{
    health::Diagnosis,
    object::{Key, NotReady},
    plan::Wording,
};

/// What the pods of each workload or hook say.
pub type Diagnoses = BTreeMap<Key, Diagnosis>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cause {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Key>,
    pub cause: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i64>,
    /// The last log lines of the container that crashed. Empty in the sync pod, which never reads logs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
}

impl Cause {
    pub fn of(problem: &Problem, diagnoses: &Diagnoses) -> Self {
        let diagnosis = problem.key().and_then(|key| diagnoses.get(key));
        let own_words = match problem {
            Problem::NotReady { why, .. } => match &why.reason {
                NotReady::Rollout { .. } if diagnosis.is_some() => None,
                // For a suspended hook, the reason says only that it was started, and the diagnosis says more.
                _ if diagnosis.is_some_and(|it| it.is_suspended) => None,
                counts @ NotReady::Rollout { .. } => Some(format!(
                    "its rollout has not ended, with {}",
                    counts.in_words()
                )),
                reason @ NotReady::Reported(words) if !words.contains(' ') => {
                    Some(format!("its status says {reason}"))
                }
                reason => Some(reason.to_string()),
            },
            Problem::FailedToApply { outcome, .. } => outcome.explanation(Wording::Flags),
            // What the gate waits for is a problem of its own.
            Problem::Releasing(Some(stall)) if stall.first.is_some() => Some(match stall.halt {
                None => format!("the release waits at {}", stall.gate),
                Some(Halt::Failed) => format!("the release stopped at {}", stall.gate),
                Some(Halt::TimedOut(_)) => format!("the release timed out at {}", stall.gate),
            }),
            other => Some(other.to_string()),
        };
        let mut parts = chain(diagnosis.map(ToString::to_string), own_words);
        Self {
            key: problem.key().cloned(),
            cause: one_line(&parts.join("; ")),
            exit_code: diagnosis.and_then(|it| Some(it.crash.as_ref()?.exit_code)),
            log: diagnosis.map(|it| it.log.clone()).unwrap_or_default(),
        }
    }

    pub(super) fn write_log(&self, out: &mut dyn io::Write) -> io::Result<()> {
        let mut lines = self.log.iter();
        lines.try_for_each(|line| writeln!(out, "  | {line}"))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.key {
            Some(key) => write!(f, "{key}: {}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}
