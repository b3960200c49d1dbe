//! Deletes or releases orphans: objects that are provably ours and no longer desired.

mod guard;
mod pruner;
mod webhook_guard;

pub use guard::{Guard, is_protected_by_namespace};
pub use pruner::{Pruner, Purpose};
