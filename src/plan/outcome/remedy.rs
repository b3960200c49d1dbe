//! What would make us act on an object that we left alone.

use crate::{
    object::marks,
    plan::{Hold, PruneGuard, Reason},
};

/// Where the reader lifts a guard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wording {
    /// On the command line.
    #[default]
    Flags,
    /// In a SyncTarget.
    TargetSpec,
}

impl Wording {
    fn allow_prune(self, guard: PruneGuard) -> String {
        match self {
            Self::Flags => format!("--allow-prune {}", guard.name()),
            Self::TargetSpec => format!("spec.allowPrune: {}", guard.name()),
        }
    }

    /// Frees this one object, or all that the guard holds.
    fn allow_delete_or(self, guard: PruneGuard) -> String {
        match self {
            Self::Flags => format!("{}, or {}", allow_delete("it"), self.allow_prune(guard)),
            // A source's status holds these words, and a mark on the source does not reach its copy.
            Self::TargetSpec => self.allow_prune(guard),
        }
    }
}

fn allow_delete(object: &str) -> String {
    format!("annotate {object} {}=true", marks::ALLOW_DELETE.name())
}

const REMOVE_MARK: &str = "remove that mark";

impl Reason {
    pub fn remedy(&self, wording: Wording) -> Option<String> {
        Some(match self {
            Self::MarkedNotToApply
            | Self::LocalConfig
            | Self::ManifestMarked(_)
            | Self::LiveMarked(_) => REMOVE_MARK.into(),
            Self::RefusedByOrphan { orphan, .. } => {
                let for_all = wording.allow_prune(PruneGuard::Failed);
                format!("{}, or {for_all}", allow_delete(&orphan.to_string()))
            }
            Self::ManifestsDiffer { claim, .. }
            | Self::OwnedBy {
                claim,
                can_be_taken: true,
            } => format!("--take-ownership {}", claim.name()),
            Self::OptionalKindNotServed { .. } => "install that API".into(),
            Self::HookFailed { .. } | Self::PutBack { .. } => {
                "a new bundle, sync retry, or another one-off run".into()
            }
            Self::Paused => "remove syncpod.dev/paused from its record".into(),
            Self::Protected | Self::ProtectedByNamespace => {
                format!("remove {}", marks::PROTECT.name())
            }
            Self::Contested(_) => {
                "stop the other writer, or list the field in syncpod.dev/ignore".into()
            }
            Self::Held(hold) | Self::RecreationHeld(hold) => hold.remedy(wording),
            _ => return None,
        })
    }
}

impl Hold {
    fn remedy(&self, wording: Wording) -> String {
        match self {
            Self::NoPrune => "drop --no-prune, or turn the set's `prune` on".into(),
            Self::EmptyPipe(_) | Self::EmptyFile(_) => wording.allow_prune(PruneGuard::Empty),
            Self::RecordLost => "the next pass".into(),
            Self::Unsettled => "a valid bundle, and 10 s without another change".into(),
            Self::Failures => format!("fix them, or {}", wording.allow_prune(PruneGuard::Failed)),
            Self::Refuses(_) => wording.allow_delete_or(PruneGuard::Failed),
            Self::NeedsConfirmation(_) => allow_delete("it"),
            Self::ReleaseStopped => "a release whose waves and hooks all succeed".into(),
            Self::RevisionNotReady => "a revision that is ready".into(),
            Self::DefinitionInRollback
            | Self::AdoptedInRollback
            | Self::UnfinishedHook
            | Self::PartialRevision => "a new bundle".into(),
            Self::MayMove(set) => format!("a bundle of {set} that loads"),
            Self::NeededBy(_) => "give it to a set, or move those objects".into(),
            Self::DeleteHooksDue => {
                "lift the other holds and fix any hook that failed, or --no-hooks".into()
            }
            Self::AfterDeletionOf(key) | Self::ServesWebhook(key) => {
                format!("the deletion of {key}")
            }
            Self::Many { .. } => wording.allow_prune(PruneGuard::Many),
            Self::Data(_) | Self::Unreadable(_) => wording.allow_delete_or(PruneGuard::Data),
            Self::Unchecked(_) => "a pass in which that read succeeds".into(),
            Self::InUse(_) => "the end of that pod".into(),
            Self::InTemplate(_) => "the end of that workload, or a pod template without it".into(),
            Self::Unconfirmed(_) | Self::Wanted(_) => {
                "a read that shows its source gone or not selected".into()
            }
            Self::Delayed => "the end of --namespace-clean-delay".into(),
            Self::MarkedToStay => REMOVE_MARK.into(),
            Self::HubWentBack => "create the source again, or confirm the restore".into(),
            Self::ClaimWithSource => "delete the claim on the hub".into(),
            Self::Controlled { .. } | Self::Vital(_) => {
                "delete it by hand, or annotate it syncpod.dev/prune=false to let it go".into()
            }
        }
    }
}
