//! Turns grants into the roles and bindings that `--print-rbac` prints.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{grants::Grants, write_rights::RBAC};
use crate::inventory::Owner;

impl Grants {
    /// Roles called `name`, their Namespaces, and their bindings to a ServiceAccount.
    pub fn to_objects(&self, name: &str, account_namespace: &str, account: &str) -> Vec<Value> {
        let scopes = self.verbs.keys().map(|scope| (scope, self.rules(scope)));
        let roles = Vec::from_iter(scopes.filter(|(_, rules)| !rules.is_empty()));
        // A Role cannot be created before its Namespace.
        let with_roles = roles.iter().filter_map(|(scope, _)| scope.as_ref());
        let namespaces = BTreeSet::from_iter(with_roles.chain(&self.namespaces));
        let mut objects = Vec::from_iter(namespaces.into_iter().filter_map(|it| namespace(it)));
        for (scope, rules) in roles {
            let (kind, metadata) = match scope {
                Some(namespace) => ("Role", json!({"name": name, "namespace": namespace})),
                None => ("ClusterRole", json!({"name": name})),
            };
            objects
                .push(json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": metadata, "rules": rules}));
            objects.push(binding(metadata, kind, name, (account_namespace, account)));
        }
        objects
    }

    /// One rule for each group and set of verbs, less what a wider rule already allows.
    fn rules(&self, scope: &Option<String>) -> Vec<Value> {
        let mut merged = BTreeMap::<_, Vec<&str>>::new();
        for (target @ (resource, name), verbs) in self.verbs.get(scope).into_iter().flatten() {
            let wider_targets = [
                target.clone(),
                (resource.clone(), None),
                ("*.*".into(), None),
            ];
            let is_implied = |verb: &str| {
                let mut wider = [scope, &None]
                    .into_iter()
                    .flat_map(|scope| wider_targets.iter().map(move |target| (scope, target)));
                wider.any(|place| place != (scope, target) && self.allows(place.0, place.1, verb))
            };
            let verbs: Vec<_> = verbs.iter().filter(|verb| !is_implied(verb)).collect();
            let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
            // A rule lists either resources, or the names of one resource.
            let (named, item) = name
                .as_deref()
                .map_or((None, plural), |name| (Some(plural), name));
            if !verbs.is_empty() {
                merged.entry((group, verbs, named)).or_default().push(item);
            }
        }
        let rule = |((group, verbs, plural), list)| match plural {
            None => json!({"apiGroups": [group], "resources": list, "verbs": verbs}),
            Some(plural) => {
                json!({"apiGroups": [group], "resources": [plural], "resourceNames": list, "verbs": verbs})
            }
        };
        merged.into_iter().map(rule).collect()
    }
}

/// A binding to `cluster-admin`, in place of the narrowest roles. A binding's `roleRef` is immutable, so this one
/// has a name of its own.
pub fn cluster_admin(owner: &Owner, account: &str) -> Vec<Value> {
    let metadata = json!({"name": format!("{}:cluster-admin", owner.role_name())});
    let account = (&*owner.namespace, account);
    let binding = binding(metadata, "ClusterRole", "cluster-admin", account);
    Vec::from_iter(namespace(&owner.namespace).into_iter().chain([binding]))
}

/// `None` for the Namespaces that Kubernetes makes itself.
fn namespace(name: &str) -> Option<Value> {
    let built_in = ["default", "kube-system", "kube-public", "kube-node-lease"];
    (!built_in.contains(&name))
        .then(|| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
}

fn binding(metadata: Value, kind: &str, role: &str, (namespace, account): (&str, &str)) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": format!("{kind}Binding"),
        "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    })
}
