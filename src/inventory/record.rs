//! The set's record: an ApplySet parent that says where objects of the set may be.
//!
//! It is widened before a write and narrowed only after a delete, so at every moment it covers
//! all that the set has made.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{History, MemberRecord, Owner, PlatformRecord, RecentDeletions, Revision};
use crate::object::{Key, Kind, json::entries, marks};

/// A record is written in the oldest format that can hold it. A release that does not know one of its
/// keys must refuse it, or it would forget Namespaces or sets. Format 2 adds [`MORE_NAMESPACES`], and
/// format 3 [`PLATFORM`] and [`MEMBER`].
const FORMAT: u32 = 3;
/// The room for the lists of kinds and Namespaces. The server allows 256 KiB of annotations, and people add some too.
const ANNOTATION_BYTES: usize = 248 * 1024;
/// The server's limit on a ConfigMap's data.
const DATA_BYTES: usize = 1024 * 1024;
const TOOL: &str = "syncpod";

const ID: &str = "applyset.kubernetes.io/id";
const TOOLING: &str = "applyset.kubernetes.io/tooling";
const KINDS: &str = "applyset.kubernetes.io/contains-group-kinds";
const NAMESPACES: &str = "applyset.kubernetes.io/additional-namespaces";
const FORMAT_KEY: &str = "syncpod.dev/format";
const APPLIED_HASH: &str = "syncpod.dev/applied-hash";
const READY_HASH: &str = "syncpod.dev/ready-hash";
const SIZE_BEFORE: &str = "syncpod.dev/size-before";
const UNINSTALLING: &str = "syncpod.dev/uninstalling";
const PAUSED: &str = "syncpod.dev/paused";
/// The Namespaces for which the annotation has no room.
const MORE_NAMESPACES: &str = "namespaces";
const JOBS: &str = "jobs";
const DELETIONS: &str = "deletions";
const REVISION: &str = "revision";
const HISTORY: &str = "history";
const SOURCE_ERROR: &str = "sourceError";
const PLATFORM: &str = "platform";
const MEMBER: &str = "member";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub kinds: BTreeSet<Kind>,
    /// Besides the record's own.
    pub namespaces: BTreeSet<String>,
    pub applied_hash: Option<String>,
    /// The last hash that was applied and seen ready.
    pub ready_hash: Option<String>,
    /// The set's size when a mass deletion was first held. Without it, the objects of a wrong
    /// bundle would dilute the share of orphans and the next pass would delete them.
    pub size_before: Option<usize>,
    /// Jobs that their TTL will remove, so that they are not started again.
    pub jobs: BTreeMap<Key, JobRun>,
    /// Absent until the set has had a bundle with waves, dependencies or hooks.
    pub revision: Option<Revision>,
    pub history: History,
    pub deletions: RecentDeletions,
    pub source_error: Option<SourceError>,
    pub platform: Option<PlatformRecord>,
    pub member: Option<MemberRecord>,
    /// Set before an uninstall deletes anything, so that other writers stop. The next sync clears it.
    pub is_uninstalling: bool,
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

impl JobRun {
    /// Whether it has failed, or nobody has seen the end of a run that its bundle waits for.
    pub fn is_unproven(&self) -> bool {
        self.succeeded
            .map_or(self.bundle.is_some(), |succeeded| !succeeded)
    }
}

/// Why the set's pod cannot use what its source has now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceError {
    pub message: String,
    /// How long the pod may take to notice that the source is mended.
    pub retry_seconds: u64,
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
    Newer { key: Key, format: u32 },
    #[error(
        "{key} is damaged: {field} cannot be read; delete the ConfigMap and it will be rebuilt"
    )]
    Damaged { key: Key, field: &'static str },
    #[error(
        "{key} has no room for {namespaces} Namespaces and {jobs} Jobs; split the bundle into several sets"
    )]
    Full {
        key: Key,
        namespaces: usize,
        jobs: usize,
    },
}

impl Record {
    /// Selects every record, and those of other tools' ApplySets.
    pub const SELECTOR: &str = ID;

