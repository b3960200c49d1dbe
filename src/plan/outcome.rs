//! What became of one object.

use std::fmt;

use serde::Serialize;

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

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Conflict | Self::Failed)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Outcome {
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Box<str>>,
    /// What would make us act on an object that we left alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Box<str>>,
    /// In a preview, the change as a unified diff.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<Box<str>>,
    /// Set when the write undid someone's change.
    #[serde(skip)]
    pub drift: Option<Box<Drift>>,
    /// Whether the cause lay with the server or the network rather than with the object.
    #[serde(skip)]
    pub transient: bool,
}

/// Someone's change to what we had applied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Drift {
    /// Empty if the whole object was deleted.
    pub fields: Vec<String>,
    /// Empty after a deletion, which leaves no trace of who made it.
    pub managers: Vec<String>,
}

impl From<State> for Outcome {
    fn from(state: State) -> Self {
        Self {
            state,
            reason: None,
            release: None,
            diff: None,
            drift: None,
            transient: false,
        }
    }
}

impl State {
    pub fn because(self, reason: impl fmt::Display) -> Outcome {
        Outcome {
            reason: Some(reason.to_string().into()),
            ..self.into()
        }
    }
}

impl Outcome {
    pub fn until(self, release: impl fmt::Display) -> Self {
        Self {
            release: Some(release.to_string().into()),
            ..self
        }
    }

    pub fn undoing(self, drift: Drift) -> Self {
        Self {
            reason: Some(drift.to_string().into()),
            drift: Some(drift.into()),
            ..self
        }
    }

    /// The reason and the release, on one line.
    pub fn explanation(&self) -> Option<String> {
        let reason = self
            .reason
            .as_deref()?
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        Some(match &self.release {
            Some(release) => format!("{reason} (to release: {release})"),
            None => reason,
        })
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 5;
        if self.fields.is_empty() {
            return f.write_str("it was deleted");
        }
        f.write_str(&self.fields[..self.fields.len().min(SHOWN)].join(", "))?;
        if self.fields.len() > SHOWN {
            write!(f, " and {} more", self.fields.len() - SHOWN)?;
        }
        match &self.managers[..] {
            [] => f.write_str(" removed or reordered"),
            managers => write!(f, " changed by {}", managers.join(", ")),
        }
    }
}
