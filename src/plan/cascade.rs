//! Works out what else the garbage collector takes when a group of objects is deleted.

use std::collections::{HashMap, HashSet};

use crate::object::{Live, OwnerReference};

/// The ownership graph around some deletes.
#[derive(Default)]
pub struct Cascade {
    /// The owners of each object that was read, by UID.
    owners: HashMap<Box<str>, Box<[OwnerReference]>>,
    /// What we have deleted, and owners that turned out to be gone.
    doomed: HashSet<Box<str>>,
}

/// Longer than any real chain; it also ends a cycle.
const DEPTH: usize = 16;

impl Cascade {
    pub fn add(&mut self, live: &Live) {
        self.owners.insert(live.uid.clone(), live.owners.clone());
    }

    pub fn doom(&mut self, uid: &str) {
        self.doomed.insert(uid.into());
    }

    pub fn is_doomed(&self, uid: &str) -> bool {
        self.doomed.contains(uid)
    }

    /// Whether the object is doomed itself, or all its owners go.
    pub fn goes(&self, uid: &str) -> bool {
        self.goes_within(uid, DEPTH)
    }

    fn goes_within(&self, uid: &str, depth: usize) -> bool {
        let owners = self.owners.get(uid).map_or(&[][..], |owners| owners);
        self.doomed.contains(uid)
            || depth > 0
                && !owners.is_empty()
                && owners
                    .iter()
                    .all(|owner| self.goes_within(&owner.uid, depth - 1))
    }

    pub fn ancestors<'a>(&'a self, uid: &'a str) -> HashSet<&'a str> {
        let mut found = HashSet::new();
        let mut next = vec![uid];
        while let Some(uid) = next.pop() {
            let owners = self
                .owners
                .get(uid)
                .into_iter()
                .flatten()
                .map(|owner| &*owner.uid);
            next.extend(owners.filter(|owner| found.insert(*owner)));
        }
        found
    }

    /// The first of `contents` that would be lost with the Namespace or CRD that holds them.
    pub fn casualty<'a>(&self, contents: &'a [Live]) -> Option<&'a Live> {
        let service_stays = |name: &str| {
            contents.iter().any(|other| {
                other.key.kind_str() == "Service"
                    && other.key.name() == name
                    && !self.goes(&other.uid)
            })
        };
        contents
            .iter()
            .find(|live| match (live.key.kind_str(), live.key.name()) {
                ("PersistentVolumeClaim", _) => true,
                _ if live.terminating || live.key.is_cluster_made() || self.goes(&live.uid) => {
                    false
                }
                ("Event" | "Event.events.k8s.io", _) => false,
                // A Service's Endpoints have no owner reference; they carry its labels.
                ("Endpoints", name) if live.part_of.is_some() && live.owner_mark.is_none() => {
                    service_stays(name)
                }
                _ => true,
            })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn live(kind: &str, name: &str, owners: &[&str]) -> Live {
        let owners: Vec<_> = owners.iter().map(|uid| json!({"uid": uid})).collect();
        Live::new(
            &kind.into(),
            &json!({"metadata": {"name": name, "uid": name, "ownerReferences": owners}}),
        )
    }

    fn casualty(contents: &[Live]) -> Option<String> {
        let mut cascade = Cascade::default();
        contents.iter().for_each(|live| cascade.add(live));
        cascade.doom("ours");
        cascade.casualty(contents).map(|live| live.key.to_string())
    }

    #[test]
    fn children_of_what_we_delete_are_no_loss() {
        let contents = [
            live("ReplicaSet.apps", "rs", &["ours"]),
            live("Pod", "pod", &["rs"]),
            live("ServiceAccount", "default", &[]),
        ];
        assert_eq!(casualty(&contents), None);
    }

    #[test]
    fn a_claim_a_shared_child_and_a_cycle_are_losses() {
        assert!(casualty(&[live("PersistentVolumeClaim", "data", &["ours"])]).is_some());
        assert!(casualty(&[live("Secret", "shared", &["ours", "theirs"])]).is_some());
        assert!(casualty(&[live("Secret", "a", &["b"]), live("Secret", "b", &["a"])]).is_some());
    }
}