    pub fn read(owner: &Owner, object: &Value) -> Result<Self, RecordError> {
        let (key, metadata) = (owner.record_key(), &object["metadata"]);
        let annotation = |name: &str| metadata["annotations"][name].as_str();
        let list = |name| marks::words(annotation(name).unwrap_or_default());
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
        let format = annotation(FORMAT_KEY).and_then(|format| format.parse::<u32>().ok());
        let more_namespaces = match format {
            Some(..2) => "",
            Some(2) => object["data"][MORE_NAMESPACES]
                .as_str()
                .ok_or_else(|| damaged(MORE_NAMESPACES))?,
            Some(FORMAT) => object["data"][MORE_NAMESPACES].as_str().unwrap_or_default(),
            Some(format) => return Err(RecordError::Newer { key, format }),
            None => return Err(damaged(FORMAT_KEY)),
        };
        let namespaces = list(NAMESPACES).chain(marks::words(more_namespaces));
        Ok(Self {
            kinds: list(KINDS).map(Kind::from).collect(),
            namespaces: namespaces.map(Into::into).collect(),
            applied_hash: annotation(APPLIED_HASH).map(Into::into),
            ready_hash: annotation(READY_HASH).map(Into::into),
            size_before: annotation(SIZE_BEFORE)
                .map(str::parse)
                .transpose()
                .map_err(|_| damaged(SIZE_BEFORE))?,
            jobs: data(object, JOBS).map_err(damaged)?,
            revision: data(object, REVISION).map_err(damaged)?,
            history: data(object, HISTORY).map_err(damaged)?,
            deletions: data(object, DELETIONS).map_err(damaged)?,
            source_error: data(object, SOURCE_ERROR).map_err(damaged)?,
            platform: data(object, PLATFORM).map_err(damaged)?,
            member: data(object, MEMBER).map_err(damaged)?,
            is_uninstalling: annotation(UNINSTALLING).is_some(),
            paused: marks::Setting(&[PAUSED]).any_is(metadata, true),
        })
    }

    /// The body to apply.
    pub fn to_object(&self, owner: &Owner) -> Result<Value, RecordError> {
        let kinds = Vec::from_iter(self.kinds.iter().map(Kind::as_str)).join(",");
        let namespaces = Vec::from_iter(self.namespaces.iter().map(String::as_str)).join(",");
        let (namespaces, more_namespaces) =
            cut(&namespaces, ANNOTATION_BYTES.saturating_sub(kinds.len()));
        let format = match more_namespaces {
            _ if self.platform.is_some() || self.member.is_some() => FORMAT,
            "" => 1,
            _ => 2,
        };
        let mut annotations = json!({
            // The format's version, not the program's: an upgrade alone writes nothing.
            TOOLING: format!("{TOOL}/v{format}"),
            FORMAT_KEY: format.to_string(),
            KINDS: kinds,
            NAMESPACES: namespaces,
        });
        let optional = [
            (APPLIED_HASH, self.applied_hash.clone()),
            (READY_HASH, self.ready_hash.clone()),
            (UNINSTALLING, self.is_uninstalling.then(|| "true".into())),
            (SIZE_BEFORE, self.size_before.map(|size| size.to_string())),
        ];
        for (name, text) in optional.into_iter().filter(|(_, text)| text.is_some()) {
            annotations[name] = text.into();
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
        if !more_namespaces.is_empty() {
            object["data"][MORE_NAMESPACES] = more_namespaces.into();
        }
        put_data(&mut object, JOBS, &self.jobs);
        put_data(&mut object, DELETIONS, &self.deletions);
        put_data(&mut object, REVISION, &self.revision);
        put_data(&mut object, SOURCE_ERROR, &self.source_error);
        put_data(&mut object, PLATFORM, &self.platform);
        put_data(&mut object, MEMBER, &self.member);
        if !self.history.revisions.is_empty() {
            put_data(&mut object, HISTORY, &self.history);
        }
        let texts = entries(&object["data"]).filter_map(|(_, text)| text.as_str());
        if texts.map(str::len).sum::<usize>() > DATA_BYTES {
            return Err(RecordError::Full {
                key: owner.record_key(),
                namespaces: self.namespaces.len(),
                jobs: self.jobs.len(),
            });
        }
        Ok(object)
    }

    pub fn covers(&self, owner: &Owner, key: &Key) -> bool {
        let covered =
            |namespace| namespace == owner.namespace || self.namespaces.contains(namespace);
        self.kinds.contains(&key.kind()) && key.namespace().is_none_or(covered)
    }

    pub fn cover(&mut self, owner: &Owner, key: &Key) {
        self.kinds.insert(key.kind());
        let elsewhere = key.namespace().filter(|name| *name != owner.namespace);
        self.namespaces.extend(elsewhere.map(Into::into));
    }
}

/// The JSON under a key of the ConfigMap's data. The error is that key.
fn data<T: Default + DeserializeOwned>(
    object: &Value,
    key: &'static str,
) -> Result<T, &'static str> {
    let text = object["data"][key].as_str();
    text.map_or(Ok(T::default()), |text| {
        serde_json::from_str(text).or(Err(key))
    })
}

/// Stores what [`data`] reads. The default is left out.
fn put_data<T: Default + PartialEq + Serialize>(object: &mut Value, key: &str, value: &T) {
    if *value != T::default() {
        object["data"][key] = json!(value).to_string().into();
    }
}

