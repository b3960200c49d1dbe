//! Runs a hook that gets a new object for each run, such as a Job, exactly once, whenever the process is killed.
//!
//! The record gets a random id before the object is created with that id, so a later process can
//! tell this run's object from an earlier one. The object has no TTL until its end is in the record,
//! so it cannot vanish unseen.

use std::{collections::HashMap, sync::Arc, time::Duration};

use itertools::Itertools;
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    cluster::{ApiError, Cluster, Propagation},
    health,
    inventory::{HookRun, RunState},
    object::{
        Api, Health, HookEvent, Key, Live, NotReady, Object,
        hook::{self, HookTool, RunMark},
    },
    plan::{
        self, Admission, AdmissionFacts, Gate, Outcome, Reason, State,
        hook::run::{self, HookObject, NextMove},
    },
    reconcile::{
        Context, PassError,
        deadlines::Wait,
        executor::{
            apply_step,
            progress::{Flow, Progress},
        },
        gates::Blockage,
        observer,
        prune::Guard,
    },
};

/// The longest wait for the watch to report a change, before the hook's object is read again.
const POLL: Duration = Duration::from_secs(2);

pub enum HookEnd {
    Succeeded,
    /// The hook ran and failed. The record says so.
    Failed(String),
    /// It has not ended, or could not be started.
    Stopped,
}

pub struct HookJob<'a> {
    pub progress: &'a Progress<'a>,
    pub event: HookEvent,
    pub key: &'a Key,
    /// The objects of the hook's runs, if it has `generateName`.
    pub generated: &'a [Arc<Live>],
}

/// The set's objects that were made for hooks with `generateName`, by hook.
pub fn generated_objects(context: &Context) -> HashMap<Key, Vec<Arc<Live>>> {
    let with_hook = |live: Arc<Live>| Some((live.hook_run.as_ref()?.hook.clone(), live));
    let runs = observer::owned(context).into_iter().filter_map(with_hook);
    runs.filter(|(hook, live)| *hook != live.key)
        .into_group_map()
}

/// What one look at the hook's object has led to.
enum Finding {
    State(RunState),
    Waiting(NotReady),
    /// Look again at once.
    Changed,
    Refused(Outcome),
}

