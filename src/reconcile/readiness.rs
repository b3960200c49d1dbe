//! Says from memory whether the set is ready, and builds its report. Nothing here sends a request.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    checks::Checks,
    config::{Config, Mode, SharedDesiredSet},
    identity::OwnIdentity,
    jobs::JobRuns,
    observer::Observer,
    outcomes::Outcomes,
    pass_state::PassState,
    record_store::RecordStore,
};
use crate::{
    cluster::{Cause, Seen, in_pod},
    health,
    object::{Health, Key, NotReady, Object},
    plan::{Stage, State},
    report::{Entry, Problem, Report, Role, Unready},
};

pub struct Readiness {
    pub config: Arc<Config>,
    pub desired: SharedDesiredSet,
    pub observer: Arc<Observer>,
    pub records: Arc<RecordStore>,
    pub outcomes: Arc<Outcomes>,
    pub jobs: Arc<JobRuns>,
    pub passes: Arc<PassState>,
    pub identity: Arc<OwnIdentity>,
    pub checks: Checks,
}

impl Readiness {
    pub fn report(&self) -> Report {
        let history = self.passes.history();
        let watches = self.config.mode.watches();
        let mut report = Report {
            set: self.config.owner.name.clone(),
            namespace: self.config.owner.namespace.clone(),
            hash: self.desired.read().hash().map(|hash| hash.to_string()),
            role: self.records.role(),
            dry_run: self.config.mode == Mode::Preview,
            last_pass: history.last,
            problems: if watches { self.problems() } else { Vec::new() },
            errors: self.passes.errors(self.records.error()),
            notes: history.notes,
            repairs: self.outcomes.repairs(),
            ..Report::default()
        };
        report.set_objects(self.entries(watches));
        report
    }

    fn entries(&self, with_readiness: bool) -> Vec<Entry> {
        let desired = self.desired.read();
        let mut orphans = self.outcomes.orphans();
        orphans.retain(|key, _| !desired.wants(key));
        let mut entries = Vec::new();
        // An object marked `apply: "false"` is shown as an orphan for as long as it is one.
        for (key, object) in desired.all().filter(|(key, _)| !orphans.contains_key(key)) {
            let outcome = self
                .outcomes
                .of_desired(key)
                .unwrap_or(State::Pending.into());
            let not_ready = with_readiness
                .then(|| self.why_not_ready(key, object))
                .flatten();
            entries.push(Entry {
                origin: object.origin.clone(),
                not_ready: not_ready.map(Unready::from),
                ..Entry::new(key.clone(), outcome)
            });
        }
        entries.extend(
            orphans
                .into_iter()
                .map(|(key, outcome)| Entry::new(key, outcome)),
        );
        entries
    }

    /// The lines of `/ready`; none if the set is ready.
    pub fn problems(&self) -> Vec<Problem> {
        let history = self.passes.history();
        if !history.first_run_done {
            return vec![Problem::FirstRun];
        }
        let mut problems = Vec::from_iter(
            history
                .aborted
                .map(|error| Problem::Process(error.to_string())),
        );
        let desired = self.desired.read();
        let mut unwatched_kinds = BTreeSet::new();
        for (key, object) in desired
            .wanted()
            .filter(|(key, _)| Stage::of(key).phase().gates_readiness())
        {
            let problem = self
                .problem(key, object)
                .filter(|_| !self.is_own_workload(key, object));
            let is_repeated = matches!(problem, Some(Problem::Unwatched { .. }))
                && !unwatched_kinds.insert(key.kind_str());
            problems.extend(problem.filter(|_| !is_repeated));
        }
        if self.records.role() == Role::Standby {
            let is_pending = |key| {
                self.outcomes
                    .state(key)
                    .is_none_or(|state| state == State::Pending)
            };
            if desired.wanted().any(|(key, _)| is_pending(key)) {
                problems.insert(0, Problem::StandbyWithOtherBundle);
            } else if !problems.is_empty() {
                problems.insert(0, Problem::Standby);
            }
        }
        problems
    }

