//! Says from memory whether the set is ready, and builds its report. Nothing here sends a request.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    config::{Config, Mode, SharedDesiredSet},
    gates::{Blockage, Gates},
    object_state::LiveFingerprint,
    observer::Observer,
    outcomes::Outcomes,
    pass_state::PassState,
    record_store::RecordStore,
    verdicts::{Verdict, Verdicts},
};
use crate::{
    cluster::{Cause, Seen},
    object::{Key, Live, NotReady, Object},
    plan::{Additions, DesiredSet, Outcome, Reason, Stage, State, prune::refusal},
    report::{Entry, Problem, ReleaseView, Report, Role, Unready},
};

const REFUSED: &str = "nothing was written, because a part of this revision would fail; \
                       correct that, or give --partial to apply the rest";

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

pub struct Readiness {
    pub config: Arc<Config>,
    pub desired: SharedDesiredSet,
    pub observer: Arc<Observer>,
    pub records: Arc<RecordStore>,
    pub outcomes: Arc<Outcomes>,
    pub passes: Arc<PassState>,
    pub gates: Arc<Gates>,
    pub verdicts: Arc<Verdicts>,
}

impl Readiness {
    pub fn report(&self) -> Report {
        let history = self.passes.history();
        let problems = match self.config.mode.judges_readiness() {
            true => self.problems(),
            false => self
                .gates
                .failure()
                .iter()
                .flat_map(|blockage| self.blocker_problems(blockage))
                .collect(),
        };
        let mut report = Report {
            set: self.config.owner.name.clone(),
            namespace: self.config.owner.namespace.clone(),
            hash: self.desired.read().hash().map(|hash| hash.to_string()),
            release: self.records.read(ReleaseView::of).unwrap_or_default(),
            role: self.records.role(),
            dry_run: self.config.mode == Mode::Preview,
            last_pass: history.last,
            problems,
            errors: self.errors(),
            notes: history.notes,
            repairs: self.outcomes.repairs(),
            ..Report::default()
        };
        report.set_objects(self.entries());
        report.notes.extend(self.additions());
        report.notes.extend(self.assumptions());
        report
    }

    /// A note for each object that counts as ready without a sign from its controller.
    pub fn assumptions(&self) -> Vec<String> {
        let desired = self.desired.read();
        self.verdicts.status_waits.notes(|key| desired.wants(key))
    }

    /// A note for each object that keeps fields which people added with kubectl.
    fn additions(&self) -> Vec<String> {
        const SHOWN: usize = 20;
        if self.config.policy.exclusive {
            return Vec::new();
        }
        let desired = self.desired.read();
        let note = |live: &Arc<Live>| {
            let object = desired.get(&live.key)?;
            let additions = Additions::of(object, live)?;
            let is_applied = self.outcomes.state(&live.key)?.is_applied();
            (is_applied && !object.directives.exclusive)
                .then(|| format!("{}: {additions}", live.key))
        };
        let owned = self.observer.cache().all();
        let edited = owned.iter().filter(|live| live.hand_edited);
        let mut notes = Vec::from_iter(edited.filter_map(note));
        notes.sort();
        let more = notes.len().saturating_sub(SHOWN);
        notes.truncate(SHOWN);
        notes.extend((more > 0).then(|| format!("kubectl added fields to {more} more objects")));
        notes
    }

    /// What kept the last pass from doing all its work, failures of single objects aside.
    pub fn errors(&self) -> Vec<String> {
        let history = self.passes.history();
        let of_pass = history
            .aborted
            .into_iter()
            .chain(self.records.error())
            .map(|error| error.to_string());
        let of_gate = self
            .gates
            .failure()
            .map(|blockage| blockage.stall().to_string());
        // The pod says so in its problems, and must not report it anew at each check.
        let is_refused = self.gates.has_refusal() && self.config.mode != Mode::Forever;
        let of_check = is_refused.then(|| REFUSED.to_owned());
        of_pass
            .chain(of_check)
            .chain(of_gate)
            .chain(history.stuck.iter().map(ToString::to_string))
            .collect()
    }

