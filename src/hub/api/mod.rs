//! The two custom resources of `syncpod.dev/v1alpha1`. Doc comments on their fields become the
//! descriptions that `kubectl explain` shows.

mod condition;
mod definition;
mod status;
mod target;

pub use condition::{ConditionState, ConditionType, Conditions};
pub use definition::{GROUP, definitions, statuses, targets};
pub use status::{MemberEntry, MemberState, SourceRef, Summary, SyncStatus};
pub use target::{
    AllowPrune, DeletionPolicy, NamespaceMapping, ResourceRule, ResourceState, ResourceStatus,
    SecretRef, SyncTarget, SyncTargetSpec, SyncTargetStatus, UpsyncRule,
};
