//! A table of RBAC verbs, by Namespace and resource.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    object::Kind,
    plan::desired::{placement::Providers, resource_guess::Resource},
};

/// A resource (`plural.group`), and the one name that the right is limited to, if any.
type GrantTarget = (String, Option<String>);

/// Verbs by Namespace (`None` for the whole cluster) and target.
#[derive(Default)]
pub struct Grants {
    pub(super) verbs: BTreeMap<Option<String>, BTreeMap<GrantTarget, BTreeSet<&'static str>>>,
    /// The bundle's own Namespaces.
    pub(super) namespaces: BTreeSet<String>,
    pub warnings: BTreeSet<String>,
}

impl Grants {
    /// For a kind that has a Namespace, and the usual plural.
    pub fn allow_on_kind(
        &mut self,
        namespace: Option<&str>,
        kind: &Kind,
        name: Option<&str>,
        verb: &'static str,
    ) {
        let resource = Resource::of(kind, true, &Providers::default());
        self.allow(namespace, &resource.name, name, &[verb]);
    }

    pub fn allow(
        &mut self,
        namespace: Option<&str>,
        resource: &str,
        name: Option<&str>,
        verbs: &[&'static str],
    ) {
        let rules = self.verbs.entry(namespace.map(Into::into)).or_default();
        rules
            .entry((resource.into(), name.map(Into::into)))
            .or_default()
            .extend(verbs);
    }

    pub fn extend(&mut self, other: Self) {
        for (scope, rules) in other.verbs {
            let own = self.verbs.entry(scope).or_default();
            for (target, verbs) in rules {
                own.entry(target).or_default().extend(verbs);
            }
        }
        self.namespaces.extend(other.namespaces);
        self.warnings.extend(other.warnings);
    }

    pub(super) fn allow_list(&mut self, namespace: Option<&str>, resource: &str) {
        self.allow(namespace, resource, None, &["list"]);
    }

    pub(super) fn allows(&self, scope: &Option<String>, target: &GrantTarget, verb: &str) -> bool {
        self.verbs
            .get(scope)
            .and_then(|rules| rules.get(target))
            .is_some_and(|verbs| verbs.contains(verb))
    }
}
