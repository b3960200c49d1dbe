//! What is remembered of one desired object between tries, and when it is due for another.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    cluster::{Backoff, Seen},
    object::{Digest, Live},
    plan::{Outcome, State},
};

const RETRY: Backoff = Backoff::millis(1000, 30_000);

/// Why an object is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// A step of a plan names it.
    Step,
    /// The watch reported it, or its retry timer fired.
    Repair,
    /// Look at it whatever is remembered.
    Forced,
}

/// What one try found.
pub struct Tried {
    pub outcome: Outcome,
    /// The live state that the outcome is about.
    pub fingerprint: LiveFingerprint,
    /// Whether the outcome depends on other objects too, so that every pass must look again.
    pub depends_on_others: bool,
    pub last_write: Option<LastWrite>,
}

/// What our last write of the object means for its status.
#[derive(Clone, Copy)]
pub struct LastWrite {
    /// The undated status that the object had at that time, if the write gave it a new generation.
    pub earlier_status: Option<Digest>,
}

impl LastWrite {
    pub fn of(before: &Seen, written: &Live) -> Self {
        let is_same =
            matches!(before, Seen::Present(live) if live.generation == written.generation);
        let status = written.undated_status.as_ref().filter(|_| !is_same);
        Self {
            earlier_status: status.map(|it| it.digest),
        }
    }
}

impl From<Outcome> for Tried {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            fingerprint: LiveFingerprint::default(),
            depends_on_others: false,
            last_write: None,
        }
    }
}

pub struct ObjectState {
    /// The version of the manifest that was tried.
    pub digest: Digest,
    pub last: Tried,
    failures: u32,
    /// When to look again, even if nothing has changed.
    pub retry: Option<Instant>,
    pub backoff: RepairBackoff,
}

impl ObjectState {
    /// Before its first try.
    pub fn new(digest: Digest) -> Self {
        let last = Outcome::from(State::Pending).into();
        Self {
            digest,
            last,
            failures: 0,
            retry: None,
            backoff: RepairBackoff::default(),
        }
    }

    pub fn state(&self) -> State {
        self.last.outcome.state
    }

    pub fn update(&mut self, mut tried: Tried) {
        let state = tried.outcome.state;
        if tried.outcome.repaired().is_some() {
            self.backoff.count_repair();
        }
        self.retry = match state {
            State::Contested => Some(self.backoff.not_before().unwrap_or_else(Instant::now)),
            _ => state
                .is_failure()
                .then(|| Instant::now() + RETRY.after(self.failures)),
        };
        self.failures = if state.is_failure() {
            self.failures + 1
        } else {
            0
        };
        // A write stays in the report when a later try merely finds it in place.
        if state == State::Unchanged && self.state().is_write() {
            tried.outcome = self.last.outcome.clone();
        }
        tried.last_write = tried.last_write.or(self.last.last_write.take());
        self.last = tried;
    }

    /// Whether another try could give another outcome. `is_running_job` is for a Job whose end has
    /// to be noted, because only its status shows that.
    pub fn is_due(&self, trigger: Trigger, seen: &Seen, is_running_job: bool) -> bool {
        let is_retry_due = self.retry.is_some_and(|time| time <= Instant::now());
        if trigger == Trigger::Forced || is_retry_due {
            return true;
        }
        let has_changed = is_running_job || self.last.fingerprint != LiveFingerprint::of_seen(seen);
        match (trigger, seen) {
            _ if self.state() == State::Contested => false,
            // The reflector asks for a pass when it is current again.
            (Trigger::Repair, Seen::Unknown(_)) => false,
            (Trigger::Repair, _) => has_changed,
            (_, Seen::Present(_)) => {
                has_changed || !self.state().is_applied() || self.last.depends_on_others
            }
            _ => true,
        }
    }
}

/// A hash of everything in a live object that bears on a decision. That leaves out its status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LiveFingerprint(u64);

