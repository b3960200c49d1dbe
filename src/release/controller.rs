//! Carries out the choice of revision: it gives the engine its bundle, and stores each verdict.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{
    AutoRollback,
    choice::{self, Next, NoRollback},
    migration::Migrations,
    refusal::InForce,
};
use crate::{
    history::LoadError,
    inventory::{Attempt, HistoryEntry, Record, RevisionState},
    object::{Digest, Key, NotReady},
    plan::{
        DesiredBundle, DesiredSet, Duplicate, Hold, Provenance, Reason, SourceEvent, Trust, Wording,
    },
    reconcile::{Condition, DesiredChange, Engine, PassError},
    report::{Cause, Problem, Role},
};

/// Between looks at a revision that is not ready, when nothing changes.
const POLL: Duration = Duration::from_secs(1);
const ERROR_RETRY: Duration = Duration::from_secs(3);
/// A look at a large set takes milliseconds, so looks get at most this share of the time.
const REST_PER_WORK: u32 = 20;
const CAUSES_DIAGNOSED: usize = 3;
const FAILURES_STORED: usize = 50;
const FAILURE_BYTES: usize = 1000;

pub struct Controller {
    pub engine: Engine,
    auto: Option<AutoRollback>,
    timeout: Duration,
    /// The source's bundle, while the engine has a stored one.
    rejected: Mutex<Option<DesiredBundle>>,
    in_force: InForce,
    /// Why the last step was not taken.
    obstacle: Mutex<Option<String>>,
    migrations: Migrations,
    /// The hash for which `/ready` has answered 200 without waiting for the record.
    ready_early: Mutex<Option<Digest>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReleaseEvent {
    #[error("revision {0} is ready")]
    Ready(u32),
    #[error("revision {0} has failed")]
    Failed(u32),
    #[error("keeping revision {0}, until the bundle changes or sync retry is run")]
    RolledBack(u32),
    #[error("trying the revision again")]
    Retried,
    #[error("{0}")]
    Blocked(String),
}

#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error("the revision is not rolled back: {0}")]
    Declined(#[from] NoRollback),
    #[error("cannot roll back: {0}")]
    Load(#[from] LoadError),
    #[error(transparent)]
    Pass(#[from] PassError),
    #[error(transparent)]
    Duplicate(#[from] Duplicate),
}

impl Controller {
    pub fn new(engine: Engine, auto: Option<AutoRollback>, timeout: Duration) -> Self {
        Self {
            engine,
            auto,
            timeout,
            rejected: Mutex::default(),
            in_force: InForce::default(),
            obstacle: Mutex::default(),
            migrations: Migrations::default(),
            ready_early: Mutex::default(),
        }
    }

    /// Takes a bundle from the source. The engine writes none that the record rejects.
    pub fn offer(&self, bundle: DesiredBundle) -> Result<(), Duplicate> {
        let replaced = self.engine.desired(DesiredSet::bundle);
        let in_force = self.engine.record(Record::hash_in_force).flatten();
        self.engine.desire(DesiredChange::Bundle(bundle))?;
        if let Some(replaced) = replaced.filter(|it| Some(it.hash.to_string()) == in_force) {
            self.in_force.remember(Some(replaced));
        }
        self.in_force.end_repairs();
        *self.obstacle.lock() = None;
        *self.rejected.lock() = None;
        Ok(())
    }

    /// Whether the source has had this bundle since it was rolled back.
    pub fn has_set_aside(&self, bundle: &DesiredBundle) -> bool {
        let rejected = self.rejected.lock();
        rejected
            .as_ref()
            .is_some_and(|it| it.hash == bundle.hash && it.provenance != Provenance::Stored)
    }

    /// For a pod whose source cannot be read: takes what another process has released meanwhile.
    pub async fn follow_stored_revision(&self) -> Result<(), StepError> {
        let Some(entry) = self.engine.newer_revision() else {
            return Ok(());
        };
        let mut bundle = self.engine.chunks().load(&entry).await?;
        if self
            .engine
            .newer_revision()
            .is_some_and(|it| it.hash == entry.hash)
        {
            bundle.no_hooks = self.engine.desired(|desired| !desired.runs_hooks());
            // Files that are changing hold the orphans already, and must not be loaded sooner.
            if self
                .engine
                .desired(|it| *it.trust.of_content() != Trust::Changing)
            {
                self.engine.note_source(SourceEvent::LoadFailed);
            }
            self.offer(bundle)?;
        }
        Ok(())
    }

    pub fn obstacle(&self) -> Option<String> {
        self.obstacle.lock().clone()
    }

    /// The engine's problems. `/ready` also waits for `ready-hash`, so that the two agree.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = self.engine.problems();
        if self.in_force.recheck().is_some() {
            let refusals = self
                .refused_revision()
                .map(|it| it.failures)
                .unwrap_or_default();
            let refusals = refusals.into_iter().map(|(key, why)| Problem::NotReady {
                key,
                why: NotReady::NotApplied(why.into()).into(),
            });
            let words = "nothing of the newest revision is written, and the one before is kept";
            let first = [Problem::Process(words.into())].into_iter();
            return first.chain(refusals).chain(problems).collect();
        }
        if let (Err(replaced), true) =
            (self.engine.check_not_replaced(), self.is_on_wanted_bundle())
        {
            return vec![Problem::Process(format!(
                "{replaced} until its bundle changes"
            ))];
        }
        match (self.obstacle(), self.is_on_wanted_bundle()) {
            (Some(obstacle), false) => problems.push(Problem::Process(obstacle)),
            (None, _) if problems.is_empty() && self.is_verdict_due() => {
                problems.push(Problem::Releasing(None));
            }
            _ => {}
        }
        problems
    }

    /// Whether the record is about to say that the bundle is ready. Monitoring may put that off for
    /// long, and `/ready` must not go back to 500 when it comes.
    fn is_verdict_due(&self) -> bool {
        let (hash, current) = (self.engine.hash(), self.own_revision());
        let mut ready_early = self.ready_early.lock();
        if self.engine.lacks_exempt_object() {
            *ready_early = hash;
        }
        let is_due = match current {
            Some(entry) if entry.state == RevisionState::Ready => false,
            Some(entry) if entry.applied => true,
            _ => !self.engine.has_tried_bundle() && self.engine.role() == Role::Writer,
        };
        is_due && *ready_early != hash
    }

    /// The pod's loop. All that it must remember is in the record, so any process can take over.
    pub async fn follow(&self, tell: impl Fn(ReleaseEvent)) -> ! {
        let mut waiting = None;
        loop {
            let (woken, began) = (self.engine.something_changed(), Instant::now());
            let stepped = self.step(&mut waiting).await;
            let rest = (began.elapsed() * REST_PER_WORK).min(POLL / 4);
            let obstacle = stepped.as_ref().err().map(ToString::to_string);
            let earlier = std::mem::replace(&mut *self.obstacle.lock(), obstacle.clone());
            if let Some(obstacle) = obstacle.filter(|it| earlier.as_ref() != Some(it)) {
                tell(ReleaseEvent::Blocked(obstacle));
            }
            match stepped {
                Ok(Some(event)) => tell(event),
                Ok(None)
                | Err(StepError::Declined(_) | StepError::Pass(PassError::Replaced(_))) => {
                    let time_left =
                        waiting.and_then(|(_, since)| self.timeout.checked_sub(since.elapsed()));
                    let added = self
                        .engine
                        .added_rest()
                        .min(time_left.unwrap_or(Duration::MAX));
                    let _ = timeout(POLL + added, woken).await;
                    sleep(rest).await;
                }
                Err(_) => sleep(ERROR_RETRY).await,
            }
        }
    }

    /// `waiting` is the attempt of the last step, and since when it has been able to become ready.
    async fn step(
        &self,
        waiting: &mut Option<(Attempt, Instant)>,
    ) -> Result<Option<ReleaseEvent>, StepError> {
        if let Some(recheck) = self.in_force.recheck() {
            *waiting = None;
            if Instant::now() >= recheck || self.refused_revision().is_none() {
                self.return_to_source()?;
            }
            return Ok(None);
        }
        if !self.is_on_wanted_bundle() {
            *waiting = None;
            return self.switch().await;
        }
        self.engine.check_not_replaced()?;
        let (last, Some(current)) = (waiting.take(), self.own_revision()) else {
            return Ok(None);
        };
        let (attempt, now) = (current.attempt(), Instant::now());
        *waiting = Some((attempt, now));
        if last.is_some_and(|(last, _)| last != attempt && last.revision == attempt.revision) {
            self.engine.retry();
            return Ok(Some(ReleaseEvent::Retried));
        }
        if current.refusal.is_none() {
            self.in_force.remember(None);
        } else if !self.engine.has_tried_bundle() {
            // The verdict of the last check stands until this one has ended.
            return Ok(None);
        }
        if current.state == RevisionState::Ready {
            return Ok(None);
        }
        let mut condition = self.engine.condition();
        if matches!(condition, Condition::Progressing | Condition::Ready) {
            let since = last
                .filter(|(last, _)| *last == attempt)
                .map_or(now, |(_, since)| since);
            *waiting = Some((attempt, since));
            let is_ready = condition == Condition::Ready && current.applied;
            if !is_ready && now - since >= self.timeout {
                condition = Condition::Failed;
            }
        }
        let advanced = self.advance(&current, condition).await;
        let stays = matches!(advanced, Ok(None) | Err(StepError::Declined(_)));
        if stays && condition == Condition::Failed && self.engine.is_refused() {
            self.keep_bundle_in_force().await?;
        }
        advanced
    }

    /// Without that bundle, the engine still repairs what the refused revision does not change.
    async fn keep_bundle_in_force(&self) -> Result<(), StepError> {
        let bundle = self.in_force.load(&self.engine).await;
        let source = self.engine.desired(DesiredSet::bundle);
        let is_refused = self.engine.is_refused() && self.refused_revision().is_some();
        if let (Some(bundle), Some(source), true) = (bundle, source, is_refused) {
            self.engine.desire(DesiredChange::Bundle(bundle))?;
            self.in_force.begin_repairs(source.hash);
            *self.rejected.lock() = Some(source);
        }
        Ok(())
    }

    /// The source's revision, if it is the current one and has failed its check.
    fn refused_revision(&self) -> Option<HistoryEntry> {
        let current = self.engine.current_with(&self.source_hash()?);
        current.filter(|it| it.refusal.is_some() && it.state == RevisionState::Failed)
    }

    fn return_to_source(&self) -> Result<(), Duplicate> {
        let source = self.rejected.lock().clone();
        source.map(|source| self.offer(source)).transpose()?;
        // What has changed in the record may be another process's revision.
        self.engine.join();
        Ok(())
    }

    /// Stores what follows from the condition. That may be a rollback, which the engine then begins.
    async fn advance(
        &self,
        current: &HistoryEntry,
        condition: Condition,
    ) -> Result<Option<ReleaseEvent>, StepError> {
        let next = self
            .engine
            .record(|record| choice::next(record, condition, self.auto));
        match next.unwrap_or(Next::Stay) {
            Next::Stay if condition == Condition::Unknown => Ok(None),
            Next::Stay => Ok(self.judge(current, current.state).await.map(|()| None)?),
            Next::Become(state) => {
                self.judge(current, state).await?;
                if state == RevisionState::Failed {
                    return Ok(Some(ReleaseEvent::Failed(current.revision)));
                }
                if self.holds_orphans_until_ready() {
                    self.engine.request_pass();
                }
                Ok(Some(ReleaseEvent::Ready(current.revision)))
            }
            Next::RollBack(to) => self.roll_back(current.attempt(), to).await,
            Next::Decline(why) => Err(why.into()),
        }
    }

    async fn judge(&self, current: &HistoryEntry, state: RevisionState) -> Result<(), PassError> {
        let failures = self.failures();
        if state != current.state || !current.has_failures(&failures) {
            let causes = match state {
                RevisionState::Failed if current.causes.is_empty() => self.causes().await,
                _ => Vec::new(),
            };
            let judge = |record: &mut Record| {
                record.judge_revision(current.attempt(), state, &failures);
                record.explain_failure(current.attempt(), &causes);
            };
            self.engine.edit_record(judge).await?;
            if state == RevisionState::Failed {
                self.engine.after_failure().await;
            }
        }
        Ok(())
    }

    /// Reads the revision first, so that a damaged one changes nothing.
    async fn roll_back(&self, from: Attempt, to: u32) -> Result<Option<ReleaseEvent>, StepError> {
        let target = self
            .engine
            .record(|record| record.history.entry(to).cloned());
        let Some(target) = target.flatten() else {
            return Ok(None);
        };
        self.engine.after_failure().await;
        if self.auto != Some(AutoRollback::Force)
            && let Some(job) = self.migrations.since(&self.engine, &target).await?
        {
            return Err(NoRollback::Migrated(job).into());
        }
        let bundle = self.engine.chunks().load_for_rollback(&target).await?;
        let roll_back = |record: &mut Record| {
            let is_same = record.history.current().map(HistoryEntry::attempt) == Some(from);
            if is_same
                && self
                    .source_hash()
                    .is_some_and(|it| record.history.current_with(&it).is_some())
            {
                record.roll_back(to);
            }
        };
        self.engine.edit_record(roll_back).await?;
        self.keep(bundle, to)
    }

    /// Gives the engine the bundle that the record asks for.
    async fn switch(&self) -> Result<Option<ReleaseEvent>, StepError> {
        let Some(entry) = self.kept_instead() else {
            self.return_to_source()?;
            return Ok(Some(ReleaseEvent::Retried));
        };
        let bundle = self.engine.chunks().load_for_rollback(&entry).await?;
        self.keep(bundle, entry.revision)
    }

    /// Does nothing if the record or the source has changed while the bundle was read.
    fn keep(
        &self,
        mut bundle: DesiredBundle,
        revision: u32,
    ) -> Result<Option<ReleaseEvent>, StepError> {
        if self.kept_instead().map(|entry| entry.revision) != Some(revision) {
            return Ok(None);
        }
        let source = self.rejected.lock().clone();
        let source = source.or_else(|| self.engine.desired(DesiredSet::bundle));
        bundle.no_hooks = source.as_ref().is_some_and(|source| source.no_hooks);
        self.engine.desire(DesiredChange::Bundle(bundle))?;
        *self.rejected.lock() = source;
        Ok(Some(ReleaseEvent::RolledBack(revision)))
    }

    /// One pass, or with `waits` all until the set is ready, and then the verdict.
    pub async fn run_once(&self, waits: bool) -> Result<(), PassError> {
        match waits {
            true => self.engine.run_until_ready().await?,
            false => self.engine.run_once().await?,
        }
        let Some(current) = self
            .own_revision()
            .filter(|it| it.state != RevisionState::Ready)
        else {
            return Ok(());
        };
        let eventful = self
            .engine
            .outcomes(|_, it| it.state.is_write() || it.state.is_failure());
        // A pass with nothing to do writes nothing.
        if !waits && eventful.is_empty() {
            return Ok(());
        }
        let has_failures = eventful
            .iter()
            .any(|(_, outcome)| outcome.state.is_failure());
        let state = match self.engine.condition() {
            Condition::Unknown => return Ok(()),
            Condition::Ready if current.applied => RevisionState::Ready,
            condition if waits || has_failures || condition == Condition::Failed => {
                RevisionState::Failed
            }
            _ => RevisionState::Progressing,
        };
        self.judge(&current, state).await?;
        match state == RevisionState::Ready && self.holds_orphans_until_ready() {
            true => self.engine.run_until_ready().await,
            false => Ok(()),
        }
    }

    /// After `run_once`. If this returns a revision, the engine has its bundle for another run.
    pub async fn roll_back_if_failed(&self) -> Result<Option<u32>, StepError> {
        let failed = self
            .own_revision()
            .filter(|it| it.state == RevisionState::Failed);
        let Some(failed) = failed.filter(|_| self.engine.condition() != Condition::Unknown) else {
            return Ok(None);
        };
        Ok(match self.advance(&failed, Condition::Failed).await? {
            Some(ReleaseEvent::RolledBack(revision)) => Some(revision),
            _ => None,
        })
    }

    /// The current revision, if it is the engine's bundle and this process may judge it.
    fn own_revision(&self) -> Option<HistoryEntry> {
        let entry = self.engine.current_with(&self.engine.hash()?.to_string());
        entry.filter(|_| self.engine.role() == Role::Writer)
    }

    /// Of the bundle that was offered last, also while a stored one takes its place.
    pub fn source_hash(&self) -> Option<String> {
        let rejected = self.rejected.lock().as_ref().map(|bundle| bundle.hash);
        Some(rejected.or(self.engine.hash())?.to_string())
    }

    fn kept_instead(&self) -> Option<HistoryEntry> {
        let source = self.source_hash()?;
        self.engine
            .record(|record| choice::kept_instead(&record.history, &source).cloned())?
    }

    /// Without a record, the bundle in use stays.
    fn is_on_wanted_bundle(&self) -> bool {
        let is_kept = self.engine.desired(DesiredSet::is_rollback);
        let kept = self.engine.hash().filter(|_| is_kept);
        let kept = kept.map(|hash| hash.to_string());
        self.engine.record_uid().is_none() || kept == self.kept_instead().map(|entry| entry.hash)
    }

    fn holds_orphans_until_ready(&self) -> bool {
        let held = Reason::Held(Hold::RevisionNotReady);
        let orphans = self
            .engine
            .outcomes(|_, outcome| outcome.reason.as_deref() == Some(&held));
        !orphans.is_empty()
    }

    /// Why the set is not ready, with the problems of objects first.
    async fn causes(&self) -> Vec<String> {
        let mut problems = self.engine.problems();
        problems.sort_by_key(|problem| problem.key().is_none());
        problems.truncate(CAUSES_DIAGNOSED);
        let diagnoses = self.engine.diagnose(&problems, CAUSES_DIAGNOSED).await;
        let words = problems
            .iter()
            .map(|it| Cause::of(it, &diagnoses).to_string());
        Vec::from_iter(words.map(|words| self.engine.desired(|it| it.mask(&words).into())))
    }

    /// Hooks that failed are in the record already.
    fn failures(&self) -> BTreeMap<Key, String> {
        let failed = self.engine.outcomes(|_, outcome| {
            outcome.state.is_failure()
                && !matches!(outcome.reason.as_deref(), Some(Reason::HookFailed { .. }))
        });
        let words = failed
            .into_iter()
            .take(FAILURES_STORED)
            .map(|(key, outcome)| {
                let why = outcome.explanation(Wording::Flags).unwrap_or_default();
                let mut why = String::from(self.engine.desired(|desired| desired.mask(&why)));
                why.truncate(why.floor_char_boundary(FAILURE_BYTES));
                (key, why)
            });
        words.collect()
    }
}