/// The items of a list that fit into `room` bytes, and the rest.
fn cut(list: &str, room: usize) -> (&str, &str) {
    if list.len() <= room {
        return (list, "");
    }
    match list[..list.floor_char_boundary(room + 1)].rfind(',') {
        Some(comma) => (&list[..comma], &list[comma + 1..]),
        None => ("", list),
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
        assert_eq!(record.to_object(&owner).unwrap(), stored);
    }

    fn with_long_namespaces(count: usize) -> Record {
        Record {
            kinds: ["Secret".into()].into(),
            namespaces: (0..count).map(|number| format!("{number:063}")).collect(),
            ..Record::default()
        }
    }

    /// 20,000 is a set of 10,000 Namespaces while all of them are renamed.
    #[test]
    fn namespaces_that_overflow_the_annotation_go_into_the_data() {
        let owner = Owner::new("web", "ops");
        for (count, format) in [
            (0, "1"),
            (3967, "1"),
            (3968, "2"),
            (10_000, "2"),
            (20_000, "2"),
        ] {
            let record = with_long_namespaces(count);
            let stored = record.to_object(&owner).unwrap();
            let annotations = &stored["metadata"]["annotations"];
            assert_eq!(annotations["syncpod.dev/format"], format, "{count}");
            assert_eq!(stored["data"]["namespaces"].is_string(), format == "2");
            assert!(annotations.to_string().len() < 250 * 1024, "{count}");
            assert!(Record::read(&owner, &stored).unwrap() == record, "{count}");
        }
        let full = with_long_namespaces(21_000).to_object(&owner);
        assert!(matches!(full, Err(RecordError::Full { .. })));
    }

    /// Every later release must read this.
    #[test]
    fn format_2_is_frozen_and_is_damaged_without_its_data() {
        let owner = Owner::new("web", "ops");
        let mut stored = json!({
            "metadata": {
                "labels": {"applyset.kubernetes.io/id": owner.id},
                "annotations": {
                    "applyset.kubernetes.io/tooling": "syncpod/v2",
                    "applyset.kubernetes.io/additional-namespaces": "a",
                    "syncpod.dev/format": "2",
                },
            },
            "data": {"namespaces": "b,c"},
        });
        let record = Record::read(&owner, &stored).unwrap();
        assert_eq!(Vec::from_iter(record.namespaces), ["a", "b", "c"]);

        stored["data"].take();
        let damaged = Record::read(&owner, &stored);
        assert!(matches!(damaged, Err(RecordError::Damaged { .. })));
    }

    fn in_format_3(owner: &Owner, data: Value) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "name": format!("sync-{}", owner.name),
                "namespace": "ops",
                "labels": {"applyset.kubernetes.io/id": owner.id},
                "annotations": {
                    "applyset.kubernetes.io/tooling": "syncpod/v3",
                    "applyset.kubernetes.io/contains-group-kinds": "",
                    "applyset.kubernetes.io/additional-namespaces": "",
                    "syncpod.dev/format": "3",
                },
            },
            "data": data,
        })
    }

    /// Every later release must read this.
    #[test]
    fn format_3_of_a_platform_is_frozen() {
        const PLATFORM: &str = concat!(
            r#"{"sets":{"db":{"hash":"00ff","left":{"objects":9,"sets":2},"objects":4},"#,
            r#""web":{"error":"a.yaml:1: bad","needs":["db"],"objects":5}},"#,
            r#""source":"main at 0a1b2c3","sourceIds":["0a1b2c3d"]}"#,
        );
        let owner = Owner::new("prod", "ops");
        let stored = in_format_3(&owner, json!({"platform": PLATFORM}));
        let record = Record::read(&owner, &stored).unwrap();
        assert_eq!(record.to_object(&owner).unwrap(), stored);

        let platform = record.platform.unwrap();
        assert_eq!(Vec::from_iter(platform.leaving().map(|it| it.0)), ["db"]);
        assert_eq!(Vec::from_iter(platform.dependants("db")), ["web"]);

        let cut_short = in_format_3(&owner, json!({"platform": &PLATFORM[..20]}));
        let damaged = Record::read(&owner, &cut_short);
        assert!(matches!(damaged, Err(RecordError::Damaged { .. })));
    }

    /// Every later release must read this.
    #[test]
    fn format_3_of_a_platforms_set_is_frozen() {
        const TENANT: &str = r#"{"hasOwnSource":true,"keepsObjects":true,"serviceAccount":"ServiceAccount/team/deployer"}"#;
        let owner = Owner::new("prod", "ops").member("web");
        assert_eq!(owner.id, Owner::new("prod.web", "ops").id);
        for (member, is_tenant) in [("{}", false), (TENANT, true)] {
            let stored = in_format_3(&owner, json!({"member": member}));
            let record = Record::read(&owner, &stored).unwrap();
            assert_eq!(record.to_object(&owner).unwrap(), stored);
            assert_eq!(record.member.unwrap().service_account.is_some(), is_tenant);
        }
    }
}
