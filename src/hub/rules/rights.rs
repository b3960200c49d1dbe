//! The rights that a hub and its links need, on each side.

use std::sync::Arc;

use super::{LinkId, kinds};
use crate::{
    hub::{
        api::{self, AllowPrune, PodAccess, RecordName, SyncTarget},
        pod_access::protocol,
    },
    plan::rbac::{DEFINITIONS, Grants, LEASES, MANAGE},
};

pub const READ: &[&str] = &["get", "list", "watch"];
/// To read an object by its name and apply it.
pub const APPLY: &[&str] = &["get", "create", "patch"];
/// To follow objects in a cache and apply them.
const WATCH_AND_APPLY: &[&str] = &["list", "watch", "create", "patch"];
pub const READ_AND_APPLY: &[&str] = &["get", "list", "watch", "create", "patch"];
pub const READ_AND_PATCH: &[&str] = &["get", "list", "watch", "patch"];

fn status_of(resource: &str) -> String {
    match resource.split_once('.') {
        Some((plural, group)) => format!("{plural}/status.{group}"),
        None => format!("{resource}/status"),
    }
}

/// What `sync hub` needs on the hub for these targets.
pub fn hub(targets: &[Arc<SyncTarget>], namespace: &str) -> Grants {
    let mut grants = watcher();
    for api in [api::targets(), api::statuses()] {
        grants.allow(None, DEFINITIONS, Some(&api.resource()), APPLY);
    }
    let resource = api::targets().resource();
    grants.allow(None, &resource, None, &["patch"]);
    grants.allow(None, &status_of(&resource), None, &["patch"]);
    grants.allow(None, &api::statuses().resource(), None, MANAGE);
    grants.allow(Some(namespace), "secrets", None, &["list", "watch"]);
    grants.allow(Some(namespace), LEASES, None, READ_AND_APPLY);
    for target in targets {
        if target.is_push() {
            add_link(&mut grants, target, namespace, &[None]);
        }
        if target.spec.allow_prune.contains(&AllowPrune::Data) {
            // Before it deletes a Namespace, the link reads the sources of the claims in it, even if no rule
            // names claims any more.
            grants.allow(None, "persistentvolumeclaims", None, &["get"]);
        }
        // The hub counts the members that select an object, and frees finalizers, for agents too.
        for rule in &target.spec.resources {
            grants.allow(None, &rule.resource, None, READ);
            if target.waits_for_copies() {
                grants.allow(None, &rule.resource, None, &["patch"]);
            }
        }
        for resource in &target.status.finalized {
            grants.allow(None, resource, None, &["get", "list", "patch"]);
        }
    }
    grants.warnings.clear();
    grants
}

/// What an agent needs on the hub. It gets no object outside the `selected` Namespaces.
pub fn agent(target: &SyncTarget, namespace: &str, selected: &[String]) -> Grants {
    let mut grants = watcher();
    let scopes = Vec::from_iter(selected.iter().map(|name| Some(name.as_str())));
    add_link(&mut grants, target, namespace, &scopes);
    if !target.spec.pod_access.is_empty() {
        let tunnels = format!("tunnels/proxy.{}", protocol::GROUP);
        grants.allow(None, &tunnels, Some(target.name()), &["create"]);
    }
    grants
}

fn watcher() -> Grants {
    let mut grants = Grants::default();
    grants.allow(None, "namespaces", None, READ);
    grants.allow(None, &api::targets().resource(), None, READ);
    grants
}

