//! The last outcome of each desired object and each orphan. Nothing here is needed for safety, so a
//! restart may lose all of it.

use std::collections::{BTreeMap, HashSet, VecDeque};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Config, Mode, Notice,
    object_state::{LiveFingerprint, ObjectState, Tried},
};
use crate::{
    health::Diagnosis,
    object::{Digest, Key, Live},
    plan::{DesiredSet, Outcome, State},
    report::{Diagnoses, Repair},
};

const REPAIRS_REMEMBERED: usize = 50;

#[derive(Default)]
pub struct Outcomes {
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    /// Only the objects whose desired version has been tried.
    desired: BTreeMap<Key, ObjectState>,
    orphans: BTreeMap<Key, (Outcome, LiveFingerprint)>,
    /// The newest first.
    repairs: VecDeque<Repair>,
    /// What the pods of failed hooks said before they were deleted.
    failed_hooks: Diagnoses,
}

/// What follows from a new outcome.
pub struct FollowUp {
    pub retry: Option<Instant>,
    /// Whether the object is applied now and was not at its last try.
    pub has_recovered: bool,
}

impl Outcomes {
    /// Reads the state of a desired object; `None` if it has not been tried.
    pub fn read<T>(&self, key: &Key, read: impl FnOnce(&ObjectState) -> T) -> Option<T> {
        self.tables.lock().desired.get(key).map(read)
    }

    pub fn state(&self, key: &Key) -> Option<State> {
        self.read(key, ObjectState::state)
    }

    /// Whether the desired version has yet to be tried, or waits for its turn.
    pub fn is_pending(&self, key: &Key) -> bool {
        self.state(key).is_none_or(|state| state == State::Pending)
    }

    pub fn is_applied(&self, key: &Key) -> bool {
        self.state(key).is_some_and(State::is_applied)
    }

    pub fn is_written(&self, key: &Key) -> bool {
        self.state(key).is_some_and(State::is_write)
    }

    pub fn has_failed(&self, key: &Key) -> bool {
        self.state(key).is_some_and(State::is_failure)
    }

    pub fn of_desired(&self, key: &Key) -> Option<Outcome> {
        self.read(key, |object| object.last.outcome.clone())
    }

    pub fn of_orphan(&self, key: &Key) -> Option<(Outcome, LiveFingerprint)> {
        self.tables.lock().orphans.get(key).cloned()
    }

    pub fn keep_failed_hook(&self, hook: &Key, diagnosis: Diagnosis) {
        let hooks = &mut self.tables.lock().failed_hooks;
        hooks.insert(hook.clone(), diagnosis);
    }

    /// What was kept of the hooks that still count as failed.
    pub fn failed_hooks(&self) -> Diagnoses {
        let tables = &mut *self.tables.lock();
        let has_failed = |key: &Key| {
            tables
                .desired
                .get(key)
                .is_some_and(|it| it.state().is_failure())
        };
        tables.failed_hooks.retain(|key, _| has_failed(key));
        tables.failed_hooks.clone()
    }

    /// How many desired objects are in such a state.
    pub fn count(&self, is_counted: impl Fn(State) -> bool) -> usize {
        let tables = self.tables.lock();
        let states = tables.desired.values().map(ObjectState::state);
        states.filter(|state| is_counted(*state)).count()
    }

    /// Of desired objects, and then of orphans.
    pub fn failures(&self) -> Vec<(Key, Outcome)> {
        self.select(|_, outcome| outcome.state.is_failure())
    }

    /// The chosen outcomes of desired objects, and then of orphans.
    pub fn select(&self, is_chosen: impl Fn(&Key, &Outcome) -> bool) -> Vec<(Key, Outcome)> {
        let tables = self.tables.lock();
        let desired = tables
            .desired
            .iter()
            .map(|(key, object)| (key, &object.last.outcome));
        let orphans = tables
            .orphans
            .iter()
            .map(|(key, (outcome, _))| (key, outcome));
        let chosen = desired
            .chain(orphans)
            .filter(|(key, outcome)| is_chosen(key, outcome));
        chosen
            .map(|(key, outcome)| (key.clone(), outcome.clone()))
            .collect()
    }

    pub fn orphans(&self) -> BTreeMap<Key, Outcome> {
        let tables = self.tables.lock();
        let orphans = tables.orphans.iter();
        orphans
            .map(|(key, (outcome, _))| (key.clone(), outcome.clone()))
            .collect()
    }

