//! One set's part of a one-off run.

use std::{future::pending, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{
    sync::mpsc::UnboundedSender,
    time::{Instant, sleep, timeout},
};
use tracing::Instrument;

use crate::{
    history::Chunks,
    inventory::{Record, RevisionState},
    plan::{
        DesiredBundle,
        platform::{Claims, Stage, start},
    },
    platform::{
        loaded::LoadedSet,
        members::{MemberSettings, Members, first_trouble},
    },
    reconcile::{Engine, QUIET},
    release::{Expected, StatusReader},
    report::{SetReport, SetState},
    set::{Fatal, Finished, Progress, RunResult, Task, failure},
};

const APPLIED_POLL: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_millis(500);

pub struct SetRun<'a> {
    pub members: &'a Members<'a>,
    pub set: Arc<LoadedSet>,
    pub claims: Arc<Claims>,
    /// The set's record when the run began.
    pub record: Option<&'a Record>,
    pub progress: Arc<dyn Progress>,
    /// Gets the set's name once its bundle is applied.
    pub applied: UnboundedSender<String>,
}

impl SetRun<'_> {
    pub async fn run(&self, is_awaited: bool) -> SetReport {
        let (members, name) = (self.members, self.set.name());
        let (Some(bundle), Some(desired)) = (self.set.bundle(), self.set.desired()) else {
            let failed =
                members.set_report(name, SetState::Failed, self.set.error().unwrap_or_default());
            return self.repair(failed).await;
        };
        tracing::error_span!("set", set = %name).in_scope(|| bundle.log_warnings());
        let task = match members.spec.set.task {
            Task::Sync { waits } => Task::Sync {
                waits: waits || is_awaited,
            },
            task => task,
        };
        let Finished { mut report, result } = match self.sync(desired, task, false).await {
            Ok(finished) => finished,
            Err(error) => return members.set_report(name, SetState::Failed, error),
        };
        report.notes.extend(bundle.notes.iter().cloned());
        let row = match result {
            RunResult::Failed if report.release.rejected_hash == self.set.hash() => {
                members.set_report(name, SetState::RolledBack, first_trouble(&report))
            }
            RunResult::Failed | RunResult::WouldFail => {
                members.set_report(name, SetState::Failed, first_trouble(&report))
            }
            _ if task == (Task::Sync { waits: true }) => {
                members.set_report(name, SetState::Ready, "")
            }
            _ => members.set_report(name, SetState::Done, ""),
        };
        SetReport { report, ..row }
    }

    /// A set that cannot have its new revision keeps its last one, if that has been ready.
    pub async fn repair(&self, mut report: SetReport) -> SetReport {
        let history = self
            .record
            .map(|it| &it.history)
            .filter(|it| it.rollback.is_none() && self.members.spec.set.task != Task::Diff);
        let current = history.and_then(|it| it.current());
        let Some(current) = current.filter(|it| it.state == RevisionState::Ready && it.is_stored())
        else {
            return report;
        };
        let settings = MemberSettings::in_force(&self.set, self.record);
        let (cluster, _) = self.members.setup(
            self.set.owner.clone(),
            &self.members.spec.set,
            &settings,
            false,
        );
        let repair = async {
            let stored = Chunks {
                cluster: &cluster,
                owner: &self.set.owner,
            }
            .load(current)
            .await;
            self.sync(stored.map_err(failure)?, Task::Sync { waits: false }, true)
                .await
        };
        match repair.await {
            Ok(finished) => report.report = finished.report,
            Err(error) => report.report.errors.push(error.to_string()),
        }
        report
    }

    async fn sync(
        &self,
        bundle: DesiredBundle,
        task: Task,
        is_repair: bool,
    ) -> Result<Finished, Fatal> {
        let settings = MemberSettings::in_force(&self.set, self.record);
        let mut spec = self.members.set_spec(&settings, task);
        spec.policy.no_prune |= is_repair;
        spec.rollback_on_failure = spec.rollback_on_failure.filter(|_| !is_repair);
        let sync = async {
            let progress = self.progress.clone();
            let run = self
                .members
                .one_off(
                    self.set.owner.clone(),
                    (&spec, &settings),
                    bundle,
                    Some(&self.claims),
                    progress,
                )
                .await?;
            tokio::select! {
                finished = run.sync() => finished,
                never = self.tell_when_applied(run.engine()), if !is_repair && task != Task::Diff => never,
            }
        };
        let sync = Box::pin(sync).instrument(tracing::error_span!("set", set = %self.set.name()));
        let ended = AssertUnwindSafe(sync).catch_unwind().await;
        ended.unwrap_or_else(|_| Err(failure("sync failed while releasing it; see the log")))
    }

    async fn tell_when_applied(&self, engine: &Engine) -> ! {
        let hash = self.set.hash().unwrap_or_default();
        while engine.record(|it| start::has_applied(it, &hash)) != Some(true) {
            let _ = timeout(APPLIED_POLL, engine.something_changed()).await;
        }
        let _ = self.applied.send(self.set.name().into());
        pending().await
    }

    /// For a set outside `--only`: whether it has come this far with what this source gives it.
    pub async fn look(&self, stage: Stage) -> SetReport {
        let has_applied = self
            .record
            .zip(self.set.hash())
            .is_some_and(|(it, hash)| start::has_applied(it, &hash));
        if has_applied {
            let _ = self.applied.send(self.set.name().into());
        }
        if stage < Stage::Ready {
            return self
                .members
                .set_report(self.set.name(), SetState::Progressing, "");
        }
        let (members, settings) = (
            self.members,
            MemberSettings::in_force(&self.set, self.record),
        );
        let spec = members.set_spec(&settings, Task::Diff);
        let (cluster, config) = members.setup(self.set.owner.clone(), &spec, &settings, false);
        let patience = match members.spec.set.task {
            Task::Sync { waits: true } => config.timeout,
            _ => Duration::ZERO,
        };
        let expected = Expected {
            hash: self.set.bundle().map(|it| it.hash),
            source: None,
        };
        let (reader, began) = (
            StatusReader::new(Engine::new(cluster, config), self.set.desired(), expected),
            Instant::now(),
        );
        while self.set.bundle().is_some()
            && reader.load().await.is_ok()
            && let Ok(look) = Box::pin(reader.judge(false)).await
        {
            let patience = if look.awaits_only_quiet() {
                patience.max(QUIET * 2)
            } else {
                patience
            };
            if look.status.ready {
                return members.set_report(self.set.name(), SetState::Ready, "");
            } else if look.is_final
                || look.status.hash != self.set.hash()
                || began.elapsed() >= patience
            {
                break;
            }
            sleep(POLL).await;
        }
        members.set_report(self.set.name(), SetState::Progressing, "")
    }
}
