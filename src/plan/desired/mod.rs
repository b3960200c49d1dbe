//! The objects that a set should have, each under the key that it has on the cluster.

mod awaited;
pub(super) mod bundle;
mod hooks;
pub(super) mod placement;
pub(super) mod resource_guess;
pub(super) mod trust;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use self::{
    bundle::{DesiredBundle, Provenance},
    placement::{Duplicate, Providers, Unserved},
    trust::Trust,
};
use super::{Policy, platform::Claims, rbac::bindings::AccountRights, update};
use crate::{
    health,
    inventory::Goal,
    object::{
        Api, Catalog, Digest, HealthCheck, HookEvent, Key, Kind, Object,
        secret::{Redactor, StatusMask},
    },
};

pub struct DesiredSet {
    /// For objects that name no Namespace.
    default_namespace: String,
    objects: BTreeMap<Key, Arc<Object>>,
    providers: Providers,
    /// Kept in an uninstall, which drops the bindings' manifests while its hooks still need those rights.
    rights: AccountRights,
    /// Empty until the server has answered.
    catalog: Arc<Catalog>,
    hash: Option<Digest>,
    pub trust: Trust,
    empty_file: Option<Arc<str>>,
    provenance: Provenance,
    health: HealthCheck,
    wait_all: bool,
    /// The objects without which the set is not ready. Each may have a Namespace although its kind has none.
    health_checks: BTreeSet<Key>,
    no_hooks: bool,
    is_ordered: bool,
    first_wave: i32,
    /// In an uninstall nothing is wanted, and only the delete hooks are kept.
    is_uninstalling: bool,
    status_mask: StatusMask,
    /// What the sets of its platform want.
    pub claims: Option<Arc<Claims>>,
    /// Whether kinds that the platform's other sets define count as served. In a preview their CRDs may not exist
    /// yet.
    pub assumes_others_kinds: bool,
}

impl DesiredSet {
    pub fn new(default_namespace: &str) -> Self {
        Self {
            default_namespace: default_namespace.into(),
            objects: BTreeMap::new(),
            providers: Providers::default(),
            rights: AccountRights::default(),
            catalog: Arc::default(),
            hash: None,
            trust: Trust::Full,
            empty_file: None,
            provenance: Provenance::Source(Default::default()),
            health: health::built_in(),
            wait_all: false,
            health_checks: BTreeSet::new(),
            no_hooks: false,
            is_ordered: false,
            first_wave: 0,
            is_uninstalling: false,
            status_mask: StatusMask::default(),
            claims: None,
            assumes_others_kinds: false,
        }
    }

    pub fn replace(&mut self, bundle: DesiredBundle) -> Result<(), Duplicate> {
        let mut providers = Providers::of(&bundle.objects);
        if let Some(claims) = self.claims.as_ref().filter(|_| self.assumes_others_kinds) {
            providers.add_kinds(claims.definitions());
        }
        let is_ordered = bundle.is_ordered();
        let first_wave = bundle.first_wave();
        let ordered = bundle.objects.iter().filter(|_| is_ordered);
        let rights = AccountRights::of(ordered.map(|object| &**object), &self.default_namespace);
        let placed = placement::place(
            bundle.objects,
            &self.catalog,
            &providers,
            &self.default_namespace,
        )?;
        self.store(placed);
        self.providers = providers;
        self.rights = rights;
        self.hash = Some(bundle.hash);
        self.health = bundle.health;
        self.wait_all = bundle.wait_all;
        self.no_hooks = bundle.no_hooks;
        self.empty_file = bundle.empty_file;
        self.provenance = bundle.provenance;
        self.is_ordered = is_ordered;
        self.first_wave = first_wave;
        self.status_mask = StatusMask::default();
        Ok(())
    }

    /// The settings for health are not part of the hash.
    pub fn is_same_as(&self, bundle: &DesiredBundle) -> bool {
        self.hash == Some(bundle.hash)
            && self.health == bundle.health
            && self.wait_all == bundle.wait_all
            && self.empty_file == bundle.empty_file
            && self.provenance == bundle.provenance
    }

