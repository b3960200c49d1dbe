//! The report as data, and its form in JSON.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{Cause, Diagnoses, Problem, ReleaseView, TargetRow, Unready};
use crate::{
    object::{HookEvent, Key, Origin, marks::unit::ActiveUnits},
    plan::{Drift, Outcome, Phase, Reason, Stage, State, Wording},
};

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub set: String,
    pub namespace: String,
    pub hash: Option<String>,
    #[serde(flatten)]
    pub release: ReleaseView,
    pub role: Role,
    /// Whether the states say what a pass would do.
    pub dry_run: bool,
    pub last_pass: Option<PassSummary>,
    /// Why the set is not ready, sorted by key. Empty where readiness was not asked for.
    pub problems: Vec<Problem>,
    /// The problems in words.
    pub causes: Vec<Cause>,
    /// What kept the last pass from doing all its work, failures of single objects aside.
    pub errors: Vec<String>,
    pub notes: Vec<String>,
    /// In the preview of a platform's set, what would keep a real run from taking objects over.
    #[serde(skip)]
    pub active_units: ActiveUnits,
    /// In a preview, whether the bundle is new and some of the set's objects could not be read.
    #[serde(skip)]
    pub may_hide_changes: bool,
    pub summary: BTreeMap<State, usize>,
    /// The newest first.
    pub repairs: Vec<Repair>,
    /// Only the report of a hub or an agent has targets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub targets: Option<Vec<TargetRow>>,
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

/// One object of the report.
#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Key,
    pub phase: Phase,
    pub outcome: Outcome,
    /// For an ordinary object of a bundle with waves, dependencies or hooks.
    pub wave: Option<i32>,
    /// The events of a hook.
    pub hook: Option<Vec<HookEvent>>,
    pub origin: Option<Origin>,
    pub not_ready: Option<Unready>,
    /// In place of the diff, for `--summary`.
    pub lines: Option<ChangedLines>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct ChangedLines {
    pub added: usize,
    pub removed: usize,
}

impl Entry {
    pub fn new(key: Key, outcome: Outcome) -> Self {
        Self {
            phase: Stage::of(&key).phase(),
            key,
            outcome,
            wave: None,
            hook: None,
            origin: None,
            not_ready: None,
            lines: None,
        }
    }

    pub(super) fn count<'a>(entries: impl IntoIterator<Item = &'a Self>) -> BTreeMap<State, usize> {
        let mut counts = BTreeMap::new();
        for entry in entries {
            *counts.entry(entry.outcome.state).or_default() += 1;
        }
        counts
    }

    pub(super) fn is_news(&self) -> bool {
        self.outcome.state != State::Unchanged || self.outcome.reason.is_some()
    }

    pub(super) fn has_reason(&self, is_wanted: impl Fn(&Reason) -> bool) -> bool {
        self.outcome.reason.as_deref().is_some_and(is_wanted)
    }

    pub(super) fn summarize_diff(&mut self) {
        self.lines = self.outcome.diff.take().map(|diff| {
            // The first two lines name the sides.
            let changes = || diff.lines().skip(2);
            let count = |sign| changes().filter(|line| line.starts_with(sign)).count();
            ChangedLines {
                added: count('+'),
                removed: count('-'),
            }
        });
    }
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let reason = self.outcome.reason.as_deref();
        let remedy = reason.and_then(|reason| reason.remedy(Wording::Flags));
        let optional = [
            ("reason", reason.map(ToString::to_string)),
            ("release", remedy),
            ("diff", self.outcome.diff.as_deref().map(Into::into)),
            ("origin", self.origin.as_ref().map(ToString::to_string)),
            ("notReady", self.not_ready.as_ref().map(ToString::to_string)),
        ];
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("key", &self.key)?;
        map.serialize_entry("phase", &self.phase)?;
        if let Some(wave) = &self.wave {
            map.serialize_entry("wave", wave)?;
        }
        if let Some(events) = &self.hook {
            map.serialize_entry("hook", events)?;
        }
        map.serialize_entry("state", &self.outcome.state)?;
        if let Some(lines) = &self.lines {
            map.serialize_entry("lines", lines)?;
        }
        for (name, text) in optional.iter().filter(|(_, text)| text.is_some()) {
            map.serialize_entry(name, text)?;
        }
        map.end()
    }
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
    pub fn summarize_diffs(&mut self) {
        self.objects.iter_mut().for_each(Entry::summarize_diff);
    }

    pub fn set_objects(&mut self, mut objects: Vec<Entry>) {
        objects.sort_by(|a, b| a.key.cmp(&b.key));
        self.summary = Entry::count(&objects);
        self.objects = objects;
    }

    pub fn explain(&mut self, diagnoses: &Diagnoses) {
        self.causes = Vec::from_iter(self.problems.iter().map(|it| Cause::of(it, diagnoses)));
    }

    /// Adds the diagnoses to the lines that a one-off run prints. A suspension is left out, since its line names it already.
    pub fn add_to_lines(&mut self, diagnoses: &Diagnoses) {
        for (key, diagnosis) in diagnoses {
            let is_hook = |entry: &Entry| entry.key == *key && entry.hook.is_some();
            let has_failed = |entry: &Entry| is_hook(entry) && entry.outcome.state.is_failure();
            if self.objects.iter().any(has_failed) {
                self.notes.push(format!("{key}: {diagnosis}"));
            } else if !diagnosis.is_suspended {
                self.add_cause(key, &diagnosis.to_string());
            }
        }
    }

    /// Adds to an object that is not ready, and to its problem, what its pods or controller say.
    fn add_cause(&mut self, key: &Key, cause: &str) {
        let entries = self.objects.iter_mut().filter(|entry| entry.key == *key);
        for why in entries.filter_map(|entry| entry.not_ready.as_mut()) {
            why.cause = Some(cause.into());
        }
        for problem in self.problems.iter_mut().filter(|it| it.key() == Some(key)) {
            if let Problem::NotReady { why, .. } = problem {
                why.cause = Some(cause.into());
            }
        }
    }

    pub fn has_failures(&self) -> bool {
        !self.errors.is_empty() || self.summary.keys().any(|state| state.is_failure())
    }

    pub fn has_writes(&self) -> bool {
        self.may_hide_changes || self.summary.keys().any(|state| state.is_write())
    }
}
