//! A pod's loop over its revisions, and the lines that the loop adds to `/ready`.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{Controller, ReleaseEvent, StepError};
use crate::{
    inventory::{Attempt, HistoryEntry, RevisionState},
    object::NotReady,
    plan::{DesiredSet, Duplicate},
    reconcile::{Condition, DesiredChange, PassError},
    report::{Problem, Role},
};

/// Between looks at a revision that is not ready, when nothing changes.
const POLL: Duration = Duration::from_secs(1);
const ERROR_RETRY: Duration = Duration::from_secs(3);
/// A look at a large set takes milliseconds, so looks get at most this share of the time.
const REST_PER_WORK: u32 = 20;

impl Controller {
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

    /// After a refused revision, gives the engine the bundle that is still in force. If that is not stored, the
    /// engine repairs only the objects that the refused revision does not change.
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

    /// Gives the engine the bundle that the record asks for.
    async fn switch(&self) -> Result<Option<ReleaseEvent>, StepError> {
        let Some(entry) = self.kept_instead() else {
            self.return_to_source()?;
            return Ok(Some(ReleaseEvent::Retried));
        };
        let bundle = self.engine.chunks().load_for_rollback(&entry).await?;
        self.keep(bundle, entry.revision)
    }

    /// Whether the engine has the bundle that the record asks for. True also without a record.
    fn is_on_wanted_bundle(&self) -> bool {
        let is_kept = self.engine.desired(DesiredSet::is_rollback);
        let kept = self.engine.hash().filter(|_| is_kept);
        let kept = kept.map(|hash| hash.to_string());
        self.engine.record_uid().is_none() || kept == self.kept_instead().map(|entry| entry.hash)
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

    /// Whether the record is about to say that the bundle is ready. A monitoring object whose API is missing
    /// may put that off for
    /// long, so `/ready` does not wait then, and must not go back to 500 once that object is applied.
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
}
