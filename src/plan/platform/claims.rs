//! Which set wants which object. With that, an object that moves between two sets changes its owner
//! in place, whichever of them goes first.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::contents::SetOutline;
use crate::{
    inventory::{Claim, MemberRecord, Owner},
    object::{Key, Kind, Live, Object, controller_fields::CRD, known_scope, share},
    plan::{Hold, Reason, State, desired::placement::Definition, prune::PruneAction},
};

#[derive(Clone, Default)]
pub struct Claims {
    /// By the key that the object has on the cluster, as far as that can be told without one.
    wanted: BTreeMap<Key, Vec<Want>>,
    /// The sets with objects in each Namespace.
    users: BTreeMap<String, BTreeSet<Arc<str>>>,
    definitions: BTreeMap<Kind, Definition>,
    /// The sets whose bundles could not be loaded.
    unknown: BTreeSet<Arc<str>>,
    /// The ServiceAccount of each tenant's set.
    tenants: BTreeMap<Arc<str>, Key>,
    /// By set, its default Namespace if no set has a manifest for it.
    undeclared: BTreeMap<Arc<str>, String>,
    /// The objects that are read instead of applied.
    spared: BTreeSet<Key>,
}

#[derive(Clone)]
struct Want {
    set: Arc<str>,
    object: Arc<Object>,
}

/// What a set does about an object of its bundle that another set owns.
#[derive(Debug, PartialEq, Eq)]
pub enum Transfer {
    /// Nothing has moved: it is a conflict, or the object is shared.
    None,
    Take,
    /// It has moved to this set, and the bundle is from before that.
    Leave(Arc<str>),
}

#[derive(Debug, thiserror::Error)]
#[error("{key} is in the set {}, and at {} also in the set {}; {}", .second.0, .first.1, .first.0, advice(key))]
pub struct InTwoSets {
    pub key: Key,
    /// Each set's name, and where it has the object.
    pub first: (Arc<str>, String),
    pub second: (Arc<str>, String),
}

fn advice(key: &Key) -> &'static str {
    match key.kind_str() {
        CRD => "make the two equal, or keep it in one",
        _ => "keep it in one",
    }
}

impl Claims {
    /// `home` is the platform's Namespace.
    pub fn new(sets: &[SetOutline], home: &str) -> Self {
        let mut claims = Self::default();
        // Where two define a kind, a tenant's word does not count.
        let (tenants, others): (Vec<&SetOutline>, _) =
            sets.iter().partition(|set| set.account.is_some());
        for contents in others.iter().chain(&tenants).filter_map(|set| set.contents) {
            for (kind, definition) in contents.providers.definitions() {
                let known = claims.definitions.entry(kind.clone());
                known.or_insert_with(|| definition.clone());
            }
        }
        for set in sets {
            let name = Arc::<str>::from(set.name);
            let account = set.account.map(|it| (name.clone(), it.clone()));
            claims.tenants.extend(account);
            match set.contents {
                Some(contents) => claims.add(&name, &contents.objects, home),
                None => _ = claims.unknown.insert(name),
            }
        }
        for (set, contents) in others.iter().filter_map(|it| Some((it.name, it.contents?))) {
            let namespace = &contents.namespace;
            let is_used = claims
                .users
                .get(namespace)
                .is_some_and(|it| it.contains(set));
            if is_used
                && contents.creates_namespace
                && !claims.wanted.contains_key(&namespace_key(namespace))
            {
                claims.undeclared.insert(set.into(), namespace.clone());
            }
        }
        claims
    }

