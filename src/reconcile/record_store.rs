//! Reads and writes the set's record, and knows from it and the Lease whether we may write.

use std::sync::{Arc, atomic::Ordering};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::mpsc::UnboundedSender, time::timeout};

use super::{Config, Mode, PassError, config::SharedDesiredSet};
use crate::{
    cluster::{
        ApiError, Cause, Change, Cluster, Detail, Patience, Query, SharedReads, Subscription,
        is_after,
    },
    inventory::{Goal, HistoryEntry, Owner, Record, Replacement, Revision},
    object::{Digest, Key, apis},
    plan::{Outcome, Provenance, Reason, State},
    report::Role,
};

const ATTEMPTS: usize = 5;

pub struct RecordStore<'a> {
    pub config: &'a Config,
    pub cluster: &'a Cluster,
    pub desired: &'a SharedDesiredSet,
    pub state: &'a RecordState,
}

#[derive(Default)]
pub struct RecordState {
    /// Present when the engine watches.
    reflector: Option<Subscription>,
    /// Held from reading the record to writing it.
    access: tokio::sync::Mutex<()>,
    stored: Mutex<Option<StoredRecord>>,
    /// Why the record could not be widened or narrowed.
    error: Mutex<Option<PassError>>,
    joined: Mutex<Option<Joined>>,
    /// The role in which the last pass over a bundle was planned.
    planned_as: Mutex<Role>,
}

/// A goal that the record has asked for. From then on, this process does not record it again.
struct Joined {
    goal: Goal,
    /// The history's sequence at that time. A record with a lower one was restored from a backup, and replaces
    /// nothing.
    sequence: (u32, u64),
    /// What had replaced the goal when the record was deleted.
    ended_by: Option<Replacement>,
}

#[derive(Clone)]
struct StoredRecord {
    record: Record,
    uid: String,
    version: String,
}

impl RecordState {
    pub fn new(
        config: &Config,
        cluster: &Cluster,
        changes: Option<UnboundedSender<Change>>,
    ) -> Self {
        let key = config.owner.record_key();
        let watch = |changes| match &config.membership {
            Some(it) => watch_records(&it.reads, &config.owner, Some(changes)),
            None => Subscription::start(
                cluster,
                Query::one(&apis::config_maps(), &key),
                Some(changes),
            ),
        };
        Self {
            reflector: changes.map(watch),
            ..Self::default()
        }
    }
}

/// One watch brings all records in a platform's Namespace. With `changes`, the caller gets only the owner's.
pub fn watch_records(
    reads: &SharedReads,
    owner: &Owner,
    changes: Option<UnboundedSender<Change>>,
) -> Subscription {
    let all = Query::all(&apis::config_maps(), Some(&owner.namespace), Detail::Whole);
    let name = changes.is_some().then(|| owner.record_name());
    let query = all.labelled(Record::SELECTOR);
    reads.subscribe(
        query,
        |live| vec![live.key.name()],
        name.as_deref(),
        changes,
    )
}

