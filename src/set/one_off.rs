//! A run that ends: its passes under the Lease, its report and its result.

use std::sync::Arc;

use super::{
    Fatal,
    error::{bad_input, failure},
};
use crate::{
    cluster::{Cluster, RunLease},
    object::Key,
    plan::{DesiredBundle, Reason, State, Wording},
    reconcile::{Config, Engine, Mode, Notice, PassError},
    release::{AutoRollback, Controller, Explainer},
    report::{Entry, Report, Role, SetRow},
};

const READ_ONLY: &str = "this account may only read, so validation, admission, immutable fields and the guards that need other rights are not checked";
const MAY_HIDE_CHANGES: &str = "the bundle is not the one that was applied, so the objects that this account may not read may change or be pruned";

/// Shows how far a run has got. `()` shows nothing.
pub trait Progress: Send + Sync {
    fn note(&self, _notice: Notice) {}

    /// For a platform: the sets of the run, whenever one has come to another state.
    fn note_sets(&self, _rows: &[SetRow]) {}

    fn note_of_set(&self, _set: &str, _notice: Notice) {}

    /// The passes have ended.
    fn finish(&self) {}
}

impl Progress for () {}

pub struct Finished {
    pub report: Report,
    pub result: RunResult,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunResult {
    Succeeded,
    Failed,
    /// A preview has found something to write.
    WouldWrite,
    /// A preview has found something that cannot be written.
    WouldFail,
}

pub struct OneOff {
    controller: Controller,
    /// `None` for a preview, and for a set that ignores the Lease.
    lease: Option<RunLease>,
    progress: Arc<dyn Progress>,
    mode: Mode,
    shows_logs: bool,
}

impl OneOff {
    pub fn new(
        cluster: &Cluster,
        lease: Option<RunLease>,
        mut config: Config,
        auto: Option<AutoRollback>,
        progress: Arc<dyn Progress>,
        shows_logs: bool,
    ) -> Self {
        config.listener = Box::new({
            let progress = progress.clone();
            move |notice| progress.note(notice)
        });
        let (mode, timeout) = (config.mode, config.timeout);
        let cluster = lease
            .as_ref()
            .map_or(cluster.clone(), |it| it.guard(cluster));
        let controller = Controller::new(Engine::new(cluster, config), auto, timeout);
        Self {
            controller,
            lease,
            progress,
            mode,
            shows_logs,
        }
    }

    pub fn with_bundle(self, bundle: DesiredBundle) -> Result<Self, Fatal> {
        self.controller.offer(bundle).map_err(bad_input)?;
        Ok(self)
    }

    pub fn engine(&self) -> &Engine {
        &self.controller.engine
    }

    /// After an automatic rollback, the report is still that of the revision which failed.
    pub async fn sync(&self) -> Result<Finished, Fatal> {
        if self.mode == Mode::Preview {
            let mut report = self.report(self.engine().run_once().await).await?;
            report.may_hide_changes = self.engine().may_hide_changes().await;
            if self.engine().is_read_only() && report.has_writes() {
                report.notes.push(READ_ONLY.into());
            }
            if report.may_hide_changes {
                report.notes.push(MAY_HIDE_CHANGES.into());
            }
            return Ok(self.finish(report));
        }
        let waits = self.mode == Mode::UntilReady;
        let run = async |waits| {
            let work = async || self.controller.run_once(waits).await;
            self.report(self.under_lease(work).await).await
        };
        let mut report = run(waits).await?;
        if waits && self.result(&report) == RunResult::Succeeded {
            let problem = self.engine().namespace_problem().await;
            report.errors.extend(problem.map(|it| it.to_string()));
        }
        let roll_back = async || self.controller.roll_back_if_failed().await;
        match self.under_lease(roll_back).await {
            Ok(None) => {}
            Ok(Some(revision)) => {
                tracing::warn!("the revision has failed; returning to revision {revision}");
                let after = run(true).await?;
                let causes = Vec::from_iter(after.causes.iter().map(ToString::to_string));
                report.errors.push(match self.result(&after) {
                    RunResult::Succeeded => {
                        format!("rolled back to revision {revision}, which is ready")
                    }
                    _ => format!(
                        "rolled back to revision {revision}, which is not ready: {}",
                        causes.join("; ")
                    ),
                });
                report
                    .notes
                    .extend(after.objects.iter().filter_map(rollback_note));
                report.release = after.release;
            }
            Err(error) => report.errors.push(error.to_string()),
        }
        Ok(self.finish(report))
    }