/// `scopes` are the Namespaces of the sources and mirrors, or `None` for all.
fn add_link(grants: &mut Grants, target: &SyncTarget, namespace: &str, scopes: &[Option<&str>]) {
    let in_scopes = |grants: &mut Grants, resource: &str, verbs| match resource {
        "persistentvolumes" | "persistentvolumes/status" => {
            grants.allow(None, resource, None, verbs)
        }
        _ => scopes
            .iter()
            .for_each(|scope| grants.allow(*scope, resource, None, verbs)),
    };
    let warn = |grants: &mut Grants, feature: &str| {
        grants.warnings.insert(format!(
            "{feature} needs writes on the hub that RBAC cannot confine to one member: this agent could change what other members receive"
        ));
    };
    let own_status = status_of(&api::targets().resource());
    grants.allow(None, &own_status, Some(target.name()), &["patch"]);
    let lease = target.lease_name();
    grants.allow(Some(namespace), LEASES, Some(&lease), &["create", "patch"]);
    in_scopes(grants, &api::statuses().resource(), WATCH_AND_APPLY);
    for rule in &target.spec.resources {
        let resource = &rule.resource;
        in_scopes(grants, resource, READ);
        if kinds::is_custom(resource) {
            grants.allow(None, DEFINITIONS, Some(resource), &["get"]);
        }
        if target.waits_for_copies() {
            in_scopes(grants, resource, &["patch"]);
            warn(grants, "deletionPolicy Wait");
        }
        if rule.copy_status {
            in_scopes(grants, &status_of(resource), &["patch"]);
            warn(grants, "copyStatus");
        }
        if rule.import_crd {
            grants.allow(None, DEFINITIONS, Some(resource), WATCH_AND_APPLY);
            warn(grants, "importCRD");
        }
    }
    for rule in &target.spec.upsync {
        in_scopes(grants, &rule.resource, MANAGE);
        in_scopes(grants, &status_of(&rule.resource), &["patch"]);
        let record = LinkId::mirrors(target.name(), namespace).record_name();
        grants.allow(Some(namespace), "configmaps", Some(&record), MANAGE);
        warn(grants, "upsync");
    }
}

/// What a link needs on the member. The names of its record and Lease depend on the hub's id, so
/// those rights cover our whole Namespace. `allowed_pins` are an agent's; a push link gets the
/// record that its target names.
pub fn member(targets: &[Arc<SyncTarget>], namespace: &str, allowed_pins: &[RecordName]) -> Grants {
    let mut grants = Grants::default();
    let pushed = targets.iter().filter(|target| target.is_push());
    let named = pushed.filter_map(|target| Some(&target.pin_order.as_ref()?.record));
    for owner in named.chain(allowed_pins).map(RecordName::owner) {
        if owner.namespace != namespace {
            let (home, record, lease) = (
                Some(&*owner.namespace),
                owner.record_key(),
                owner.lease_key(),
            );
            grants.allow(home, "configmaps", Some(record.name()), READ_AND_PATCH);
            grants.allow(home, LEASES, Some(lease.name()), &["get"]);
        }
    }
    grants.allow(None, "namespaces", None, MANAGE);
    grants.allow(Some(namespace), "configmaps", None, READ_AND_APPLY);
    grants.allow(Some(namespace), LEASES, None, APPLY);
    grants.allow_deletion_guards(None);
    grants.allow(None, "*.*", None, &["list"]);
    grants.warnings.insert(
        "`list` on everything, Secrets included, lets the guards see what a deletion would take along; without it such deletions are held".into(),
    );
    for target in targets {
        for access in &target.spec.pod_access {
            grants.allow(None, "pods", None, &["get", "list"]);
            match access {
                PodAccess::Logs => grants.allow(None, "pods/log", None, &["get"]),
                // A WebSocket is opened with a GET. Kubernetes 1.35 asks for `create` too.
                PodAccess::Exec => grants.allow(None, "pods/exec", None, &["get", "create"]),
            }
        }
        if target.dns().is_some() {
            grants.allow(Some(namespace), "services", None, READ_AND_APPLY);
            grants.allow(Some(namespace), "deployments.apps", None, READ_AND_APPLY);
        }
        for rule in &target.spec.resources {
            grants.allow(None, &rule.resource, None, MANAGE);
            if rule.import_crd {
                grants.allow(None, DEFINITIONS, Some(&rule.resource), READ);
            }
        }
        for rule in &target.spec.upsync {
            grants.allow(None, &rule.resource, None, READ);
        }
    }
    grants
}
