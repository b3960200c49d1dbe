//! Reads a stored revision, and finds the Secret values that are not stored beside the record.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde_json::Value;

use super::{
    Chunks,
    archive::{self, ObjectOutline, UnpackedBundle, Unreadable},
    chunks::LoadFailure,
};
use crate::{
    cluster::{ApiError, Detail, Query},
    inventory::HistoryEntry,
    object::{Digest, Object, apis},
    plan::{DesiredBundle, Provenance},
};

#[derive(Debug, thiserror::Error)]
#[error("revision {revision} cannot be read: {cause}")]
pub struct LoadError {
    revision: u32,
    cause: LoadFailure,
}

impl LoadError {
    pub fn is_denied(&self) -> bool {
        matches!(&self.cause, LoadFailure::Api(error) if error.is_rbac_denial())
    }

    /// Whether it was stored, and nobody can read it.
    pub fn is_damage(&self) -> bool {
        matches!(
            self.cause,
            LoadFailure::Missing(_) | LoadFailure::Unreadable(Unreadable::Damaged)
        )
    }
}

/// Whole objects, by their digest.
pub(super) type WholeObjects = HashMap<Digest, Arc<Object>>;

impl Chunks<'_> {
    /// A revision's bundle. An object whose Secret values are lost, or may not be read, has no content.
    pub async fn load(&self, entry: &HistoryEntry) -> Result<DesiredBundle, LoadError> {
        self.read_whole(entry).await.map_err(|cause| LoadError {
            revision: entry.revision,
            cause,
        })
    }

    pub async fn load_for_rollback(
        &self,
        entry: &HistoryEntry,
    ) -> Result<DesiredBundle, LoadError> {
        let is_partial = entry.partial;
        Ok(DesiredBundle {
            provenance: Provenance::Rollback { is_partial },
            ..self.load(entry).await?
        })
    }

    async fn read_whole(&self, entry: &HistoryEntry) -> Result<DesiredBundle, LoadFailure> {
        let mut stored = self.read(entry).await?;
        let find = async |(namespace, outlines): (&str, Vec<&ObjectOutline>)| {
            let numbers = entry.copies.get(namespace);
            let mut found = self.in_copy(namespace, numbers, &outlines).await?;
            let mut rest = outlines;
            rest.retain(|outline| !found.contains_key(&outline.digest));
            found.extend(self.on_cluster(namespace, &rest).await?);
            Ok::<_, ApiError>(found)
        };
        let found: WholeObjects = stream::iter(by_namespace(&stored.outlines))
            .map(find)
            .buffer_unordered(self.cluster.concurrency())
            .try_concat()
            .await?;
        for object in &mut stored.bundle.objects {
            if let Some(whole) = found.get(&object.digest) {
                *object = whole.clone();
            }
        }
        Ok(stored.bundle)
    }

    /// The revision as its chunks have it, without the Secret values of other Namespaces.
    pub(super) async fn read(&self, entry: &HistoryEntry) -> Result<UnpackedBundle, LoadFailure> {
        if !entry.is_stored() {
            return Err(LoadFailure::NotStored);
        }
        let keys = entry.chunks.iter().map(|it| self.owner.chunk_key(*it));
        Ok(archive::unpack(&self.join(keys).await?, &entry.hash)?)
    }

    async fn in_copy(
        &self,
        namespace: &str,
        numbers: Option<&Vec<u32>>,
        outlines: &[&ObjectOutline],
    ) -> Result<WholeObjects, ApiError> {
        let numbers = numbers.into_iter().flatten();
        let keys = numbers.map(|it| self.owner.copy_key(namespace, *it));
        let manifests = match self.join(keys).await {
            Ok(bytes) => archive::unpack_copy(&bytes),
            Err(LoadFailure::Api(error)) if error.is_transient() => return Err(error),
            Err(_) => HashMap::new(),
        };
        let whole = |outline: &&ObjectOutline| outline.completed(manifests.get(&outline.digest)?);
        Ok(by_digest(outlines.iter().filter_map(whole)))
    }

    /// The objects that are live with the values which these outlines stand for. It takes a list for each kind.
    pub(super) async fn on_cluster(
        &self,
        namespace: &str,
        outlines: &[&ObjectOutline],
    ) -> Result<WholeObjects, ApiError> {
        let kinds = BTreeSet::from_iter(outlines.iter().map(|it| (it.key.kind(), &it.version)));
        let mut found = WholeObjects::new();
        for (kind, version) in kinds {
            let api = match kind.as_str() {
                "Secret" => Some(apis::secrets()),
                _ => self.cluster.catalog().await?.at(&kind, version).cloned(),
            };
            let Some(api) = api else { continue };
            let of_kind = outlines.iter().filter(|it| it.key.kind() == kind);
            let wanted: HashMap<_, _> = of_kind.map(|it| (it.key.name(), it)).collect();
            let query = Query::all(&api, api.namespaced.then_some(namespace), Detail::Whole);
            let query = query.labelled(self.owner.selector());
            let take = |live: Value| {
                let outline = live["metadata"]["name"].as_str();
                let outline = outline.and_then(|name| wanted.get(name));
                found.extend(by_digest(outline.and_then(|it| it.rebuilt(&live))));
            };
            match self.cluster.list_each(&query, take).await {
                Err(error) if error.is_transient() => return Err(error),
                _ => {}
            }
        }
        Ok(found)
    }
}

pub(super) fn by_namespace(outlines: &[ObjectOutline]) -> HashMap<&str, Vec<&ObjectOutline>> {
    let outlines = outlines.iter();
    outlines.into_group_map_by(|it| it.key.namespace().unwrap_or_default())
}

fn by_digest(objects: impl IntoIterator<Item = Object>) -> WholeObjects {
    let objects = objects.into_iter();
    objects.map(|it| (it.digest, Arc::new(it))).collect()
}