    /// A set may have applied these before they became sets. Their tool would answer a delete by deleting all that they declare.
    pub fn sparing<'a>(mut self, keys: impl Iterator<Item = &'a Key>, home: &str) -> Self {
        self.spared = keys.map(|it| self.place(it, home)).collect();
        self
    }

    /// Adds the account of a set that has left the list. A set with the same account inherits all that it wants.
    pub fn for_leaving(self: &Arc<Self>, set: &str, member: &MemberRecord) -> Arc<Self> {
        let mut claims = self.clone();
        if let Some(account) = member.service_account.clone() {
            Arc::make_mut(&mut claims)
                .tenants
                .insert(set.into(), account);
        }
        claims
    }

    fn add(&mut self, set: &Arc<str>, objects: &[Arc<Object>], home: &str) {
        for object in objects {
            let key = self.place(&object.key, home);
            if let Some(namespace) = key.namespace() {
                match self.users.get_mut(namespace) {
                    Some(users) => _ = users.insert(set.clone()),
                    None => _ = self.users.insert(namespace.into(), [set.clone()].into()),
                }
            }
            let wants = self.wanted.entry(key);
            wants.or_insert_with(|| Vec::with_capacity(1)).push(Want {
                set: set.clone(),
                object: object.clone(),
            });
        }
    }

    /// A kind of unknown scope is taken to be namespaced.
    pub fn place(&self, written: &Key, home: &str) -> Key {
        let key = written.as_stored();
        let defined = || Some(self.definitions.get(&key.kind())?.namespaced);
        match known_scope(&key.kind()).or_else(defined) {
            Some(false) => key.in_namespace(None),
            _ => key.in_namespace(key.namespace().or(Some(home))),
        }
    }

    /// `key` is one on the cluster, whose kind may have turned out to have no Namespace.
    fn wants(&self, key: &Key) -> impl Iterator<Item = &Want> {
        let key = key.as_stored();
        let is_misplaced = key.namespace().is_none() && known_scope(&key.kind()).is_none();
        let range = match is_misplaced {
            true => self.wanted.range(Key::span(&key.kind(), None)),
            false => self.wanted.range(key.clone()..=key.clone()),
        };
        let named = range.filter(move |(other, _)| other.name() == key.name());
        named.flat_map(|(_, wants)| wants)
    }

    /// The sets that want this object, be it as a hook.
    pub fn wanted_by(&self, key: &Key) -> impl Iterator<Item = &Arc<str>> {
        self.wants(key).map(|want| &want.set)
    }

    /// The same, each with its manifest.
    pub fn manifests<'a>(
        &'a self,
        key: &Key,
    ) -> impl Iterator<Item = (&'a str, &'a Object)> + use<'a> {
        let wants = self.wanted.get(&key.as_stored()).into_iter().flatten();
        wants.map(|want| (&*want.set, &*want.object))
    }

    /// The first other set for whose sake an orphan stays.
    fn heir(&self, key: &Key, owner: &Owner) -> Option<&Want> {
        let own_account = self
            .tenants
            .get(owner.set_name())
            .filter(|_| owner.is_member());
        // A tenant could otherwise keep the rights that the platform takes from it, or strand any object.
        let counts = |want: &&Want| {
            let account = self.tenants.get(&want.set);
            let is_harmless = !governs_rights(key) && want.object.directives.hook.is_none();
            account.is_none() || account == own_account || is_harmless
        };
        let mut others = self.wants(key).filter(|want| !is_set(owner, &want.set));
        others.find(counts)
    }

    /// The set to which an orphan moves, unless that set has it as a hook.
    pub fn moves_to(&self, live: &Live, owner: &Owner) -> Option<&Arc<str>> {
        let heir = self.heir(&live.key, owner)?;
        let is_shared = owner.member(&heir.set).share_of(live).is_some() || !owner.owns(live);
        (heir.object.directives.hook.is_none() && !is_shared).then_some(&heir.set)
    }

    pub fn has_heir(&self, key: &Key, owner: &Owner) -> bool {
        self.heir(key, owner).is_some()
    }

    pub fn hook_heir(&self, key: &Key, owner: &Owner) -> Option<Owner> {
        let heir = self.heir(key, owner)?;
        let is_hook = heir.object.directives.hook.is_some();
        is_hook.then(|| owner.member(&heir.set))
    }

    /// What is left of the action for an orphan, given what the other sets want.
    pub fn restrict(
        &self,
        action: PruneAction,
        live: &Live,
        owner: &Owner,
        is_uninstall: bool,
    ) -> PruneAction {
        if !matches!(action, PruneAction::Delete | PruneAction::Disown) {
            return action;
        } else if let Some(set) = self.moves_to(live, owner) {
            return PruneAction::Stay(State::Skipped.because(Reason::MovesTo(set.clone())));
        } else if action == PruneAction::Disown
            || self.has_heir(&live.key, owner)
            || self.spared.contains(&live.key)
        {
            return PruneAction::Disown;
        }
        if let Some(set) = self.may_want(&live.key, owner) {
            return Hold::MayMove(set.clone()).into();
        }
        match self.user_of(&live.key, owner) {
            Some(_) if is_uninstall => PruneAction::Disown,
            Some(set) => Hold::NeededBy(set.clone()).into(),
            None => action,
        }
    }

    /// A set whose bundle is unknown. A tenant's counts only in its own Namespace, or any tenant
    /// could stop all pruning.
    pub fn may_want(&self, key: &Key, owner: &Owner) -> Option<&Arc<str>> {
        let is_within = |account: &Key| {
            let home = account.namespace().unwrap_or_default();
            (key.namespace() == Some(home) && !governs_rights(key))
                || key.as_stored() == namespace_key(home)
        };
        let mut others = self.unknown.iter().filter(|set| !is_set(owner, set));
        others.find(|set| self.tenants.get(*set).is_none_or(is_within))
    }

    /// Another set with objects in this Namespace, or of this CRD's kind.
    fn user_of(&self, key: &Key, owner: &Owner) -> Option<&Arc<str>> {
        let is_other = |set: &&Arc<str>| !is_set(owner, set);
        let key = key.as_stored();
        match key.kind_str() {
            "Namespace" => {
                let of_accounts = self.tenants.iter();
                let of_accounts = of_accounts.filter(|(_, it)| it.namespace() == Some(key.name()));
                let users = self.users.get(key.name()).into_iter().flatten();
                users.chain(of_accounts.map(|(set, _)| set)).find(is_other)
            }
            CRD => {
                let wanted = self.wanted.iter();
                let mut of_kind = wanted.filter(|(it, _)| is_defined_by(&it.kind(), key.name()));
                of_kind.find_map(|(_, wants)| wants.iter().map(|it| &it.set).find(is_other))
            }
            _ => None,
        }
    }

    /// A Namespace may be in several sets, and so may a CRD that is the same in each.
    pub fn in_two_sets(&self) -> impl Iterator<Item = InTwoSets> {
        let pairs = self.wanted.iter().flat_map(|(key, wants)| {
            let later = wants.iter().skip(1);
            later.map(move |second| (key, &wants[0], second))
        });
        let place = |want: &Want| {
            let origin = want.object.origin.as_ref();
            let origin = origin.map_or_else(|| "its chart".into(), ToString::to_string);
            (want.set.clone(), origin)
        };
        pairs.filter_map(move |(key, first, second)| {
            let is_shared = share::is_shareable(key.kind_str())
                && (key.kind_str() != CRD || first.object.digest == second.object.digest);
            (!is_shared && first.set != second.set).then(|| InTwoSets {
                key: key.clone(),
                first: place(first),
                second: place(second),
            })
        })
    }

    /// The Namespace that a set creates itself, without marks, as a single set does that of its record.
    pub fn undeclared_namespace(&self, owner: &Owner) -> Option<&str> {
        let found = self.undeclared.get(owner.set_name());
        found.filter(|_| owner.is_member()).map(String::as_str)
    }

    pub fn provides_namespace(&self, name: &str) -> bool {
        self.wanted.contains_key(&namespace_key(name))
            || self.undeclared.values().any(|it| it == name)
    }

    pub fn of_others(&self, owner: &Owner) -> impl Iterator<Item = &Key> {
        let is_others = move |wants: &[Want]| wants.iter().any(|it| !is_set(owner, &it.set));
        let wanted = self.wanted.iter();
        wanted.filter_map(move |(key, wants)| is_others(wants).then_some(key))
    }

    pub fn definitions(&self) -> impl Iterator<Item = (&Kind, &Definition)> {
        self.definitions.iter()
    }
}

