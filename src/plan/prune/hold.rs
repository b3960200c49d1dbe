//! Why an orphan is not deleted.

use std::sync::Arc;

use crate::{
    object::{Key, Kind, OwnerReference},
    plan::RequestFailure,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hold {
    #[error("pruning is off")]
    NoPrune,
    #[error("{0} is an empty pipe, so the bundle may be incomplete")]
    EmptyPipe(Arc<str>),
    #[error("{0} is empty, as after a failed decryption; delete that file if it is meant to be")]
    EmptyFile(Arc<str>),
    #[error("the set's record was lost and has just been rebuilt")]
    RecordLost,
    #[error("the bundle changed a moment ago")]
    Unsettled,
    #[error("other objects failed to apply")]
    Failures,
    #[error("other objects failed to apply, and it is the cause: it refused {0}")]
    Refuses(Key),
    #[error("its {0} asks for a confirmation")]
    NeedsConfirmation(&'static str),
    #[error("the release has not got past its waves and hooks")]
    ReleaseStopped,
    #[error("the revision is not ready yet, and may be rolled back")]
    RevisionNotReady,
    #[error("a rollback deletes no CRD")]
    DefinitionInRollback,
    #[error("a rollback deletes nothing that was there before the set")]
    AdoptedInRollback,
    #[error("it is a hook that was still running when its revision was rolled back")]
    UnfinishedHook,
    #[error("the restored revision had --no-prune, or an input that may have been incomplete")]
    PartialRevision,
    #[error("it may be moving to the set {0}, whose bundle is not known")]
    MayMove(Arc<str>),
    #[error("the set {0} has objects that would go with it")]
    NeededBy(Arc<str>),
    #[error("the delete hooks have not run")]
    DeleteHooksDue,
    #[error("{0} has to be gone first, and may need it to run its finalizers")]
    AfterDeletionOf(Key),
    #[error("{0} would refuse requests without it")]
    ServesWebhook(Key),
    #[error("it is one of {count} orphans in a set of {size}")]
    Many { count: usize, size: usize },
    #[error("deleting it would lose data: {0}")]
    Data(DataAtRisk),
    #[error("could not check what deleting it would take along: {0}")]
    Unreadable(RequestFailure),
    /// Unlike `Unreadable`, no flag lifts it.
    #[error("could not check whether it is still needed: {0}")]
    Unchecked(RequestFailure),
    #[error("the pod {} still uses it", .0.path())]
    InUse(Key),
    #[error("{0} still uses it for the pods that it starts")]
    InTemplate(Key),
    #[error("it is controlled by {kind}/{name}")]
    Controlled { kind: Kind, name: Box<str> },
    #[error("{0} is never deleted")]
    Vital(Vital),
    #[error("its source could not be confirmed gone: {0}")]
    Unconfirmed(RequestFailure),
    /// A verifier's reason to think that the object's source still exists.
    #[error("{0}")]
    Wanted(&'static str),
    #[error("its Namespace on the hub is gone or no longer selected")]
    Delayed,
    #[error("it is marked to stay")]
    MarkedToStay,
    #[error(
        "the hub has gone back, as after a restore, so its source may only be newer than the backup"
    )]
    HubWentBack,
    #[error("it is or holds a claim whose source still exists")]
    ClaimWithSource,
}

/// What deleting an object would lose.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DataAtRisk {
    #[error("it holds a volume")]
    Volume,
    #[error("its volume claims go with it (whenDeleted: Delete)")]
    VolumeClaims,
    #[error("it was adopted and still has fields set by {0}")]
    FieldsOf(String),
    #[error("the manifest leaves {0} empty, and someone has filled it")]
    Filled(String),
    /// An object in the Namespace, or of the CRD's kind.
    #[error("{0} would go with it")]
    Content(Key),
    #[error("it owns {0}")]
    Dependent(Key),
}

/// What no pass deletes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Vital {
    #[error("the Namespace of the set's record")]
    RecordNamespace,
    #[error("a Namespace of Kubernetes itself")]
    SystemNamespace,
    #[error("what sync itself runs on")]
    OwnPod,
}

impl Hold {
    pub fn controlled_by(controller: &OwnerReference) -> Self {
        Self::Controlled {
            kind: controller.kind.clone(),
            name: controller.name.clone(),
        }
    }

    /// Whether the hold may lift by itself before the next scheduled pass.
    pub fn is_transient(&self) -> bool {
        self.failure().is_some()
            || matches!(
                self,
                Self::InUse(_)
                    | Self::InTemplate(_)
                    | Self::Wanted(_)
                    | Self::Delayed
                    | Self::HubWentBack
                    | Self::ClaimWithSource
            )
    }

    /// The read that a guard could not make.
    pub fn failure(&self) -> Option<&RequestFailure> {
        match self {
            Self::Unreadable(failure) | Self::Unchecked(failure) | Self::Unconfirmed(failure) => {
                Some(failure)
            }
            _ => None,
        }
    }
}
