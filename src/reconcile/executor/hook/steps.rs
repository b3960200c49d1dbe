//! The steps that run the hooks of one event.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, stream};

use super::{
    apply, cleanup,
    job::{self, HookEnd, HookJob},
};
use crate::{
    cluster::Seen,
    inventory::{Revision, RunState},
    object::{
        HookEvent, Key, Live, NotReady,
        hook::{self, HookTool},
    },
    plan::{DesiredSet, Gate, Outcome, Reason, State, hook::run},
    reconcile::{
        Context, Notice, PassError,
        apply::check,
        executor::progress::{Flow, Progress},
        gates::Blockage,
    },
    report::Halt,
};

/// How many runs are under way at most, and how many that have succeeded the record keeps for an event.
const RUNS: usize = 12;

/// Gives each hook the outcome that it has before the plan runs.
pub fn note_hooks(context: &Context, revision: Option<&Revision>) {
    let desired = context.desired();
    let revision = revision.filter(|revision| !revision.is_uninstall());
    // A `sync` that stored no revision applied hooks as ordinary objects.
    let was_ordinary = revision.is_none() && desired.hash().is_some();
    for (key, object) in desired
        .all()
        .filter(|(_, object)| object.directives.hook.is_some())
    {
        let Some(hook) = desired.hook(key).filter(|_| !context.gates.is_refused(key)) else {
            continue;
        };
        let events = || {
            hook.events
                .iter()
                .copied()
                .filter(|event| *event != HookEvent::SyncFail)
        };
        let is_due = revision.is_some_and(|revision| events().any(|event| revision.is_due(event)));
        let is_of_revision = |event| {
            revision.is_some_and(|revision| {
                [revision.pre, revision.post, HookEvent::Sync].contains(&event)
            })
        };
        let outcome = match context.outcomes.state(key) {
            _ if !desired.runs_hooks() => State::Skipped.because(Reason::HooksAreOff),
            None if is_due => State::Pending.because(Reason::Gated),
            Some(state) if is_due || !matches!(state, State::Pending | State::Failed) => continue,
            _ if was_ordinary && events().any(HookEvent::is_of_sync) => {
                match context.cache.get(key) {
                    Seen::Present(live) if live.has_applied(object) => State::Unchanged.into(),
                    _ => State::Finished.because(Reason::HookDone),
                }
            }
            _ if events().any(is_of_revision) => State::Finished.because(Reason::HookDone),
            _ => State::Skipped.because(Reason::HookOfOtherEvents(
                hook.events.iter().copied().collect(),
            )),
        };
        context.store(key, object.digest, outcome.into());
    }
}

pub async fn run_hooks(
    progress: &Progress<'_>,
    event: HookEvent,
    keys: &[Key],
) -> Result<Flow, PassError> {
    let context = progress.context;
    if progress.context.is_preview() {
        let preview = async |key| {
            let checked = Box::pin(check::dry_run(context, key)).await;
            context.store_hook(key, would_run(checked, event));
        };
        let at_once = context.cluster.concurrency();
        stream::iter(keys)
            .for_each_concurrent(at_once, preview)
            .await;
        return Ok(Flow::Continue);
    }
    // The watch may be behind an earlier leader's last write, and a hook must not run twice.
    if progress.revision().is_some() {
        context.records().reload().await?;
    }
    let Some(revision) = progress.revision() else {
        return progress.stand_by(Gate::Hooks(event)).await;
    };
    if !revision.is_due(event) {
        return Ok(Flow::Continue);
    }
    let hooks = {
        let desired = context.desired();
        Vec::from_iter(
            keys.iter()
                .filter_map(|key| HookTurn::of(key, event, &desired, &revision)),
        )
    };
    let has_generated = hooks.iter().any(|hook| hook.is_generated);
    let run = EventRun {
        progress,
        event,
        keys,
        generated: match has_generated {
            true => job::generated_objects(context),
            false => Default::default(),
        },
    };
    // After a failure, the hooks before the failed one have been cleaned up and are not made again.
    for key in keys {
        if let Some(RunState::Failed(message)) = revision.run(event, key).map(|run| &run.state) {
            return run.follow(key, HookEnd::Failed(message.clone())).await;
        }
    }
    let mut rest = &hooks[..];
    while !rest.is_empty() {
        let (group, later) = rest.split_at(group_size(rest));
        if run.group(group).await? == Flow::Stop {
            return Ok(Flow::Stop);
        }
        run.drop_succeeded_runs(group).await?;
        rest = later;
    }
    Ok(Flow::Continue)
}

/// One hook in one event.
struct HookTurn<'a> {
    key: &'a Key,
    tool: HookTool,
    weight: i32,
    is_generated: bool,
    action: HookAction,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum HookAction {
    Apply,
    Run,
    /// Its run has succeeded and been dropped from the record.
    None,
}

impl<'a> HookTurn<'a> {
    fn of(
        key: &'a Key,
        event: HookEvent,
        desired: &DesiredSet,
        revision: &Revision,
    ) -> Option<Self> {
        let hook = desired.hook(key)?;
        let is_run = match revision.runs_resources {
            true => run::is_run(key, desired.get(key)?),
            false => run::is_always_run(key, hook),
        };
        let position = |key| desired.hook_position(event, key);
        let last = revision.succeeded_to.get(&event);
        let action = match is_run {
            true if last.is_some_and(|last| position(key) <= position(last)) => HookAction::None,
            true => HookAction::Run,
            false => HookAction::Apply,
        };
        Some(Self {
            key,
            tool: hook.tool,
            weight: hook.weight,
            is_generated: hook.is_generated,
            action,
        })
    }
}

