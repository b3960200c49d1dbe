//! Judges a set that another process keeps, from its record and one list of each kind. It only reads.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Context, PassError, health_checks,
    observer::{self, Search},
    readiness::{self, not_ready},
    verdicts,
};
use crate::{
    cluster::{Cause, Seen},
    health,
    inventory::{Ownership, Record, RunState},
    object::{
        Hook, Key, Live, NotReady, Object, apis, json::is_terminating, marks::tool_marks::Meaning,
    },
    plan::{Gate, Outcome, Reason, State, platform::Transfer},
    report::Problem,
};

pub struct Inspector<'a> {
    pub context: &'a Context,
    pub record: Record,
}

impl Inspector<'_> {
    /// The problems of the desired bundle, which has to be the record's current revision. Without
    /// one, the set's live objects stand in for it.
    pub async fn problems(&self) -> Result<Vec<Problem>, PassError> {
        observer::discover(self.context).await?;
        self.context.desire_health_checks();
        let mut problems = Vec::new();
        if self.context.desired().hash().is_some() {
            let record = Some(self.record.clone());
            observer::observe(self.context, record, None, Search::AllKinds).await;
        } else {
            problems = self.desire_live_objects().await;
        }
        let cloned = |(key, object): (&Key, &Arc<Object>)| (key.clone(), object.clone());
        let objects = Vec::from_iter(self.context.desired().ordinary().map(cloned));
        if let Some(prober) = &self.context.config.prober {
            self.context.checks().refresh(prober, |_| {}).await;
            Box::pin(health_checks::refresh(self.context, prober)).await;
        }
        problems.extend(self.of_writer());
        problems.extend(namespace_problem(self.context).await);
        let mut unapplied = BTreeSet::new();
        for (key, object) in &objects {
            self.context.outcomes.forget(key);
            match self.outcome(key, object).await {
                _ if problems.iter().any(|known| known.key() == Some(key)) => {}
                Ok(outcome) if outcome.state == State::Pending => _ = unapplied.insert(key.clone()),
                Ok(outcome) => _ = self.context.store(key, object.digest, outcome.into()),
                Err(why) => problems.push(not_ready(key, why)),
            }
        }
        let is_unjudged = |key: &Key| self.context.outcomes.state(key).is_none();
        problems.extend(readiness::object_problems(self.context, is_unjudged));
        if !self.is_applied() {
            let known = BTreeSet::from_iter(problems.iter().filter_map(Problem::key).cloned());
            let rest = objects
                .iter()
                .filter(|(key, _)| !known.contains(key) && !is_unjudged(key));
            problems.extend(rest.filter_map(|(key, object)| self.of_gate(key, object)));
        }
        if !self.is_applied() || !unapplied.is_empty() {
            problems.push(Problem::Unapplied(Vec::from_iter(unapplied)));
        }
        Ok(problems)
    }

    fn is_applied(&self) -> bool {
        let current = self.record.history.current();
        current.map_or(self.record.applied_hash.is_some(), |entry| entry.applied)
    }

    /// Returns a problem for each kind with a status that cannot be listed.
    async fn desire_live_objects(&self) -> Vec<Problem> {
        observer::track_statuses(self.context, &self.record).await;
        let as_desired = |live: &Arc<Live>| {
            let value = live.value();
            let is_hook = Hook::is_marked(&value["metadata"]);
            let object = Object::new(&value, None)
                .ok()
                .filter(|_| !is_hook && !live.terminating)?;
            let mut object = object.without_content();
            object.digest = live.digest?;
            Some(object)
        };
        let objects = Vec::from_iter(observer::owned(self.context).iter().filter_map(as_desired));
        let workloads = objects
            .iter()
            .filter(|it| health::is_workload(&it.key.kind()));
        let wanted = self.record.history.current().map_or(0, |it| it.workloads);
        let missing = wanted.saturating_sub(workloads.count());
        let missing = (missing > 0 && self.is_applied()).then(|| {
            Problem::Process(format!(
                "{missing} of the revision's {wanted} workloads cannot be found"
            ))
        });
        let mut desired = self.context.desired.write();
        objects
            .into_iter()
            .for_each(|object| _ = desired.insert(object.into()));
        let failed = self.context.cache.failed_lists().into_iter();
        let matters = failed.filter(|(kind, _, error)| {
            error.cause != Cause::Forbidden || health::is_awaited_kind(kind, desired.health())
        });
        let unwatched = matters.map(|(kind, _, error)| Problem::Unwatched {
            kind,
            error: error.message,
        });
        Vec::from_iter(unwatched.chain(missing))
    }

    /// What the writer has noted in the record: hooks that have not succeeded, and refused objects.
    fn of_writer(&self) -> Vec<Problem> {
        let current = self.record.history.current();
        let progress = self.record.revision.iter().filter(|progress| {
            !progress.complete && current.is_none_or(|entry| entry.hash == progress.hash)
        });
        let mut problems = Vec::new();
        for (event, runs) in progress.flat_map(|progress| &progress.runs) {
            for (key, run) in runs {
                let reason = match run.state.clone() {
                    RunState::Succeeded => continue,
                    RunState::Starting | RunState::Running => Reason::HookRunning(*event),
                    RunState::Failed(message) => Reason::HookFailed {
                        event: *event,
                        message,
                    },
                };
                problems.push(not_ready(
                    key,
                    NotReady::Reported(reason.to_string().into()),
                ));
            }
        }
        let failures = current
            .filter(|entry| !entry.applied)
            .into_iter()
            .flat_map(|it| &it.failures);
        problems.extend(
            failures.map(|(key, why)| not_ready(key, NotReady::NotApplied(why.as_str().into()))),
        );
        problems
    }

    /// The outcome that the writer has for this object, as far as the cluster shows it.
    async fn outcome(&self, key: &Key, object: &Object) -> Result<Outcome, NotReady> {
        match self.context.cache.get(key) {
            Seen::Present(live) if live.terminating && self.context.jobs().run(key).is_none() => {
                Ok(State::Failed.because(Reason::Terminating))
            }
            _ => self.state(key, object).await.map(Outcome::from),
        }
    }

    async fn state(&self, key: &Key, object: &Object) -> Result<State, NotReady> {
        let api = self.context.desired().api(object).cloned();
        let is_applied = self.is_applied();
        let is_left = self.context.desired().is_kept_by_rollback(key);
        let is_marked = |meaning| object.directives.tool_marks.find(meaning).is_some();
        let is_left_alone = |live: &Live| {
            let has_mark = live.tool_marks.find(Meaning::NoUpdate).is_some();
            live.protected || has_mark || is_marked(Meaning::NoUpdate)
        };
        match (api, self.context.cache.get(key)) {
            _ if is_marked(Meaning::NoCreate) && is_marked(Meaning::NoUpdate) => Ok(State::Skipped),
            (None, _) if object.directives.if_served => Ok(State::Skipped),
            (_, Seen::Present(live)) => {
                let is_current = live.has_applied(object) || is_left_alone(&live);
                Ok(if is_applied || is_left || is_current {
                    State::Unchanged
                } else {
                    State::Pending
                })
            }
            (Some(_), Seen::Unknown(error)) if error.cause == Cause::Forbidden => {
                Ok(State::Unchanged)
            }
            (Some(_), Seen::Unknown(error)) => Err(NotReady::Unwatched(error.message.into())),
            _ if is_marked(Meaning::NoCreate) => Ok(State::Skipped),
            _ if self.context.jobs().run(key).is_some() => Ok(State::Finished),
            _ if !is_applied => Ok(State::Pending),
            (None, _) => Err(NotReady::Missing),
            // An object that is protected may never have got our labels.
            (Some(api), Seen::Absent) => match self.context.cluster.get(&api, key).await {
                Ok(Some(found)) if is_left_alone(&Live::new(&api.kind, &found)) => {
                    Ok(State::Protected)
                }
                Ok(Some(found)) if self.has_moved(&Live::new(&api.kind, &found)) => {
                    Ok(State::Skipped)
                }
                Ok(_) => Err(NotReady::Missing),
                Err(error) => Err(NotReady::Unwatched(error.message.into())),
            },
        }
    }

    /// A rollback leaves an object with the set that it has moved to.
    fn has_moved(&self, live: &Live) -> bool {
        matches!(self.context.config.owner.ownership(live), Ownership::Other(claim)
            if matches!(self.context.transfer(&live.key, &claim), Transfer::Leave(_)))
    }

    /// While a release has gates ahead, every kind counts.
    fn of_gate(&self, key: &Key, object: &Object) -> Option<Problem> {
        let gate = Gate::Wave(object.directives.wave());
        let is_ordered = self.context.desired().is_ordered();
        let verdict = is_ordered.then(|| verdicts::for_gate(self.context, key, gate))?;
        verdict.why_not_ready().map(|why| not_ready(key, why))
    }
}

/// The problem if the record's Namespace is terminating, since the record and the objects in it are about to go.
pub async fn namespace_problem(context: &Context) -> Option<Problem> {
    let key = context.config.owner.namespace_key();
    let api = apis::namespaces();
    let found = context.own_cluster.get(&api, &key).await.ok()??;
    is_terminating(&found).then(|| not_ready(&key, NotReady::Terminating))
}
