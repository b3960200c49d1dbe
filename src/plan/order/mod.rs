//! The order of writes and deletes: phases, waves and what is needed first.

pub(super) mod phase;
pub(super) mod prerequisites;
pub(super) mod rollout;
pub mod teardown;
pub mod waves;

use std::collections::BTreeMap;

/// The items under each key, in the order in which they came.
pub fn grouped<K: Ord, T>(pairs: impl IntoIterator<Item = (K, T)>) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (key, item) in pairs {
        groups.entry(key).or_default().push(item);
    }
    groups
}
