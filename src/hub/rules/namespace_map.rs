//! Which Namespace on the member stands for which on the hub.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use super::{LinkId, pod_security::Level};
use crate::{
    hub::api::NamespaceMapping,
    inventory::Owner,
    object::{Digest, Key, Live},
};

/// The annotation on a member Namespace that names the hub, the target and the hub Namespace that it stands for.
pub const LOCATOR: &str = "syncpod.dev/locator";

/// Where a selected hub Namespace is on the member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemberNamespace {
    /// This link created it.
    Owned(String),
    /// The member's administrator marked it for this link. We never change or delete it.
    Lent(String),
    /// It does not exist yet, or is terminating.
    Pending(String),
    /// A Namespace of that name exists, but has neither our marks nor our locator.
    Foreign(String),
}

impl MemberNamespace {
    pub fn usable(&self) -> Option<&str> {
        match self {
            Self::Owned(name) | Self::Lent(name) => Some(name),
            Self::Pending(_) | Self::Foreign(_) => None,
        }
    }
}

pub struct NamespaceMap {
    link: LinkId,
    mapping: NamespaceMapping,
    /// The hub's Namespaces that are selected, by the name that each gets on the member.
    selected: BTreeMap<String, String>,
    member: HashMap<String, ObservedNamespace>,
    /// The hub name and the member name of each member Namespace that has this link's locator.
    located: BTreeSet<(String, String)>,
}

#[derive(PartialEq)]
struct ObservedNamespace {
    locates: Option<String>,
    ours: bool,
    terminating: bool,
    level: Level,
}

/// Whether any target may select this hub Namespace. `own` is the Namespace that sync itself uses.
/// Namespaces with this hub's locator are excluded: a hub that is its own member would otherwise
/// copy its copies without end.
pub fn may_be_sent(hub_id: &str, own: &str, namespace: &Value) -> bool {
    let metadata = &namespace["metadata"];
    let locator = metadata["annotations"][LOCATOR]
        .as_str()
        .and_then(|locator| locator.split_once('/'));
    !is_reserved(own, metadata["name"].as_str().unwrap_or_default())
        && locator.is_none_or(|(hub, _)| hub != hub_id)
}

fn is_reserved(own: &str, name: &str) -> bool {
    name == own || name.starts_with("kube-")
}

impl NamespaceMap {
    pub fn new(link: LinkId, mapping: NamespaceMapping) -> Self {
        Self {
            link,
            mapping,
            selected: BTreeMap::new(),
            member: HashMap::new(),
            located: BTreeSet::new(),
        }
    }

    /// Returns whether the selection changed.
    pub fn set_selected(&mut self, hub_name: &str, selected: bool) -> bool {
        let name = self.name_for(hub_name);
        match selected {
            true => self.selected.insert(name, hub_name.into()).is_none(),
            false => self.selected.remove(&name).is_some(),
        }
    }

    /// Records a member Namespace, or its deletion. Returns the hub Namespaces whose mapping may have changed.
    pub fn set_member(&mut self, owner: &Owner, key: &Key, live: Option<&Live>) -> Vec<String> {
        let name = key.name();
        let new = live
            .filter(|_| !is_reserved(&owner.namespace, name))
            .map(|live| {
                let object = live.value();
                let located = object["metadata"]["annotations"][LOCATOR]
                    .as_str()
                    .and_then(|locator| self.link.hub_namespace(locator));
                let locates = located.filter(|hub_name| {
                    self.mapping == NamespaceMapping::Hashed || *hub_name == name
                });
                ObservedNamespace {
                    locates: locates.map(Into::into),
                    ours: owner.owns(live),
                    terminating: live.terminating,
                    level: Level::of(&object),
                }
            });
        if self.member.get(name) == new.as_ref() {
            return Vec::new();
        }
        let mut affected: Vec<_> = self.selected.get(name).cloned().into_iter().collect();
        if let Some(hub_name) = self.member.remove(name).and_then(|old| old.locates) {
            self.located.remove(&(hub_name.clone(), name.into()));
            affected.push(hub_name);
        }
        if let Some(new) = new {
            if let Some(hub_name) = &new.locates {
                self.located.insert((hub_name.clone(), name.into()));
                affected.push(hub_name.clone());
            }
            self.member.insert(name.into(), new);
        }
        affected
    }

    pub fn level(&self, member_name: &str) -> Option<Level> {
        self.member.get(member_name).map(|found| found.level)
    }

    pub fn selected(&self) -> impl Iterator<Item = &String> {
        self.selected.values()
    }

