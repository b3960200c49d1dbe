//! Carries out the choice of revision: gives the engine the bundle that the record asks for.

mod one_off;
mod pod;
mod verdict;

use std::time::Duration;

use parking_lot::Mutex;

use super::{
    choice::{self, AutoRollback, NoRollback},
    migration::Migrations,
    refusal::InForce,
};
use crate::{
    history::LoadError,
    inventory::{HistoryEntry, Record},
    object::Digest,
    plan::{DesiredBundle, DesiredSet, Duplicate, Provenance, SourceEvent, Trust},
    reconcile::{DesiredChange, Engine, PassError},
    report::Role,
};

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

    /// Whether this is the source's bundle that was rolled back or refused, and is being kept aside.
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

    /// Gives the engine a rollback's bundle, unless the record or the source has changed while that was read.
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

    /// The current revision, if it is the engine's bundle and this process may judge it.
    fn own_revision(&self) -> Option<HistoryEntry> {
        let entry = self.engine.current_with(&self.engine.hash()?.to_string());
        entry.filter(|_| self.engine.role() == Role::Writer)
    }

    /// The hash of the bundle that was offered last, also while a stored one takes its place.
    pub fn source_hash(&self) -> Option<String> {
        let rejected = self.rejected.lock().as_ref().map(|bundle| bundle.hash);
        Some(rejected.or(self.engine.hash())?.to_string())
    }

    fn kept_instead(&self) -> Option<HistoryEntry> {
        let source = self.source_hash()?;
        self.engine
            .record(|record| choice::kept_instead(&record.history, &source).cloned())?
    }
}
