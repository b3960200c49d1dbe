//! Which replica is desired for which source, in both directions of lookup.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, Weak},
};

use tokio::time::Instant;

use crate::object::{Key, Live, Object};

#[derive(Default)]
pub struct ReplicaIndex {
    by_source: BTreeMap<Key, Replica>,
    by_replica: BTreeMap<Key, ReplicaOrigin>,
    /// The selected sources that can have no replica yet, and since when.
    waiting: BTreeMap<Key, Instant>,
}

struct ReplicaOrigin {
    /// The source that the replica was last made from.
    source: Key,
    selected_since: Instant,
}

pub struct Replica {
    pub object: Arc<Object>,
    /// The cached version of the source that `object` was made from.
    pub made_from: Weak<Live>,
}

impl ReplicaIndex {
    /// Records what is desired for a source. Returns the key of a replica that is no longer desired.
    pub fn set(&mut self, source: &Key, replica: Option<Replica>) -> Option<Key> {
        let new_key = replica.as_ref().map(|replica| replica.object.key.clone());
        let old = match replica {
            Some(replica) => self.by_source.insert(source.clone(), replica),
            None => self.by_source.remove(source),
        };
        if let Some(key) = &new_key {
            let since = self
                .selected_since(key)
                .or(self.waiting.get(source).copied());
            let origin = ReplicaOrigin {
                source: source.clone(),
                selected_since: since.unwrap_or_else(Instant::now),
            };
            self.by_replica.insert(key.clone(), origin);
        }
        let old_key = &old?.object.key;
        // After a Namespace is remapped, a source of the same name in the new Namespace may have
        // taken the replica over already.
        let is_taken_over = self.source_of(old_key).as_ref() != Some(source);
        if is_taken_over || new_key.as_ref() == Some(old_key) {
            return None;
        }
        self.by_replica.remove(old_key);
        Some(old_key.clone())
    }

    /// Call this after `set`.
    pub fn set_waiting(&mut self, source: &Key, is_waiting: bool) {
        if is_waiting {
            self.waiting
                .entry(source.clone())
                .or_insert_with(Instant::now);
        } else {
            self.waiting.remove(source);
        }
    }

    /// The replica that was made from this very version of the source.
    pub fn made_from(&self, source: &Arc<Live>) -> Option<Arc<Object>> {
        let replica = self.by_source.get(&source.key)?;
        (replica.made_from.as_ptr() == Arc::as_ptr(source)).then(|| replica.object.clone())
    }

    pub fn source_of(&self, replica: &Key) -> Option<Key> {
        Some(self.by_replica.get(replica)?.source.clone())
    }

    /// Since when this replica's source is known to be selected.
    pub fn selected_since(&self, replica: &Key) -> Option<Instant> {
        Some(self.by_replica.get(replica)?.selected_since)
    }

    /// The sources in this range of keys that have a replica, or wait for one.
    pub fn sources_in(&self, sources: Range<Key>) -> impl Iterator<Item = Key> {
        let waiting = self
            .waiting
            .range(sources.clone())
            .map(|(source, _)| source);
        let replicated = self.by_source.range(sources).map(|(source, _)| source);
        waiting.chain(replicated).cloned()
    }

    /// The sources of the replicas in this range of keys.
    pub fn sources_of(&self, replicas: Range<Key>) -> impl Iterator<Item = Key> {
        self.by_replica
            .range(replicas)
            .map(|(_, origin)| origin.source.clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_replica_is_dropped_only_by_the_source_that_last_desired_it() {
        let key = |namespace: &str| Key::parse(&format!("Secret/{namespace}/a")).unwrap();
        let replica = |namespace: &str| {
            let metadata = json!({"name": "a", "namespace": namespace});
            let object = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
            Replica {
                object: Object::new(&object, None).unwrap().into(),
                made_from: Weak::new(),
            }
        };
        let mut index = ReplicaIndex::default();
        for (step, source, desired, dropped) in [
            ("unknown source", "old", None, None),
            ("created", "old", Some("x"), None),
            ("updated", "old", Some("x"), None),
            ("moved", "old", Some("y"), Some("x")),
            ("taken over", "new", Some("y"), None),
            ("former source deleted", "old", None, None),
            ("current source deleted", "new", None, Some("y")),
        ] {
            assert_eq!(
                index.set(&key(source), desired.map(replica)),
                dropped.map(key),
                "{step}"
            );
        }
        assert!(index.by_source.is_empty() && index.by_replica.is_empty());
    }
}
