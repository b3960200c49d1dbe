//! The two custom resources of `syncpod.dev/v1alpha1`. Doc comments on their fields become the
//! descriptions that `kubectl explain` shows.

mod condition;
mod definition;
mod status;
mod target;

pub use condition::{Check, Conditions, Verdict};
pub use definition::{GROUP, definitions, statuses, targets};
pub use status::{Member, MemberState, Source, Summary, SyncStatus};
pub use target::{
    DeletionPolicy, Guard, NamespaceMapping, ResourceRule, ResourceState, ResourceStatus,
    SecretRef, Spec, Status, Target, UpsyncRule,
};