impl HookJob<'_> {
    /// Succeeds as soon as the object exists.
    pub async fn start(&self) -> Result<HookEnd, PassError> {
        self.run_until(|state| *state != RunState::Starting).await
    }

    pub async fn run(&self) -> Result<HookEnd, PassError> {
        self.run_until(|_| false).await
    }

    async fn run_until(&self, is_enough: impl Fn(&RunState) -> bool) -> Result<HookEnd, PassError> {
        apply_step::wait_until_served(self.progress.context, self.key).await?;
        let (object, api) = match self.admit() {
            Ok(admitted) => admitted,
            Err(outcome) if outcome.state.is_failure() => {
                return self.refuse(outcome).await.map(|_| HookEnd::Stopped);
            }
            Err(outcome) => return Ok(self.succeed(outcome)),
        };
        let new_run = run::new_run(self.key, &object, format!("{:08x}", fastrand::u32(..)));
        let claimed = self.progress.advance(|revision| {
            let runs = revision.runs.entry(self.event).or_default();
            runs.entry(self.key.clone())
                .or_insert_with(|| new_run.clone());
        });
        claimed.await?;
        loop {
            let (revision, event) = (self.progress.revision(), self.event);
            let Some(run) = revision.and_then(|it| it.run(event, self.key).cloned()) else {
                _ = self.progress.stand_by(Gate::Hooks(event)).await?;
                return Ok(HookEnd::Stopped);
            };
            match run.state.clone() {
                RunState::Succeeded => {
                    return Ok(self.succeed(State::Finished.because(Reason::HookRan(event))));
                }
                RunState::Failed(message) => return Ok(HookEnd::Failed(message)),
                state if is_enough(&state) => return Ok(HookEnd::Succeeded),
                RunState::Starting | RunState::Running => {}
            }
            if self.advance(&api, &object, &run).await? == Flow::Stop {
                return Ok(HookEnd::Stopped);
            }
        }
    }

    async fn advance(&self, api: &Api, object: &Object, run: &HookRun) -> Result<Flow, PassError> {
        let cached = self.cached_version(&run.object);
        let finding = match self.look(api, object, run).await {
            Err(error) if error.is_conflict() => Finding::Waiting(NotReady::NotAppliedYet),
            Err(error) => Finding::Refused(error.into()),
            Ok(finding) => finding,
        };
        match finding {
            Finding::Changed => Ok(Flow::Continue),
            Finding::Refused(outcome) => self.refuse(outcome).await,
            Finding::State(state) => {
                let hook = object.directives.hook.as_ref();
                let ends_sync = hook.is_some_and(|hook| hook.lasts_for_sync(self.event));
                let stored = self.progress.advance(|revision| {
                    let runs = revision.runs.get_mut(&self.event);
                    let stored = runs.and_then(|runs| runs.get_mut(self.key));
                    if let Some(stored) = stored.filter(|stored| stored.id == run.id) {
                        stored.state = state.clone();
                    }
                    revision.awaits_failure |= ends_sync && matches!(state, RunState::Failed(_));
                });
                stored.await.map(|()| Flow::Continue)
            }
            Finding::Waiting(why) => {
                let running = State::Created.because(Reason::HookRunning(self.event));
                let context = self.progress.context;
                if context.outcomes.of_desired(self.key).as_ref() != Some(&running)
                    && run.state == RunState::Running
                {
                    context.store_hook(self.key, running);
                }
                // An earlier run that is being deleted may have another name, which nothing follows.
                let needs_retry = why == NotReady::Terminating;
                let blockage = Blockage {
                    hook_object: Some(run.object.clone()),
                    needs_retry,
                    ..Blockage::new(Gate::Hooks(self.event), vec![(self.key.clone(), why)])
                };
                let wait = Wait::Hook(self.event, self.key.clone());
                self.progress
                    .pause(blockage, wait, self.changed(&run.object, cached))
                    .await
            }
        }
    }

    async fn look(&self, api: &Api, object: &Object, run: &HookRun) -> Result<Finding, ApiError> {
        let context = self.progress.context;
        let found = self.read(api, object, &run.object).await?;
        let takes = |claim: &_| context.takes(self.key, claim);
        Ok(
            match run::next(run, found.as_ref(), &context.config.owner, &takes) {
                NextMove::Record(state) => Finding::State(state),
                NextMove::Wait(why) => Finding::Waiting(why),
                NextMove::Refuse(outcome) => Finding::Refused(outcome),
                NextMove::Create => match self.earlier_running(api, object).await? {
                    Some(earlier) => self.delete_earlier(api, &earlier).await?,
                    None => self.create(api, object, run).await?,
                },
                NextMove::DeleteEarlier => match &found {
                    Some(earlier) => self.delete_earlier(api, earlier).await?,
                    None => Finding::Changed,
                },
            },
        )
    }

    async fn create(&self, api: &Api, object: &Object, run: &HookRun) -> Result<Finding, ApiError> {
        let context = self.progress.context;
        let bundle = self.progress.revision().map(|it| it.hash);
        let mark = RunMark {
            id: run.id.clone(),
            hook: self.key.clone(),
            event: self.event,
            bundle: bundle.unwrap_or_default(),
        };
        let mut body = run::body(run, &mark, object, &context.config.owner);
        body["metadata"]["resourceVersion"] = Cluster::IF_ABSENT.into();
        let cluster = context.cluster.redacting_desired(object);
        let created = cluster.apply(api, &run.object, &body).await?;
        context.cache.note(api, &run.object, created);
        Ok(Finding::State(RunState::Running))
    }

    async fn read(
        &self,
        api: &Api,
        object: &Object,
        key: &Key,
    ) -> Result<Option<HookObject>, ApiError> {
        let Some(value) = self.progress.context.cluster.get(api, key).await? else {
            return Ok(None);
        };
        let health = self.judge(api, object, &value).await;
        Ok(Some(HookObject { value, health }))
    }

    /// A Job or Pod has to end, whatever the bundle's rules say. Helm waits for no other kind.
    async fn judge(&self, api: &Api, object: &Object, value: &Value) -> Health {
        let context = self.progress.context;
        let is_job = hook::runs_to_completion(api.kind.as_str());
        let tool = object.directives.hook.as_ref().map(|hook| hook.tool);
        if !is_job && (tool == Some(HookTool::Helm) || object.directives.wait == Some(false)) {
            return Health::Ready;
        }
        let masked = |why: NotReady| why.masked(|words| context.desired().mask(words));
        let health = match is_job {
            true => health::judge(api.kind.as_str(), value),
            false => context.desired().health().judge(&api.kind, value),
        };
        let may_lack_status =
            health == Health::Progressing(NotReady::NoStatus) && !health::is_one_off(&api.kind);
        if may_lack_status && context.checks().lacks_status(self.key).await {
            return Health::Ready;
        }
        match health {
            Health::Progressing(why) => Health::Progressing(masked(why)),
            Health::Failed(why) => Health::Failed(masked(why)),
            health => health,
        }
    }

    /// An earlier run of this hook that has another name, because of `generateName`, and has not ended.
    async fn earlier_running(
        &self,
        api: &Api,
        object: &Object,
    ) -> Result<Option<HookObject>, ApiError> {
        let owner = &self.progress.context.config.owner;
        for live in self.generated {
            let is_ours = |found: &HookObject| owner.owns(&Live::new(&api.kind, &found.value));
            let found = self.read(api, object, &live.key).await?;
            if let Some(running) = found.filter(|it| is_ours(it) && it.is_running(&live.key)) {
                return Ok(Some(running));
            }
        }
        Ok(None)
    }

    /// Two runs must not overlap, so a Job that is running is gone only once its pods are.
    async fn delete_earlier(&self, api: &Api, earlier: &HookObject) -> Result<Finding, ApiError> {
        let context = self.progress.context;
        let live = Live::new(&api.kind, &earlier.value);
        if live.terminating {
            return Ok(Finding::Waiting(NotReady::Terminating));
        }
        if live.protected && live.protectable {
            return Ok(Finding::Refused(State::Failed.because(Reason::Protected)));
        }
        if let Some(hold) = Guard::new(context)
            .before_deletion(&live, &earlier.value)
            .await
        {
            return Ok(Finding::Refused(
                State::Failed.because(Reason::RecreationHeld(hold)),
            ));
        }
        let is_running = earlier.is_running(&live.key);
        let propagation = match is_running {
            true => Propagation::Foreground,
            false => Propagation::Background,
        };
        context.cluster.delete(api, &live, propagation).await?;
        if is_running {
            tracing::warn!(
                "{} was still running, and is deleted so that the hook can run again",
                live.key
            );
        }
        Ok(Finding::Changed)
    }

    fn admit(&self) -> Result<(Arc<Object>, Arc<Api>), Outcome> {
        let context = self.progress.context;
        let desired = context.desired();
        let object = desired.get(self.key).ok_or(Outcome::from(State::Skipped))?;
        let facts = AdmissionFacts {
            in_record: context.records().covers(self.key),
            would_write: &|_| false,
        };
        match plan::admit(self.key, object, &desired, &context.config.owner, facts) {
            Admission::Send(api) => Ok((object.clone(), api)),
            Admission::Refuse(outcome) => Err(outcome),
            Admission::NoCopy(_) if desired.is_rollback() => {
                Err(State::Failed.because(Reason::NoCopyToRestore))
            }
            Admission::NoCopy(_) => Err(State::Failed.because(Reason::NoCopyToApply)),
            Admission::NotInRecord | Admission::ServedLater => {
                Err(State::Failed.because(Reason::NotInRecord))
            }
        }
    }

    /// A hook that could not be started has not run, so the record does not count it as failed.
    async fn refuse(&self, outcome: Outcome) -> Result<Flow, PassError> {
        if outcome.state == State::Pending {
            return self.progress.stand_by(Gate::Hooks(self.event)).await;
        }
        let (progress, event) = (self.progress, self.event);
        progress.context.store_hook(self.key, outcome.clone());
        progress
            .pause_after_refusal(event, self.key, &outcome)
            .await
    }

    /// Ends when the watch has another version of the object than `known`, or after `POLL`.
    async fn changed(&self, key: &Key, known: Option<Box<str>>) {
        let changed = async {
            loop {
                let woken = self.progress.context.triggers.something_changed();
                if self.cached_version(key) != known {
                    return;
                }
                woken.await;
            }
        };
        let _ = timeout(POLL, changed).await;
    }

    fn cached_version(&self, key: &Key) -> Option<Box<str>> {
        Some(self.progress.context.cached(key)?.resource_version.clone())
    }

    fn succeed(&self, outcome: Outcome) -> HookEnd {
        self.progress.context.store_hook(self.key, outcome);
        HookEnd::Succeeded
    }
}
