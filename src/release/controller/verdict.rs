//! Stores in the record that a revision is ready or has failed, and begins an automatic rollback.

use std::collections::BTreeMap;

use super::{Controller, ReleaseEvent, StepError};
use crate::{
    inventory::{Attempt, HistoryEntry, Record, RevisionState},
    object::Key,
    plan::{Hold, Reason, Wording},
    reconcile::{Condition, PassError},
    release::choice::{self, AutoRollback, Next, NoRollback},
    report::Cause,
};

const CAUSES_DIAGNOSED: usize = 3;
const FAILURES_STORED: usize = 50;
const FAILURE_BYTES: usize = 1000;

impl Controller {
    /// Stores what follows from the condition. That may be a rollback, which the engine then begins.
    pub(super) async fn advance(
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

    pub(super) async fn judge(
        &self,
        current: &HistoryEntry,
        state: RevisionState,
    ) -> Result<(), PassError> {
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

    pub(super) fn holds_orphans_until_ready(&self) -> bool {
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

    /// The objects that failed, and why. Failed hooks are left out, since the record has them already.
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
