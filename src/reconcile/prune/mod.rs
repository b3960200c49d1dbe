//! Deletes or releases orphans: objects that are provably ours and no longer desired.

mod guard;
mod pruner;

pub use guard::{Guard, is_protected_by_namespace};
pub use pruner::{Pruner, RecordNamespace};
