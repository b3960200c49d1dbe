//! The report as one self-contained page, without scripts.

use std::collections::{BTreeMap, BTreeSet};

use minijinja::{Environment, Value, context, value::Serde};
use serde::Serialize;

use super::{Entry, Problem, Report, SetReport, SetRow};
use crate::{
    object::HookEvent,
    plan::{Phase, State, order::grouped},
};

/// Longer lists start folded, which keeps the page quick at 10,000 objects.
const UNFOLDED: usize = 50;

#[derive(Serialize)]
struct Group<'a> {
    title: String,
    open: bool,
    done: usize,
    entries: Vec<&'a Entry>,
}

/// In the order of a release.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PageSection {
    PreHooks,
    Wave(i32),
    PostHooks,
    OtherHooks,
    Phase(Phase),
}

impl PageSection {
    fn of(entry: &Entry) -> Self {
        let is_pre =
            |event: &HookEvent| matches!(event, HookEvent::PreInstall | HookEvent::PreUpgrade);
        let is_post =
            |event: &HookEvent| matches!(event, HookEvent::PostInstall | HookEvent::PostUpgrade);
        match (&entry.hook, entry.wave) {
            (Some(events), _) if events.iter().any(is_pre) => Self::PreHooks,
            (Some(events), _) if events.iter().any(is_post) => Self::PostHooks,
            (Some(_), _) => Self::OtherHooks,
            (None, Some(wave)) => Self::Wave(wave),
            (None, None) => Self::Phase(entry.phase),
        }
    }

    fn title(self, is_ordered: bool) -> String {
        match self {
            Self::PreHooks => "Hooks before the first wave".into(),
            Self::Wave(wave) => format!("Wave {wave}"),
            Self::PostHooks => "Hooks after the last wave".into(),
            Self::OtherHooks => "Other hooks".into(),
            Self::Phase(phase) if is_ordered => phase.title().into(),
            Self::Phase(phase) => format!("{}. {}", phase.number(), phase.title()),
        }
    }
}

fn is_ordered(entry: &Entry) -> bool {
    entry.wave.is_some() || entry.hook.is_some()
}

pub(super) fn render(template: &'static str, context: Value) -> Result<String, minijinja::Error> {
    let mut environment = Environment::new();
    environment.add_template("page.css", include_str!("page.css"))?;
    // The name's extension turns on HTML escaping.
    environment.render_named_str("page.html", template, context)
}

impl SetReport {
    pub fn to_page(&self, cluster: &str) -> Result<String, minijinja::Error> {
        self.report.page(Some(&self.row), cluster)
    }
}

impl Report {
    pub fn to_page(&self) -> Result<String, minijinja::Error> {
        self.page(None, "")
    }

    /// Only a set of a platform has a row.
    fn page(&self, row: Option<&SetRow>, cluster: &str) -> Result<String, minijinja::Error> {
        let explained = BTreeSet::from_iter(self.causes.iter().flat_map(|cause| &cause.key));
        // What waits behind a gate is shown in its wave.
        let needs_attention = |entry: &&Entry| {
            let is_gated = entry.outcome.state == State::Pending && is_ordered(entry);
            entry.outcome.state.urgency() > 0 && !is_gated && !explained.contains(&entry.key)
        };
        let mut attention: Vec<_> = self.objects.iter().filter(needs_attention).collect();
        attention.sort_by_key(|entry| {
            std::cmp::Reverse((entry.outcome.state.urgency(), entry.outcome.state))
        });

        let sections = grouped(self.objects.iter().map(|it| (PageSection::of(it), it)));
        let is_ordered = self.objects.iter().any(is_ordered);
        let is_done = |entry: &&&Entry| {
            entry.outcome.state.urgency() < State::Pending.urgency() && entry.not_ready.is_none()
        };
        let phases = sections.into_iter().map(|(section, entries)| Group {
            title: section.title(is_ordered),
            open: entries.len() <= UNFOLDED,
            done: entries.iter().filter(is_done).count(),
            entries,
        });
        let stall = self.problems.iter().find_map(|problem| match problem {
            Problem::Releasing(stall) => stall.as_ref().map(ToString::to_string),
            _ => None,
        });
        let is_a_cause = |error: &String| {
            stall.as_ref() == Some(error) || self.causes.iter().any(|it| it.cause == *error)
        };
        // A platform's set that has not begun has the reason in its row, so the generic cause is left out.
        let first_run = row.map(|_| Problem::FirstRun.to_string());
        let mut causes = self.causes.clone();
        causes.retain(|it| first_run.as_ref() != Some(&it.cause));
        let heading = Report {
            causes,
            objects: Vec::new(),
            errors: Vec::from_iter(self.errors.iter().filter(|it| !is_a_cause(it)).cloned()),
            ..self.clone()
        };
        let is_listed = |message: &&str| {
            let causes = self.causes.iter().map(|it| &it.cause);
            let mut lines = causes.chain(&self.errors).chain(&self.notes);
            lines.any(|line| message.contains(line))
        };
        let message = row.map(|row| row.message.as_str());
        let context = context! {
            member => Serde(row),
            message => message.filter(|it| !is_listed(it)),
            cluster,
            report => Serde(&heading),
            attention => Serde(&attention),
            explained => Serde(BTreeMap::from_iter(explained.iter().map(|key| (key.as_str(), true)))),
            phases => Serde(phases.collect::<Vec<_>>()),
            ordered => is_ordered,
            version => env!("SYNC_VERSION"),
        };
        render(include_str!("page.html"), context)
    }
}