    fn problem(&self, key: &Key, object: &Object) -> Option<Problem> {
        if self.outcomes.state(key).is_some_and(State::is_failure) {
            return Some(Problem::FailedToApply {
                key: key.clone(),
                outcome: self.outcomes.of_desired(key)?,
            });
        }
        // What we cannot see is never ready. A kind that we may not list matters only for its health.
        if let Seen::Unknown(error) = self.observer.cache().get(key)
            && (error.is_transient() || error.cause == Cause::Unauthorized)
        {
            return Some(Problem::Unwatched {
                kind: key.kind(),
                error: error.message,
            });
        }
        let why = self.why_not_ready(key, object)?.into();
        Some(Problem::NotReady {
            key: key.clone(),
            why,
        })
    }

    /// A pod that waited for its own Deployment would never become ready.
    fn is_own_workload(&self, key: &Key, object: &Object) -> bool {
        let is_pod = self.config.mode == Mode::Forever && in_pod();
        self.identity
            .known()
            .filter(|_| is_pod)
            .is_some_and(|identity| {
                key.namespace() == Some(&identity.namespace)
                    && identity.runs_in(key, &object.value())
            })
    }

    /// `None` also for an object that readiness does not wait for.
    fn why_not_ready(&self, key: &Key, object: &Object) -> Option<NotReady> {
        if !object.directives.apply || !health::is_awaited(key, object) {
            return None;
        }
        let state = self.outcomes.state(key);
        if state.is_some_and(|state| state == State::Skipped || state.is_failure()) {
            return None;
        }
        let seen = self.observer.cache().get(key);
        if self.must_record_job_first(key, &seen) {
            return Some(NotReady::OutcomeNotRecorded);
        }
        match seen {
            Seen::Present(live) => match &live.health {
                Some(Health::Ready) => None,
                Some(Health::Progressing(why) | Health::Failed(why)) => Some(why.clone()),
                Some(health) => self.checks.result(key, health).err(),
                None => Some(NotReady::NotChecked),
            },
            Seen::Unknown(error) => Some(NotReady::Unwatched(error.message.into())),
            Seen::Absent if state == Some(State::Finished) => {
                let failed = self
                    .jobs
                    .run(key)
                    .filter(|run| run.succeeded == Some(false));
                failed.map(|run| NotReady::Reported(run.message.into()))
            }
            // A protected object that we never wrote has none of our labels, so it is not watched.
            Seen::Absent if state == Some(State::Protected) => None,
            Seen::Absent => Some(NotReady::Missing),
        }
    }

    /// `--wait` must not exit before the record has the end of a Job that its TTL will remove.
    fn must_record_job_first(&self, key: &Key, seen: &Seen) -> bool {
        let health = match seen {
            Seen::Present(live) => live.health.as_ref(),
            _ => None,
        };
        self.config.mode == Mode::UntilReady && self.jobs.is_end_unrecorded(key, health)
    }

    /// Whether a Job or Pod that readiness waits for has failed.
    pub fn has_terminal_failure(&self) -> bool {
        let has_failed = |key: &Key| {
            let seen = self.observer.cache().get(key);
            let has_failed = match &seen {
                Seen::Present(live) => matches!(live.health, Some(Health::Failed(_))),
                _ => self
                    .jobs
                    .run(key)
                    .is_some_and(|run| run.succeeded == Some(false)),
            };
            has_failed && !self.must_record_job_first(key, &seen)
        };
        self.desired.read().wanted().any(|(key, object)| {
            matches!(key.kind_str(), "Job.batch" | "Pod")
                && health::is_awaited(key, object)
                && self
                    .outcomes
                    .state(key)
                    .is_some_and(|state| !state.is_failure())
                && has_failed(key)
        })
    }
}
