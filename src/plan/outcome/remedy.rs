//! What would make us act on an object that we left alone.

use std::fmt;

use crate::{
    object::{Key, marks},
    plan::PruneGuard,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    AllowPrune(PruneGuard),
    AllowDelete,
    /// Free this one object, or all that the guard holds.
    AllowDeleteOr(PruneGuard),
    /// Free the orphan that refuses the object.
    AllowDeleteOf(Key),
    FixFailures,
    DropNoPrune,
    NextPass,
    SettledBundle,
    SuccessfulRead,
    EndOfPod,
    EndOfWorkload,
    SourceGone,
    EndOfCleanDelay,
    ConfirmRestore,
    DeleteSource,
    DeleteOrRelease,
    /// Take it from the owner of this name.
    TakeOwnership(String),
    RemoveApplyMark,
    RemoveProtection,
    RemovePause,
    InstallApi,
    StopOtherWriter,
    RunAgain,
    FinishRelease,
    ReadyRevision,
    NewBundle,
    RemoveObject(Key),
    LiftHoldsOrSkipHooks,
}

/// Where the reader lifts a guard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wording {
    /// On the command line.
    #[default]
    Flags,
    /// In a SyncTarget.
    TargetSpec,
}

impl Remedy {
    pub fn worded(&self, wording: Wording) -> impl fmt::Display {
        let allow_prune = match wording {
            Wording::Flags => "--allow-prune",
            Wording::TargetSpec => "spec.allowPrune:",
        };
        let allow_delete = marks::ALLOW_DELETE.name();
        fmt::from_fn(move |f| match self {
            Self::AllowPrune(guard) => write!(f, "{allow_prune} {}", guard.name()),
            Self::AllowDelete => write!(f, "annotate it {allow_delete}=true"),
            Self::AllowDeleteOr(guard) => {
                // A source's status holds these words, and a mark on the source does not reach its copy.
                if wording == Wording::Flags {
                    write!(f, "annotate it {allow_delete}=true, or ")?;
                }
                write!(f, "{allow_prune} {}", guard.name())
            }
            Self::AllowDeleteOf(key) => write!(
                f,
                "annotate {key} {allow_delete}=true, or {allow_prune} failed"
            ),
            Self::EndOfWorkload => {
                f.write_str("the end of that workload, or a pod template without it")
            }
            Self::FixFailures => write!(f, "fix them, or {allow_prune} failed"),
            Self::DropNoPrune => f.write_str("drop --no-prune"),
            Self::NextPass => f.write_str("the next pass"),
            Self::SettledBundle => f.write_str("a valid bundle, and 10 s without another change"),
            Self::SuccessfulRead => f.write_str("a pass in which that read succeeds"),
            Self::EndOfPod => f.write_str("the end of that pod"),
            Self::SourceGone => f.write_str("a read that shows its source gone or not selected"),
            Self::ConfirmRestore => f.write_str("create the source again, or confirm the restore"),
            Self::DeleteSource => f.write_str("delete the claim on the hub"),
            Self::EndOfCleanDelay => f.write_str("the end of --namespace-clean-delay"),
            Self::DeleteOrRelease => f.write_str(
                "delete it by hand, or annotate it syncpod.dev/prune=false to let it go",
            ),
            Self::TakeOwnership(owner) => write!(f, "--take-ownership {owner}"),
            Self::RemoveApplyMark => f.write_str("remove that mark"),
            Self::RemoveProtection => write!(f, "remove {}", marks::PROTECT.name()),
            Self::RemovePause => f.write_str("remove syncpod.dev/paused from its record"),
            Self::RunAgain => f.write_str("a new bundle, sync retry, or another one-off run"),
            Self::FinishRelease => f.write_str("a release whose waves and hooks all succeed"),
            Self::ReadyRevision => f.write_str("a revision that is ready"),
            Self::NewBundle => f.write_str("a new bundle"),
            Self::RemoveObject(key) => write!(f, "the deletion of {key}"),
            Self::LiftHoldsOrSkipHooks => {
                f.write_str("lift the other holds and fix any hook that failed, or --no-hooks")
            }
            Self::InstallApi => f.write_str("install that API"),
            Self::StopOtherWriter => {
                f.write_str("stop the other writer, or list the field in syncpod.dev/ignore")
            }
        })
    }
}
