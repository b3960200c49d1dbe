//! A hub's targets, for `sync status`, the page and the metrics.

use serde::Serialize;

use super::table;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TargetRow {
    pub name: String,
    pub mode: &'static str,
    pub ready: bool,
    pub paused: bool,
    pub stale: bool,
    pub syncing: usize,
    pub resources: usize,
    pub message: String,
    pub problems: Vec<String>,
}

impl TargetRow {
    pub fn table(rows: &[Self]) -> String {
        let cells = |row: &Self| {
            let mut notes = Vec::from_iter(row.paused.then_some("paused"));
            notes.push(&row.message);
            notes.extend(row.problems.first().map(String::as_str));
            notes.retain(|note| !note.is_empty());
            let ready = if row.ready { "True" } else { "False" };
            [
                row.name.clone(),
                row.mode.into(),
                ready.into(),
                format!("{}/{}", row.syncing, row.resources),
                notes.join("; "),
            ]
        };
        table(
            ["TARGET", "MODE", "READY", "RESOURCES", "MESSAGE"],
            rows.iter().map(cells),
        )
    }
}
