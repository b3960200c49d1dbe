//! The set's record: an ApplySet parent that says where objects of the set may be.
//!
//! It is widened before a write and narrowed only after a delete, so at every moment it covers
//! all that the set has made.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{owner::Owner, revision::Revision};
use crate::object::{Key, Kind, marks};

const FORMAT: u32 = 1;
const TOOL: &str = "syncpod";

const ID: &str = "applyset.kubernetes.io/id";
const TOOLING: &str = "applyset.kubernetes.io/tooling";
const KINDS: &str = "applyset.kubernetes.io/contains-group-kinds";
const NAMESPACES: &str = "applyset.kubernetes.io/additional-namespaces";
const FORMAT_KEY: &str = "syncpod.dev/format";
const APPLIED_HASH: &str = "syncpod.dev/applied-hash";
const SIZE_BEFORE: &str = "syncpod.dev/size-before";
const PAUSED: &str = "syncpod.dev/paused";
const JOBS: &str = "jobs";
const REVISION: &str = "revision";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub kinds: BTreeSet<Kind>,
    /// Besides the record's own.
    pub namespaces: BTreeSet<String>,
    pub applied_hash: Option<String>,
    /// The set's size when a mass deletion was first held. Without it, the objects of a wrong
    /// bundle would dilute the share of orphans and the next pass would delete them.
    pub size_before: Option<usize>,
    /// Jobs that their TTL will remove, so that they are not started again.
    pub jobs: BTreeMap<Key, JobRun>,
    /// Absent until the set has had a bundle with waves, dependencies or hooks.
    pub revision: Option<Revision>,
    /// Set by people; we never write it.
    pub paused: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRun {
    pub digest: String,
    /// Absent until we have seen the Job end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub succeeded: Option<bool>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The hash of the bundle in which it ran. It is kept only where a later bundle has to know.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<String>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum RecordError {
    #[error("{0} exists but is not a record of this set; choose another --name or --namespace")]
    NotARecord(Key),
    #[error("{key} is the record of {tooling}; choose another --name or --namespace")]
    OtherTool { key: Key, tooling: String },
    #[error(
        "{key} has format {format}, which is newer than this program's ({FORMAT}); upgrade sync"
    )]
    Newer { key: Key, format: String },
    #[error(
        "{key} is damaged: {field} cannot be read; delete the ConfigMap and it will be rebuilt"
    )]
    Damaged { key: Key, field: &'static str },
}

impl Record {
    pub fn read(owner: &Owner, object: &Value) -> Result<Self, RecordError> {
        let (key, metadata) = (owner.record_key(), &object["metadata"]);
        let annotation = |name: &str| metadata["annotations"][name].as_str();
        let list = |name| {
            annotation(name)
                .unwrap_or_default()
                .split(',')
                .map(str::trim)
                .filter(|item| !item.is_empty())
        };
        let damaged = |field| RecordError::Damaged {
            key: owner.record_key(),
            field,
        };

        match annotation(TOOLING) {
            Some(tooling) if tooling.split('/').next() != Some(TOOL) => {
                return Err(RecordError::OtherTool {
                    key,
                    tooling: tooling.into(),
                });
            }
            Some(_) if metadata["labels"][ID] == owner.id => {}
            _ => return Err(RecordError::NotARecord(key)),
        }
        match annotation(FORMAT_KEY).and_then(|format| format.parse::<u32>().ok()) {
            Some(..=FORMAT) => {}
            Some(format) => {
                return Err(RecordError::Newer {
                    key,
                    format: format.to_string(),
                });
            }
            None => return Err(damaged(FORMAT_KEY)),
        }
        Ok(Self {
            kinds: list(KINDS).map(Kind::from).collect(),
            namespaces: list(NAMESPACES).map(Into::into).collect(),
            applied_hash: annotation(APPLIED_HASH).map(Into::into),
            size_before: annotation(SIZE_BEFORE)
                .map(str::parse)
                .transpose()
                .map_err(|_| damaged(SIZE_BEFORE))?,
            jobs: serde_json::from_str(object["data"][JOBS].as_str().unwrap_or("{}"))
                .map_err(|_| damaged(JOBS))?,
            revision: serde_json::from_str(object["data"][REVISION].as_str().unwrap_or("null"))
                .map_err(|_| damaged(REVISION))?,
            paused: marks::Setting(&[PAUSED]).any_is(metadata, true),
        })
    }

    /// The body to apply.
    pub fn to_object(&self, owner: &Owner) -> Value {
        let mut annotations = json!({
            // The format's version, not the program's: an upgrade alone writes nothing.
            TOOLING: format!("{TOOL}/v{FORMAT}"),
            FORMAT_KEY: FORMAT.to_string(),
            KINDS: self.kinds.iter().map(Kind::as_str).collect::<Vec<_>>().join(","),
            NAMESPACES: self.namespaces.iter().map(String::as_str).collect::<Vec<_>>().join(","),
        });
        if let Some(hash) = &self.applied_hash {
            annotations[APPLIED_HASH] = hash.as_str().into();
        }
        if let Some(size) = self.size_before {
            annotations[SIZE_BEFORE] = size.to_string().into();
        }
        let mut object = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "name": owner.record_name(),
                "namespace": owner.namespace,
                "labels": {ID: owner.id},
                "annotations": annotations,
            },
        });
        if !self.jobs.is_empty() {
            object["data"][JOBS] = json!(self.jobs).to_string().into();
        }
        if let Some(revision) = &self.revision {
            object["data"][REVISION] = json!(revision).to_string().into();
        }
        object
    }

    pub fn covers(&self, owner: &Owner, key: &Key) -> bool {
        let covered =
            |namespace| namespace == owner.namespace || self.namespaces.contains(namespace);
        self.kinds.contains(&key.kind()) && key.namespace().is_none_or(covered)
    }

    pub fn cover(&mut self, owner: &Owner, key: &Key) {
        self.kinds.insert(key.kind());
        if let Some(namespace) = key
            .namespace()
            .filter(|name| *name != owner.namespace && !self.namespaces.contains(*name))
        {
            self.namespaces.insert(namespace.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every later release must read this.
    #[test]
    fn format_1_is_frozen() {
        let stored = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "name": "sync-web",
                "namespace": "ops",
                "labels": {"applyset.kubernetes.io/id": Owner::new("web", "ops").id},
                "annotations": {
                    "applyset.kubernetes.io/tooling": "syncpod/v1",
                    "applyset.kubernetes.io/contains-group-kinds": "Job.batch,Secret",
                    "applyset.kubernetes.io/additional-namespaces": "a,b",
                    "syncpod.dev/format": "1",
                    "syncpod.dev/applied-hash": "00ff",
                    "syncpod.dev/size-before": "12",
                },
            },
            "data": {"jobs": r#"{"Job.batch/a/migrate":{"digest":"ab","message":"BackoffLimitExceeded","succeeded":false}}"#},
        });
        let owner = Owner::new("web", "ops");
        let record = Record::read(&owner, &stored).unwrap();
        assert!(record.covers(&owner, &Key::parse("Secret/ops/x").unwrap()));
        assert!(!record.covers(&owner, &Key::parse("Secret/c/x").unwrap()));
        assert_eq!(record.to_object(&owner), stored);
    }
}
