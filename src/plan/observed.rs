//! What a pass found on the cluster before its first write.

use std::{collections::BTreeMap, sync::Arc};

use super::RequestFailure;
use crate::{
    inventory::Record,
    object::{Kind, Live},
};

#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The stored record or, if that is lost, one rebuilt from the cluster.
    pub record: Record,
    pub record_lost: bool,
    /// The listed objects that are provably ours.
    pub owned: Vec<Arc<Live>>,
    /// The kinds of the record that were not listed, for a reason that may pass.
    pub unlisted: BTreeMap<Kind, RequestFailure>,
    /// Whether the unlisted kinds may hide orphans while the pass adds objects, so that the set's earlier size has
    /// to be stored.
    pub is_partial: bool,
    /// Whether there is no record and none of the bundle's objects exists. It is found out only
    /// for a bundle with hooks.
    pub is_first_install: bool,
}

impl Observed {
    /// The size against which the guard on mass deletion counts orphans.
    pub fn size(&self) -> usize {
        self.size_with(0)
    }

    /// [`Self::size`], with `late` more objects from lists that ended after planning.
    pub fn size_with(&self, late: usize) -> usize {
        let remembered = self.record.size_before.unwrap_or(usize::MAX);
        (self.owned.len() + late).min(remembered)
    }
}
