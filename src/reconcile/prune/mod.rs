//! Deletes or releases orphans: objects that are provably ours and no longer desired.

mod data_guard;
mod deletion_window;
mod guard;
mod guard_order;
mod memo;
mod own_pod_guard;
mod owners;
pub mod pruner;
mod usage_guard;
mod webhook_guard;

pub use deletion_window::DeletionWindow;
pub use guard::{Guard, is_protected_by_namespace};
pub use pruner::Purpose;
