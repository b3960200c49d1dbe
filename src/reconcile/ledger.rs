//! The engine's memory: what is desired, and how each object has fared. Nothing here is needed
//! for safety, so a restart may lose all of it.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::{PassError, record::Stored};
use crate::{
    cluster::Backoff,
    inventory::{JobRun, Owner},
    object::{Api, Catalog, Digest, Health, Key, Kind, Live, Object},
    plan::{self, Duplicate, Outcome, Providers, State},
    report::{PassSummary, Repair},
};

const RETRY: Backoff = Backoff::millis(1000, 30_000);
const REPAIRS_REMEMBERED: usize = 50;

#[derive(Default)]
pub struct Ledger {
    pub hash: Option<Digest>,
    pub providers: Arc<Providers>,
    /// Empty until the server has answered.
    pub catalog: Arc<Catalog>,
    /// By the key that the object has on the cluster.
    pub slots: BTreeMap<Key, ObjectState>,
    pub orphans: BTreeMap<Key, (Outcome, LiveFingerprint)>,
    pub record: Option<Stored>,
    /// Why the record could not be written.
    pub record_error: Option<PassError>,
    /// Set at the end of an uninstall, when the record's Namespace is no longer needed.
    pub is_record_going: bool,
    pub unsettled: bool,
    /// When the wait for each unserved kind ends. A bundle waits only once.
    pub waits: HashMap<Kind, Instant>,

    /// The verdict of the last Route probe or StorageClass lookup, and what it was about.
    pub checks: HashMap<Key, (Health, Result<(), String>)>,
    pub first_run_done: bool,
    pub last_pass: Option<PassSummary>,
    /// What ended the last pass early.
    pub aborted: Option<String>,
    pub notes: Vec<String>,
    pub repairs: VecDeque<Repair>,
}

pub struct ObjectState {
    pub object: Arc<Object>,
    /// `None` until this version of the object has been tried.
    pub outcome: Option<Outcome>,
    /// The live state that the outcome is about.
    pub stamp: LiveFingerprint,
    /// Whether the outcome rests on other objects too, so that every pass must look again.
    pub volatile: bool,
    pub failures: u32,
    /// When to look again, even if nothing has changed.
    pub retry: Option<Instant>,
    pub fight: RepairBackoff,
    /// A Job's run, which its TTL may leave no trace of.
    pub job: Option<JobRun>,
}

/// Sums up all in a live object that bears on a decision, and so not its status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LiveFingerprint(u64);

