//! The choices that a set's operator has made.

use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub no_prune: bool,
    /// An input that brought nothing, so that the bundle may lack objects.
    pub empty_pipe: Option<Arc<str>>,
    pub allow: Allow,
    /// Owners whose objects we may take.
    pub take: Vec<String>,
    /// Leave alone even an object that belongs to nobody.
    pub never_adopt: bool,
    /// Remove the fields that people added with kubectl.
    pub exclusive: bool,
    /// Apply what can be applied of an upgrade, without checking it first.
    pub partial: bool,
    /// Whether the waves and dependencies of orphans are ignored.
    pub ignore_waves: bool,
    /// Whether other tools' marks against deletion are ignored if we applied them, as from a replica's source.
    pub ignore_applied_keep_marks: bool,
    /// Whether an object that a finalizer keeps counts as still there, and holds later deletes.
    pub waits_for_finalizers: bool,
    /// Delete an orphan without looking for what uses it or what it holds.
    pub skip_dependent_checks: bool,
    /// Delete without a grace period, for a cluster in which no kubelet would end it.
    pub no_grace_period: bool,
    /// Recreate an object of any kind when an immutable field changes, even a claim or volume.
    pub recreate_any_kind: bool,
    /// Never recreate an object that would not be pruned, such as one that is marked to stay.
    pub recreates_only_prunable: bool,
    /// Whether the guard on mass deletion is that of `mass_deletion`, which needs a verifier.
    pub counts_deletions_over_time: bool,
    /// Without it, the record lists no revisions.
    pub history: Option<HistoryPolicy>,
    /// Whether orphans stay until the revision is ready, so that a rollback finds them in place.
    pub prunes_when_ready: bool,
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
