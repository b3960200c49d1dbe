//! Works out what else the garbage collector takes when a group of objects is deleted.

use std::collections::{HashMap, HashSet};

use crate::{
    inventory::Owner,
    object::{Live, NamespaceDefault, OwnerReference},
};

/// The ownership graph around some deletes.
#[derive(Default)]
pub struct Cascade {
    /// The owners of each object that was read, by UID.
    owners: HashMap<Box<str>, Box<[OwnerReference]>>,
    /// What we have deleted, and owners that turned out to be gone.
    deleted: HashSet<Box<str>>,
}

/// Longer than any real chain; it also ends a cycle.
const DEPTH: usize = 16;

impl Cascade {
    pub fn add(&mut self, live: &Live) {
        self.owners.insert(live.uid.clone(), live.owners.clone());
    }

    pub fn mark_deleted(&mut self, uid: &str) {
        self.deleted.insert(uid.into());
    }

    pub fn is_marked_deleted(&self, uid: &str) -> bool {
        self.deleted.contains(uid)
    }

    /// Whether the object is deleted itself, or garbage collection will take it with its owners.
    pub fn is_collected(&self, uid: &str) -> bool {
        self.is_collected_within(uid, DEPTH)
    }

    fn is_collected_within(&self, uid: &str, depth: usize) -> bool {
        let owners = self.owners.get(uid).map_or(&[][..], |owners| owners);
        let loses_all_owners = || {
            depth > 0
                && !owners.is_empty()
                && owners
                    .iter()
                    .all(|owner| self.is_collected_within(&owner.uid, depth - 1))
        };
        self.deleted.contains(uid) || loses_all_owners()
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
    pub fn first_loss<'a>(&self, contents: &'a [Live]) -> Option<&'a Live> {
        let service_stays = |name: &str| {
            contents.iter().any(|other| {
                other.key.kind_str() == "Service"
                    && other.key.name() == name
                    && !self.is_collected(&other.uid)
            })
        };
        let is_openshift = contents
            .iter()
            .any(|live| live.namespace_default == Some(NamespaceDefault::OfOpenShift));
        contents
            .iter()
            .find(|live| match (live.key.kind_str(), live.key.name()) {
                ("PersistentVolumeClaim", _) if !live.allows_delete => true,
                _ if live.terminating
                    || live.key.is_cluster_made()
                    || Owner::is_copy(live)
                    || is_unclaimed_default(live, is_openshift)
                    || self.is_collected(&live.uid) =>
                {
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

/// Whether the cluster puts the object into every Namespace, and nobody has protected it or taken it over since.
fn is_unclaimed_default(live: &Live, is_openshift: bool) -> bool {
    let is_claimed = live.protected || live.tool.is_some() || live.part_of.is_some();
    match live.namespace_default.filter(|_| !is_claimed) {
        Some(NamespaceDefault::OnlyOnOpenShift) => is_openshift,
        default => default.is_some(),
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

    fn first_loss(contents: &[Live]) -> Option<String> {
        let mut cascade = Cascade::default();
        contents.iter().for_each(|live| cascade.add(live));
        cascade.mark_deleted("ours");
        cascade
            .first_loss(contents)
            .map(|live| live.key.to_string())
    }

    #[test]
    fn children_of_what_we_delete_are_no_loss() {
        let contents = [
            live("ReplicaSet.apps", "rs", &["ours"]),
            live("Pod", "pod", &["rs"]),
            live("ServiceAccount", "default", &[]),
        ];
        assert_eq!(first_loss(&contents), None);
    }

    #[test]
    fn a_builder_account_is_no_loss_only_on_openshift_and_while_unclaimed() {
        let builder = live("ServiceAccount", "builder", &[]);
        let sign = || live("ConfigMap", "openshift-service-ca.crt", &[]);
        let claimed = Live {
            part_of: Some("another set".into()),
            ..builder.clone()
        };
        assert_eq!(first_loss(&[builder.clone(), sign()]), None);
        assert!(first_loss(&[builder]).is_some());
        assert!(first_loss(&[claimed, sign()]).is_some());
    }

    #[test]
    fn a_claim_a_shared_child_and_a_cycle_are_losses() {
        assert!(first_loss(&[live("PersistentVolumeClaim", "data", &["ours"])]).is_some());
        assert!(first_loss(&[live("Secret", "shared", &["ours", "theirs"])]).is_some());
        assert!(first_loss(&[live("Secret", "a", &["b"]), live("Secret", "b", &["a"])]).is_some());
    }
}