impl RecordStore<'_> {
    /// Reads the record as it was last seen; `None` if there is none that we can use.
    pub fn read<T>(&self, read: impl FnOnce(&Record) -> T) -> Option<T> {
        self.state
            .stored
            .lock()
            .as_ref()
            .map(|stored| read(&stored.record))
    }

    pub fn record(&self) -> Option<Record> {
        self.read(Record::clone)
    }

    pub fn revision(&self) -> Option<Revision> {
        self.read(|record| record.revision.clone())?
    }

    pub fn uid(&self) -> Option<String> {
        self.state
            .stored
            .lock()
            .as_ref()
            .map(|stored| stored.uid.clone())
    }

    /// Whether the stored record lets a later process find this object.
    pub fn covers(&self, key: &Key) -> bool {
        self.read(|record| record.covers(&self.config.owner, key)) == Some(true)
    }

    pub fn error(&self) -> Option<PassError> {
        self.state.error.lock().clone()
    }

    pub fn role(&self) -> Role {
        let mut platform = self.config.membership.iter();
        if !self.cluster.may_write() {
            Role::Standby
        } else if self.read(|record| record.paused) == Some(true)
            || platform.any(|it| it.is_paused.load(Ordering::Relaxed))
        {
            Role::Paused
        } else {
            Role::Writer
        }
    }

    /// The outcome for a write that we may not make now, if we may not. Dry runs are always allowed.
    pub fn write_blocked(&self) -> Option<Outcome> {
        let role = match self.role() {
            Role::Writer => *self.state.planned_as.lock(),
            role => role,
        };
        let reason = match role {
            Role::Writer if self.is_superseded() => Reason::Superseded,
            Role::Writer => return None,
            Role::Standby => Reason::Standby,
            Role::Paused => Reason::Paused,
        };
        (self.config.mode != Mode::Preview).then(|| State::Pending.because(reason))
    }

    /// Notes the role in which the pass is planned. A pass on standby or paused neither checks nor records its
    /// revision, so after a change of role nothing is written until the next pass.
    pub fn begin_pass(&self) {
        if self.desired.read().hash().is_some() {
            *self.state.planned_as.lock() = self.role();
        }
    }

    /// Whether the desired bundle has yet to pass its dry runs and be recorded. False once the server has refused
    /// the record for good, since the bundle may correct the cause.
    pub fn awaits_revision(&self) -> bool {
        let desired = self.desired.read();
        let (Some(hash), Provenance::Source(_)) = (desired.hash(), desired.provenance()) else {
            return false;
        };
        let is_recorded = |record: &Record| {
            let current = record.history.current_with(&hash.to_string());
            current.is_some_and(|it| it.refusal.is_none())
        };
        self.config.policy.history.is_some()
            && self.read(is_recorded) != Some(true)
            && self.error().is_none_or(|error| error.may_succeed_later())
    }

    /// Whether a write made now would change the cluster.
    pub fn writes_take_effect(&self) -> bool {
        self.config.mode != Mode::Preview && self.write_blocked().is_none()
    }

    /// Whether the record asks for another bundle than the desired one.
    pub fn is_superseded(&self) -> bool {
        let desired = self.desired.read();
        let admits = |hash: Digest| {
            self.read(|record| {
                record
                    .history
                    .admits(&hash.to_string(), desired.is_rollback())
            })
        };
        let is_admitted = desired.hash().and_then(admits) != Some(false);
        drop(desired);
        !is_admitted || self.newer_revision().is_some() || self.replacement().is_some()
    }

    /// Notes that the desired goal has been recorded. An elected pod never yields to another writer:
    /// those refuse to run beside it, so it records its bundle again.
    pub fn join(&self) {
        let goal = self.desired.read().goal();
        let goal = goal.filter(|_| !self.cluster.is_fenced() && self.config.mode != Mode::Preview);
        let sequence = self.read(|record| record.history.sequence());
        *self.state.joined.lock() = goal.map(|goal| Joined {
            goal,
            sequence: sequence.unwrap_or_default(),
            ended_by: None,
        });
    }

    pub fn has_joined(&self) -> bool {
        self.state.joined.lock().is_some()
    }

    /// What another process has recorded in place of the desired goal.
    pub fn replacement(&self) -> Option<Replacement> {
        let goal = self.desired.read().goal()?;
        let joined = self.state.joined.lock();
        let joined = joined.as_ref().filter(|it| it.goal == goal)?;
        let is_later = |record: &Record| record.history.sequence() >= joined.sequence;
        let recorded =
            || self.read(|record| goal.replaced_by(record).filter(|_| is_later(record)))?;
        joined.ended_by.clone().or_else(recorded)
    }

    pub fn check_not_replaced(&self) -> Result<(), PassError> {
        let replacement = self.replacement();
        replacement.map_or(Ok(()), |it| Err(PassError::Replaced(it)))
    }

    /// A single set under a platform's name would leave the platform's sets without anyone to keep them.
    pub fn check_not_platform(&self) -> Result<(), PassError> {
        let is_platform = self.read(|record| record.platform.is_some()) == Some(true);
        match is_platform && self.config.membership.is_none() {
            true => Err(PassError::IsPlatform(self.config.owner.to_string())),
            false => Ok(()),
        }
    }

    /// Tells other writers to stop. Call it before listing, so that the lists include every object that they have
    /// created.
    pub async fn begin_uninstall(&self) -> Result<(), PassError> {
        self.load().await?;
        self.check_not_platform()?;
        self.check_not_replaced()?;
        if self.uid().is_some() {
            // A policy that refuses the edit must not keep the set, and itself, from being deleted.
            let marked = self.edit(|record| record.is_uninstalling = true).await;
            if marked.as_ref().is_err_and(PassError::is_transient) {
                return marked;
            }
        }
        if self.read(|record| record.is_uninstalling) == Some(true) {
            self.join();
        }
        Ok(())
    }

    /// A process that keeps running rebuilds a record that was lost, but not one that was uninstalled.
    fn note_deletion(&self) {
        let is_one_off = self.config.mode != Mode::Forever;
        let ended_by = self.replacement();
        let ended_by = ended_by.or(is_one_off.then_some(Replacement::RecordDeleted));
        let mut joined = self.state.joined.lock();
        if let Some(joined) = joined.as_mut().filter(|it| it.goal != Goal::Uninstall) {
            joined.ended_by = ended_by;
        }
    }

    /// The revision that another process has released, while this process's bundle may be stale. Applying the stale
    /// bundle would take the set back, and prune what is new.
    pub fn newer_revision(&self) -> Option<HistoryEntry> {
        let (hash, is_in_doubt) = {
            let desired = self.desired.read();
            let is_stored = *desired.provenance() == Provenance::Stored;
            (
                desired.hash()?,
                is_stored || (desired.trust.is_stale() && !desired.is_rollback()),
            )
        };
        let newest =
            is_in_doubt.then(|| self.read(|record| record.history.revisions.last().cloned()));
        newest??.filter(|newest| newest.hash != hash.to_string())
    }

    /// Takes the record from its watch where that is current, so that an idle pod reads nothing.
    pub async fn load(&self) -> Result<(), PassError> {
        let _access = self.state.access.lock().await;
        if let Some(reflector) = &self.state.reflector {
            let _ = timeout(Patience::Short.duration(), reflector.started()).await;
            if reflector.check().is_ok() {
                return self.remember(self.watched(reflector));
            }
        }
        self.fetch().await
    }

    /// Reads the record from the server, whatever the watch has.
    pub async fn reload(&self) -> Result<(), PassError> {
        let _access = self.state.access.lock().await;
        self.fetch().await
    }

    /// Takes in a change that the watch reported. Returns whether it needs a pass, as a pause does.
    pub async fn refresh(&self) -> bool {
        let _access = self.state.access.lock().await;
        let current = self
            .state
            .reflector
            .as_ref()
            .filter(|reflector| reflector.check().is_ok());
        let Some(reflector) = current else {
            return false;
        };
        let before = self.record();
        match self.watched(reflector) {
            Some(object) => self.remember(Some(object)).is_err() || self.record() != before,
            // The old record stays in memory, so that the pass can tell that it was lost.
            None => {
                self.note_deletion();
                true
            }
        }
    }

    pub fn set_error(&self, error: Option<PassError>) {
        *self.state.error.lock() = error;
    }

    /// Writes the record if `edit` changes it, or if there is none.
    pub async fn edit(&self, edit: impl Fn(&mut Record)) -> Result<(), PassError> {
        self.edit_if(|| self.writes_take_effect(), edit).await
    }

    /// Ends a rollback that has rejected the desired bundle, since a one-off run applies what it is given.
    pub async fn retry_rejected(&self, hash: &str) -> Result<(), PassError> {
        let retry = |record: &mut Record| {
            if record.history.rejects(hash) {
                record.retry();
            }
        };
        self.edit_if(|| self.role() == Role::Writer, retry).await
    }

    async fn edit_if(
        &self,
        may_write: impl Fn() -> bool,
        edit: impl Fn(&mut Record),
    ) -> Result<(), PassError> {
        let _access = self.state.access.lock().await;
        let owner = &self.config.owner;
        let mut attempt = 1;
        loop {
            let stored = self.state.stored.lock().clone();
            let before = stored.as_ref().map(|stored| &stored.record);
            let mut record = before.cloned().unwrap_or_default();
            edit(&mut record);
            if before == Some(&record) || !may_write() {
                return Ok(());
            }
            let version = stored
                .as_ref()
                .map_or(Cluster::IF_ABSENT, |stored| &stored.version);
            let mut body = record.to_object(owner)?;
            body["metadata"]["resourceVersion"] = version.into();
            match self
                .cluster
                .apply(&apis::config_maps(), &owner.record_key(), &body)
                .await
            {
                Ok(written) => {
                    if let Some(reflector) = &self.state.reflector {
                        reflector.note(Arc::new(reflector.query().summarize(written.clone())));
                    }
                    self.remember(Some(written))?;
                    return self.check_not_restored(stored.as_ref());
                }
                Err(error) if error.cause == Cause::Conflict && attempt < ATTEMPTS => {
                    self.fetch().await?;
                    self.check_not_restored(stored.as_ref())?;
                }
                Err(error) => return Err(PassError::during("write the set's record")(error)),
            }
            attempt += 1;
        }
    }

    /// A record that is older than it was shows a restore. The edit was then decided from a cache
    /// of the lost state, and must not be made.
    fn check_not_restored(&self, before: Option<&StoredRecord>) -> Result<(), PassError> {
        let now = self.state.stored.lock().clone();
        match (before, now) {
            (Some(before), Some(now)) if is_after(&before.version, &now.version) => {
                self.cluster.note_restore();
                Err(PassError::during("write the set's record")(
                    ApiError::restored(),
                ))
            }
            _ => Ok(()),
        }
    }

    fn watched(&self, reflector: &Subscription) -> Option<Value> {
        let live = reflector.get(&self.config.owner.record_key());
        live.map(|live| live.value())
    }

    async fn fetch(&self) -> Result<(), PassError> {
        let key = self.config.owner.record_key();
        let object = self.cluster.get(&apis::config_maps(), &key).await;
        let object = object.map_err(PassError::during("read the set's record"))?;
        // Otherwise a watch that lags would bring the earlier record back.
        if let (Some(reflector), Some(object)) = (&self.state.reflector, &object) {
            reflector.note(Arc::new(reflector.query().summarize(object.clone())));
        }
        self.remember(object)
    }

    fn remember(&self, object: Option<Value>) -> Result<(), PassError> {
        match (&object, self.state.joined.lock().as_mut()) {
            (Some(_), Some(joined)) if self.config.mode == Mode::Forever => joined.ended_by = None,
            _ => {}
        }
        if object.is_none() {
            self.note_deletion();
        }
        let parse = |object: Value| {
            let text = |name: &str| object["metadata"][name].as_str().unwrap_or_default().into();
            Record::read(&self.config.owner, &object).map(|record| StoredRecord {
                record,
                uid: text("uid"),
                version: text("resourceVersion"),
            })
        };
        let stored = object.map(parse).transpose();
        // A record that we cannot read covers nothing, which stops repairs too.
        *self.state.stored.lock() = stored.clone().unwrap_or_default();
        Ok(stored.map(drop)?)
    }
}