/// Helm's hooks go one by one. Argo CD's of one wave go together, because they may need each other.
fn group_size(hooks: &[HookTurn]) -> usize {
    let mut runs = 0;
    let group = hooks.iter().take_while(|hook| {
        runs += usize::from(hook.action == HookAction::Run);
        hook.tool == HookTool::ArgoCd && hook.weight == hooks[0].weight && runs <= RUNS
    });
    group.count().max(1)
}

struct EventRun<'a> {
    progress: &'a Progress<'a>,
    event: HookEvent,
    keys: &'a [Key],
    generated: HashMap<Key, Vec<Arc<Live>>>,
}

impl EventRun<'_> {
    /// Jobs and Pods run one at a time. The other kinds are made before them and waited for after them.
    async fn group(&self, hooks: &[HookTurn<'_>]) -> Result<Flow, PassError> {
        let (progress, event) = (self.progress, self.event);
        let is_job = |hook: &HookTurn| hook::runs_to_completion(hook.key.kind_str());
        for hook in hooks {
            let key = hook.key;
            progress.context.notify(Notice::Hook { event, key });
            let end = match hook.action {
                HookAction::Run if is_job(hook) => self.job(key).run().await?,
                HookAction::Run => self.job(key).start().await?,
                HookAction::Apply => apply::apply(progress, event, key).await?,
                HookAction::None => {
                    let outcome = State::Finished.because(Reason::HookRan(event));
                    progress.context.store_hook(key, outcome);
                    HookEnd::Succeeded
                }
            };
            if self.follow(key, end).await? == Flow::Stop {
                return Ok(Flow::Stop);
            }
        }
        for hook in hooks.iter().filter(|hook| !is_job(hook)) {
            let end = match (hook.action, hook.tool) {
                (HookAction::Run, _) => self.job(hook.key).run().await?,
                (HookAction::Apply, HookTool::ArgoCd) => {
                    apply::wait_until_ready(progress, event, hook.key).await?
                }
                (HookAction::Apply, HookTool::Helm) | (HookAction::None, _) => continue,
            };
            if self.follow(hook.key, end).await? == Flow::Stop {
                return Ok(Flow::Stop);
            }
        }
        Ok(Flow::Continue)
    }

    fn job<'j>(&'j self, key: &'j Key) -> HookJob<'j> {
        HookJob {
            progress: self.progress,
            event: self.event,
            key,
            generated: self.generated.get(key).map_or(&[], Vec::as_slice),
        }
    }

    async fn follow(&self, key: &Key, end: HookEnd) -> Result<Flow, PassError> {
        let (progress, event) = (self.progress, self.event);
        let message = match end {
            HookEnd::Succeeded => {
                progress.context.gates.set_blockage(None);
                return Ok(Flow::Continue);
            }
            HookEnd::Stopped => return Ok(Flow::Stop),
            HookEnd::Failed(message) => message,
        };
        let blockers = vec![(key.clone(), NotReady::Reported(message.as_str().into()))];
        let outcome = State::Failed.because(Reason::HookFailed { event, message });
        progress.context.store_hook(key, outcome);
        let index = self.keys.iter().position(|other| other == key);
        let before = &self.keys[..index.unwrap_or_default()];
        let cleanup = cleanup::after_event(progress, event, before, Some(key)).await;
        let blockage = Blockage {
            halt: Some(Halt::Failed),
            needs_retry: cleanup.is_err(),
            ..Blockage::new(Gate::Hooks(event), blockers)
        };
        progress.publish(blockage).await.map(|()| Flow::Stop)
    }

    /// Keeps the record short. Every hook up to the end of this group has succeeded.
    async fn drop_succeeded_runs(&self, group: &[HookTurn<'_>]) -> Result<(), PassError> {
        let last = group.iter().rfind(|hook| hook.action == HookAction::Run);
        let runs = self
            .progress
            .revision()
            .and_then(|mut it| it.runs.remove(&self.event));
        let (Some(last), Some(runs)) = (last, runs.filter(|runs| runs.len() >= RUNS)) else {
            return Ok(());
        };
        let dropped = {
            let desired = self.progress.context.desired();
            let position = |key| desired.hook_position(self.event, key);
            Vec::from_iter(
                runs.keys()
                    .filter(|key| position(*key) <= position(last.key)),
            )
        };
        let edit = |revision: &mut Revision| {
            let runs = revision.runs.entry(self.event).or_default();
            runs.retain(|key, _| !dropped.contains(&key));
            revision.succeeded_to.insert(self.event, last.key.clone());
        };
        self.progress.advance(edit).await
    }
}

fn would_run(checked: Outcome, event: HookEvent) -> Outcome {
    match checked.reason.as_deref().cloned() {
        None | Some(Reason::OnlyMarksChange) => checked.because(Reason::HookWouldRun(event)),
        Some(Reason::NotPreviewed(why)) => checked.because(Reason::HookUnchecked(event, why)),
        Some(_) => checked,
    }
}

pub async fn end_hooks(
    progress: &Progress<'_>,
    event: HookEvent,
    keys: &[Key],
) -> Result<Flow, PassError> {
    if progress.context.is_preview() {
        return Ok(Flow::Continue);
    }
    if progress.revision().is_none() {
        return progress.stand_by(Gate::Hooks(event)).await;
    }
    cleanup::after_event(progress, event, keys, None).await?;
    let ended = progress.advance(|revision| {
        revision.done.insert(event);
    });
    ended.await?;
    Ok(Flow::Continue)
}
