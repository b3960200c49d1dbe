//! A set's revisions, as reports show them.

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::{one_line, table};
use crate::inventory::{Changes, HistoryEntry, Record, RevisionState};

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseView {
    /// `revision`, `state` and `source` describe the current revision. They are `None` if the record has no history.
    pub revision: Option<u32>,
    pub state: Option<RevisionState>,
    pub source: Option<String>,
    /// The commits and digests of its sources, in full.
    pub source_ids: Vec<String>,
    pub ready_hash: Option<String>,
    /// The hash of the bundle that a rollback has rejected.
    pub rejected_hash: Option<String>,
    /// The stored revisions, the oldest first.
    pub history: Vec<RevisionView>,
    /// What the newest revision of a platform's set has changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RevisionView {
    revision: u32,
    hash: String,
    state: RevisionState,
    time: Timestamp,
    source: String,
    current: bool,
    rejected: bool,
    /// Why it has failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    causes: Vec<String>,
}

impl ReleaseView {
    pub fn of(record: &Record) -> Self {
        let current = record.history.current();
        let view = |entry: &HistoryEntry| RevisionView {
            revision: entry.revision,
            hash: entry.hash.clone(),
            state: entry.shown_state(),
            time: entry.time,
            source: entry.source.clone(),
            current: Some(entry) == current,
            rejected: entry.rejected,
            causes: entry.causes.clone(),
        };
        let stored = record.history.revisions.iter().filter(|it| it.is_stored());
        Self {
            revision: current.map(|entry| entry.revision),
            state: current.map(HistoryEntry::shown_state),
            source: current.map(|entry| entry.source.clone()),
            source_ids: current.map(|it| it.source_ids.clone()).unwrap_or_default(),
            ready_hash: record.ready_hash.clone(),
            rejected_hash: record.history.rejected().map(|entry| entry.hash.clone()),
            history: stored.map(view).collect(),
            changes: record
                .history
                .revisions
                .last()
                .and_then(|it| it.changes.clone()),
        }
    }

    pub fn history_table(&self) -> String {
        let cells = |view: &RevisionView| {
            let mark = match view {
                RevisionView { current: true, .. } => ", current",
                RevisionView { rejected: true, .. } => ", rejected",
                _ => "",
            };
            [
                view.revision.to_string(),
                format!("{}{mark}", view.state),
                view.time.to_string(),
                format!("{:.12}", view.hash),
                view.source.clone(),
            ]
        };
        let header = ["REVISION", "STATE", "TIME", "HASH", "SOURCE"];
        let mut text = table(header, self.history.iter().map(cells));
        for view in &self.history {
            for cause in &view.causes {
                text += &format!("revision {}: {}\n", view.revision, one_line(cause));
            }
        }
        text
    }
}