    /// The bundle that it was given. `None` for objects that came one by one, and in an uninstall.
    pub fn bundle(&self) -> Option<DesiredBundle> {
        let mut objects = Vec::from_iter(self.objects.values().cloned());
        objects.sort_by(|a, b| a.key.cmp(&b.key));
        Some(DesiredBundle {
            objects,
            hash: self.hash?,
            health: self.health.clone(),
            wait_all: self.wait_all,
            no_hooks: self.no_hooks,
            empty_file: self.empty_file.clone(),
            provenance: self.provenance.clone(),
        })
    }

    /// Knows the values of the desired Secrets, and the decrypted ones.
    pub fn redactor(&self) -> Redactor {
        let mut redactor = Redactor::default();
        for (_, object) in self.wanted().filter(|(_, it)| it.is_confidential()) {
            object.teach(&mut redactor);
        }
        redactor
    }

    /// A message of the cluster, without the bundle's Secret values.
    pub fn mask(&self, message: &str) -> Box<str> {
        self.status_mask.apply(message, || self.redactor())
    }

    pub fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    pub fn is_rollback(&self) -> bool {
        matches!(self.provenance, Provenance::Rollback { .. })
    }

    /// Whether the object stays as it is, because a CRD's schema or a volume's size cannot go back.
    pub fn is_kept_by_rollback(&self, key: &Key) -> bool {
        self.is_rollback() && update::holds_data(key) && key.as_stored().kind_str() != "Namespace"
    }

    pub fn is_uninstalling(&self) -> bool {
        self.is_uninstalling
    }

    pub fn has_all_content(&self) -> bool {
        self.objects.values().all(|object| object.has_content())
    }

    pub fn begin_uninstall(&mut self) {
        let hooks = [HookEvent::PreDelete, HookEvent::PostDelete]
            .map(|event| self.hooks_of(event))
            .concat();
        self.objects.retain(|key, _| hooks.contains(key));
        self.hash = None;
        self.is_uninstalling = true;
    }

    /// Places the objects again, because a kind's scope is known only from the catalog.
    pub fn set_catalog(&mut self, catalog: impl Into<Arc<Catalog>>) -> Result<(), Duplicate> {
        let catalog = catalog.into();
        if catalog != self.catalog {
            let objects = self.objects.values().cloned();
            let namespace = &self.default_namespace;
            self.store(placement::place(
                objects,
                &catalog,
                &self.providers,
                namespace,
            )?);
            self.catalog = catalog;
        }
        Ok(())
    }

    /// An object that has not changed keeps its old allocation. A reloaded bundle is then freed in
    /// one piece, which the allocator can use for the next reload.
    fn store(&mut self, placed: BTreeMap<Key, Arc<Object>>) {
        let mut old = std::mem::take(&mut self.objects);
        for (key, object) in placed {
            let (key, object) = match old.remove_entry(&key) {
                Some((key, kept)) if kept == object => (key, kept),
                _ => (key, object),
            };
            self.objects.insert(key, object);
        }
    }

    /// The object's key must be the one that it has on the cluster. Returns whether anything changed.
    pub fn insert(&mut self, object: Arc<Object>) -> bool {
        let is_new = !self.has_version(&object.key, object.digest);
        if is_new {
            self.objects.insert(object.key.clone(), object);
        }
        is_new
    }

    /// Returns whether the object was there.
    pub fn remove(&mut self, key: &Key) -> bool {
        self.objects.remove(key).is_some()
    }

    /// Whether the source may be in the middle of a change, so that objects may be missing.
    pub fn is_unsettled(&self) -> bool {
        self.trust.is_unsettled()
    }

    /// Whether objects may be missing that the bundle's author does not want deleted.
    pub fn is_in_doubt(&self, policy: &Policy) -> bool {
        self.is_unsettled() || self.has_empty_input(policy) || policy.no_prune
    }

    /// Whether a pipe or a file brought nothing, and that may be a mistake.
    pub fn has_empty_input(&self, policy: &Policy) -> bool {
        let has_empty_file = self.empty_file().is_some() && !policy.allow.empty;
        has_empty_file || self.trust.empty_pipe().is_some()
    }

    pub fn empty_file(&self) -> Option<Arc<str>> {
        self.empty_file.clone().filter(|_| !self.is_uninstalling)
    }

    pub fn hash(&self) -> Option<Digest> {
        self.hash
    }

