//! Says from memory whether the set is ready. Nothing here sends a request.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Context, PassError,
    gates::Blockage,
    health_checks,
    object_state::LiveFingerprint,
    verdicts::{self, Verdict},
};
use crate::{
    cluster::{Cause, Seen},
    object::{Key, NotReady, Object},
    plan::{DesiredSet, Outcome, Reason, Stage, State},
    report::{Problem, Role},
};

/// How the set is doing now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// The cluster cannot be seen, or has not been tried yet.
    Unknown,
    /// A gate or hook is still to come, and has a timeout of its own.
    Gated,
    Progressing,
    Ready,
    Failed,
}

/// The lines of `/ready`; none if the set is ready.
pub fn problems(context: &Context) -> Vec<Problem> {
    let history = context.passes.history();
    if !history.first_run_done {
        let refusal = history.aborted;
        let refusal = refusal.filter(|it| matches!(it, PassError::StillReconciled(_)));
        let problem = refusal.map(|it| Problem::Process(it.to_string()));
        return vec![problem.unwrap_or(Problem::FirstRun)];
    }
    let mut problems = Vec::from_iter(
        history
            .aborted
            .map(|error| Problem::Process(error.to_string())),
    );
    if context.gates.has_refusal() {
        let refused = context.outcomes.failures().into_iter();
        problems.extend(refused.map(|(key, outcome)| Problem::FailedToApply { key, outcome }));
        if problems.is_empty() {
            problems.push(Problem::Unapplied(Vec::new()));
        }
        return problems;
    }
    let blockage = context.gates.blockage();
    if context.gates.is_releasing() || context.records().is_superseded() {
        problems.push(Problem::Releasing(
            blockage.as_ref().map(|blockage| blockage.stall()),
        ));
    }
    problems.extend(blocker_problems(context, blockage.as_deref()));
    let blockers = BTreeSet::from_iter(blockers(blockage.as_deref()).iter().map(|(key, _)| key));

    problems.extend(object_problems(context, |key| blockers.contains(key)));
    let desired = context.desired();
    if context.records().role() == Role::Standby {
        let is_pending = |key| context.outcomes.is_pending(key);
        if desired.wanted().any(|(key, _)| is_pending(key)) {
            problems.insert(0, Problem::StandbyWithOtherBundle);
        } else if !problems.is_empty() {
            problems.insert(0, Problem::Standby);
        }
    }
    problems
}

/// The one judgement of the set's objects: for `/ready`, `--wait` and `sync status`. Gates share its verdicts.
pub fn object_problems(context: &Context, is_known: impl Fn(&Key) -> bool) -> Vec<Problem> {
    let desired = context.desired();
    let mut problems = Vec::new();
    let mut unwatched_kinds = BTreeSet::new();
    for (key, object) in desired.ordinary() {
        if is_known(key) || is_exempt(context, &desired, key, object) {
            continue;
        }
        let problem = problem(context, key, object)
            .filter(|_| !verdicts::is_own_workload(context, key, object));
        let is_repeated = matches!(problem, Some(Problem::Unwatched { .. }))
            && !unwatched_kinds.insert(key.kind_str());
        problems.extend(problem.filter(|_| !is_repeated));
    }
    let foreign = health_checks::unready(context).into_iter();
    problems.extend(foreign.map(|(key, why)| not_ready(&key, why)));
    problems
}

/// Monitoring that cannot be applied holds no readiness back, since its operator may be missing.
fn is_exempt(context: &Context, desired: &DesiredSet, key: &Key, object: &Object) -> bool {
    let has_failed = || context.outcomes.has_failed(key);
    !Stage::of(key).phase().gates_readiness()
        && (desired.api(object).is_none() || !desired.is_awaited(key, object) || has_failed())
}

/// Whether an object that does not count for readiness keeps the bundle from being applied.
pub fn lacks_exempt_object(context: &Context) -> bool {
    let desired = context.desired();
    let is_lacking = |key| context.outcomes.is_pending(key) || context.outcomes.has_failed(key);
    let mut wanted = desired.wanted();
    wanted.any(|(key, object)| is_exempt(context, &desired, key, object) && is_lacking(key))
}

pub fn blocker_problems(context: &Context, blockage: Option<&Blockage>) -> Vec<Problem> {
    let problem = |(key, why): &(Key, NotReady)| {
        failure(context, key).unwrap_or_else(|| not_ready(key, why.clone()))
    };
    blockers(blockage).iter().map(problem).collect()
}

pub fn blockers(blockage: Option<&Blockage>) -> &[(Key, NotReady)] {
    blockage.map_or(&[], |blockage| &blockage.blockers)
}

pub fn not_ready(key: &Key, why: NotReady) -> Problem {
    Problem::NotReady {
        key: key.clone(),
        why: why.into(),
    }
}

