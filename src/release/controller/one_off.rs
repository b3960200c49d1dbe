//! A one-off run's passes, its verdict and its automatic rollback.

use super::{Controller, ReleaseEvent, StepError};
use crate::{
    inventory::RevisionState,
    reconcile::{Condition, PassError},
};

impl Controller {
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
}
