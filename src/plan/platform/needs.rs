//! The sets that a set follows without a `dependsOn`: those that define its Namespaces, its kinds and its account.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    claims::Claims,
    contents::{SetContents, SetOutline},
};
use crate::object::{Key, Kind, Origin};

#[derive(Clone, Debug)]
pub struct Need {
    /// Any one of these will do.
    pub sets: Vec<String>,
    pub cause: NeedCause,
    /// Whether it is dropped, rather than close a cycle.
    pub is_optional: bool,
    pub stage: Stage,
}

/// How far a set has come with what this commit gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    NotApplied,
    Applied,
    Ready,
}

#[derive(Clone, Debug, derive_more::Display)]
pub enum NeedCause {
    #[display("by dependsOn at {_0}")]
    Declared(Origin),
    #[display("which has the Namespace {_0}")]
    Namespace(String),
    #[display("which defines {_0}")]
    Kind(Kind),
    #[display("which has its account")]
    Account,
    #[display("which its dependency waits for")]
    Awaited,
    #[display("which is in an earlier wave")]
    Wave,
    #[display("which declares it")]
    Parent,
}

impl NeedCause {
    /// Of optional needs that would close a cycle, those of a higher rank are dropped.
    pub(super) fn rank(&self) -> u8 {
        match self {
            Self::Declared(_) | Self::Kind(_) => 0,
            Self::Awaited | Self::Wave => 1,
            Self::Namespace(_) | Self::Account => 2,
            Self::Parent => 3,
        }
    }
}

/// What the platform's own sets define. No set waits for a tenant's unless its entry says so.
#[derive(Default)]
struct Definers<'a> {
    namespaces: BTreeMap<&'a str, Vec<String>>,
    kinds: BTreeMap<&'a Kind, Vec<String>>,
    groups: BTreeMap<&'a str, Vec<String>>,
}

impl<'a> Definers<'a> {
    fn add(&mut self, set: &str, contents: &'a SetContents) {
        for object in contents.objects.iter() {
            if object.key.as_stored().kind_str() == "Namespace" {
                let sets = self.namespaces.entry(object.key.name());
                sets.or_default().push(set.into());
            }
        }
        for (kind, _) in contents.providers.definitions() {
            self.kinds.entry(kind).or_default().push(set.into());
        }
        for group in contents.providers.service_groups() {
            self.groups.entry(group).or_default().push(set.into());
        }
    }
}

/// One list for each set, in their order. `home` is the platform's Namespace.
pub fn implied_needs(sets: &[SetOutline], claims: &Claims, home: &str) -> Vec<Vec<Need>> {
    let own = sets.iter().filter(|set| set.account.is_none());
    let own = Vec::from_iter(own.filter_map(|set| Some((set.name, set.contents?))));
    let mut definers = Definers::default();
    for (name, contents) in &own {
        definers.add(name, contents);
    }
    let needs_of = |set: &SetOutline| {
        let mut needs = Vec::new();
        let mut add = |sets: Option<&Vec<String>>, cause, is_optional: bool| {
            let sets = sets.filter(|sets| sets.iter().all(|it| it != set.name));
            needs.extend(sets.map(|sets| Need {
                // What a tenant's source says must not make the whole platform an error.
                is_optional: is_optional || sets.len() > 1 || set.account.is_some(),
                sets: sets.clone(),
                stage: Stage::Ready,
                cause,
            }));
        };
        let mut namespaces =
            BTreeSet::from_iter(set.account.and_then(Key::namespace).map(String::from));
        // Each kind, and whether all its objects are applied only if it is served.
        let mut kinds = BTreeMap::new();
        for object in set.contents.iter().flat_map(|it| &it.objects) {
            let key = claims.place(&object.key, home);
            namespaces.extend(key.namespace().map(String::from));
            *kinds.entry(key.kind()).or_insert(true) &= object.directives.if_served;
        }
        for name in namespaces {
            add(
                definers.namespaces.get(&*name),
                NeedCause::Namespace(name),
                false,
            );
        }
        for (kind, is_optional) in kinds {
            let sets = definers.kinds.get(&kind);
            let sets = sets.or(definers.groups.get(kind.group()));
            add(sets, NeedCause::Kind(kind), is_optional);
        }
        if let Some(account) = set.account {
            for (name, contents) in &own {
                if !contents.rights.of_account(account).is_empty()
                    || claims.wanted_by(account).any(|it| **it == **name)
                {
                    add(Some(&vec![name.to_string()]), NeedCause::Account, true);
                }
            }
        }
        needs
    };
    sets.iter().map(needs_of).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::{platform::testing::Sets, testing};

    #[test]
    fn a_set_follows_what_defines_its_namespaces_kinds_and_account() {
        let definition = testing::crd("Widget");
        let widget = format!(
            "Widget.{}/shop/a",
            definition["spec"]["group"].as_str().unwrap()
        );
        let mut binding = testing::manifest("RoleBinding.rbac.authorization.k8s.io/shop/a");
        binding["subjects"] = json!([{"kind": "ServiceAccount", "name": "deployer"}]);
        let base = |keys: &[&str]| Sets::default().with("base", keys);
        let operator = || Sets::default().with_manifests("operator", [definition.clone()]);
        for (sets, expected) in [
            (
                base(&["Namespace/shop"]).with("app", &["Secret/shop/a"]),
                "base",
            ),
            (
                base(&["Namespace/shop"]).with("app", &["Secret/other/a"]),
                "",
            ),
            (
                base(&["Namespace/shop"]).with("app", &["Namespace/shop", "Secret/shop/a"]),
                "",
            ),
            (
                base(&["Namespace/shop"])
                    .tenant("shop")
                    .with("app", &["Secret/shop/a"]),
                "",
            ),
            (
                base(&["Namespace/shop"])
                    .with("b", &["Namespace/shop"])
                    .with("app", &["Secret/shop/a"]),
                "base|b?",
            ),
            (operator().with("app", &[&widget]), "operator"),
            (
                operator().with("app", &[&widget]).tenant("shop"),
                "operator?",
            ),
            (
                base(&["Namespace/shop"]).broken("app").tenant("shop"),
                "base?",
            ),
            (
                base(&["ServiceAccount/shop/deployer"])
                    .with("app", &[])
                    .tenant("shop"),
                "base?",
            ),
            (
                Sets::default()
                    .with_manifests("rbac", [binding])
                    .with("app", &[])
                    .tenant("shop"),
                "rbac?",
            ),
        ] {
            let needs = implied_needs(&sets.outlines(), &sets.claims(), "sync");
            let shown = needs
                .last()
                .unwrap()
                .iter()
                .map(|need| need.sets.join("|") + if need.is_optional { "?" } else { "" });
            assert_eq!(Vec::from_iter(shown).join(" "), expected);
        }
    }
}