    fn entries(&self) -> Vec<Entry> {
        let desired = self.desired.read();
        let blockage = self.gates.blockage();
        let blockers = blockage.iter().flat_map(|blockage| &blockage.blockers);
        let blocker_keys: Arc<[Key]> = blockers.clone().map(|(key, _)| key.clone()).collect();
        let why_blocking: HashMap<_, _> = blockers.map(|(key, why)| (key, why)).collect();
        let mut orphans = self.outcomes.orphans();
        orphans.retain(|key, _| !desired.wants(key));
        let causes = refusal::held_causes(&orphans);
        let mut entries = Vec::new();
        // An object marked `apply: "false"` is shown as an orphan for as long as it is one.
        for (key, object) in desired.all().filter(|(key, _)| !orphans.contains_key(key)) {
            let mut outcome = self
                .outcomes
                .of_desired(key)
                .unwrap_or(State::Pending.into());
            outcome = refusal::with_cause(key, outcome, &causes);
            let is_gated = outcome.reason.as_deref() == Some(&Reason::Gated);
            if is_gated && !blocker_keys.is_empty() {
                let needs = blockage
                    .as_ref()
                    .and_then(|blockage| blockage.needs.get(key));
                outcome = outcome.because(Reason::WaitsFor(needs.unwrap_or(&blocker_keys).clone()));
            }
            let not_ready = match why_blocking.get(key) {
                _ if is_gated || outcome.state.is_failure() => None,
                Some(why) => Some((*why).clone()),
                None if self.config.mode.judges_readiness() => {
                    self.verdicts.for_readiness(key, object).why_not_ready()
                }
                None => None,
            };
            let hook = desired.hook(key);
            entries.push(Entry {
                origin: object.origin.clone(),
                not_ready: not_ready.map(Unready::from),
                wave: (desired.is_ordered() && hook.is_none()).then(|| object.directives.wave()),
                hook: hook.map(|hook| hook.events.iter().copied().collect()),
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
        if self.gates.has_refusal() {
            let refused = self
                .outcomes
                .select(|_, outcome| outcome.state.is_failure());
            let refused = refused.into_iter();
            problems.extend(refused.map(|(key, outcome)| Problem::FailedToApply { key, outcome }));
            problems.extend(
                problems
                    .is_empty()
                    .then_some(Problem::Unapplied(Vec::new())),
            );
            return problems;
        }
        let blockage = self.gates.blockage();
        if self.gates.is_releasing() || self.records.is_superseded() {
            problems.push(Problem::Releasing(
                blockage.as_ref().map(|blockage| blockage.stall()),
            ));
        }
        problems.extend(
            blockage
                .iter()
                .flat_map(|blockage| self.blocker_problems(blockage)),
        );
        let blockers: BTreeSet<_> = blockage
            .iter()
            .flat_map(|blockage| &blockage.blockers)
            .map(|(key, _)| key)
            .collect();

        problems.extend(self.object_problems(|key| blockers.contains(key)));
        let desired = self.desired.read();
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

    /// The one judgement of the set's objects: for `/ready`, `--wait` and `sync status`. Gates share its verdicts.
    pub fn object_problems(&self, is_known: impl Fn(&Key) -> bool) -> Vec<Problem> {
        let desired = self.desired.read();
        let mut problems = Vec::new();
        let mut unwatched_kinds = BTreeSet::new();
        for (key, object) in desired.wanted() {
            if is_known(key) || desired.hook(key).is_some() || self.is_exempt(&desired, key, object)
            {
                continue;
            }
            let problem = self
                .problem(key, object)
                .filter(|_| !self.verdicts.is_own_workload(key, object));
            let is_repeated = matches!(problem, Some(Problem::Unwatched { .. }))
                && !unwatched_kinds.insert(key.kind_str());
            problems.extend(problem.filter(|_| !is_repeated));
        }
        problems
    }

    /// Monitoring that cannot be applied holds no readiness back, since its operator may be missing.
    fn is_exempt(&self, desired: &DesiredSet, key: &Key, object: &Object) -> bool {
        let has_failed = || self.outcomes.state(key).is_some_and(State::is_failure);
        !Stage::of(key).phase().gates_readiness()
            && (desired.api(object).is_none() || !desired.is_awaited(key, object) || has_failed())
    }

    /// Whether an object that does not count for readiness keeps the bundle from being applied.
    pub fn lacks_exempt_object(&self) -> bool {
        let desired = self.desired.read();
        let is_lacking = |key| {
            let state = self.outcomes.state(key);
            state.is_none_or(|state| state == State::Pending || state.is_failure())
        };
        let mut wanted = desired.wanted();
        wanted.any(|(key, object)| self.is_exempt(&desired, key, object) && is_lacking(key))
    }

    fn blocker_problems(&self, blockage: &Blockage) -> Vec<Problem> {
        let problem = |(key, why): &(Key, NotReady)| {
            self.failure(key).unwrap_or_else(|| Problem::NotReady {
                key: key.clone(),
                why: why.clone().into(),
            })
        };
        blockage.blockers.iter().map(problem).collect()
    }

    fn failure(&self, key: &Key) -> Option<Problem> {
        let failure = |outcome: &Outcome| outcome.state.is_failure().then(|| outcome.clone());
        let outcome = self
            .outcomes
            .read(key, |object| failure(&object.last.outcome))??;
        Some(Problem::FailedToApply {
            key: key.clone(),
            outcome,
        })
    }

    fn problem(&self, key: &Key, object: &Object) -> Option<Problem> {
        if let Some(failure) = self.failure(key) {
            return Some(failure);
        }
        // What we cannot see is never ready. A kind that we may not list matters only for its health.
        let seen = self.observer.cache().get(key);
        if let Seen::Unknown(error) = &seen
            && (error.is_transient() || error.is_outage() || error.cause == Cause::Unauthorized)
        {
            return Some(Problem::Unwatched {
                kind: key.kind(),
                error: error.message.clone(),
            });
        }
        let why = self.verdicts.for_readiness(key, object).why_not_ready();
        let why = why
            .or_else(|| {
                let is_due = self.is_write_due(key) || self.is_unwritten(key, object, &seen);
                is_due.then_some(NotReady::NotAppliedYet)
            })
            .or_else(|| {
                self.has_changed_unseen(key, &seen)
                    .then_some(NotReady::NotChecked)
            })?;
        // The line of the gate covers what waits behind it and does not exist yet.
        let is_expected = why == NotReady::Missing && self.gates.is_closed(key);
        (!is_expected).then(|| Problem::NotReady {
            key: key.clone(),
            why: why.into(),
        })
    }

    /// Whether the cluster has yet to get this version. The line of a gate covers what waits behind it.
    fn is_unwritten(&self, key: &Key, object: &Object, seen: &Seen) -> bool {
        let state = self.outcomes.state(key);
        // Only a try shows whether a workload has the checksums of its configs.
        let may_restart = state.is_none() && !object.checksums.is_empty();
        state.is_none_or(|state| state == State::Pending)
            && self.desired.read().hash().is_some()
            && !self.gates.is_closed(key)
            && !matches!(seen, Seen::Present(live) if live.has_applied(object) && !may_restart)
    }

    /// Whether a write was put off while we stood by or were paused, and can be made now.
    fn is_write_due(&self, key: &Key) -> bool {
        let was_put_off = self.outcomes.read(key, |object| {
            let reason = object.last.outcome.reason.as_deref();
            matches!(reason, Some(Reason::Standby | Reason::Paused))
        });
        was_put_off == Some(true)
            && self.records.role() == Role::Writer
            && !self.gates.is_closed(key)
    }

    /// Whether the object changed while its watch was down, and has not been looked at since.
    fn has_changed_unseen(&self, key: &Key, seen: &Seen) -> bool {
        if !self.passes.is_behind_cache() || matches!(seen, Seen::Unknown(_)) {
            return false;
        }
        let has_changed = self.outcomes.read(key, |object| {
            object.state().is_applied() && object.last.fingerprint != LiveFingerprint::of_seen(seen)
        });
        has_changed == Some(true)
    }

    /// `is_idle` says that no pass is running, so that the hooks for a failure have run.
    pub fn condition(&self, is_idle: bool) -> Condition {
        let problems = self.problems();
        let hides_the_set = |problem: &Problem| {
            matches!(
                problem,
                Problem::FirstRun | Problem::Process(_) | Problem::Unwatched { .. }
            )
        };
        if problems.iter().any(hides_the_set) || self.records.is_superseded() {
            Condition::Unknown
        } else if problems.is_empty() {
            Condition::Ready
        } else if is_idle && self.has_terminal_failure() {
            Condition::Failed
        } else if self.gates.is_releasing() {
            Condition::Gated
        } else {
            Condition::Progressing
        }
    }

    /// Whether waiting longer is pointless: a gate, a deletion or an awaited object has failed.
    pub fn has_terminal_failure(&self) -> bool {
        let has_failed = |(key, object): (&Key, &Arc<Object>)| {
            let is_applied = self
                .outcomes
                .state(key)
                .is_some_and(|state| state != State::Pending);
            is_applied && matches!(self.verdicts.for_readiness(key, object), Verdict::Failed(_))
        };
        let lacks_copy = |_: &Key, outcome: &Outcome| {
            let reason = outcome.reason.as_deref();
            outcome.state.is_failure()
                && matches!(
                    reason,
                    Some(Reason::NoCopy | Reason::NoCopyToRestore | Reason::NoCopyToApply)
                )
        };
        self.gates.failure().is_some()
            || self.gates.has_refusal()
            || !self.outcomes.select(lacks_copy).is_empty()
            || !self.passes.history().stuck.is_empty()
            || self.desired.read().wanted().any(has_failed)
    }
}
