//! Decides which answers to the dry runs of an upgrade keep it from starting.
//!
//! Only a refusal that is certain counts. A webhook or a policy may answer otherwise once the revision
//! is in place, and so may the server, if the revision changes the kind's schema or our own rights.

use std::collections::BTreeSet;

use k8s_openapi::api::authentication::v1::UserInfo;
use serde_json::Value;

use crate::{
    health,
    inventory::Record,
    object::{HookEvent, Key, is_built_in, pod::items},
    plan::{DesiredSet, Outcome, Plan, Reason, RefusedBy, State, Step, Unserved},
};

const RBAC: &str = "rbac.authorization.k8s.io";

/// A first install is not checked: it can break nothing that runs, and would take twice the requests.
pub fn is_due(record: &Record, hash: &str, plan: &Plan, begins_revision: bool) -> bool {
    let takes_over = plan.revision.as_ref().map(|it| it.pre) == Some(HookEvent::PreUpgrade);
    // A set without a history gets its first revision also for the bundle that it has already.
    let has_other_bundle = record.applied_hash.as_ref().is_some_and(|it| it != hash);
    let is_upgrade = takes_over || has_other_bundle || record.history.current().is_some();
    let current = record.history.current_with(hash);
    let was_refused = current.is_some_and(|it| it.refusal.is_some());
    was_refused || (begins_revision && is_upgrade)
}

/// The hooks that these steps may run.
pub fn hooks(steps: &[Step]) -> BTreeSet<Key> {
    let of_step = |step: &Step| match step {
        Step::RunHooks { keys, .. } => keys.iter().cloned().collect(),
        Step::OnFailure(steps) => hooks(steps),
        _ => BTreeSet::new(),
    };
    steps.iter().flat_map(of_step).collect()
}

pub fn refused_by(outcome: &Outcome) -> Option<RefusedBy> {
    outcome.reason.as_ref()?.failure()?.refused_by
}

/// What a revision would write.
pub struct PlannedWrites<'a> {
    pub desired: &'a DesiredSet,
    /// The objects whose write was not refused.
    pub accepted: BTreeSet<&'a Key>,
    /// The accepted objects that do not exist yet, hooks aside.
    pub created: BTreeSet<&'a Key>,
    /// Who we are. It is asked only if RBAC has refused something.
    pub user: Option<UserInfo>,
}

