//! Which of a bundle's bindings and roles give each ServiceAccount its rights.

use std::collections::HashMap;

use super::write_rights::RBAC;
use crate::object::{Key, Kind, Object, pod::items};

/// For each ServiceAccount's key on the cluster, the keys of its bindings and roles as the bundle has them.
#[derive(Default)]
pub struct AccountRights(HashMap<Key, Vec<Key>>);

impl AccountRights {
    pub fn of<'a>(objects: impl Iterator<Item = &'a Object>, default_namespace: &str) -> Self {
        let is_binding = |object: &&Object| {
            let kind = object.key.kind();
            kind.group() == RBAC && kind.name().ends_with("RoleBinding")
        };
        let mut rights = HashMap::<_, Vec<_>>::new();
        for binding in objects.filter(is_binding) {
            let value = binding.value();
            let home = binding.key.namespace().unwrap_or(default_namespace);
            let role = value["roleRef"]["kind"]
                .as_str()
                .zip(value["roleRef"]["name"].as_str());
            let role = role.map(|(kind, name)| {
                let namespace = (kind == "Role").then_some(home);
                Key::new(&Kind::new(RBAC, kind), namespace, name)
            });
            for subject in items(&value["subjects"]).filter(|it| it["kind"] == "ServiceAccount") {
                let namespace = subject["namespace"].as_str().filter(|it| !it.is_empty());
                let name = subject["name"].as_str().unwrap_or_default();
                let account = Key::new(&"ServiceAccount".into(), namespace.or(Some(home)), name);
                let keys = rights.entry(account).or_default();
                keys.extend(role.iter().chain([&binding.key]).cloned());
            }
        }
        Self(rights)
    }

    /// Whether it is an account, a role or a binding.
    pub fn is_account_or_rbac(key: &Key) -> bool {
        key.kind_str() == "ServiceAccount" || key.kind().group() == RBAC
    }

    pub fn of_account(&self, account: &Key) -> &[Key] {
        self.0.get(account).map_or(&[], Vec::as_slice)
    }
}