impl Transfer {
    /// Without `claims`, the writer has no source, as in `sync rollback`.
    pub fn of(
        claims: Option<&Claims>,
        key: &Key,
        owner: &Owner,
        claim: &Claim,
        is_rollback: bool,
    ) -> Self {
        let Some(other) = owner.sibling(claim).filter(|_| owner.is_member()) else {
            return Self::None;
        };
        let is_wanted_by =
            |set: &Owner| claims.is_some_and(|it| it.wanted_by(key).any(|it| is_set(set, it)));
        let is_tenant = claims.is_some_and(|it| it.tenants.contains_key(owner.set_name()));
        let is_unknown = claims.is_some_and(|it| it.unknown.iter().any(|it| is_set(&other, it)));
        match (is_wanted_by(owner), is_wanted_by(&other)) {
            (true, false) if !(is_tenant && is_unknown) => Self::Take,
            (false, true) => Self::Leave(other.set_name().into()),
            (false, false) if is_rollback => Self::Leave(other.set_name().into()),
            _ => Self::None,
        }
    }
}

/// Whether it says what an account or its pods may do. Any object outside a Namespace may, unless it holds data.
fn governs_rights(key: &Key) -> bool {
    let key = key.as_stored();
    let kind = key.kind();
    match (key.namespace(), kind.name()) {
        (None, name) => !matches!(
            name,
            "Namespace" | "CustomResourceDefinition" | "PersistentVolume"
        ),
        (_, name) => {
            matches!(
                name,
                "Role" | "RoleBinding" | "ResourceQuota" | "LimitRange"
            ) || name.ends_with("NetworkPolicy")
        }
    }
}