    /// `None` for objects that came one by one.
    pub fn goal(&self) -> Option<Goal> {
        Some(match self.hash {
            _ if self.is_uninstalling => Goal::Uninstall,
            hash if self.is_rollback() => Goal::RollBack(hash?.to_string()),
            hash => Goal::Apply(hash?.to_string()),
        })
    }

    /// Whether the bundle has waves, dependencies or hooks.
    pub fn is_ordered(&self) -> bool {
        self.is_ordered
    }

    pub fn with_api(&self, key: &Key) -> Option<(Arc<Api>, Arc<Object>)> {
        let object = self.get(key)?;
        Some((self.api(object)?.clone(), object.clone()))
    }

    /// The bindings that name this ServiceAccount, and their roles.
    pub fn rights_of(&self, account: &Key) -> impl Iterator<Item = Key> {
        let rights = self.rights.of_account(account).iter();
        rights.map(|key| self.key_on_cluster(key))
    }

    /// The key on the cluster of the object that the database knows under `key`.
    pub fn key_on_cluster(&self, key: &Key) -> Key {
        placement::key_on_cluster(key, &self.catalog, &self.providers, &self.default_namespace)
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    pub fn providers(&self) -> &Providers {
        &self.providers
    }

    pub fn get(&self, key: &Key) -> Option<&Arc<Object>> {
        self.objects.get(key)
    }

    pub fn has_version(&self, key: &Key, digest: Digest) -> bool {
        self.get(key).is_some_and(|object| object.digest == digest)
    }

    /// The key that an object has now. A kind that was not served when `key` was made was taken to
    /// be namespaced, and may have turned out not to be.
    pub fn current_key(&self, key: &Key) -> Key {
        match self.catalog.preferred(&key.kind()) {
            Some(api) if !api.namespaced => key.in_namespace(None),
            _ => key.clone(),
        }
    }

    /// Every object, those marked `apply: "false"` included.
    pub fn all(&self) -> impl Iterator<Item = (&Key, &Arc<Object>)> {
        self.objects.iter()
    }

    /// The objects that may be written, hooks included.
    pub fn applicable(&self) -> impl Iterator<Item = (&Key, &Arc<Object>)> {
        self.all().filter(|(_, object)| object.directives.apply)
    }

    /// The objects that are no orphans if they are on the cluster.
    pub fn wanted(&self) -> impl Iterator<Item = (&Key, &Arc<Object>)> {
        self.applicable().filter(|_| !self.is_uninstalling)
    }

    /// The wanted objects that are no hooks.
    pub fn ordinary(&self) -> impl Iterator<Item = (&Key, &Arc<Object>)> {
        self.wanted().filter(|(_, it)| it.directives.hook.is_none())
    }

    /// The wanted objects of one kind, in one Namespace or anywhere.
    pub fn wanted_of(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
    ) -> impl Iterator<Item = (&Key, &Arc<Object>)> {
        let objects = self.objects.range(Key::span(kind, namespace));
        objects.filter(|(_, object)| object.directives.apply && !self.is_uninstalling)
    }

    pub fn wants(&self, key: &Key) -> bool {
        !self.is_uninstalling && self.get(key).is_some_and(|object| object.directives.apply)
    }

    /// Also true if the catalog lacks the kind: its scope is then unknown, and so are the keys of
    /// its manifests.
    pub fn may_want(&self, key: &Key) -> bool {
        self.wants(key) || self.catalog.preferred(&key.kind()).is_none()
    }

    pub fn api(&self, object: &Object) -> Option<&Arc<Api>> {
        self.catalog.at(&object.key.kind(), object.version())
    }

    /// Whether the cluster serves the kind and version of every wanted object.
    pub fn is_fully_served(&self) -> bool {
        self.ordinary()
            .all(|(_, object)| self.api(object).is_some())
    }

    /// What to do about the object if the cluster does not serve its kind and version.
    pub fn unserved(&self, object: &Object) -> Option<Unserved> {
        let directives = &object.directives;
        // An operator that an earlier step starts may define the kind.
        let follows_gate =
            || directives.wave() > self.first_wave || !directives.depends_on().is_empty();
        let is_unserved = self.api(object).is_none();
        is_unserved.then(|| match self.providers.unserved(object) {
            Unserved::GiveUp if !directives.if_served && follows_gate() => Unserved::Await(None),
            unserved => unserved,
        })
    }
}
