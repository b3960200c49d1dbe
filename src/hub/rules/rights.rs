//! The rights that a hub and its links need, on each side.

use std::sync::Arc;

use super::LinkId;
use crate::{
    hub::api::{self, SyncTarget},
    plan::rbac::{Grants, MANAGE},
};

pub const READ: &[&str] = &["get", "list", "watch"];
const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";
const LEASES: &str = "leases.coordination.k8s.io";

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
        grants.allow(
            None,
            DEFINITIONS,
            Some(&api.resource()),
            &["get", "create", "patch"],
        );
    }
    grants.allow(None, &api::targets().resource(), None, &["patch"]);
    grants.allow(
        None,
        &status_of(&api::targets().resource()),
        None,
        &["patch"],
    );
    grants.allow(None, &api::statuses().resource(), None, MANAGE);
    grants.allow(Some(namespace), "secrets", None, &["list", "watch"]);
    grants.allow(
        Some(namespace),
        LEASES,
        None,
        &["get", "list", "watch", "create", "patch"],
    );
    for target in targets {
        if target.is_push() {
            add_link(&mut grants, target, namespace);
        }
        // The hub counts the members that select an object, and frees finalizers, for agents too.
        for rule in &target.spec.resources {
            grants.allow(None, &rule.resource, None, READ);
        }
        let waits = target
            .spec
            .resources
            .iter()
            .filter(|_| target.waits_for_copies());
        for resource in waits
            .map(|rule| &rule.resource)
            .chain(&target.status.finalized)
        {
            grants.allow(None, resource, None, &["get", "list", "patch"]);
        }
    }
    grants.warnings.clear();
    grants
}

/// What an agent needs on the hub.
pub fn agent(target: &SyncTarget, namespace: &str) -> Grants {
    let mut grants = watcher();
    add_link(&mut grants, target, namespace);
    grants
}

fn watcher() -> Grants {
    let mut grants = Grants::default();
    grants.allow(None, "namespaces", None, READ);
    grants.allow(None, &api::targets().resource(), None, READ);
    grants
}

fn add_link(grants: &mut Grants, target: &SyncTarget, namespace: &str) {
    grants.allow(
        None,
        &status_of(&api::targets().resource()),
        Some(target.name()),
        &["patch"],
    );
    grants.allow(
        None,
        &api::statuses().resource(),
        None,
        &["list", "watch", "create", "patch"],
    );
    grants.allow(
        Some(namespace),
        LEASES,
        Some(&target.lease_name()),
        &["create", "patch"],
    );
    let unconfined = |grants: &mut Grants,
                      feature: &str,
                      resource: &str,
                      name: Option<&str>,
                      verbs| {
        grants.allow(None, resource, name, verbs);
        grants.warnings.insert(format!(
            "{feature} needs writes on the hub that RBAC cannot confine to one member: this agent could change what other members receive"
        ));
    };
    for rule in &target.spec.resources {
        grants.allow(None, &rule.resource, None, READ);
        if !crate::object::is_built_in(rule.resource.split_once('.').map_or("", |(_, group)| group))
        {
            grants.allow(None, DEFINITIONS, Some(&rule.resource), &["get"]);
        }
        if target.waits_for_copies() {
            unconfined(
                grants,
                "deletionPolicy Wait",
                &rule.resource,
                None,
                &["patch"],
            );
        }
        if rule.copy_status {
            unconfined(
                grants,
                "copyStatus",
                &status_of(&rule.resource),
                None,
                &["patch"],
            );
        }
        if rule.import_crd {
            unconfined(
                grants,
                "importCRD",
                DEFINITIONS,
                Some(&rule.resource),
                &["list", "watch", "create", "patch"],
            );
        }
    }
    for rule in &target.spec.upsync {
        unconfined(grants, "upsync", &rule.resource, None, MANAGE);
        grants.allow(None, &status_of(&rule.resource), None, &["patch"]);
        grants.allow(
            Some(namespace),
            "configmaps",
            Some(&LinkId::mirrors(target.name(), namespace).record_name()),
            MANAGE,
        );
    }
}

/// What a link needs on the member. The names of its record and Lease depend on the hub's id, so
/// those rights cover our whole Namespace.
pub fn member(targets: &[Arc<SyncTarget>], namespace: &str) -> Grants {
    let mut grants = Grants::default();
    grants.allow(None, "namespaces", None, MANAGE);
    grants.allow(
        Some(namespace),
        "configmaps",
        None,
        &["get", "list", "watch", "create", "patch"],
    );
    grants.allow(Some(namespace), LEASES, None, &["get", "create", "patch"]);
    grants.allow_deletion_guards(None);
    grants.allow(None, "*.*", None, &["list"]);
    grants.warnings.insert(
        "`list` on everything, Secrets included, lets the guards see what a deletion would take along; without it such deletions are held".into(),
    );
    for target in targets {
        for rule in &target.spec.resources {
            grants.allow(None, &rule.resource, None, MANAGE);
            if rule.import_crd {
                grants.allow(None, DEFINITIONS, Some(&rule.resource), READ);
            }
        }
        target
            .spec
            .upsync
            .iter()
            .for_each(|rule| grants.allow(None, &rule.resource, None, READ));
    }
    grants
}
