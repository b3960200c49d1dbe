//! What became of one object.

pub(super) mod failure;
pub(super) mod reason;
pub(super) mod remedy;

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use self::{reason::Reason, remedy::Wording};
use super::{Drift, Hold, apply::unapplied};

/// Reports list the states in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Created,
    Changed,
    Adopted,
    Recreated,
    Unchanged,
    /// A Job that has run and that its TTL has removed.
    Finished,
    Deleted,
    /// Deleted, but its finalizers have yet to run.
    Deleting,
    /// Left on the cluster without our marks.
    Released,
    Skipped,
    Protected,
    Held,
    /// Not tried yet, or not written because we may not write now.
    Pending,
    /// Another writer keeps changing it, so we repair it less and less often.
    Contested,
    Conflict,
    Failed,
}

impl State {
    pub const ALL: [Self; 16] = [
        Self::Created,
        Self::Changed,
        Self::Adopted,
        Self::Recreated,
        Self::Unchanged,
        Self::Finished,
        Self::Deleted,
        Self::Deleting,
        Self::Released,
        Self::Skipped,
        Self::Protected,
        Self::Held,
        Self::Pending,
        Self::Contested,
        Self::Conflict,
        Self::Failed,
    ];

    /// Whether the cluster now has the object as the bundle describes it.
    pub fn is_applied(self) -> bool {
        matches!(
            self,
            Self::Created | Self::Changed | Self::Adopted | Self::Recreated | Self::Unchanged
        )
    }

    pub fn is_write(self) -> bool {
        (self.is_applied() && self != Self::Unchanged)
            || matches!(self, Self::Deleted | Self::Released)
    }

    /// How much the state needs a person's attention; 0 if it needs none.
    pub fn urgency(self) -> u8 {
        match self {
            Self::Protected => 1,
            Self::Held => 2,
            Self::Pending => 3,
            Self::Contested => 4,
            Self::Conflict => 5,
            Self::Failed => 6,
            _ => 0,
        }
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Conflict | Self::Failed)
    }

    pub fn because(self, reason: Reason) -> Outcome {
        Outcome::from(self).because(reason)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub state: State,
    pub reason: Option<Box<Reason>>,
    /// In a preview, the change as a unified diff.
    pub diff: Option<Box<str>>,
    /// Set when the write undid someone's change.
    pub drift: Option<Box<Drift>>,
}

impl From<State> for Outcome {
    fn from(state: State) -> Self {
        Self {
            state,
            reason: None,
            diff: None,
            drift: None,
        }
    }
}

impl From<Hold> for Outcome {
    fn from(hold: Hold) -> Self {
        State::Held.because(Reason::Held(hold))
    }
}

impl Outcome {
    pub fn because(self, reason: Reason) -> Self {
        Self {
            reason: Some(reason.into()),
            ..self
        }
    }

    pub fn undoing(self, drift: Drift) -> Self {
        Self {
            drift: Some(drift.clone().into()),
            ..self.because(Reason::Drifted(drift))
        }
    }

    /// Names the fields of `body` that the server left out, unless there is a reason already.
    pub fn noting_dropped(self, body: &Value, stored: &Value) -> Self {
        let dropped = unapplied::dropped(body, stored);
        match self.reason.is_some() || dropped.is_empty() {
            true => self,
            false => self.because(Reason::NotStored(dropped)),
        }
    }

    /// The drift that this outcome repaired, if it did.
    pub fn repaired(&self) -> Option<&Drift> {
        self.drift.as_deref().filter(|_| self.state.is_write())
    }

    /// Whether trying again soon may give another result.
    pub fn is_transient(&self) -> bool {
        self.reason
            .as_ref()
            .is_some_and(|reason| reason.is_transient())
    }

    /// Whether it failed only because an admission webhook gave no answer.
    pub fn awaits_webhook(&self) -> bool {
        let failure = self.reason.as_ref().and_then(|reason| reason.failure());
        failure.is_some_and(|failure| failure.webhook_unreachable)
    }

    /// Whether it is held only because a guard could not read what it needs.
    pub fn is_unchecked(&self) -> bool {
        matches!(self.reason.as_deref(), Some(Reason::Held(hold)) if hold.failure().is_some())
    }

    /// The reason and the remedy, on one line.
    pub fn explanation(&self, wording: Wording) -> Option<String> {
        let reason = self.reason.as_deref()?;
        let text = reason.to_string();
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        Some(match reason.remedy(wording) {
            Some(remedy) => format!("{text} (to release: {remedy})"),
            None => text,
        })
    }
}
