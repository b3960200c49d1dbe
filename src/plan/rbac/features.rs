//! The rights that each feature needs: the record, applies, pruning and its guards, health checks.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use super::{
    grants::Grants,
    write_rights::{RBAC, WriteRights, rbac_resource},
};
use crate::{
    health,
    inventory::{Claim, MemberRecord, Owner},
    object::{Api, Key, Kind, is_built_in, marks::unit::UnitKind, pod},
    plan::{
        DesiredBundle, Policy,
        apply::replacement,
        desired::{placement::Providers, resource_guess::Resource},
        platform::Claims,
        prune::usage,
        update,
    },
};

/// Creating by server-side apply takes both `patch` and `create`.
pub const MANAGE: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];
pub const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";
pub const LEASES: &str = "leases.coordination.k8s.io";
/// Enough for an object that is always addressed by its name.
const MANAGE_NAMED: &[&str] = &["get", "create", "patch", "delete"];
const POD_OWNERS: [&str; 6] = [
    "replicasets.apps",
    "deployments.apps",
    "statefulsets.apps",
    "daemonsets.apps",
    "jobs.batch",
    "cronjobs.batch",
];

/// What a set's record lists, and the owned objects of each of its kinds.
#[derive(Default)]
pub struct Leftovers {
    pub namespaces: BTreeSet<String>,
    pub kinds: Vec<(Arc<Api>, Vec<Key>)>,
}

impl Grants {
    /// For the record, the Lease and the Events. The process uses these rights itself, so a tenant's account needs
    /// none of them.
    pub fn for_record(owner: &Owner) -> Self {
        let mut grants = Self::default();
        let (home, record) = (Some(owner.namespace.as_str()), owner.record_name());
        grants.allow(home, "configmaps", Some(&record), MANAGE);
        grants.allow(home, LEASES, Some(owner.lease_key().name()), MANAGE_NAMED);
        grants.allow(home, "events", None, &["create"]);
        grants
    }

    /// The platform's rights, beside those of its sets. It follows all their records with one watch.
    pub fn for_platform(owner: &Owner) -> Self {
        let mut grants = Self::for_record(owner);
        let home = Some(owner.namespace.as_str());
        grants.allow(home, "configmaps", None, &["list", "watch"]);
        grants
    }

    /// The account brings the rights on the set's objects. The server adds its groups by itself.
    pub fn for_tenant(owner: &Owner, account: &Key) -> Self {
        let mut grants = Self::for_record(owner);
        let (namespace, name) = (account.namespace(), Some(account.name()));
        grants.allow(namespace, "serviceaccounts", name, &["impersonate"]);
        grants
    }

    /// For a set of a platform, `claims` say which kinds the other sets define.
    pub fn for_bundle(
        bundle: &DesiredBundle,
        owner: &Owner,
        leftovers: &Leftovers,
        claims: Option<&Claims>,
    ) -> Self {
        let objects = &bundle.objects;
        let awaits_all = bundle.wait_all || bundle.is_ordered();
        let (mut grants, mut providers) = (Self::for_record(owner), Providers::of(objects));
        providers.add_kinds(claims.into_iter().flat_map(Claims::definitions));
        // `get` is enough for this Namespace: it is printed with the roles that are in it, so the set never has to
        // create it.
        if let Some(name) = claims.and_then(|it| it.undeclared_namespace(owner)) {
            grants.allow(None, "namespaces", Some(name), &["get"]);
        }

        let write_rights = WriteRights {
            bundle: objects,
            providers: &providers,
        };
        let mut namespaces = BTreeSet::from([owner.namespace.as_str()]);
        let mut resources = BTreeSet::new();
        for object in objects {
            let (kind, written) = (object.key.kind(), object.key.namespace());
            let found = Resource::of(&kind, written.is_some(), &providers);
            grants.warnings.extend(found.warning(&kind));
            let resource = &found.name;
            let namespace = found
                .namespaced
                .then(|| written.unwrap_or(&owner.namespace));
            resources.extend(found.namespaced.then(|| resource.clone()));
            namespaces.extend(namespace);
            grants.allow(namespace, resource, None, MANAGE);
            let (key, value) = (object.key.in_namespace(namespace), object.value());
            grants.allow_guards(&key, &value, &providers);
            if object.directives.recreate {
                grants.allow_recreation(&key, &value);
            }
            for right in write_rights.of(&key, &value) {
                let (namespace, name) = (right.namespace.as_deref(), right.name.as_deref());
                grants.allow(namespace, &right.resource, name, right.verbs);
            }
            if key.kind_str() == "StatefulSet.apps" {
                grants.allow(namespace, "pods", None, &["list", "delete"]);
            }
            for service in providers.optional_services(&key.kind()) {
                let slices = "endpointslices.discovery.k8s.io";
                grants.allow_list(service.namespace(), slices);
            }
            if awaits_all || health::is_awaited(&object.key, object) {
                grants.allow_health_checks(&object.key, resource);
            }
        }
        grants.allow_orphans(namespaces, resources, leftovers, &providers);
        grants
    }

