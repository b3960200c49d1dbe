//! SyncStatus: how one hub object is doing on every member.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::definition::api_of;
use crate::{
    cluster::is_too_deep,
    object::{Api, Digest, Key, Kind, Live},
};

const STATUS_BYTES: usize = 4096;
const MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[expect(clippy::duplicated_attributes, reason = "columns share a type")]
#[kube(
    group = "syncpod.dev",
    version = "v1alpha1",
    kind = "SyncStatus",
    root = "StoredSyncStatus",
    namespaced,
    no_spec,
    doc = "How one object of the hub is doing on each member.",
    printcolumn(name = "Kind", type_ = "string", json_path = ".source.kind"),
    printcolumn(name = "Source", type_ = "string", json_path = ".source.name"),
    printcolumn(name = "Selected", type_ = "integer", json_path = ".summary.selected"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".summary.ready"),
    printcolumn(name = "Stale", type_ = "string", json_path = ".summary.stale"),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
pub struct SyncStatus {
    /// The object, which is in the same Namespace.
    pub source: SourceRef,
    /// By the name of the SyncTarget. Each link writes only its own entry.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub members: BTreeMap<String, MemberEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SourceRef {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberEntry {
    pub state: MemberState,
    /// The copy's Namespace on the member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The generation of the hub object that the copy was last made from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_generation: Option<i64>,
    /// Stands for all that the copy was last made from, also for kinds without a generation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_version: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The copy's own status, up to 4 KiB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub status: Option<Map<String, Value>>,
    /// Whether fields were left out of `status`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub status_truncated: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum MemberState {
    #[default]
    Pending,
    Progressing,
    Ready,
    Missing,
    Conflict,
    Denied,
    Failed,
    Deleting,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// The members that should have a copy.
    pub selected: u32,
    /// Those on which it is ready, stale members aside.
    pub ready: u32,
    /// Members that are down, so that their entries may be out of date.
    #[serde(default)]
    pub stale: Vec<String>,
    /// Members whose copy is ready, but was made from an earlier spec. They do not count as ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outdated: Vec<String>,
}

fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "x-kubernetes-map-type": "atomic"})
}

pub fn statuses() -> Arc<Api> {
    Arc::new(Api {
        namespaced: true,
        ..api_of::<StoredSyncStatus>()
    })
}

impl SyncStatus {
    pub fn read(live: &Live) -> Option<Self> {
        serde_json::from_str(live.json.as_deref()?).ok()
    }

    /// Such as `deployment.apps-web`. If that is not a valid name, a hash replaces the source's name.
    pub fn key_for(source: &Key) -> Key {
        let plain = format!("{}-{}", source.kind_str().to_lowercase(), source.name());
        let is_allowed =
            |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
        let name = match plain.len() <= 253 && plain.chars().all(is_allowed) {
            true => plain,
            false => format!(
                "{}-{:.32}",
                source.kind().name().to_lowercase(),
                Digest::of_bytes(source.as_str())
            ),
        };
        Key::new(&statuses().kind, source.namespace(), &name)
    }

    pub fn source_key(&self, own_key: &Key) -> Key {
        Key::new(
            &Kind::of(&self.source.api_version, &self.source.kind),
            own_key.namespace(),
            &self.source.name,
        )
    }
}

impl SourceRef {
    pub fn to(source: &Live) -> Self {
        Self {
            api_version: source.value()["apiVersion"]
                .as_str()
                .unwrap_or_default()
                .into(),
            kind: source.key.kind().name().into(),
            name: source.key.name().into(),
            uid: source.uid.to_string(),
        }
    }

    pub fn owner_reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            name: self.name.clone(),
            uid: self.uid.clone(),
            ..OwnerReference::default()
        }
    }
}

impl MemberState {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Conflict | Self::Denied | Self::Failed)
    }

    pub fn because(self, message: &str) -> MemberEntry {
        MemberEntry {
            state: self,
            message: message[..message.floor_char_boundary(MESSAGE_BYTES)].into(),
            ..MemberEntry::default()
        }
    }
}

impl MemberEntry {
    /// Stores the copy's status, dropping its largest fields until the rest fits in 4 KiB.
    pub fn set_status(&mut self, status: &Value) {
        let Some(fields) = status.as_object().filter(|fields| !fields.is_empty()) else {
            return;
        };
        let size = |value: &Value| {
            if is_too_deep(value) {
                STATUS_BYTES
            } else {
                value.to_string().len()
            }
        };
        let sizes = fields
            .iter()
            .map(|(name, value)| (name.len() + size(value) + 4, name));
        let (mut kept, mut total) = (fields.clone(), 1);
        for (size, name) in sizes.sorted() {
            total += size;
            if total > STATUS_BYTES {
                kept.remove(name);
                self.status_truncated = true;
            }
        }
        self.status = Some(kept);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_large_status_loses_its_largest_fields_and_says_so() {
        let mut member = MemberState::Ready.because("");
        member.set_status(&json!({"phase": "Up", "log": "x".repeat(5000)}));
        assert_eq!(
            (json!(member.status), member.status_truncated),
            (json!({"phase": "Up"}), true)
        );
    }

    /// Stored objects have these names.
    #[test]
    fn names_are_frozen() {
        let name = |key: &str| {
            SyncStatus::key_for(&Key::parse(key).unwrap())
                .name()
                .to_owned()
        };
        assert_eq!(name("Deployment.apps/ns/web"), "deployment.apps-web");
        assert_eq!(
            name("Secret/ns/a:b"),
            format!("secret-{:.32}", Digest::of_bytes("Secret/ns/a:b"))
        );
    }
}
