//! What a pass will do, as values.

use std::collections::BTreeSet;

use super::{Orphan, Phase, Widening};
use crate::{
    inventory::Revision,
    object::{HookEvent, Key},
};

/// Steps to run in order. Each ends before the next begins.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// The revision that the steps resume. Gates that it has passed and hooks that it has run have no step.
    pub revision: Option<Revision>,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// Make the record cover what is about to be written, creating its Namespace if need be.
    WidenRecord(Box<Widening>),
    /// Say that a wave begins. Only a bundle with several has this step.
    BeginWave(i32),
    /// Say that a phase with this many objects begins.
    BeginPhase { phase: Phase, objects: usize },
    /// Apply these objects side by side, each as soon as its kind is served. The keys are sorted.
    Apply(Vec<Key>),
    /// Create those of these objects that do not exist, ahead of their turn, and update none.
    CreateMissing(Vec<Key>),
    /// Wait until these objects are applied and ready.
    WaitUntilReady { gate: Gate, keys: Vec<Key> },
    /// Apply each of these objects as soon as those that it needs are ready. Each comes with its
    /// index among the wave's dependents.
    ApplyWhenReady {
        wave: i32,
        dependents: Vec<(usize, Dependent)>,
    },
    /// Run these hooks one at a time.
    RunHooks { event: HookEvent, keys: Vec<Key> },
    /// Delete the event's hooks whose policy says so, and note that the event is over.
    EndHooks { event: HookEvent, keys: Vec<Key> },
    /// If every object has been applied, delete these hooks of Argo CD's, which have `HookSucceeded`.
    EndSync(Vec<(HookEvent, Key)>),
    /// Note that every gate has been passed and every hook has run.
    CompleteRevision,
    /// Run these steps only if the revision has failed.
    OnFailure(Vec<Step>),
    /// Delete these hooks of Argo CD's, which have `HookFailed`, and note that the failure is dealt with.
    EndFailedSync(Vec<(HookEvent, Key)>),
    /// Let `/ready` judge the objects from here on.
    OpenReadiness,
    /// Run the earlier `Apply` steps once more, if some objects failed and others were written. What
    /// failed may have needed one of those, or a moment for the server to take in a CRD or role.
    RetryFailed,
    /// Run the guards that look at the pass as a whole over the orphans of the steps below.
    CheckOrphans,
    /// Run every guard over the orphans of the steps below without deleting, since a delete hook cannot be undone.
    CheckGuards,
    /// Delete or release these orphans side by side, each under its own guards.
    Prune(Vec<Orphan>),
    /// Hold the orphans of later steps unless those of earlier steps are gone.
    WaitUntilGone,
    /// Wait for what finalizers still keep, so that the report says how the deletes ended.
    ConfirmDeletions,
    /// Find the kinds that may hold objects of ours but could not be listed.
    FindUnseenKinds,
    /// Drop from the record what the set no longer has, and store the applied hash.
    NarrowRecord,
    /// Delete the record's Namespace if the set is otherwise gone, and disown it if it holds other objects.
    PruneRecordNamespace(Orphan),
    /// Delete the set's Lease and record, if the set is gone.
    DeleteRecord,
}

/// A point of a release that is passed only when certain objects are ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Gate {
    #[error("wave {0}")]
    Wave(i32),
    /// The dependencies within this wave.
    #[error("a dependency")]
    Dependencies(i32),
    /// The last wave, before the hooks of this event.
    #[error("the {0} event")]
    PostHooks(HookEvent),
    #[error("the {0} event")]
    Hooks(HookEvent),
}

/// An object, and those that must be ready before it is written.
#[derive(Clone, Debug)]
pub struct Dependent {
    pub key: Key,
    pub needs: Vec<Key>,
    /// The length of the longest chain of its wave's dependents that comes before it.
    pub depth: usize,
}

impl Step {
    /// Whether the steps after this one may have to wait for it.
    pub fn is_gate(&self) -> bool {
        matches!(
            self,
            Self::WaitUntilReady { .. } | Self::ApplyWhenReady { .. } | Self::RunHooks { .. }
        )
    }

    /// Whether the step is skipped once a gate has stopped the release.
    pub fn advances_release(&self) -> bool {
        let writes = matches!(
            self,
            Self::WidenRecord(_) | Self::Apply(_) | Self::CreateMissing(_) | Self::RetryFailed
        );
        let announces = matches!(self, Self::BeginWave(_) | Self::BeginPhase { .. });
        let ends = matches!(
            self,
            Self::EndHooks { .. } | Self::EndSync(_) | Self::CompleteRevision
        );
        self.is_gate() || writes || announces || ends
    }

    /// The ordinary objects that the step applies in their turn.
    pub fn applied_keys(&self) -> Vec<&Key> {
        match self {
            Self::Apply(keys) => keys.iter().collect(),
            Self::ApplyWhenReady { dependents, .. } => dependents
                .iter()
                .map(|(_, dependent)| &dependent.key)
                .collect(),
            _ => Vec::new(),
        }
    }
}

impl Plan {
    pub fn is_uninstall(&self) -> bool {
        matches!(self.steps.last(), Some(Step::DeleteRecord))
    }

    /// Whether the object's turn to be written has come when the step at `index` is running.
    pub fn has_reached(&self, key: &Key, index: usize) -> bool {
        self.steps.iter().take(index + 1).any(|step| match step {
            Step::Apply(keys) => keys.binary_search(key).is_ok(),
            _ => false,
        })
    }

    /// The objects whose turn comes only after a gate that is not passed yet.
    pub fn gated_keys(&self) -> BTreeSet<Key> {
        let open = self.steps.iter().take_while(|step| !step.is_gate());
        let (open, gated) = self.steps.split_at(open.count());
        let mut keys: BTreeSet<_> = gated.iter().flat_map(Step::applied_keys).cloned().collect();
        if !keys.is_empty() {
            for key in open.iter().flat_map(Step::applied_keys) {
                keys.remove(key);
            }
        }
        keys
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