fn failure(context: &Context, key: &Key) -> Option<Problem> {
    let failure = |outcome: &Outcome| outcome.state.is_failure().then(|| outcome.clone());
    let outcome = context
        .outcomes
        .read(key, |object| failure(&object.last.outcome))??;
    Some(Problem::FailedToApply {
        key: key.clone(),
        outcome,
    })
}

fn problem(context: &Context, key: &Key, object: &Object) -> Option<Problem> {
    if let Some(failure) = failure(context, key) {
        return Some(failure);
    }
    // What we cannot see is never ready. A kind that we may not list matters only for its health.
    let seen = context.cache.get(key);
    if let Seen::Unknown(error) = &seen
        && (error.is_transient() || error.is_outage() || error.cause == Cause::Unauthorized)
    {
        return Some(Problem::Unwatched {
            kind: key.kind(),
            error: error.message.clone(),
        });
    }
    let why = verdicts::for_readiness(context, key, object).why_not_ready();
    let why = why
        .or_else(|| {
            let is_due = is_write_due(context, key) || is_unwritten(context, key, object, &seen);
            is_due.then_some(NotReady::NotAppliedYet)
        })
        .or_else(|| has_changed_unseen(context, key, &seen).then_some(NotReady::NotChecked))?;
    // The gate has its own line in `/ready`, so an object that is missing behind it needs none.
    let is_expected = why == NotReady::Missing && context.gates.is_closed(key);
    (!is_expected).then(|| not_ready(key, why))
}

/// Whether the cluster has yet to get this version. False behind a gate, which has its own line in `/ready`.
fn is_unwritten(context: &Context, key: &Key, object: &Object, seen: &Seen) -> bool {
    let state = context.outcomes.state(key);
    // Only a try shows whether a workload has the checksums of its configs.
    let may_restart = state.is_none() && !object.checksums.is_empty();
    state.is_none_or(|state| state == State::Pending)
        && context.desired().hash().is_some()
        && !context.gates.is_closed(key)
        && !matches!(seen, Seen::Present(live) if live.has_applied(object) && !may_restart)
}

/// Whether a write was put off while we stood by or were paused, and can be made now.
fn is_write_due(context: &Context, key: &Key) -> bool {
    let was_put_off = context.outcomes.read(key, |object| {
        let reason = object.last.outcome.reason.as_deref();
        matches!(reason, Some(Reason::Standby | Reason::Paused))
    });
    was_put_off == Some(true)
        && context.records().role() == Role::Writer
        && !context.gates.is_closed(key)
}

/// Whether the object changed while its watch was down, and has not been looked at since.
fn has_changed_unseen(context: &Context, key: &Key, seen: &Seen) -> bool {
    if !context.passes.is_behind_cache() || matches!(seen, Seen::Unknown(_)) {
        return false;
    }
    let has_changed = context.outcomes.read(key, |object| {
        object.state().is_applied() && object.last.fingerprint != LiveFingerprint::of_seen(seen)
    });
    has_changed == Some(true)
}

pub fn condition(context: &Context) -> Condition {
    // While a pass is running, the hooks for a failure may be still to come.
    let is_idle = context.in_pass.try_lock().is_ok();

    let problems = problems(context);
    let hides_the_set = |problem: &Problem| {
        matches!(
            problem,
            Problem::FirstRun | Problem::Process(_) | Problem::Unwatched { .. }
        )
    };
    if problems.iter().any(hides_the_set) || context.records().is_superseded() {
        Condition::Unknown
    } else if problems.is_empty() {
        Condition::Ready
    } else if is_idle && has_terminal_failure(context) {
        Condition::Failed
    } else if context.gates.is_releasing() {
        Condition::Gated
    } else {
        Condition::Progressing
    }
}

/// Whether waiting longer is pointless: a gate, a deletion or an awaited object has failed.
pub fn has_terminal_failure(context: &Context) -> bool {
    let has_failed = |(key, object): (&Key, &Arc<Object>)| {
        let is_applied = !context.outcomes.is_pending(key);
        is_applied
            && matches!(
                verdicts::for_readiness(context, key, object),
                Verdict::Failed(_)
            )
    };
    let lacks_copy = |_: &Key, outcome: &Outcome| {
        let reason = outcome.reason.as_deref();
        outcome.state.is_failure()
            && matches!(
                reason,
                Some(Reason::NoCopy | Reason::NoCopyToRestore | Reason::NoCopyToApply)
            )
    };
    context.gates.failure().is_some()
        || context.gates.has_refusal()
        || !context.outcomes.select(lacks_copy).is_empty()
        || !context.passes.history().stuck.is_empty()
        || context.desired().wanted().any(has_failed)
}