impl LiveFingerprint {
    pub fn of(live: &Live) -> Self {
        let mut hasher = DefaultHasher::new();
        (
            &live.uid,
            live.generation.ok_or(&live.resource_version),
            live.terminating,
            live.owners.len(),
        )
            .hash(&mut hasher);
        (
            &live.fields,
            live.digest,
            &live.owner_mark,
            live.tool,
            live.hand_edited,
        )
            .hash(&mut hasher);
        (live.protected, live.protectable, live.prunable).hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// Counts repairs of one object that follow each other closely.
#[derive(Clone, Copy, Default)]
pub struct RepairBackoff {
    rounds: u32,
    next: Option<Instant>,
}

impl RepairBackoff {
    const FREE_ROUNDS: u32 = 5;
    const PEACE: Duration = Duration::from_secs(60);
    const DELAY: Backoff = Backoff::millis(2000, 300_000);

    /// When the next repair may be made, if not now.
    pub fn not_before(self) -> Option<Instant> {
        self.next.filter(|next| Instant::now() < *next)
    }

    pub fn count_repair(&mut self) {
        let is_over = self.next.is_none_or(|next| next.elapsed() > Self::PEACE);
        self.rounds = if is_over { 1 } else { self.rounds + 1 };
        let delay = self
            .rounds
            .checked_sub(Self::FREE_ROUNDS)
            .map(|earlier| Self::DELAY.after(earlier));
        self.next = Some(Instant::now() + delay.unwrap_or_default());
    }
}

impl ObjectState {
    pub fn new(object: Arc<Object>) -> Self {
        Self {
            object,
            outcome: None,
            stamp: LiveFingerprint::default(),
            volatile: false,
            failures: 0,
            retry: None,
            fight: RepairBackoff::default(),
            job: None,
        }
    }

    pub fn state(&self) -> Option<State> {
        self.outcome.as_ref().map(|outcome| outcome.state)
    }

    pub fn settle(&mut self, outcome: Outcome) {
        if outcome.state.is_write() && outcome.drift.is_some() {
            self.fight.count_repair();
        }
        let failed = outcome.state.is_failure();
        self.retry = match outcome.state {
            State::Contested => Some(self.fight.not_before().unwrap_or_else(Instant::now)),
            _ => failed.then(|| Instant::now() + RETRY.after(self.failures)),
        };
        self.failures = if failed { self.failures + 1 } else { 0 };
        // Finding our own write in place is no reason to stop reporting it.
        if outcome.state != State::Unchanged || !self.state().is_some_and(State::is_write) {
            self.outcome = Some(outcome);
        }
    }
}

impl Ledger {
    pub fn replace(
        &mut self,
        objects: Vec<Arc<Object>>,
        hash: Option<Digest>,
        owner: &Owner,
    ) -> Result<(), Duplicate> {
        let providers = Arc::new(Providers::of(&objects));
        self.fill(plan::place(
            objects,
            &self.catalog,
            &providers,
            &owner.namespace,
        )?);
        (self.providers, self.hash) = (providers, hash);
        self.waits.clear();
        Ok(())
    }

    pub fn learn(&mut self, catalog: Catalog, owner: &Owner) -> Result<(), Duplicate> {
        if catalog != *self.catalog {
            let objects = self.slots.values().map(|slot| slot.object.clone());
            self.fill(plan::place(
                objects,
                &catalog,
                &self.providers,
                &owner.namespace,
            )?);
            self.catalog = Arc::new(catalog);
        }
        Ok(())
    }

    fn fill(&mut self, placed: BTreeMap<Key, Arc<Object>>) {
        let mut old = std::mem::take(&mut self.slots);
        for (key, object) in placed {
            let (key, slot) = match old.remove_entry(&key) {
                // Keeping the old copy frees the new bundle in one piece, which the next reload can use again.
                Some((key, slot)) if slot.object == object => (key, slot),
                Some((key, slot)) if slot.object.digest == object.digest => {
                    (key, ObjectState { object, ..slot })
                }
                _ => (key, ObjectState::new(object)),
            };
            self.slots.insert(key, slot);
        }
    }

    /// Whether the bundle wants this object on the cluster.
    pub fn wants(&self, key: &Key) -> bool {
        self.slots
            .get(key)
            .is_some_and(|slot| slot.object.directives.apply)
    }

    /// Whether the stored record lets a later process find this object.
    pub fn covers(&self, owner: &Owner, key: &Key) -> bool {
        self.record
            .as_ref()
            .is_some_and(|stored| stored.record.covers(owner, key))
    }

    pub fn wanted(&self) -> impl Iterator<Item = (&Key, &ObjectState)> {
        self.slots
            .iter()
            .filter(|(_, slot)| slot.object.directives.apply)
    }

    pub fn api(&self, object: &Object) -> Option<&Arc<Api>> {
        self.catalog.at(&object.key.kind(), object.version())
    }

    pub fn state(&self, key: &Key) -> Option<State> {
        self.slots.get(key).and_then(ObjectState::state)
    }

    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        let orphans = self.orphans.values().map(|(outcome, _)| outcome);
        self.slots
            .values()
            .filter_map(|slot| slot.outcome.as_ref())
            .chain(orphans)
    }

    pub fn has_failures(&self) -> bool {
        self.record_error.is_some() || self.outcomes().any(|outcome| outcome.state.is_failure())
    }

    pub fn errors(&self) -> Vec<String> {
        self.aborted
            .iter()
            .cloned()
            .chain(self.record_error.as_ref().map(ToString::to_string))
            .collect()
    }

    /// The checksums of this object whose config is not what is live.
    pub fn withheld(&self, object: &Object, owner: &Owner) -> Vec<String> {
        let is_live = |config: &Key| {
            let placed = config.in_namespace(config.namespace().or(Some(&owner.namespace)));
            self.state(&placed).is_some_and(State::is_applied)
        };
        let stale = object
            .checksums
            .iter()
            .filter(|checksum| !is_live(&checksum.config));
        stale.map(|checksum| checksum.annotation.clone()).collect()
    }

    /// Lets go of what earlier passes wrote, so that the report shows the present.
    pub fn forget_writes(&mut self) {
        for outcome in self
            .slots
            .values_mut()
            .filter_map(|slot| slot.outcome.as_mut())
        {
            if outcome.state.is_write() {
                *outcome = State::Unchanged.into();
            }
        }
        self.orphans
            .retain(|_, (outcome, _)| !outcome.state.is_write());
    }

    pub fn log_repair(&mut self, key: &Key, outcome: &Outcome) {
        if let Some(drift) = outcome
            .drift
            .as_deref()
            .filter(|_| outcome.state.is_write())
        {
            self.repairs.push_front(Repair {
                time: Timestamp::now(),
                key: key.clone(),
                drift: drift.clone(),
            });
            self.repairs.truncate(REPAIRS_REMEMBERED);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_fight_slows_down_and_peace_ends_it() {
        let mut fight = RepairBackoff::default();
        let mut delays = Vec::new();
        for _ in 0..8 {
            fight.count_repair();
            let delay = fight
                .not_before()
                .map_or(Duration::ZERO, |next| next - Instant::now());
            delays.push(delay);
            tokio::time::advance(delay).await;
        }
        assert_eq!(delays[..4], [Duration::ZERO; 4]);
        assert!(delays[3..].is_sorted_by(|a, b| a < b), "{delays:?}");

        tokio::time::advance(RepairBackoff::PEACE * 2).await;
        fight.count_repair();
        assert_eq!(fight.not_before(), None);
    }
}
