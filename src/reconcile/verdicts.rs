//! Judges one desired object from memory: for readiness, and for a gate.

use super::{Context, Mode};
use crate::{
    cluster::Seen,
    inventory::JobRun,
    object::{Health, Key, Live, NotReady, Object},
    plan::{Gate, Outcome, Reason, State},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ready,
    Progressing(NotReady),
    Failed(NotReady),
}

impl Verdict {
    /// For an object that could not be applied.
    pub fn of_failure(outcome: &Outcome) -> Self {
        let reason = outcome.reason.as_deref();
        let why = NotReady::NotApplied(reason.map(ToString::to_string).unwrap_or_default().into());
        let may_succeed_later = outcome.is_transient()
            || outcome.awaits_webhook()
            || reason == Some(&Reason::Terminating);
        if may_succeed_later {
            Self::Progressing(why)
        } else {
            Self::Failed(why)
        }
    }

    pub fn why_not_ready(self) -> Option<NotReady> {
        match self {
            Self::Ready => None,
            Self::Progressing(why) | Self::Failed(why) => Some(why),
        }
    }
}

/// An object that readiness does not wait for counts only once it has failed. One that failed to
/// apply has no verdict of its own.
pub fn for_readiness(context: &Context, key: &Key, object: &Object) -> Verdict {
    let state = context.outcomes.state(key);
    if state.is_some_and(|state| state == State::Skipped || state.is_failure()) {
        return Verdict::Ready;
    }
    let seen = context.cache.get(key);
    if !context.desired().is_awaited(key, object) {
        let directives = &object.directives;
        let may_fail = directives.apply && directives.hook.is_none() && directives.wait.is_none();
        return match &seen {
            Seen::Present(live) if may_fail && matches!(live.health, Some(Health::Failed(_))) => {
                of_live(context, key, live)
            }
            _ => Verdict::Ready,
        };
    }
    if must_record_job_first(context, key, &seen) {
        return Verdict::Progressing(NotReady::OutcomeNotRecorded);
    }
    of_seen(context, key, seen, state)
}

/// Unlike readiness, a gate counts every kind, and needs this very version to be applied.
pub fn for_gate(context: &Context, key: &Key, gate: Gate) -> Verdict {
    let desired = context.desired();
    let key = &desired.current_key(key);
    let Some(object) = desired.get(key) else {
        return Verdict::Ready;
    };
    let state = match context.outcomes.of_desired(key) {
        Some(outcome) if outcome.state.is_failure() => return Verdict::of_failure(&outcome),
        outcome => outcome.map_or(State::Pending, |outcome| outcome.state),
    };
    let is_exempt = match gate {
        Gate::Dependencies(_) => false,
        // A post hook often completes a webhook's set-up, which must not depend on a load balancer.
        Gate::PostHooks(_) if key.kind_str() == "Service" => !desired.is_awaited(key, object),
        _ => object.directives.wait == Some(false),
    };
    let has_health = desired.has_health(&key.kind());
    match state {
        State::Pending => Verdict::Progressing(NotReady::NotAppliedYet),
        State::Skipped => Verdict::Ready,
        _ if is_exempt || !has_health || is_own_workload(context, key, object) => Verdict::Ready,
        State::Finished
            if context
                .jobs()
                .run(key)
                .is_some_and(|run| is_end_unseen(context, &run)) =>
        {
            Verdict::Failed(NotReady::OutcomeUnknown)
        }
        _ => of_seen(context, key, context.cache.get(key), Some(state)),
    }
}

/// A pod that waited for its own Deployment would never become ready.
pub fn is_own_workload(context: &Context, key: &Key, object: &Object) -> bool {
    let identity = context.known_identity().filter(|_| context.is_pod());
    identity.is_some_and(|it| {
        key.namespace() == Some(&it.namespace) && it.runs_in(key, &object.value())
    })
}

