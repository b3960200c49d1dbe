//! One report of a set. The terminal, JSON, readiness, metrics and the status page are views of it.

mod metrics;
mod page;
mod text;

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
pub use metrics::Metrics;
use serde::Serialize;

use crate::{
    object::Key,
    plan::{Drift, Outcome, Phase, State},
};

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub set: String,
    pub namespace: String,
    pub hash: Option<String>,
    pub role: Role,
    /// Whether the states say what a pass would do.
    pub dry_run: bool,
    pub last_pass: Option<PassSummary>,
    /// Why the set is not ready, sorted by key. Empty where readiness was not asked for.
    pub problems: Vec<String>,
    /// What kept the last pass from doing all its work, failures of single objects aside.
    pub errors: Vec<String>,
    pub notes: Vec<String>,
    pub summary: BTreeMap<State, usize>,
    /// The newest first.
    pub repairs: Vec<Repair>,
    /// Sorted by key.
    pub objects: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Writer,
    Standby,
    Paused,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub key: Key,
    pub phase: Phase,
    #[serde(flatten)]
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_ready: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PassSummary {
    pub finished: Timestamp,
    pub seconds: f64,
    pub succeeded: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Repair {
    pub time: Timestamp,
    pub key: Key,
    #[serde(flatten)]
    pub drift: Drift,
}

impl Report {
    pub fn set_objects(&mut self, mut objects: Vec<Entry>) {
        objects.sort_by(|a, b| a.key.cmp(&b.key));
        self.summary.clear();
        for entry in &objects {
            *self.summary.entry(entry.outcome.state).or_default() += 1;
        }
        self.objects = objects;
    }

    pub fn has_failures(&self) -> bool {
        !self.errors.is_empty() || self.summary.keys().any(|state| state.is_failure())
    }

    pub fn has_writes(&self) -> bool {
        self.summary.keys().any(|state| state.is_write())
    }
}

/// The line of `/ready` for one object.
pub fn problem(key: &Key, what: &str, why: &str) -> String {
    format!(
        "{} {} {what}: {}",
        key.kind_str(),
        key.path(),
        one_line(why)
    )
}

/// Text from a cluster must not break a line or steer a terminal.
pub fn one_line(text: &str) -> String {
    let words = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}