/// The platform's own record is no set of its list, also if one has its name.
fn is_set(owner: &Owner, name: &str) -> bool {
    owner.is_member() && owner.set_name() == name
}

pub(super) fn namespace_key(name: &str) -> Key {
    Key::new(&"Namespace".into(), None, name)
}

/// The orphan's plural is not known from a kind alone, so every kind of the CRD's group that starts
/// like it counts.
fn is_defined_by(kind: &Kind, definition: &str) -> bool {
    let (plural, group) = definition.split_once('.').unwrap_or_default();
    let singular = kind.name().to_lowercase();
    let stem = &singular[..singular.floor_char_boundary(singular.len().saturating_sub(1))];
    kind.group() == group && plural.starts_with(stem) && plural.len() <= singular.len() + "es".len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{
        platform::testing::{Sets, member, owned_by},
        testing,
    };

    const DATA: &str = "PersistentVolumeClaim/shop/data";

    fn fate(sets: &Sets, key: &str, is_uninstall: bool) -> String {
        let (old, claims) = (member("old"), sets.claims());
        match claims.restrict(
            PruneAction::Delete,
            &owned_by(&old, key),
            &old,
            is_uninstall,
        ) {
            PruneAction::Stay(outcome) => outcome.reason.unwrap().to_string(),
            action => format!("{action:?}"),
        }
    }

    #[test]
    fn an_orphan_stays_while_another_set_may_want_it() {
        let binding = "RoleBinding.rbac.authorization.k8s.io/shop/admin";
        let role = "ClusterRole.rbac.authorization.k8s.io/reader";
        let policy = "NetworkPolicy.networking.k8s.io/shop/allow-all";
        let widgets = format!("{CRD}/widgets.example.test");
        let new = |keys: &[&str]| Sets::default().with("new", keys);
        let broken = || Sets::default().broken("new");
        let may_move = "it may be moving to the set new, whose bundle is not known";
        let needed = "the set new has objects that would go with it";
        for (sets, key, expected) in [
            (new(&[DATA]), DATA, "it moves to the set new"),
            (new(&["Secret/shop/data"]), DATA, "Delete"),
            (new(&["PersistentVolumeClaim/other/data"]), DATA, "Delete"),
            (Sets::default().with("old", &[DATA]), DATA, "Delete"),
            (
                new(&["Zone.example.test/shop/a"]),
                "Zone.example.test/a",
                "it moves to the set new",
            ),
            (broken(), DATA, may_move),
            (broken().tenant("shop"), DATA, may_move),
            (broken().tenant("team"), DATA, "Delete"),
            (broken().tenant("shop"), binding, "Delete"),
            (new(&[binding]), binding, "it moves to the set new"),
            (new(&[binding]).tenant("shop"), binding, "Delete"),
            (new(&[role]).tenant("shop"), role, "Delete"),
            (new(&[policy]).tenant("shop"), policy, "Delete"),
            (new(&[DATA]).tenant("shop"), DATA, "it moves to the set new"),
            (new(&[DATA]), "Namespace/shop", needed),
            (new(&[]).tenant("shop"), "Namespace/shop", needed),
            (new(&[DATA]), "Namespace/other", "Delete"),
            (new(&["Widget.example.test/shop/a"]), &widgets, needed),
            (
                new(&["WidgetClass.example.test/shop/a"]),
                &widgets,
                "Delete",
            ),
        ] {
            assert_eq!(fate(&sets, key, false), expected, "{key}");
        }
        assert_eq!(fate(&new(&[DATA]), "Namespace/shop", true), "Disown");
    }

    #[test]
    fn an_object_that_has_become_a_set_is_let_go() {
        let (owner, key) = (member("a"), "Application.argoproj.io/argocd/web");
        let live = owned_by(&owner, key);
        let claims = Sets::default().with("a", &[]).claims();
        let fate = |claims: &Claims| claims.restrict(PruneAction::Delete, &live, &owner, false);
        assert!(matches!(fate(&claims), PruneAction::Delete));
        let spared = claims.sparing([&live.key].into_iter(), "sync");
        assert!(matches!(fate(&spared), PruneAction::Disown));
    }

    #[test]
    fn a_hook_s_object_is_handed_over() {
        let hook = testing::hook("Secret/shop/password", "pre-install");
        let sets = Sets::default().with_manifests("new", [hook.clone()]);
        assert_eq!(fate(&sets, "Secret/shop/password", true), "Disown");
        let heir = sets
            .claims()
            .hook_heir(&testing::key(&hook), &member("old"));
        assert_eq!(heir.unwrap().name, "prod.new");
        assert_eq!(
            fate(&sets.tenant("shop"), "Secret/shop/password", true),
            "Delete"
        );
    }

    #[test]
    fn a_renamed_tenant_inherits_even_its_roles() {
        let role = Key::parse("Role.rbac.authorization.k8s.io/shop/reader").unwrap();
        let claims = Arc::new(
            Sets::default()
                .with("new", &[role.as_str()])
                .tenant("shop")
                .claims(),
        );
        for (account, inherits) in [
            ("ServiceAccount/shop/deployer", true),
            ("ServiceAccount/blog/deployer", false),
        ] {
            let record = MemberRecord {
                service_account: Key::parse(account),
                ..MemberRecord::default()
            };
            assert_eq!(
                claims
                    .for_leaving("old", &record)
                    .has_heir(&role, &member("old")),
                inherits
            );
        }
    }

    #[test]
    fn a_set_takes_what_its_owner_no_longer_wants() {
        let leave = || Transfer::Leave("old".into());
        let (none, new) = (Sets::default, || Sets::default().with("new", &[DATA]));
        for (sets, owner, is_rollback, expected) in [
            (Some(new()), "sync/prod.old", false, Transfer::Take),
            (Some(new()), "sync/prod", false, Transfer::Take),
            (Some(new()), "sync/staging.old", false, Transfer::None),
            (Some(new()), "other/prod.old", false, Transfer::None),
            (
                Some(new().with("old", &[DATA])),
                "sync/prod.old",
                false,
                Transfer::None,
            ),
            (
                Some(new().broken("old")),
                "sync/prod.old",
                false,
                Transfer::Take,
            ),
            (
                Some(new().tenant("shop").broken("old")),
                "sync/prod.old",
                false,
                Transfer::None,
            ),
            (
                Some(none().with("old", &[DATA])),
                "sync/prod.old",
                false,
                leave(),
            ),
            (Some(none()), "sync/prod.old", false, Transfer::None),
            (None, "sync/prod.old", false, Transfer::None),
            (None, "sync/prod.old", true, leave()),
        ] {
            let (claims, key) = (sets.map(|it| it.claims()), Key::parse(DATA).unwrap());
            let claim = Claim::Set(owner.into());
            let found = Transfer::of(claims.as_ref(), &key, &member("new"), &claim, is_rollback);
            assert_eq!(found, expected, "{owner}");
        }
    }

    #[test]
    fn only_namespaces_and_equal_definitions_may_be_in_two_sets() {
        let (definition, mut other) = (testing::crd("Widget"), testing::crd("Widget"));
        other["metadata"]["labels"] = serde_json::json!({"a": "b"});
        let both = |key| Sets::default().with("a", &[key]).with("b", &[key]);
        let defining = |second| {
            let first = Sets::default().with_manifests("a", [definition.clone()]);
            first.with_manifests("b", [second])
        };
        for (sets, expected) in [
            (both(DATA), 1),
            (both("Namespace/shop"), 0),
            (defining(definition.clone()), 0),
            (defining(other), 1),
            (
                Sets::default()
                    .with("a", &["Secret/x/a"])
                    .with("b", &["Secret/y/a"]),
                0,
            ),
        ] {
            assert_eq!(sets.claims().in_two_sets().count(), expected);
        }
    }
}
