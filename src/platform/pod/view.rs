//! The state of a platform's pod, and what the endpoints show of it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{member::Member, source::SourceState};
use crate::{
    inventory::RevisionState,
    plan::platform::{SetOrder, Stage},
    platform::{loaded::Platform, members::first_trouble},
    report::{Metrics, PlatformReport, Problem, Report, Role, SetReport, SetRow, SetState},
    runtime::server::PlatformView,
};

#[derive(Default)]
pub struct PlatformPod(pub Mutex<PodState>);

#[derive(Default)]
pub struct PodState {
    /// The platform's report, without sets and problems.
    pub heading: PlatformReport,
    pub source: SourceState,
    pub order: SetOrder,
    pub members: BTreeMap<String, Arc<Member>>,
    /// Suspended sets have no engine.
    pub suspended: BTreeSet<String>,
    pub leaving: BTreeMap<String, SetReport>,
    /// The sets that have left the list, until their removal has been tried once.
    pub just_left: BTreeMap<String, SetReport>,
    pub has_started: bool,
    /// Why no set gets a new revision.
    pub obstacle: Option<String>,
}

impl PlatformPod {
    pub fn running(&self) -> BTreeMap<String, Arc<Member>> {
        self.0.lock().members.clone()
    }

    /// How far each set has come with what this source gives it. It asks each at most once.
    pub fn stages(&self, platform: Option<&Arc<Platform>>) -> impl Fn(&str) -> Stage + use<> {
        let (running, platform) = (self.running(), platform.cloned());
        let known = RefCell::new(BTreeMap::new());
        move |name| {
            let found = running
                .get(name)
                .zip(platform.as_ref().and_then(|it| it.sets.get(name)));
            let ask = || found.map_or(Stage::NotApplied, |(member, set)| member.stage_with(set));
            *known
                .borrow_mut()
                .entry(name.to_owned())
                .or_insert_with(ask)
        }
    }

    /// Whether nothing is left to do for each set.
    pub fn readiness(&self, platform: Option<&Arc<Platform>>) -> impl Fn(&str) -> bool + use<> {
        let (stage_of, suspended) = (self.stages(platform), self.0.lock().suspended.clone());
        move |name| suspended.contains(name) || stage_of(name) == Stage::Ready
    }
}

impl PodState {
    fn set(&self, name: &str) -> Option<SetReport> {
        let Some(member) = self.members.get(name) else {
            let leaving = self.leaving.get(name).or(self.just_left.get(name));
            return leaving.cloned().or_else(|| self.suspended_set(name));
        };
        let set = self
            .source
            .platform
            .as_ref()
            .and_then(|it| it.sets.get(name));
        let (report, waits_for) = (member.kept.report(), member.turn.lock().waits_for.clone());
        let is_rejected = report.release.rejected_hash.is_some();
        let (status, message) = match member.error(set) {
            Some(error) => (SetState::Failed, error),
            None if !waits_for.is_empty() => (SetState::Waiting, String::new()),
            None if set.is_some_and(|it| it.bundle().is_none()) => {
                (SetState::Progressing, "its source is being read".into())
            }
            None if set.is_some_and(|it| !member.was_offered(it)) => {
                (SetState::Waiting, "it has not had its turn".into())
            }
            None if is_rejected => (
                SetState::RolledBack,
                "until its bundle changes, or sync retry is run".into(),
            ),
            None if report.problems.is_empty() => (SetState::Ready, String::new()),
            None if report.release.state == Some(RevisionState::Failed) => {
                (SetState::Failed, first_trouble(&report))
            }
            None => (SetState::Progressing, first_trouble(&report)),
        };
        let row = SetRow {
            name: name.into(),
            depends_on: self.order.needs(name).cloned().collect(),
            status,
            waits_for,
            message,
        };
        Some(SetReport { row, report })
    }

    fn suspended_set(&self, name: &str) -> Option<SetReport> {
        self.suspended.contains(name).then(|| SetReport {
            row: SetRow {
                name: name.into(),
                status: SetState::Suspended,
                depends_on: self.order.needs(name).cloned().collect(),
                waits_for: Vec::new(),
                message: String::new(),
            },
            report: Report {
                set: name.into(),
                namespace: self.heading.namespace.clone(),
                ..Report::default()
            },
        })
    }

    /// The lines of `/ready`. A set that cannot be loaded adds none while its earlier revision is healthy.
    fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::from_iter(self.obstacle.clone().map(Problem::Process));
        if !self.has_started && problems.is_empty() {
            problems.push(if self.heading.role == Role::Standby {
                Problem::Standby
            } else {
                Problem::FirstRun
            });
        }
        for (name, member) in &self.members {
            let set = self
                .source
                .platform
                .as_ref()
                .and_then(|it| it.sets.get(name));
            let (error, waits_for) = (member.error(set), member.turn.lock().waits_for.join(", "));
            let is_due = set.is_some_and(|it| it.bundle().is_some() && !member.was_offered(it));
            let lines = match error {
                Some(error) if member.engine().hash().is_none() || member.has_panicked() => {
                    vec![error]
                }
                None if !waits_for.is_empty() => vec![format!("waits for {waits_for}")],
                None if is_due && self.source.error().is_none() => {
                    vec!["it has not had its turn".into()]
                }
                _ => member
                    .kept
                    .controller
                    .problems()
                    .iter()
                    .map(ToString::to_string)
                    .collect(),
            };
            problems.extend(
                lines
                    .iter()
                    .map(|line| Problem::Process(format!("{name}: {line}"))),
            );
        }
        problems
    }
}

impl PlatformView for PlatformPod {
    fn report(&self, with_objects: bool) -> PlatformReport {
        let state = self.0.lock();
        let names = state
            .order
            .levels()
            .into_iter()
            .flatten()
            .chain(state.leaving.keys())
            .chain(state.just_left.keys());
        let sets = names.filter_map(|name| state.set(name)).map(|mut set| {
            if !with_objects {
                set.report.objects = Vec::new();
            }
            set
        });
        let (problems, source) = (state.problems(), &state.source);
        let notes = source
            .error()
            .into_iter()
            .chain(source.set_pull_errors.values());
        PlatformReport {
            ready: problems.is_empty(),
            problems,
            errors: Vec::from_iter(state.obstacle.clone()),
            notes: notes
                .map(|it| format!("the last good bundle stays in use: {it}"))
                .chain(state.heading.notes.iter().cloned())
                .collect(),
            sets: sets.collect(),
            ..state.heading.clone()
        }
    }

    fn set(&self, name: &str) -> Option<SetReport> {
        self.0.lock().set(name)
    }

    fn problems(&self) -> Vec<Problem> {
        self.0.lock().problems()
    }

    fn metrics(&self) -> Vec<(String, Arc<Metrics>)> {
        let state = self.0.lock();
        state
            .members
            .iter()
            .map(|(name, it)| (name.clone(), it.metrics.clone()))
            .collect()
    }

    fn cluster(&self) -> String {
        self.0.lock().heading.cluster.clone()
    }
}
