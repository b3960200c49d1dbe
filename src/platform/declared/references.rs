//! Finds what a declaration refers to: in the sets' output, or else in what the cluster has answered.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use itertools::Itertools;
use serde_json::Value;

use crate::{
    expand::References,
    object::{Key, Kind, Object, secret::KnownSecrets},
    render::StandIns,
};

/// A read of the cluster, for objects that a declaration refers to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub kind: Kind,
    pub namespace: String,
    pub selection: Selection,
    /// The tenant's ServiceAccount to read as, if a tenant has declared the object.
    pub account: Option<Key>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Selection {
    Name(String),
    /// With a label, only those that have it.
    All(Option<String>),
}

/// Without a cluster, each answer is empty.
pub type Answers = BTreeMap<Reference, Result<Vec<Value>, String>>;

/// The objects of the sets' output that can be referred to, each with the account of its set.
#[derive(Default)]
pub struct Defined<'a> {
    objects: BTreeMap<Key, Vec<(&'a Object, Option<&'a Key>)>>,
    /// The objects that configure Flux or Argo CD itself.
    pub settings: Vec<Value>,
}

/// The look-ups for one declaration.
pub struct Lookups<'a> {
    pub defined: &'a Defined<'a>,
    pub answers: &'a Answers,
    pub has_cluster: bool,
    /// The ServiceAccount of the declaring set, and then that of the declared set.
    pub declared_as: Option<&'a Key>,
    pub account: Option<&'a Key>,
    /// The object whose set has taken the place of the root.
    pub root: Option<&'a Value>,
    pub found: RefCell<Found>,
}

#[derive(Default)]
pub struct Found {
    /// Reads that have not been made yet. After them, the declaration has to be read again.
    pub unanswered: BTreeSet<Reference>,
    pub error: Option<String>,
    pub secrets: KnownSecrets,
}

impl<'a> Defined<'a> {
    /// `key` is the object's, with a Namespace.
    pub fn add(&mut self, key: Key, object: &'a Object, account: Option<&'a Key>) {
        self.objects.entry(key).or_default().push((object, account));
    }

    pub fn has(&self, key: &Key) -> bool {
        self.objects.contains_key(key)
    }
}

impl Lookups<'_> {
    /// No API server checks these look-ups against a tenant's rights. So a tenant's
    /// objects serve only sets of the same account, and a tenant may use the platform's objects only from its
    /// own Namespace.
    fn may_use(&self, key: &Key, defined_as: Option<&Key>) -> bool {
        match (defined_as, self.declared_as) {
            (Some(_), _) => defined_as == self.account,
            (None, Some(tenant)) => tenant.namespace() == key.namespace(),
            (None, None) => true,
        }
    }

    fn defined(&self, key: &Key) -> Option<&Object> {
        let all = self.defined.objects.get(key)?.iter();
        let usable =
            all.filter(|(it, account)| self.may_use(key, *account) && !StandIns::are_in(it));
        // The platform's own wins over a tenant's.
        let usable = usable.min_set_by_key(|(_, account)| account.is_some());
        let mut usable = usable.into_iter().map(|(it, _)| *it);
        let first = usable.next()?;
        let spec = |it: &Object| it.value()["spec"].take();
        if let Some(other) = usable.find(|it| spec(it) != spec(first)) {
            let [one, other] = [first, other].map(|it| {
                it.origin
                    .as_ref()
                    .map(ToString::to_string)
                    .unwrap_or_default()
            });
            self.found.borrow_mut().error = Some(format!(
                "{key} is at {one}, and differently at {other}; keep one"
            ));
        }
        Some(first)
    }

    fn on_cluster(&self, kind: &Kind, namespace: &str, selection: Selection) -> Vec<Value> {
        let reference = Reference {
            kind: kind.clone(),
            namespace: namespace.into(),
            account: self.declared_as.cloned(),
            selection,
        };
        let mut found = self.found.borrow_mut();
        match self.answers.get(&reference) {
            Some(Ok(objects)) => return objects.clone(),
            Some(Err(error)) => found.error = Some(error.clone()),
            None => _ = found.unanswered.insert(reference),
        }
        Vec::new()
    }
}

impl References for Lookups<'_> {
    fn get(&self, key: &Key) -> Option<Value> {
        self.get_declared(key).or_else(|| {
            let name = Selection::Name(key.name().into());
            let object = self.on_cluster(&key.kind(), key.namespace()?, name).pop()?;
            self.found
                .borrow_mut()
                .secrets
                .learn(&object, &Default::default());
            Some(object)
        })
    }

    fn get_declared(&self, key: &Key) -> Option<Value> {
        let object = self.defined(key)?;
        let manifest = object.value();
        self.found
            .borrow_mut()
            .secrets
            .learn(&manifest, &object.directives.decrypted);
        Some(manifest)
    }

    fn list(&self, kind: &Kind, namespace: &str, label: Option<&str>) -> Vec<Value> {
        let keys = self.defined.objects.range(Key::span(kind, Some(namespace)));
        let defined = keys.filter_map(|(key, _)| Some(self.defined(key)?.value()));
        let defined =
            Vec::from_iter(defined.filter(|it| {
                label.is_none_or(|label| it["metadata"]["labels"].get(label).is_some())
            }));
        let live = self.on_cluster(kind, namespace, Selection::All(label.map(Into::into)));
        let named = live
            .into_iter()
            .chain(defined)
            .map(|it| (it["metadata"]["name"].to_string(), it));
        BTreeMap::from_iter(named).into_values().collect()
    }

    fn root_declaration(&self) -> Option<Value> {
        self.root.cloned()
    }

    fn settings(&self) -> &[Value] {
        &self.defined.settings
    }

    fn has_cluster(&self) -> bool {
        self.has_cluster
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_neither_feeds_the_platform_nor_reads_beyond_its_namespace() {
        let account =
            |text: &str| Key::parse(&format!("ServiceAccount/{text}")).filter(|_| !text.is_empty());
        // Who defines the Secret, who declares the set, the set's account, and the Secret's Namespace.
        for (defined_as, declared_as, own, namespace, is_used) in [
            ("", "", "", "any", true),
            ("", "", "a/deployer", "any", true),
            ("", "a/deployer", "a/deployer", "a", true),
            ("", "a/deployer", "a/deployer", "b", false),
            ("a/deployer", "", "", "a", false),
            ("a/deployer", "b/deployer", "b/deployer", "b", false),
            ("a/deployer", "a/deployer", "a/deployer", "b", true),
        ] {
            let accounts = [defined_as, declared_as, own].map(account);
            let lookups = Lookups {
                defined: &Defined::default(),
                answers: &Answers::new(),
                has_cluster: true,
                declared_as: accounts[1].as_ref(),
                account: accounts[2].as_ref(),
                root: None,
                found: RefCell::default(),
            };
            let key = Key::new(&"Secret".into(), Some(namespace), "values");
            assert_eq!(
                lookups.may_use(&key, accounts[0].as_ref()),
                is_used,
                "{accounts:?} {namespace}"
            );
        }
    }
}