impl PlannedWrites<'_> {
    /// Whether this outcome of a dry run would also be that of the real write.
    pub fn is_certain(&self, key: &Key, outcome: &Outcome) -> bool {
        match (outcome.reason.as_deref(), refused_by(outcome)) {
            _ if !outcome.state.is_failure() => false,
            _ if outcome.state == State::Conflict => true,
            (Some(Reason::RecreationHeld(_)), _) => false,
            (Some(Reason::Immutable { .. }), _) | (_, Some(RefusedBy::Validation)) => {
                !self.changes_schema(key)
            }
            (_, Some(RefusedBy::Rbac)) => !self.changes_our_rights(key),
            (_, Some(RefusedBy::MissingNamespace)) => !self.may_bring_namespace(key),
            (Some(Reason::Placeholder(_) | Reason::ReservedName), _) => true,
            (Some(Reason::KindNotServed { served, kind, .. }), _) => {
                let unserved = self
                    .desired
                    .get(key)
                    .and_then(|it| self.desired.unserved(it));
                let may_be_defined = served.is_empty() && self.may_bring_operator();
                is_built_in(kind.group()) || (unserved == Some(Unserved::GiveUp) && !may_be_defined)
            }
            _ => false,
        }
    }

    /// A new workload, or a new resource of a package manager, may define kinds.
    fn may_bring_operator(&self) -> bool {
        let mut kinds = self.created.iter().map(|key| key.kind());
        kinds.any(|kind| health::is_workload(&kind) || !is_built_in(kind.group()))
    }

    /// Whether the revision may create the object's Namespace: by a manifest, or through a new custom resource, as
    /// OpenShift's projects do.
    fn may_bring_namespace(&self, key: &Key) -> bool {
        let name = key.namespace().unwrap_or_default();
        let mut created = self.created.iter();
        self.desired
            .wants(&Key::new(&"Namespace".into(), None, name))
            || created.any(|it| !is_built_in(it.kind().group()))
    }

    /// A mutating webhook counts, since it may fill what the schema requires.
    fn changes_schema(&self, key: &Key) -> bool {
        let (kind, providers) = (key.kind(), self.desired.providers());
        let definition = providers.definition(&kind).map(|it| &it.key);
        let webhooks = providers.webhooks_for(&kind).iter();
        let mut deciding = webhooks
            .filter(|it| it.kind_str().starts_with("Mutating"))
            .chain(definition)
            .chain(providers.service(kind.group()));
        deciding.any(|it| self.accepted.contains(it))
    }

    fn changes_our_rights(&self, key: &Key) -> bool {
        let reaches = |other: &Key| {
            other
                .namespace()
                .is_none_or(|it| Some(it) == key.namespace())
        };
        let changed = self
            .accepted
            .iter()
            .filter(|it| it.kind().group() == RBAC && reaches(it));
        let mut changed = changed.filter_map(|it| Some((*it, self.desired.get(it)?.value())));
        changed.any(|(other, manifest)| match manifest.get("roleRef") {
            Some(_) => self.names_us(other, &manifest),
            None => self.covers(&manifest, key) && self.may_be_ours(other),
        })
    }

    /// Whether the role has a rule for the object's resource. For an RBAC object any role counts, because the
    /// server lets us grant only rights that we have.
    fn covers(&self, role: &Value, key: &Key) -> bool {
        let api = self.desired.with_api(key).map(|(api, _)| api);
        let Some(api) = api.filter(|it| it.kind.group() != RBAC) else {
            return true;
        };
        let has = |list: &Value, name: &str| items(list).any(|it| it == "*" || it == name);
        role.get("aggregationRule").is_some()
            || items(&role["rules"]).any(|rule| {
                has(&rule["apiGroups"], api.kind.group()) && has(&rule["resources"], &api.plural)
            })
    }

    /// A role that the bundle does not bind may be bound to us elsewhere, or be aggregated.
    fn may_be_ours(&self, role: &Key) -> bool {
        let bindings = self.desired.wanted().filter(|(key, _)| {
            key.kind().group() == RBAC && key.kind().name().ends_with("Binding")
        });
        let bindings = bindings.map(|(key, object)| (key, object.value()));
        let own = Vec::from_iter(bindings.filter(|(_, binding)| {
            binding["roleRef"]["name"] == role.name()
                && binding["roleRef"]["kind"] == role.kind().name()
        }));
        own.is_empty() || own.iter().any(|(key, binding)| self.names_us(key, binding))
    }

    fn names_us(&self, key: &Key, binding: &Value) -> bool {
        let Some(user) = &self.user else {
            return true;
        };
        items(&binding["subjects"]).any(|subject| {
            let name = subject["name"].as_str().unwrap_or_default();
            match subject["kind"].as_str() {
                Some("Group") => user.groups.iter().flatten().any(|it| it == name),
                Some("ServiceAccount") => {
                    let namespace = subject["namespace"].as_str().or(key.namespace());
                    user.username
                        == namespace.map(|it| format!("system:serviceaccount:{it}:{name}"))
                }
                _ => user.username.as_deref() == Some(name),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::{
        RequestFailure,
        testing::{crd, desired, key, manifest},
    };

    fn refused(refused_by: Option<RefusedBy>) -> Outcome {
        State::Failed.because(Reason::RequestFailed(RequestFailure {
            refused_by,
            ..RequestFailure::default()
        }))
    }

    fn role(group: &str) -> Value {
        let mut role = manifest("Role.rbac.authorization.k8s.io/ops/role");
        role["rules"] = json!([{"apiGroups": [group], "resources": ["*"]}]);
        role
    }

    fn binding(namespace: &str, user: &str) -> Value {
        let mut binding = manifest(&format!("RoleBinding.{RBAC}/{namespace}/binding"));
        binding["roleRef"] = json!({"kind": "Role", "name": "role"});
        binding["subjects"] = json!([{"kind": "User", "name": user}]);
        binding
    }

    #[test]
    fn only_a_refusal_that_the_revision_cannot_cure_is_certain() {
        let (invalid, denied) = (Some(RefusedBy::Validation), Some(RefusedBy::Rbac));
        for (case, refusal, changed, unchanged, expected) in [
            ("a webhook", None, vec![], vec![], false),
            ("the schema", invalid, vec![], vec![crd("Served")], true),
            ("a new schema", invalid, vec![crd("Served")], vec![], false),
            (
                "another's schema",
                invalid,
                vec![crd("Other")],
                vec![],
                true,
            ),
            (
                "no Namespace",
                Some(RefusedBy::MissingNamespace),
                vec![],
                vec![],
                true,
            ),
            (
                "a new Namespace",
                Some(RefusedBy::MissingNamespace),
                vec![manifest("Namespace/ops")],
                vec![],
                false,
            ),
            ("no right", denied, vec![], vec![binding("ops", "me")], true),
            (
                "a binding for us",
                denied,
                vec![binding("ops", "me")],
                vec![],
                false,
            ),
            (
                "one elsewhere",
                denied,
                vec![binding("shop", "me")],
                vec![],
                true,
            ),
            (
                "one for another",
                denied,
                vec![binding("ops", "you")],
                vec![],
                true,
            ),
            (
                "our role",
                denied,
                vec![role("x.test")],
                vec![binding("ops", "me")],
                false,
            ),
            (
                "another's role",
                denied,
                vec![role("x.test")],
                vec![binding("ops", "you")],
                true,
            ),
            (
                "an unbound role",
                denied,
                vec![role("x.test")],
                vec![],
                false,
            ),
            (
                "a role for other kinds",
                denied,
                vec![role("apps")],
                vec![],
                true,
            ),
        ] {
            let object = manifest("Served.x.test/ops/a");
            let changed_keys = Vec::from_iter(changed.iter().map(key));
            let changes = PlannedWrites {
                desired: &desired([changed, unchanged, vec![object.clone()]].concat()),
                accepted: changed_keys.iter().collect(),
                created: BTreeSet::new(),
                user: Some(UserInfo {
                    username: Some("me".into()),
                    ..UserInfo::default()
                }),
            };
            let is_certain = changes.is_certain(&key(&object), &refused(refusal));
            assert_eq!(is_certain, expected, "{case}");
        }
    }
}
