//! The object that is being read, and what it can see of the repository and of Flux's own settings.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    controller::{ACCOUNTS_OF_FLUX, ControllerFlags},
    fields::{DataKind, Dependency, ObjectReference, has_mark},
    kinds::{FLUX_SYSTEM, HELM_RELEASE, SOURCES},
};
use crate::{
    expand::declared::{Declaration, DeclaredSet, References},
    expand::names::object_name,
    object::{Key, Kind, json::entries, secret},
};

pub struct Context<'a> {
    pub declaration: &'a Declaration<'a>,
    pub references: &'a dyn References,
    pub flags: ControllerFlags,
}

pub type Data = BTreeMap<String, String>;

impl<'a> Context<'a> {
    pub fn new(declaration: &'a Declaration<'a>, references: &'a dyn References) -> Self {
        let controller = match declaration.key.kind_str() {
            HELM_RELEASE => "helm-controller",
            _ => "kustomize-controller",
        };
        Self {
            flags: ControllerFlags::of(controller, references),
            declaration,
            references,
        }
    }

    pub fn namespace(&self) -> &'a str {
        self.declaration.key.namespace().unwrap_or_default()
    }

    pub fn only_lists(&self) -> bool {
        self.declaration.only_lists
    }

    /// `namespace` is that of the object with the reference.
    pub fn source_key(
        &self,
        field: &str,
        reference: &ObjectReference,
        namespace: &str,
    ) -> Result<Key, String> {
        let other = reference
            .namespace
            .as_deref()
            .filter(|it| !it.is_empty() && *it != namespace);
        if other.is_some() && self.flags.forbids_other_namespaces {
            return Err(format!(
                "{field} names another Namespace, which this install of Flux forbids; put the source into {namespace}"
            ));
        }
        let kind = Kind::new(SOURCES, &reference.kind);
        Ok(Key::new(&kind, other.or(Some(namespace)), &reference.name))
    }

    /// The entries of a ConfigMap or Secret, as text.
    pub fn data(&self, kind: DataKind, namespace: &str, name: &str) -> Option<Data> {
        let object = self.references.get(&kind.key(namespace, name))?;
        Some(data_of(kind, &object))
    }

    /// Why an object may be absent, and the remedy.
    pub fn absence(&self) -> &'static str {
        match self.references.has_cluster() {
            true => "is neither in the repository nor on the cluster; add it to either",
            false => {
                "is not in the repository, or is encrypted there, and this mode reads no cluster; add it, give the key, or use --diff"
            }
        }
    }

    /// The warning for an optional object that is absent, if the cluster may have it.
    pub fn absence_warning(&self, kind: DataKind, name: &str) -> Option<String> {
        (!self.references.has_cluster() && !self.only_lists()).then(|| {
            format!(
                "{}: the optional {kind} {name} is not in the repository, so a cluster that has it gives other objects",
                object_name(self.declaration.key)
            )
        })
    }

    /// Fills in what a Kustomization and a HelmRelease share. Returns the warnings.
    pub fn fill(
        &self,
        set: &mut DeclaredSet,
        depends_on: &[Dependency],
        account: Option<&str>,
    ) -> Vec<String> {
        let Declaration { key, manifest, .. } = self.declaration;
        let key_of = |it: &Dependency| {
            let namespace = it.namespace.as_deref().filter(|it| !it.is_empty());
            Key::new(&key.kind(), namespace.or(key.namespace()), &it.name)
        };
        set.depends_on = depends_on.iter().map(key_of).collect();
        set.account = account
            .filter(|it| !it.is_empty())
            .or(self.flags.default_account.as_deref())
            .filter(|it| !(self.namespace() == FLUX_SYSTEM && ACCOUNTS_OF_FLUX.contains(it)))
            .map(|it| Key::new(&"ServiceAccount".into(), key.namespace(), it));
        set.is_suspended |=
            has_mark(manifest, "reconcile", "disabled") || has_mark(manifest, "ssa", "Ignore");
        set.keeps_objects |= set.is_suspended || has_mark(manifest, "prune", "disabled");
        let with_expression = depends_on.iter().filter(|it| it.ready_expr.is_some());
        Vec::from_iter(with_expression.map(|it| {
            format!(
                "{}: readyExpr is not evaluated; the set waits until {} is ready",
                object_name(key),
                it.name
            )
        }))
    }
}

pub fn data_of(kind: DataKind, object: &Value) -> Data {
    let pairs = |field: &str, is_encoded: bool| {
        entries(&object[field]).filter_map(move |(name, value)| {
            let text = match is_encoded {
                true => String::from_utf8_lossy(&secret::decode(value.as_str()?)?).into(),
                false => value.as_str()?.into(),
            };
            Some((name.clone(), text))
        })
    };
    pairs("data", kind == DataKind::Secret)
        .chain(pairs("stringData", false))
        .collect()
}
