//! Runs a hook that is a Job or a Pod exactly once, whenever the process is killed.
//!
//! The record gets a random id before the object is created with that id, so a later process can
//! tell this run's object from an earlier one. The object has no TTL until its end is in the record,
//! so it cannot vanish unseen.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{
    context::StepContext,
    release::{Flow, Release},
};
use crate::{
    cluster::{ApiError, Cluster, Propagation, Seen},
    inventory::{HookRun, RunState},
    object::{Api, HookEvent, Key, Live, NotReady, Object},
    plan::{
        self, Admission, AdmissionFacts, Gate, Outcome, Reason, State,
        hook_run::{self, Next},
    },
    reconcile::{deadlines::Wait, error::PassError, gates::Blockage, verdicts::Verdict},
    report::Halt,
};

/// The watch reports a change at once. This is for when there is none.
const POLL: Duration = Duration::from_secs(2);
const REQUEST_RETRY: Duration = Duration::from_millis(500);

pub enum JobEnd {
    Succeeded,
    /// The hook ran and failed. The record says so.
    Failed(String),
    /// It has not ended, or could not be started.
    Stopped,
}

pub struct HookJob<'a> {
    pub release: &'a Release<'a>,
    pub event: HookEvent,
    pub key: &'a Key,
}

/// What one look at the hook's object has led to.
enum Progress {
    State(RunState),
    Waiting(NotReady),
    /// Look again at once.
    Changed,
    Refused(Outcome),
}