impl LiveFingerprint {
    pub fn of(live: &Live) -> Self {
        let mut hasher = DefaultHasher::new();
        let version = live.generation.ok_or(&live.resource_version);
        (&live.uid, version, live.terminating, live.owners.len()).hash(&mut hasher);
        (&live.fields, live.digest, &live.owner_mark, live.tool).hash(&mut hasher);
        (
            live.hand_edited,
            live.protected,
            live.protectable,
            live.prunable,
        )
            .hash(&mut hasher);
        (&live.keep_marks, live.allows_delete, &live.shares).hash(&mut hasher);
        live.tool_marks.hash(&mut hasher);
        Self(hasher.finish())
    }

    pub fn of_seen(seen: &Seen) -> Self {
        match seen {
            Seen::Present(live) => Self::of(live),
            Seen::Absent | Seen::Unknown(_) => Self::default(),
        }
    }
}

/// Slows down the repairs of an object that another writer keeps changing.
#[derive(Clone, Copy, Default)]
pub struct RepairBackoff {
    repairs: u32,
    next: Option<Instant>,
}

impl RepairBackoff {
    const FREE_REPAIRS: u32 = 5;
    const RESET_AFTER: Duration = Duration::from_secs(60);
    const DELAY: Backoff = Backoff::millis(2000, 300_000);

    /// When the next repair may be made, if not now.
    pub fn not_before(self) -> Option<Instant> {
        self.next.filter(|next| Instant::now() < *next)
    }

    fn count_repair(&mut self) {
        let is_reset = self
            .next
            .is_none_or(|next| next.elapsed() > Self::RESET_AFTER);
        self.repairs = if is_reset { 1 } else { self.repairs + 1 };
        let delayed_repairs = self.repairs.checked_sub(Self::FREE_REPAIRS);
        let delay = delayed_repairs.map(|earlier| Self::DELAY.after(earlier));
        self.next = Some(Instant::now() + delay.unwrap_or_default());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::cluster::ApiError;

    #[tokio::test(start_paused = true)]
    async fn repeated_repairs_slow_down_until_they_stop_for_a_while() {
        let mut backoff = RepairBackoff::default();
        let mut delays = Vec::new();
        for _ in 0..8 {
            backoff.count_repair();
            let delay = backoff
                .not_before()
                .map_or(Duration::ZERO, |next| next - Instant::now());
            delays.push(delay);
            tokio::time::advance(delay).await;
        }
        assert_eq!(delays[..4], [Duration::ZERO; 4]);
        assert!(delays[3..].is_sorted_by(|a, b| a < b), "{delays:?}");

        tokio::time::advance(RepairBackoff::RESET_AFTER * 2).await;
        backoff.count_repair();
        assert_eq!(backoff.not_before(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn an_object_is_due_only_if_its_outcome_could_change() {
        let present = |generation: i64| {
            let object = json!({"metadata": {"name": "a", "generation": generation}});
            Seen::Present(Arc::new(Live::new(&"Secret".into(), &object)))
        };
        let unknown = || Seen::Unknown(ApiError::not_served(&"Secret".into()));
        for (state, seen, in_a_step, in_a_repair) in [
            (State::Unchanged, present(1), false, false),
            (State::Unchanged, present(2), true, true),
            (State::Unchanged, Seen::Absent, true, true),
            (State::Unchanged, unknown(), true, false),
            (State::Failed, present(1), true, false),
            (State::Protected, present(1), true, false),
        ] {
            let mut object = ObjectState::new(Digest::of_bytes(""));
            object.update(Tried {
                outcome: state.into(),
                fingerprint: LiveFingerprint::of_seen(&present(1)),
                depends_on_others: false,
                last_write: None,
            });
            let is_due = |trigger| object.is_due(trigger, &seen, false);
            assert_eq!(is_due(Trigger::Step), in_a_step, "{state} {seen:?}");
            assert_eq!(is_due(Trigger::Repair), in_a_repair, "{state} {seen:?}");

            tokio::time::advance(RETRY.first).await;
            assert_eq!(is_due(Trigger::Repair), in_a_repair || state.is_failure());
        }
    }
}
