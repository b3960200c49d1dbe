//! Keeps Secret values in the Namespace of their object, so that nobody gains sight of them.
//!
//! Until a revision changes such an object, the live one is the only copy. That revision first stores
//! the Namespace's objects as they will be, and as they were unless those have a copy already.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use futures::{StreamExt, stream};
use tokio::time::timeout;

use super::{
    CHUNK_TIMEOUT, Chunks, StoreError,
    archive::{self, ObjectOutline},
    load::by_namespace,
};
use crate::{
    cluster::Cause,
    inventory::{History, HistoryEntry, Record},
    object::{Digest, Key, Live, Object},
    plan::{order::grouped, some_of},
};

/// A revision that is about to begin, and the set as it is before.
pub struct Succession<'a> {
    pub record: &'a Record,
    pub owned: &'a [Arc<Live>],
    /// All of the new revision's objects, and those that are stored as outlines.
    pub objects: &'a [Arc<Object>],
    pub outlined: &'a [Arc<Object>],
}

#[derive(Default)]
pub struct Copies {
    /// The numbers of the new revision's copies, by Namespace.
    pub own: BTreeMap<String, Vec<u32>>,
    /// The copies that also hold values which earlier revisions had only on the cluster.
    earlier: BTreeMap<String, Vec<u32>>,
    pub notes: Vec<String>,
}

impl Copies {
    /// Adds the copies to the earlier revisions. Call this before the new revision is added, or it would count as one of them.
    pub fn give_to_earlier(&self, history: &mut History) {
        let entries = history.revisions.iter_mut();
        for entry in entries.filter(|it| it.is_stored() && it.outlines != Some(0)) {
            for (namespace, numbers) in &self.earlier {
                let known = entry.copies.entry(namespace.clone());
                known.or_insert_with(|| numbers.clone());
            }
        }
    }
}

impl Succession<'_> {
    /// Whether the record and the cache alone show that no Secret value outside `home` changes.
    fn keeps_values_of(&self, last: &HistoryEntry, home: &str) -> bool {
        let wanted = digests(self.objects);
        let is_elsewhere = |live: &&Arc<Live>| live.key.namespace().is_some_and(|it| it != home);
        let elsewhere = self.owned.iter().filter(is_elsewhere);
        let mut changing = elsewhere.filter(|it| it.digest.is_none_or(|it| !wanted.contains(&it)));
        let are_live = digests(self.outlined).is_subset(&self.live_digests());
        match last.outlines {
            Some(0) => self.outlined.is_empty(),
            Some(count) => {
                let is_on_last = last.applied && self.record.history.current() == Some(last);
                let changes_secret = changing.any(|live| live.key.kind_str() == "Secret");
                is_on_last && are_live && count == self.outlined.len() && !changes_secret
            }
            None => are_live && changing.next().is_none(),
        }
    }

    fn live_digests(&self) -> HashSet<Digest> {
        self.owned.iter().filter_map(|live| live.digest).collect()
    }
}

impl Chunks<'_> {
    /// The revision is released even if this fails, so each failure is a note.
    pub async fn copy_values(&self, next: &Succession<'_>) -> Copies {
        let history = &next.record.history;
        let candidates = history.revisions.iter().chain(history.current());
        let mut copies = Copies::default();
        let Some(last) = candidates.rev().find(|entry| entry.is_stored()) else {
            return copies;
        };
        if next.keeps_values_of(last, &self.owner.namespace) {
            if !next.outlined.is_empty() {
                copies.own.clone_from(&last.copies);
            }
            return copies;
        }
        let read = timeout(CHUNK_TIMEOUT, self.read(last)).await;
        let Ok(Ok(stored)) = read else {
            copies.notes.push(format!(
                "revision {} cannot be read, so its Secret values are not kept for a rollback",
                last.revision
            ));
            return copies;
        };
        let (before, live) = (by_namespace(&stored.outlines), next.live_digests());
        let outlined = next.outlined.iter();
        let after =
            grouped(outlined.map(|it| (it.key.namespace().unwrap_or_default(), it.clone())));
        let mut changes = Vec::new();
        for &namespace in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            let mut old = before.get(namespace).cloned().unwrap_or_default();
            let new = after.get(namespace).cloned().unwrap_or_default();
            let is_same = digests(&new) == old.iter().map(|it| it.digest).collect();
            match last.copies.get(namespace) {
                Some(numbers) if is_same => {
                    copies.own.insert(namespace.into(), numbers.clone());
                    continue;
                }
                Some(_) => old.clear(),
                None if is_same && digests(&new).is_subset(&live) => continue,
                None => {}
            }
            // A Namespace that is new to the set may not exist yet.
            if next.record.namespaces.contains(namespace) {
                changes.push((namespace, old, new));
            }
        }
        let copy = async |(namespace, old, new): (&str, Vec<&ObjectOutline>, Vec<Arc<Object>>)| {
            let (has_old, has_new) = (!old.is_empty(), !new.is_empty());
            let written = timeout(CHUNK_TIMEOUT, self.copy(history, namespace, old, new)).await;
            let written = written.unwrap_or(Err(StoreError::TimedOut));
            (namespace.to_owned(), has_old, has_new, written)
        };
        let mut results = stream::iter(changes).map(copy).buffered(8);
        while let Some((namespace, has_old, has_new, written)) = results.next().await {
            match written {
                Ok(WrittenCopy { numbers, lost }) => {
                    copies.notes.extend((last.applied && !lost.is_empty()).then(|| {
                        let lost = some_of(&lost);
                        format!("no rollback can restore {lost}: the cluster no longer has the values of revision {}", last.revision)
                    }));
                    if has_old && !numbers.is_empty() {
                        copies.earlier.insert(namespace.clone(), numbers.clone());
                    }
                    if has_new {
                        copies.own.insert(namespace, numbers);
                    }
                }
                Err(StoreError::Api(error)) if error.cause == Cause::NotFound => {}
                Err(error) => copies.notes.push(format!(
                    "the Secret values in {namespace} are not stored, so no rollback can restore them: {error}"
                )),
            }
        }
        copies
    }

    async fn copy(
        &self,
        history: &History,
        namespace: &str,
        mut old: Vec<&ObjectOutline>,
        mut objects: Vec<Arc<Object>>,
    ) -> Result<WrittenCopy, StoreError> {
        let staying = digests(&objects);
        old.retain(|outline| !staying.contains(&outline.digest));
        let found = self.on_cluster(namespace, &old).await;
        let found = found.map_err(StoreError::Api)?;
        // A hook's object is usually deleted after its run.
        old.retain(|outline| !found.contains_key(&outline.digest) && !outline.is_hook);
        objects.extend(found.into_values());
        let packed = archive::pack_copy(&objects)?;
        let numbers = history.free_copies(namespace, packed.len());
        for (number, bytes) in numbers.iter().zip(packed) {
            let key = self.owner.copy_key(namespace, *number);
            self.write_at(&key, &bytes).await?;
        }
        let lost = old.iter().map(|it| it.key.clone()).collect();
        Ok(WrittenCopy { numbers, lost })
    }
}

struct WrittenCopy {
    numbers: Vec<u32>,
    /// The earlier objects that it lacks.
    lost: Vec<Key>,
}

fn digests(objects: &[Arc<Object>]) -> HashSet<Digest> {
    objects.iter().map(|object| object.digest).collect()
}
