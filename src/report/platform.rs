//! The report of a platform: a row and a report for each of its sets.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Problem, Report, Role, one_line};
use crate::plan::State;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlatformReport {
    pub platform: String,
    pub namespace: String,
    pub cluster: String,
    /// `None` while a set cannot be loaded.
    pub hash: Option<String>,
    pub source: String,
    pub role: Role,
    pub dry_run: bool,
    /// Whether `/ready` answers 200, or the run has succeeded.
    pub ready: bool,
    /// The lines of `/ready`.
    pub problems: Vec<Problem>,
    /// What is wrong with the platform as a whole.
    pub errors: Vec<String>,
    pub notes: Vec<String>,
    /// Each set comes after the sets that it depends on.
    pub sets: Vec<SetReport>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SetReport {
    #[serde(flatten)]
    pub row: SetRow,
    #[serde(flatten)]
    pub report: Report,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SetRow {
    pub name: String,
    pub status: SetState,
    /// The sets that it follows: those in `dependsOn`, and those that provide a Namespace, a kind or its
    /// ServiceAccount.
    pub depends_on: Vec<String>,
    pub waits_for: Vec<String>,
    /// Why it has failed, is held or is not ready. It may be empty.
    pub message: String,
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, derive_more::Display)]
#[serde(rename_all = "kebab-case")]
pub enum SetState {
    /// It could not be loaded or released.
    #[display("failed")]
    Failed,
    /// It runs an earlier revision than its source asks for.
    #[display("rolled back")]
    RolledBack,
    /// It has left the list, and a guard keeps it.
    #[display("held")]
    Held,
    #[display("progressing")]
    Progressing,
    /// For the sets in `waits_for`.
    #[display("waiting")]
    Waiting,
    /// It has left the list, and is still there.
    #[display("leaving")]
    Leaving,
    /// A one-off run has uninstalled it, or a preview would.
    #[display("removed")]
    Removed,
    /// A one-off run or a preview has ended without asking whether it is ready.
    #[display("done")]
    Done,
    /// Its source says that it is not to be applied.
    #[display("suspended")]
    Suspended,
    #[display("ready")]
    Ready,
}

impl PlatformReport {
    pub fn summarize_diffs(&mut self) {
        for set in &mut self.sets {
            set.report.summarize_diffs();
        }
    }

    pub(super) fn sets_by_state(&self) -> BTreeMap<SetState, usize> {
        let mut counts = BTreeMap::new();
        for set in &self.sets {
            *counts.entry(set.row.status).or_default() += 1;
        }
        counts
    }

    pub(super) fn objects_by_state(&self) -> BTreeMap<State, usize> {
        let mut counts = BTreeMap::new();
        for (state, count) in self.sets.iter().flat_map(|set| &set.report.summary) {
            *counts.entry(*state).or_default() += count;
        }
        counts
    }
}

impl SetRow {
    /// What it waits for, and its message, on one line. It may be empty.
    pub fn reason(&self) -> String {
        let awaited = self.waits_for.join(", ");
        one_line(&match (awaited.as_str(), self.message.as_str()) {
            ("", message) => message.into(),
            (_, message) if message.contains(&format!("for {awaited}")) => message.into(),
            (_, "") => format!("waits for {awaited}"),
            (_, message) => format!("waits for {awaited}; {message}"),
        })
    }
}

impl SetState {
    pub(super) const OF_A_POD: [Self; 8] = [
        Self::Failed,
        Self::RolledBack,
        Self::Held,
        Self::Progressing,
        Self::Waiting,
        Self::Leaving,
        Self::Suspended,
        Self::Ready,
    ];

    /// Whether nothing is left to do for it.
    pub fn is_settled(self) -> bool {
        matches!(
            self,
            Self::Removed | Self::Done | Self::Suspended | Self::Ready
        )
    }
}