    pub async fn uninstall(&self, keep_objects: bool) -> Result<Report, Fatal> {
        let work = async || self.engine().uninstall(keep_objects).await;
        match self.under_lease(work).await {
            Err(PassError::IsPlatform(_)) => Err(Fatal::HasSets),
            result => self.report(result).await,
        }
    }

    async fn under_lease<T, E: From<PassError>>(
        &self,
        work: impl AsyncFn() -> Result<T, E>,
    ) -> Result<T, E> {
        let Some(lease) = &self.lease else {
            return Box::pin(work()).await;
        };
        let catch_up = async || Some(Err(self.engine().catch_up().await.err()?.into()));
        let result = Box::pin(lease.run(work, catch_up)).await;
        result.map_err(PassError::from)?
    }

    async fn report(&self, result: Result<(), PassError>) -> Result<Report, Fatal> {
        self.progress.finish();
        let mut report = self.engine().report();
        if self.mode != Mode::Preview && self.engine().desired(|it| it.is_rollback()) {
            let is_desired = |key: &Key| self.engine().desired(|it| it.wants(key));
            let protected = report.objects.iter().filter(|it| {
                let reason = it.outcome.reason.as_deref();
                matches!(
                    reason,
                    Some(Reason::Protected | Reason::ProtectedByNamespace)
                ) && is_desired(&it.key)
            });
            let errors =
                protected.map(|it| format!("{} is protected, so it is not restored", it.key));
            report.errors.extend(Vec::from_iter(errors));
        }
        match result {
            Err(
                error @ (PassError::Duplicate(_)
                | PassError::LostUnit(_)
                | PassError::IsPlatform(_)),
            ) => {
                return Err(bad_input(error));
            }
            Err(error) if report.summary.keys().all(|state| *state == State::Pending) => {
                return Err(failure(error));
            }
            Err(error @ PassError::Replaced(_)) => {
                report.errors = vec![error.to_string()];
                report.problems.clear();
            }
            Err(error) if report.errors.is_empty() => report.errors.push(error.to_string()),
            _ => {}
        }
        let explainer = Explainer {
            engine: self.engine(),
            given: None,
            shows_logs: self.shows_logs,
        };
        let found = explainer.explain(&report.problems, usize::MAX).await;
        report.explain(&found.diagnoses);
        report.add_to_lines(&found.diagnoses);
        report.notes.extend(found.notes);
        Ok(report)
    }

    pub fn finish(&self, report: Report) -> Finished {
        let result = self.result(&report);
        Finished { report, result }
    }

    fn result(&self, report: &Report) -> RunResult {
        // Pending objects fail the run, unless the set is paused and the run does not `--wait`.
        let may_leave_pending = report.role == Role::Paused && self.mode != Mode::UntilReady;
        let is_unfinished = report.summary.contains_key(&State::Pending) && !may_leave_pending;
        match self.mode {
            Mode::Preview if report.has_failures() => RunResult::WouldFail,
            Mode::Preview if report.has_writes() => RunResult::WouldWrite,
            _ if report.has_failures() || is_unfinished || !report.problems.is_empty() => {
                RunResult::Failed
            }
            _ => RunResult::Succeeded,
        }
    }
}

/// What a rollback deleted, or did not put back.
fn rollback_note(Entry { key, outcome, .. }: &Entry) -> Option<String> {
    let state = outcome.state;
    let is_left = matches!(outcome.reason.as_deref(), Some(Reason::NoCopy));
    let why = outcome.explanation(Wording::Flags);
    let why = why.map(|why| format!(": {why}")).unwrap_or_default();
    (is_left || matches!(state, State::Deleted | State::Deleting | State::Held))
        .then(|| format!("in the rollback, {state} {key}{why}"))
}