impl HookJob<'_> {
    pub async fn run(&self) -> Result<JobEnd, PassError> {
        let (object, api) = match self.admit() {
            Ok(admitted) => admitted,
            Err(outcome) if outcome.state.is_failure() => {
                return self.refuse(outcome).await.map(|_| JobEnd::Stopped);
            }
            Err(outcome) => return Ok(self.end(outcome, JobEnd::Succeeded)),
        };
        let new_run = hook_run::new_run(self.key, &object, format!("{:08x}", fastrand::u32(..)));
        let claimed = self.release.advance(|revision| {
            let runs = revision.runs.entry(self.event).or_default();
            runs.entry(self.key.clone())
                .or_insert_with(|| new_run.clone());
        });
        claimed.await?;
        loop {
            let run = self
                .release
                .revision()
                .and_then(|revision| revision.run(self.event, self.key).cloned());
            let Some(run) = run else {
                return self
                    .release
                    .stand_by(Gate::Hooks(self.event))
                    .await
                    .map(|_| JobEnd::Stopped);
            };
            let event = self.event;
            match run.state {
                RunState::Succeeded => {
                    return Ok(self.end(
                        State::Finished.because(Reason::HookRan(event)),
                        JobEnd::Succeeded,
                    ));
                }
                RunState::Failed(message) => {
                    let reason = Reason::HookFailed {
                        event,
                        message: message.clone(),
                    };
                    return Ok(self.end(State::Failed.because(reason), JobEnd::Failed(message)));
                }
                RunState::Starting | RunState::Running => {}
            }
            if self.advance(&api, &object, &run).await? == Flow::Stop {
                return Ok(JobEnd::Stopped);
            }
        }
    }

    async fn advance(&self, api: &Api, object: &Object, run: &HookRun) -> Result<Flow, PassError> {
        let cached = self.cached_version(&run.object);
        let progress = match self.look(api, object, run).await {
            Err(error) if error.is_conflict() => Progress::Waiting(NotReady::NotAppliedYet),
            Err(error) => Progress::Refused(error.into()),
            Ok(progress) => progress,
        };
        match progress {
            Progress::Changed => Ok(Flow::Continue),
            Progress::Refused(outcome) => self.refuse(outcome).await,
            Progress::State(state) => {
                let stored = self.release.advance(|revision| {
                    let runs = revision.runs.get_mut(&self.event);
                    let stored = runs
                        .and_then(|runs| runs.get_mut(self.key))
                        .filter(|stored| stored.id == run.id);
                    stored
                        .into_iter()
                        .for_each(|stored| stored.state = state.clone());
                });
                stored.await.map(|()| Flow::Continue)
            }
            Progress::Waiting(why) => {
                let running = State::Created.because(Reason::HookRunning(self.event));
                let context = self.release.context;
                if context.outcomes.of_desired(self.key).as_ref() != Some(&running)
                    && run.state == RunState::Running
                {
                    context.apply_step.store_hook(self.key, running);
                }
                let blockage = Blockage {
                    hook_object: Some(run.object.clone()),
                    ..self.blockage(why)
                };
                self.release
                    .pause(blockage, self.wait(), self.changed(&run.object, cached))
                    .await
            }
        }
    }

    async fn look(&self, api: &Api, object: &Object, run: &HookRun) -> Result<Progress, ApiError> {
        let StepContext {
            config,
            cluster,
            pruner,
            ..
        } = self.release.context;
        let found = cluster.get(api, &run.object).await?;
        Ok(
            match hook_run::next(run, found.as_ref(), &config.owner, &config.policy) {
                Next::Record(state) => Progress::State(state),
                Next::Wait(why) => Progress::Waiting(why),
                Next::Refuse(outcome) => Progress::Refused(outcome),
                Next::Create => {
                    let mut body = hook_run::body(run, object, &config.owner);
                    body["metadata"]["resourceVersion"] = Cluster::IF_ABSENT.into();
                    cluster.apply(api, &run.object, &body).await?;
                    Progress::State(RunState::Running)
                }
                Next::DeleteEarlier => {
                    let earlier: Value = found.unwrap_or_default();
                    let live = Live::new(&api.kind, &earlier);
                    if let Some(hold) = pruner.guard().before_deletion(&live, &earlier).await {
                        return Ok(Progress::Refused(
                            State::Failed.because(Reason::RecreationHeld(hold)),
                        ));
                    }
                    cluster.delete(api, &live, Propagation::Background).await?;
                    Progress::Changed
                }
            },
        )
    }

    fn admit(&self) -> Result<(Arc<Object>, Arc<Api>), Outcome> {
        let StepContext {
            config,
            desired,
            records,
            ..
        } = self.release.context;
        let desired = desired.read();
        let object = desired.get(self.key).ok_or(Outcome::from(State::Skipped))?;
        let facts = AdmissionFacts {
            in_record: records.covers(self.key),
            would_write: &|_| false,
        };
        match plan::admit(self.key, object, &desired, &config.owner, facts) {
            Admission::Send(api) => Ok((object.clone(), api)),
            Admission::Refuse(outcome) => Err(outcome),
            Admission::NotInRecord | Admission::ServedLater => {
                Err(State::Failed.because(Reason::NotInRecord))
            }
        }
    }

    /// A hook that could not be started has not run, so the record does not count it as failed.
    async fn refuse(&self, outcome: Outcome) -> Result<Flow, PassError> {
        if outcome.state == State::Pending {
            return self.release.stand_by(Gate::Hooks(self.event)).await;
        }
        let verdict = Verdict::of_failure(&outcome);
        let halt = matches!(verdict, Verdict::Failed(_)).then_some(Halt::Failed);
        self.release
            .context
            .apply_step
            .store_hook(self.key, outcome);
        let why = verdict.why_not_ready().unwrap_or(NotReady::NotAppliedYet);
        let blockage = Blockage {
            halt,
            needs_retry: true,
            ..self.blockage(why)
        };
        self.release
            .pause(blockage, self.wait(), sleep(REQUEST_RETRY))
            .await
    }

    fn end(&self, outcome: Outcome, end: JobEnd) -> JobEnd {
        self.release
            .context
            .apply_step
            .store_hook(self.key, outcome);
        end
    }

    /// Ends when the watch has another version of the object than `known`, or after `POLL`.
    async fn changed(&self, key: &Key, known: Option<Box<str>>) {
        let changed = async {
            loop {
                let woken = self.release.context.triggers.something_changed();
                if self.cached_version(key) != known {
                    return;
                }
                woken.await;
            }
        };
        let _ = timeout(POLL, changed).await;
    }

    fn cached_version(&self, key: &Key) -> Option<Box<str>> {
        match self.release.context.observer.cache().get(key) {
            Seen::Present(live) => Some(live.resource_version.clone()),
            Seen::Absent | Seen::Unknown(_) => None,
        }
    }

    fn blockage(&self, why: NotReady) -> Blockage {
        Blockage::new(Gate::Hooks(self.event), vec![(self.key.clone(), why)])
    }

    fn wait(&self) -> Wait {
        Wait::Hook(self.event, self.key.clone())
    }
}