    /// What `recreates` and `health_checks` need beyond [`Self::for_bundle`].
    pub fn allow_member(
        &mut self,
        member: &MemberRecord,
        bundle: &DesiredBundle,
        owner: &Owner,
        claims: Option<&Claims>,
    ) {
        let mut providers = Providers::of(&bundle.objects);
        providers.add_kinds(claims.into_iter().flat_map(Claims::definitions));
        let place = |key: &Key| {
            let found = Resource::of(&key.kind(), key.namespace().is_some(), &providers);
            let namespace = key.namespace().unwrap_or(&owner.namespace);
            (
                key.in_namespace(found.namespaced.then_some(namespace)),
                found,
            )
        };
        let objects = bundle.objects.iter();
        for object in objects.filter(|it| member.recreates && !it.directives.never_recreate) {
            self.allow_recreation(&place(&object.key).0, &object.value());
        }
        for (key, found) in member.health_checks.iter().map(place) {
            self.warnings.extend(found.warning(&key.kind()));
            // A health check may name a Namespace although its kind has none. So where the scope is a guess, the
            // right is cluster-wide.
            let namespace = key.namespace().filter(|_| !found.is_guess);
            self.allow(namespace, &found.name, Some(key.name()), &["get"]);
            self.allow_health_checks(&key, &found.name);
        }
    }

    /// The reads that show whether Flux or Argo CD has stopped.
    pub fn allow_takeover(&mut self, policy: &Policy) {
        for kind in UnitKind::ALL {
            if policy.takes(&Claim::Tool(kind.tool())) {
                self.allow(None, &kind.resource(), None, kind.verbs());
            }
        }
    }

    fn allow_recreation(&mut self, key: &Key, value: &Value) {
        if key.namespace().is_some() {
            self.allow_list(key.namespace(), "resourcequotas");
        }
        if replacement::pins_address(key, value) {
            self.allow_list(None, "services");
        }
    }

    /// For a set that has only what it has left on the cluster.
    pub fn for_removal(owner: &Owner, leftovers: &Leftovers) -> Self {
        let (mut grants, home) = (Self::for_record(owner), [owner.namespace.as_str()]);
        let providers = Providers::default();
        grants.allow_orphans(home.into(), BTreeSet::new(), leftovers, &providers);
        grants
    }