    pub fn repairs(&self) -> Vec<Repair> {
        self.tables.lock().repairs.iter().cloned().collect()
    }

    /// Stores a try of the version of a desired object that has this digest.
    pub fn store(&self, config: &Config, key: &Key, digest: Digest, tried: Tried) -> FollowUp {
        let outcome = tried.outcome.clone();
        let mut tables = self.tables.lock();
        let before = tables.desired.get(key).map(|object| &object.last.outcome);
        let was_applied = before.map(|before| before.state.is_applied());
        let is_still_applied = was_applied == Some(true) && outcome == State::Unchanged.into();
        let is_different = before != Some(&outcome) && !is_still_applied;

        let object = tables
            .desired
            .entry(key.clone())
            .or_insert_with(|| ObjectState::new(digest));
        object.update(tried);
        let follow_up = FollowUp {
            retry: object.retry,
            has_recovered: was_applied == Some(false) && outcome.state.is_applied(),
        };
        drop(tables);
        if is_different || outcome.state.is_write() {
            self.announce(config, key, &outcome);
        }
        follow_up
    }

    /// For an outcome that was announced before its object was forgotten.
    pub fn store_again(&self, key: &Key, digest: Digest, outcome: Outcome) {
        let mut object = ObjectState::new(digest);
        object.update(outcome.into());
        self.tables.lock().desired.insert(key.clone(), object);
    }

    /// With no outcome, the object has turned out to be no orphan.
    pub fn store_orphan(&self, config: &Config, live: &Live, outcome: Option<Outcome>) {
        let mut tables = self.tables.lock();
        let Some(outcome) = outcome else {
            tables.orphans.remove(&live.key);
            return;
        };
        let before = tables.orphans.get(&live.key).map(|(before, _)| before);
        let was_deleted = before.is_some_and(|before| before.state == State::Deleted);
        if was_deleted && outcome.state == State::Deleting {
            return;
        }
        let is_different = before != Some(&outcome);
        tables.orphans.insert(
            live.key.clone(),
            (outcome.clone(), LiveFingerprint::of(live)),
        );
        drop(tables);
        if is_different || outcome.state.is_write() {
            self.announce(config, &live.key, &outcome);
        }
    }

    /// Forgets the outcomes of versions that are no longer desired.
    pub fn retain_desired(&self, desired: &DesiredSet) {
        let mut tables = self.tables.lock();
        tables
            .desired
            .retain(|key, object| desired.has_version(key, object.digest));
    }

    /// A new revision runs its hooks again, even those that have not changed.
    pub fn forget_hooks(&self, desired: &DesiredSet) {
        self.tables
            .lock()
            .desired
            .retain(|key, _| desired.hook(key).is_none());
    }

    pub fn forget(&self, key: &Key) {
        let mut tables = self.tables.lock();
        tables.desired.remove(key);
        tables.orphans.remove(key);
    }

    /// Forgets what has stopped being an orphan without our doing.
    pub fn retain_orphans<'a>(&self, mode: Mode, current: impl Iterator<Item = &'a Key>) {
        let current: HashSet<_> = current.collect();
        let is_history = |outcome: &Outcome| outcome.state.is_write() && mode.keeps_history();
        let mut tables = self.tables.lock();
        tables
            .orphans
            .retain(|key, (outcome, _)| current.contains(key) || is_history(outcome));
    }

    /// Forgets what earlier passes wrote, so that the report shows the present.
    pub fn forget_writes(&self) {
        let mut tables = self.tables.lock();
        for object in tables.desired.values_mut() {
            if object.state().is_write() {
                object.last.outcome = State::Unchanged.into();
            }
        }
        tables
            .orphans
            .retain(|_, (outcome, _)| !outcome.state.is_write());
    }

    fn announce(&self, config: &Config, key: &Key, outcome: &Outcome) {
        if let Some(drift) = outcome.repaired() {
            let repairs = &mut self.tables.lock().repairs;
            repairs.push_front(Repair {
                time: Timestamp::now(),
                key: key.clone(),
                drift: drift.clone(),
            });
            repairs.truncate(REPAIRS_REMEMBERED);
        }
        config.metrics.count_outcome(outcome);
        config.notify(Notice::Outcome(key, outcome));
    }
}
