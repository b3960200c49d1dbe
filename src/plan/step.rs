//! What a pass will do, as values.

use super::{coverage::Widening, orphans::Orphan, phase::Phase};
use crate::object::Key;

/// Steps to run in order. Each ends before the next begins.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// Make the record cover what is about to be written, creating its Namespace if need be.
    WidenRecord(Widening),
    /// Say that a phase with this many objects begins.
    BeginPhase { phase: Phase, objects: usize },
    /// Apply these objects side by side, each as soon as its kind is served. The keys are sorted.
    Apply(Vec<Key>),
    /// Let `/ready` judge the objects from here on.
    OpenReadiness,
    /// Run the steps that apply once more, if some objects failed and others were written. What
    /// failed may have needed one of those, or a moment for the server to take in a CRD or role.
    RetryFailed,
    /// Run the guards that look at the pass as a whole over the orphans of the steps below.
    CheckOrphans,
    /// Delete or release these orphans side by side, each under its own guards.
    Prune(Vec<Orphan>),
    /// Find the kinds that may hold objects of ours but could not be listed.
    FindUnseenKinds,
    /// Drop from the record what the set no longer has, and store the applied hash.
    NarrowRecord,
    /// Delete the record's Namespace if the set is otherwise gone, and release it if it holds more.
    PruneRecordNamespace(Orphan),
    /// Delete the set's Lease and record, if the set is gone.
    DeleteRecord,
}

impl Plan {
    /// Whether the object's turn to be written has come when the step at `index` is running.
    pub fn has_reached(&self, key: &Key, index: usize) -> bool {
        self.steps.iter().take(index + 1).any(|step| match step {
            Step::Apply(keys) => keys.binary_search(key).is_ok(),
            _ => false,
        })
    }

    /// Every orphan that a step names.
    pub fn orphans(&self) -> impl Iterator<Item = &Orphan> {
        self.steps.iter().flat_map(|step| match step {
            Step::Prune(orphans) => &orphans[..],
            Step::PruneRecordNamespace(namespace) => std::slice::from_ref(namespace),
            _ => &[],
        })
    }
}
