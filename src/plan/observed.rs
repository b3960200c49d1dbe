//! What a pass found on the cluster before its first write.

use std::sync::Arc;

use crate::{inventory::Record, object::Live};

#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The stored record or, if that is lost, one rebuilt from the cluster.
    pub record: Record,
    pub record_lost: bool,
    /// The listed objects that are provably ours.
    pub owned: Vec<Arc<Live>>,
    /// Whether a kind of the record could not be listed for a reason that may pass.
    pub is_partial: bool,
    /// Whether there is no record and none of the bundle's objects exists. It is found out only
    /// for a bundle with hooks.
    pub is_first_install: bool,
}

impl Observed {
    /// The size against which the guard on mass deletion counts orphans.
    pub fn size(&self) -> usize {
        let remembered = self.record.size_before.unwrap_or(usize::MAX);
        self.owned.len().min(remembered)
    }
}
