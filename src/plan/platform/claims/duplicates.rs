//! Finds the objects that two sets of a platform both declare.

use std::sync::Arc;

use super::{Claims, Want};
use crate::object::{Key, controller_fields::CRD, share};

#[derive(Debug, thiserror::Error)]
#[error("{key} is in the set {}, and at {} also in the set {}; {}", .second.0, .first.1, .first.0, advice(key))]
pub struct InTwoSets {
    pub key: Key,
    /// Each set's name, and where it has the object.
    pub first: (Arc<str>, String),
    pub second: (Arc<str>, String),
}

fn advice(key: &Key) -> &'static str {
    match key.kind_str() {
        CRD => "make the two equal, or keep it in one",
        _ => "keep it in one",
    }
}

impl Claims {
    /// A Namespace may be in several sets, and so may a CRD that is the same in each.
    pub fn in_two_sets(&self) -> impl Iterator<Item = InTwoSets> {
        let pairs = self.wanted.iter().flat_map(|(key, wants)| {
            let later = wants.iter().skip(1);
            later.map(move |second| (key, &wants[0], second))
        });
        let place = |want: &Want| {
            let origin = want.object.origin.as_ref();
            let origin = origin.map_or_else(|| "its chart".into(), ToString::to_string);
            (want.set.clone(), origin)
        };
        pairs.filter_map(move |(key, first, second)| {
            let is_shared = share::is_shareable(key.kind_str())
                && (key.kind_str() != CRD || first.object.digest == second.object.digest);
            (!is_shared && first.set != second.set).then(|| InTwoSets {
                key: key.clone(),
                first: place(first),
                second: place(second),
            })
        })
    }
}