fn of_seen(context: &Context, key: &Key, seen: Seen, state: Option<State>) -> Verdict {
    match seen {
        Seen::Present(live) => of_live(context, key, &live),
        Seen::Unknown(error) => Verdict::Progressing(NotReady::Unwatched(error.message.into())),
        Seen::Absent if state == Some(State::Finished) => match context.jobs().run(key) {
            Some(run) if run.succeeded == Some(false) => {
                Verdict::Failed(NotReady::Reported(run.message.into()))
            }
            Some(run) if is_end_unseen(context, &run) && is_unjudged(context) => {
                Verdict::Failed(NotReady::OutcomeUnknown)
            }
            _ => Verdict::Ready,
        },
        // Its TTL may remove a Job before its outcome follows.
        Seen::Absent if context.jobs().has_succeeded(key) => Verdict::Ready,
        // A protected object that we never wrote has none of our labels, so it is not watched.
        Seen::Absent if state == Some(State::Protected) => Verdict::Ready,
        Seen::Absent => Verdict::Progressing(NotReady::Missing),
    }
}

/// The object's health, less what its status may have kept from before our last update.
pub fn health_of(context: &Context, key: &Key, live: &Live) -> Option<Health> {
    Some(match live.health.clone()? {
        Health::Failed(why) if !has_failed(context, key, live) => Health::Progressing(why),
        Health::Ready if awaits_status(context, key, live) => {
            Health::Progressing(NotReady::UnchangedStatus)
        }
        health => health,
    })
}

fn of_live(context: &Context, key: &Key, live: &Live) -> Verdict {
    let masked = |why: &NotReady| why.clone().masked(|words| context.desired().mask(words));
    match &health_of(context, key, live) {
        None if !context.desired().has_health(&key.kind()) => Verdict::Ready,
        None => Verdict::Progressing(NotReady::NotChecked),
        Some(health) if context.checks().is_needed(key, health) => {
            let why = context.checks().result(key, health).err();
            why.map_or(Verdict::Ready, |why| Verdict::Progressing(masked(&why)))
        }
        Some(Health::Failed(why)) => Verdict::Failed(masked(why)),
        Some(Health::Progressing(why)) => Verdict::Progressing(masked(why)),
        Some(_) => Verdict::Ready,
    }
}

/// A failure from before our write does not count, since it may be the very thing that the write corrects.
fn has_failed(context: &Context, key: &Key, live: &Live) -> bool {
    // Another process may have made the write of a rollback.
    let is_going_back = || key.kind_str() == "Deployment.apps" && context.desired().is_rollback();
    matches!(live.health, Some(Health::Failed(_)))
        && !has_earlier_status(context, key, live)
        && !is_going_back()
}

/// A ready status from before our write counts only once the controller has had time to change it.
fn awaits_status(context: &Context, key: &Key, live: &Live) -> bool {
    let Some(status) = &live.undated_status else {
        return false;
    };
    if status.is_only_failure || !has_earlier_status(context, key, live) {
        context.status_waits.forget(key);
        return false;
    }
    !context.status_waits.is_over(live)
}

/// Whether an undated status is still the one from before our last update. A process that did not
/// make that update asks `managedFields`, until the revision has been seen ready.
fn has_earlier_status(context: &Context, key: &Key, live: &Live) -> bool {
    let Some(status) = &live.undated_status else {
        return false;
    };
    match context
        .outcomes
        .read(key, |it| it.last.last_write)
        .flatten()
    {
        Some(write) => write.earlier_status == Some(status.digest),
        None => status.predates_apply && is_unjudged(context),
    }
}

/// Whether the current revision has yet to be seen ready.
fn is_unjudged(context: &Context) -> bool {
    let was_ready = context
        .records()
        .read(|it| Some(it.history.current()?.was_ready));
    was_ready.flatten() == Some(false)
}

/// Whether the Job ran for the desired bundle, and nobody saw how it ended.
fn is_end_unseen(context: &Context, run: &JobRun) -> bool {
    let hash = context.hash_text();
    run.succeeded.is_none() && hash.is_some() && run.bundle == hash
}

/// `--wait` must not exit before the record has the end of a Job that its TTL will remove.
fn must_record_job_first(context: &Context, key: &Key, seen: &Seen) -> bool {
    let health = match seen {
        Seen::Present(live) => live.health.as_ref(),
        _ => None,
    };
    context.config.mode == Mode::UntilReady && context.jobs().is_end_unrecorded(key, health)
}
