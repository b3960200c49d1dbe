//! The Secrets of one set's history. A chunk is written before the record names it, and deleted
//! after the record has stopped naming it.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};

use super::{StoreError, archive::Unreadable};
use crate::{
    cluster::{ApiError, Cluster, Detail, Propagation, Query, retry_on_conflict},
    inventory::{History, Owner, Record},
    object::{Key, Live, apis, marks, secret},
};

/// Trouble with Secrets must not hold up the release of other kinds.
pub const CHUNK_TIMEOUT: Duration = Duration::from_secs(8);
const ATTEMPTS: u32 = 3;
const TYPE: &str = "syncpod.dev/revision";
const DATA_KEY: &str = "chunk";

pub struct Chunks<'a> {
    pub cluster: &'a Cluster,
    pub owner: &'a Owner,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum LoadFailure {
    #[error("it was not stored")]
    NotStored,
    #[error("{0} is missing")]
    Missing(Key),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl Chunks<'_> {
    pub async fn write(&self, number: u32, bytes: &[u8]) -> Result<(), StoreError> {
        self.write_at(&self.owner.chunk_key(number), bytes).await
    }

    /// Takes the place of a chunk that a killed process left under this key.
    pub(super) async fn write_at(&self, key: &Key, bytes: &[u8]) -> Result<(), StoreError> {
        let api = apis::secrets();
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
        let cluster = self.cluster_for(key);
        match cluster.apply(&api, key, &body).await {
            Err(error) if error.is_conflict() => {}
            written => return written.map(drop).map_err(failure),
        }
        // The transport repeats a request whose answer was lost, and the repeat meets our own write.
        let replaced = retry_on_conflict(ATTEMPTS, async || {
            let Some(mut left) = self.get(key).await? else {
                return Ok(false);
            };
            if left["data"] != body["data"] {
                body["metadata"]["resourceVersion"] = left["metadata"]["resourceVersion"].take();
                cluster.apply(&api, key, &body).await?;
            }
            Ok(true)
        });
        match replaced.await.map_err(failure)? {
            true => Ok(()),
            false => Err(StoreError::NameInUse(key.clone())),
        }
    }

    /// A Secret in the record's Namespace is written with the process's own rights, and a copy in another Namespace
    /// with the set's.
    pub fn cluster_for(&self, key: &Key) -> Cluster {
        match key.namespace() == Some(&self.owner.namespace) {
            true => self.cluster.as_self(),
            false => self.cluster.clone(),
        }
    }

    /// The bytes of these chunks, in their order.
    pub(super) async fn join(
        &self,
        keys: impl Iterator<Item = Key>,
    ) -> Result<Vec<u8>, LoadFailure> {
        let mut bytes = Vec::new();
        for key in keys {
            let chunk = self.get(&key).await?.ok_or(LoadFailure::Missing(key))?;
            let data = chunk["data"][DATA_KEY].as_str().and_then(secret::decode);
            bytes.extend(data.ok_or(Unreadable::Damaged)?);
        }
        Ok(bytes)
    }

    /// The Secrets that a history names, in all Namespaces.
    pub fn keys(&self, history: &History) -> BTreeSet<Key> {
        let chunks = history.chunks().into_iter();
        let copies = history.copies().into_iter();
        let copies = copies.map(|(namespace, number)| self.owner.copy_key(&namespace, number));
        let chunks = chunks.map(|number| self.owner.chunk_key(number));
        chunks.chain(copies).collect()
    }

    pub async fn delete(&self, key: &Key) -> Result<(), ApiError> {
        let api = apis::secrets();
        if let Some(chunk) = self.get(key).await? {
            let live = Live::new(&api.kind, &chunk);
            self.cluster_for(key)
                .delete(&api, &live, Propagation::Background)
                .await?;
        }
        Ok(())
    }

    /// Every chunk of the set. Where Secrets may not be listed, those that the record names.
    pub async fn all_of(&self, record: &Record) -> Result<Vec<Live>, ApiError> {
        if let Some(everywhere) = self.list(None).await? {
            return Ok(everywhere);
        }
        let (known, home) = (self.keys(&record.history), &*self.owner.namespace);
        let mut namespaces = BTreeSet::from_iter(known.iter().filter_map(Key::namespace));
        namespaces.extend(record.namespaces.iter().map(String::as_str).chain([home]));
        let mut found = Vec::new();
        for namespace in namespaces {
            if let Some(listed) = self.list(Some(namespace)).await? {
                found.extend(listed);
                continue;
            }
            for key in known
                .iter()
                .filter(|key| key.namespace() == Some(namespace))
            {
                let chunk = match self.get(key).await {
                    // Our Role goes with a Namespace that is deleted, and so do the copies.
                    Err(error) if error.is_rbac_denial() && namespace != home => None,
                    answer => answer?,
                };
                found.extend(chunk.map(|chunk| Live::new(&apis::secrets().kind, &chunk)));
            }
        }
        Ok(found)
    }

    /// `None` without the right.
    async fn list(&self, namespace: Option<&str>) -> Result<Option<Vec<Live>>, ApiError> {
        let selector = format!("{}={}", marks::HISTORY_OF, self.owner.id);
        let query = Query::all(&apis::secrets(), namespace, Detail::Metadata).labelled(selector);
        let cluster = match namespace {
            Some(namespace) if namespace == self.owner.namespace => self.cluster.as_self(),
            _ => self.cluster.clone(),
        };
        match cluster.list(&query).await {
            Err(error) if error.is_rbac_denial() => Ok(None),
            listed => {
                let ours = listed?.into_iter().filter(|live| self.is_named(&live.key));
                Ok(Some(ours.collect()))
            }
        }
    }

    /// A backup under another name has the label too, and is not ours to delete.
    fn is_named(&self, key: &Key) -> bool {
        let number = key.name().rsplit('.').next().and_then(|it| it.parse().ok());
        let Some((number, namespace)) = number.zip(key.namespace()) else {
            return false;
        };
        *key == self.owner.chunk_key(number) || *key == self.owner.copy_key(namespace, number)
    }

    /// `None` also if a Secret has the name but is not a chunk of this set.
    async fn get(&self, key: &Key) -> Result<Option<Value>, ApiError> {
        let found = self.cluster_for(key).get(&apis::secrets(), key).await?;
        Ok(found.filter(|chunk| chunk["metadata"]["labels"][marks::HISTORY_OF] == self.owner.id))
    }
}
