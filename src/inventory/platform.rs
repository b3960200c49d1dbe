//! What the records of a platform hold beyond those of a single set.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::object::{Digest, Key};

/// In the platform's own record. A set is listed before anything of it is written, and until it is gone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PlatformRecord {
    pub source: String,
    pub source_ids: Vec<String>,
    pub sets: BTreeMap<String, ListedSet>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListedSet {
    /// The hash that the source gives it. `None` if it could not be loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The sets that it follows. One that is leaving stays here until it is gone.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub needs: BTreeSet<String>,
    /// The `needs` that only have to be applied, and not ready.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub needs_applied: BTreeSet<String>,
    /// Nothing of it is written or deleted, also when it leaves.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_suspended: bool,
    /// Whether its output, when it was last loaded, limited what other sets may do.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restricts_sets: bool,
    /// A copy of [`MemberRecord::declared_by`], since the set may have no record yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declared_by: Option<String>,
    pub objects: usize,
    /// Set once it has left the list: how large the platform was with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left: Option<PlatformSize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlatformSize {
    pub sets: usize,
    pub objects: usize,
}

/// In the record of one of its sets: what a writer has to know that lacks the set's entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MemberRecord {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<Key>,
    /// Whether its objects stay when it is removed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_objects: bool,
    /// Whether it has a source of its own, which has commits of its own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_own_source: bool,
    /// Whether objects that leave its bundle stay.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_orphans: bool,
    /// Whether any of its objects is deleted and created again when an immutable field changes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub recreates: bool,
    /// It is ready only if these are healthy too. They need not be its own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub health_checks: Vec<Key>,
    /// The set in whose output it is declared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declared_by: Option<String>,
}

/// From each set's name and hash, sorted by name. Frozen: clusters and pipelines store it.
pub fn platform_hash<'a>(sets: impl Iterator<Item = (&'a str, &'a str)>) -> Digest {
    Digest::of_bytes(String::from_iter(
        sets.map(|(name, hash)| format!("{name} {hash}\n")),
    ))
}

impl PlatformRecord {
    pub fn staying(&self) -> impl Iterator<Item = (&String, &ListedSet)> {
        self.sets.iter().filter(|(_, set)| set.left.is_none())
    }

    pub fn leaving(&self) -> impl Iterator<Item = (&String, &ListedSet)> {
        self.sets.iter().filter(|(_, set)| set.left.is_some())
    }

    /// The sets that follow this one.
    pub fn dependants<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a String> {
        let sets = self.sets.iter();
        sets.filter_map(move |(other, set)| set.needs.contains(name).then_some(other))
    }

    pub fn forget(&mut self, name: &str) {
        self.sets.remove(name);
        for set in self.sets.values_mut() {
            set.needs.remove(name);
            set.needs_applied.remove(name);
        }
    }

    pub fn size(&self) -> PlatformSize {
        PlatformSize {
            sets: self.sets.len(),
            objects: self.sets.values().map(|set| set.objects).sum(),
        }
    }
}