    /// The member's name for each hub Namespace that is selected, or may still have copies.
    pub fn names(&self) -> BTreeMap<String, String> {
        let located = self.located.iter().map(|(hub_name, _)| hub_name);
        located
            .chain(self.selected())
            .map(|name| (name.clone(), self.member_name_or_expected(name)))
            .collect()
    }

    /// `None` unless the hub Namespace is selected.
    pub fn member_namespace(&self, hub_name: &str) -> Option<MemberNamespace> {
        self.selected.get(&self.name_for(hub_name))?;
        let name = self.member_name_or_expected(hub_name);
        Some(match self.member.get(&name) {
            None => MemberNamespace::Pending(name),
            Some(found) if found.terminating => MemberNamespace::Pending(name),
            Some(found) if found.ours => MemberNamespace::Owned(name),
            Some(found) if found.locates.as_deref() == Some(hub_name) => {
                MemberNamespace::Lent(name)
            }
            Some(_) => MemberNamespace::Foreign(name),
        })
    }

    /// Where copies from this hub Namespace are, whether or not it is still selected.
    pub fn member_name(&self, hub_name: &str) -> Option<&str> {
        let from_first = self.located.range((hub_name.to_owned(), String::new())..);
        let mut names = from_first.map_while(|(of, name)| (of == hub_name).then_some(&**name));
        let is_ours = |name: &&str| self.member.get(*name).is_some_and(|found| found.ours);
        names.clone().find(is_ours).or(names.next())
    }

    pub fn member_name_or_expected(&self, hub_name: &str) -> String {
        self.member_name(hub_name)
            .map_or_else(|| self.name_for(hub_name), Into::into)
    }

    pub fn hub_name(&self, member_name: &str) -> Option<&str> {
        let found = self.member.get(member_name);
        // If someone edits the locator on a Namespace that we own, that is drift to repair. The
        // Namespace stays mapped by its name.
        let expected = self
            .selected
            .get(member_name)
            .filter(|_| found.is_none_or(|found| found.ours));
        expected
            .or(found.and_then(|found| found.locates.as_ref()))
            .map(String::as_str)
    }

    /// This must never change, because members have Namespaces with these names.
    fn name_for(&self, hub_name: &str) -> String {
        match self.mapping {
            NamespaceMapping::Same => hub_name.into(),
            NamespaceMapping::Hashed => {
                let readable = hub_name[..hub_name.floor_char_boundary(50)].trim_end_matches('-');
                // A hub Namespace called `kube` must not give a name that Kubernetes reserves.
                let readable = if readable == "kube" {
                    "kube0"
                } else {
                    readable
                };
                format!(
                    "{readable}-{:.12}",
                    Digest::of_bytes(self.link.locator(hub_name))
                )
            }
        }
    }

    pub fn conflict(&self, hub_name: &str, member_name: &str) -> String {
        format!(
            "the member's Namespace {member_name} is not ours; to lend it, its administrator annotates it {LOCATOR}={}",
            self.link.locator(hub_name)
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::Detail;

    fn place(mapping: NamespaceMapping, name: &str, locator: &str) -> Option<MemberNamespace> {
        let link = LinkId {
            hub: "hub".into(),
            target: "east".into(),
        };
        let owner = link.copies("sync-system");
        let mut namespace_map = NamespaceMap::new(link, mapping);
        let object = json!({"metadata": {"name": name, "annotations": {LOCATOR: locator}}});
        let live = Detail::Whole.summarize(&crate::object::identity::apis::namespaces(), object);
        namespace_map.set_selected("shop", true);
        namespace_map.set_member(&owner, &live.key, Some(&live));
        namespace_map.member_namespace("shop")
    }

    #[test]
    fn hashed_names_are_frozen() {
        let name = format!("shop-{:.12}", Digest::of_bytes("hub/east/shop"));
        assert_eq!(
            place(NamespaceMapping::Hashed, "other", ""),
            Some(MemberNamespace::Pending(name))
        );
    }

    #[test]
    fn the_locator_comes_before_the_name() {
        assert_eq!(
            place(NamespaceMapping::Hashed, "moved", "hub/east/shop"),
            Some(MemberNamespace::Lent("moved".into()))
        );
        assert_eq!(
            place(NamespaceMapping::Same, "shop", "hub/east/shop"),
            Some(MemberNamespace::Lent("shop".into()))
        );
        assert_eq!(
            place(NamespaceMapping::Same, "shop", "other-hub/east/shop"),
            Some(MemberNamespace::Foreign("shop".into()))
        );
    }
}
