//! The Secrets of one set's history. A chunk is written before the record names it, and deleted
//! after the record has stopped naming it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::archive::{self, StoreError, Unreadable};
use crate::{
    cluster::{ApiError, Cluster, Detail, Propagation, Query},
    inventory::{HistoryEntry, Owner},
    object::{Key, Live, apis, marks, secret},
    plan::{DesiredBundle, Provenance},
};

const TYPE: &str = "syncpod.dev/revision";
const DATA_KEY: &str = "chunk";

pub struct Chunks<'a> {
    pub cluster: &'a Cluster,
    pub owner: &'a Owner,
}

#[derive(Debug, thiserror::Error)]
#[error("revision {revision} cannot be read: {cause}")]
pub struct LoadError {
    revision: u32,
    cause: LoadFailure,
}

#[derive(Debug, thiserror::Error)]
enum LoadFailure {
    #[error("it was not stored")]
    NotStored,
    #[error("{0} is missing")]
    Missing(Key),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl LoadError {
    /// Whether it was stored, and nobody can read it.
    pub fn is_damage(&self) -> bool {
        matches!(
            self.cause,
            LoadFailure::Missing(_) | LoadFailure::Unreadable(Unreadable::Damaged)
        )
    }
}

impl Chunks<'_> {
    /// Takes the place of a chunk that a killed process left under this number.
    pub async fn write(&self, number: u32, bytes: &[u8]) -> Result<(), StoreError> {
        let (api, key) = (apis::secrets(), self.owner.chunk_key(number));
        let mut body = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": key.name(),
                "labels": {marks::HISTORY_OF: self.owner.id},
                "resourceVersion": Cluster::IF_ABSENT,
            },
            "type": TYPE,
            "data": {DATA_KEY: secret::encode(bytes)},
        });
        let failure = |error: ApiError| match error.is_rbac_denial() {
            true => StoreError::Denied(error),
            false => StoreError::Api(error),
        };
        let cluster = self.cluster;
        match cluster.apply(&api, &key, &body).await {
            Err(error) if error.is_conflict() => {}
            written => return written.map(drop).map_err(failure),
        }
        let left = self.get(number).await.map_err(failure)?;
        let mut left = left.ok_or_else(|| StoreError::NameInUse(key.clone()))?;
        body["metadata"]["resourceVersion"] = left["metadata"]["resourceVersion"].take();
        let written = cluster.apply(&api, &key, &body).await;
        written.map(drop).map_err(failure)
    }

    /// A revision's bundle, for a retry or for its delete hooks.
    pub async fn load(&self, entry: &HistoryEntry) -> Result<DesiredBundle, LoadError> {
        self.read(entry).await.map_err(|cause| LoadError {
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

    async fn read(&self, entry: &HistoryEntry) -> Result<DesiredBundle, LoadFailure> {
        if !entry.is_stored() {
            return Err(LoadFailure::NotStored);
        }
        let mut bytes = Vec::new();
        for &number in &entry.chunks {
            let chunk = self.get(number).await?;
            let chunk = chunk.ok_or_else(|| LoadFailure::Missing(self.owner.chunk_key(number)))?;
            let data = chunk["data"][DATA_KEY].as_str().and_then(secret::decode);
            bytes.extend(data.ok_or(Unreadable::Damaged)?);
        }
        Ok(archive::unpack(&bytes, &entry.hash)?)
    }

    pub async fn delete(&self, number: u32) -> Result<(), ApiError> {
        let api = apis::secrets();
        if let Some(chunk) = self.get(number).await? {
            let live = Live::new(&api.kind, &chunk);
            self.cluster
                .delete(&api, &live, Propagation::Background)
                .await?;
        }
        Ok(())
    }

    /// Every chunk of the set, or those of `known` if Secrets may not be listed.
    pub async fn all(&self, known: &BTreeSet<u32>) -> Result<Vec<Live>, ApiError> {
        let api = apis::secrets();
        let query = Query::all(&api, Some(&self.owner.namespace), Detail::Metadata)
            .labelled(format!("{}={}", marks::HISTORY_OF, self.owner.id));
        let mut found = match self.cluster.list(&query).await {
            Err(error) if error.is_rbac_denial() => Vec::new(),
            listed => {
                return Ok(listed?
                    .into_iter()
                    .filter(|live| self.is_named(live))
                    .collect());
            }
        };
        for &number in known {
            let chunk = self.get(number).await?;
            found.extend(chunk.map(|chunk| Live::new(&api.kind, &chunk)));
        }
        Ok(found)
    }

    /// A copy under another name has the label too, and is not ours to delete.
    fn is_named(&self, live: &Live) -> bool {
        let number = live
            .key
            .name()
            .rsplit('.')
            .next()
            .and_then(|it| it.parse().ok());
        number.is_some_and(|number| self.owner.chunk_key(number) == live.key)
    }

    /// `None` also if a Secret has the name but is not a chunk of this set.
    async fn get(&self, number: u32) -> Result<Option<Value>, ApiError> {
        let found = self
            .cluster
            .get(&apis::secrets(), &self.owner.chunk_key(number))
            .await?;
        Ok(found.filter(|chunk| chunk["metadata"]["labels"][marks::HISTORY_OF] == self.owner.id))
    }
}