    /// The record has one list of kinds and one of Namespaces, so orphans are sought in every pair.
    fn allow_orphans<'a>(
        &mut self,
        mut namespaces: BTreeSet<&'a str>,
        mut resources: BTreeSet<String>,
        leftovers: &'a Leftovers,
        providers: &Providers,
    ) {
        namespaces.extend(leftovers.namespaces.iter().map(String::as_str));
        for (api, keys) in &leftovers.kinds {
            self.allow_pruning(api, keys, providers);
            resources.extend(api.namespaced.then(|| api.resource()));
        }
        for namespace in namespaces {
            for resource in &resources {
                self.allow(Some(namespace), resource, None, &["list", "watch"]);
            }
        }
        // A resource that a guard may list across the cluster is also watched across the cluster.
        for resource in resources {
            if self.allows(&None, &(resource.clone(), None), "list") {
                self.allow(None, &resource, None, &["watch"]);
            }
        }
    }

    fn allow_pruning(&mut self, api: &Api, keys: &[Key], providers: &Providers) {
        if !api.namespaced {
            self.allow(None, &api.resource(), None, &["list", "watch"]);
        }
        for key in keys {
            let verbs = ["get", "patch", "delete"];
            self.allow(key.namespace(), &api.resource(), None, &verbs);
            self.allow_guards(key, &Value::Null, providers);
            self.allow_list(key.namespace(), "pods");
            if api.kind.name() == "CustomResourceDefinition" {
                self.allow_list(None, key.name());
            }
        }
    }

    /// Secrets of the history, by name.
    pub fn allow_history(&mut self, chunks: impl Iterator<Item = Key>) {
        for chunk in chunks {
            let name = Some(chunk.name());
            self.allow(chunk.namespace(), "secrets", name, MANAGE_NAMED);
        }
    }

    /// What is read before any object in this Namespace, or outside all, is deleted.
    pub fn allow_deletion_guards(&mut self, namespace: Option<&str>) {
        self.allow_list(namespace, "persistentvolumeclaims");
        self.allow(namespace, "pods", None, &["get"]);
        POD_OWNERS
            .iter()
            .for_each(|resource| self.allow(namespace, resource, None, &["get"]));
        if namespace.is_none() {
            for resource in ["persistentvolumes", "namespaces", DEFINITIONS] {
                self.allow_list(None, resource);
            }
        }
    }

    /// An unbound claim is judged by its class, and a custom resource without a status by its CRD.
    fn allow_health_checks(&mut self, key: &Key, resource: &str) {
        if key.kind_str() == "PersistentVolumeClaim" {
            self.allow(None, "storageclasses.storage.k8s.io", None, &["get"]);
        } else if !is_built_in(key.kind().group()) && key.kind().group() != "route.openshift.io" {
            self.allow(None, DEFINITIONS, Some(resource), &["get"]);
        }
    }

    fn allow_guards(&mut self, key: &Key, value: &Value, providers: &Providers) {
        let namespace = key.namespace();
        self.allow_deletion_guards(namespace);
        if !pod::spec(value).is_null() || usage::is_usable(key) {
            self.allow_list(namespace, "pods");
        }
        if usage::is_usable(key) {
            self.allow_list(namespace, "serviceaccounts");
        }
        if usage::is_needed_to_start(key) {
            let others = [
                "replicationcontrollers",
                "rollouts.argoproj.io",
                "deploymentconfigs.apps.openshift.io",
            ];
            for resource in POD_OWNERS.iter().chain(&others) {
                self.allow_list(namespace, resource);
            }
            self.allow(namespace, "controllerrevisions.apps", None, &["get"]);
        }
        if namespace.is_some()
            && (!value["spec"]["replicas"].is_null() || key.kind().group() == "apps")
        {
            self.allow_list(namespace, "horizontalpodautoscalers.autoscaling");
        }
        if update::shares_namespace_protection(key) {
            self.allow(None, "namespaces", namespace, &["get"]);
        }
        if key.kind_str() == "Project.project.openshift.io" {
            self.warnings.insert(format!(
                "{key} has to exist before its Roles, and OpenShift lets nobody adopt a Project; declare a Namespace instead"
            ));
        }
        let stored = key.as_stored().kind();
        match (stored.name(), stored.group()) {
            ("Namespace", "") => {
                self.namespaces.insert(key.name().into());
                self.allow_list(Some(key.name()), "*.*");
            }
            ("CustomResourceDefinition", _) => {
                if let Some((kind, definition)) = providers.defined_by(key) {
                    self.allow_list(None, Kind::new(kind.group(), &definition.plural).as_str());
                }
            }
            (kind @ ("Role" | "ClusterRole"), RBAC) => {
                for binding in ["RoleBinding", &format!("{kind}Binding")] {
                    self.allow_list(namespace, &rbac_resource(binding));
                }
            }
            _ => {}
        }
    }
}
