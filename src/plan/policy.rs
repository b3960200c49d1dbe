//! The choices that a set's operator has made.

use crate::inventory::Claim;

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub kind: SetKind,
    pub no_prune: bool,
    pub allow: Allow,
    /// Owners whose objects we may take.
    pub take: Vec<String>,
    /// Remove the fields that people added with kubectl.
    pub exclusive: bool,
    /// Apply what can be applied of an upgrade, without checking it first.
    pub partial: bool,
    /// Whether the waves and dependencies of orphans are ignored.
    pub ignore_waves: bool,
    /// Without it, the record lists no revisions.
    pub history: Option<HistoryPolicy>,
    /// Whether orphans stay until the revision is ready, so that a rollback finds them in place.
    pub prunes_when_ready: bool,
}

impl Policy {
    pub fn takes(&self, claim: &Claim) -> bool {
        self.take.iter().any(|name| claim.is_named(name))
    }
}

/// What a set's objects are. The hub's two kinds are replicas: each follows a source on another cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SetKind {
    /// The manifests that the set's operator gave.
    #[default]
    Bundle,
    /// On a member, the copies of a hub's objects.
    Copies,
    /// On a hub, the mirrors of a member's objects. Nothing runs them or depends on them.
    Mirrors,
}

impl SetKind {
    pub fn is_replica(self) -> bool {
        self != Self::Bundle
    }

    /// Whether an object that the set did not create may be taken or shared.
    pub fn adopts(self) -> bool {
        self == Self::Bundle
    }

    /// A replica has other tools' marks against deletion from its source, so those that we applied do not count.
    pub fn ignores_applied_keep_marks(self) -> bool {
        self.is_replica()
    }

    /// Whether an object that a finalizer keeps counts as still there, and holds later deletes.
    pub fn waits_for_finalizers(self) -> bool {
        self == Self::Bundle
    }

    /// Replicas leave one by one, so the guard on mass deletion counts over time and not by pass.
    pub fn counts_deletions_over_time(self) -> bool {
        self.is_replica()
    }

    /// Whether a delete first looks for what uses the object, and for what it holds.
    pub fn checks_dependents(self) -> bool {
        self != Self::Mirrors
    }

    /// No kubelet would end the grace period of a mirrored pod.
    pub fn has_grace_period(self) -> bool {
        self != Self::Mirrors
    }

    /// Whether even a claim or a volume is recreated when an immutable field changes.
    pub fn recreates_any_kind(self) -> bool {
        self == Self::Mirrors
    }

    /// Whether an object that would not be pruned, such as one that is marked to stay, is never recreated.
    pub fn recreates_only_prunable(self) -> bool {
        self == Self::Copies
    }
}

#[derive(Clone, Copy, Debug)]
pub struct HistoryPolicy {
    /// How many revisions are stored.
    pub limit: usize,
    /// Whether the values of Secrets in other Namespaces are stored too.
    pub with_secrets: bool,
}

/// A guard on deletion that can be lifted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PruneGuard {
    Empty,
    Many,
    Data,
    Failed,
}

impl PruneGuard {
    pub const ALL: [Self; 4] = [Self::Empty, Self::Many, Self::Data, Self::Failed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::Many => "many",
            Self::Data => "data",
            Self::Failed => "failed",
        }
    }
}

/// The guards on deletion that are lifted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allow {
    pub empty: bool,
    pub many: bool,
    pub data: bool,
    pub failed: bool,
}

impl Allow {
    pub fn or(self, other: Self) -> Self {
        Self {
            empty: self.empty || other.empty,
            many: self.many || other.many,
            data: self.data || other.data,
            failed: self.failed || other.failed,
        }
    }

    pub fn lifting(guards: &[PruneGuard]) -> Self {
        Self {
            empty: guards.contains(&PruneGuard::Empty),
            // An empty bundle deletes the whole set, which `many` would otherwise hold.
            many: guards.contains(&PruneGuard::Many) || guards.contains(&PruneGuard::Empty),
            data: guards.contains(&PruneGuard::Data),
            failed: guards.contains(&PruneGuard::Failed),
        }
    }
}
