//! The reads behind the guards that look beyond the object itself. A read that fails holds the delete.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    rc::Rc,
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::webhook_guard::{self, Configuration};
use crate::{
    cluster::{ApiError, Cause, Cluster, Detail, Query},
    object::{Api, Identity, Key, Kind, Live, apis, pod},
    plan::{Cascade, DataAtRisk, Hold, Vital, prune, update},
    reconcile::{
        config::{Config, SharedDesiredSet},
        identity::OwnIdentity,
    },
};

/// Reads each Namespace's answer once, however many deletes ask for it.
struct Memo<T>(RefCell<HashMap<Option<String>, Pending<T>>>);
type Pending<T> = Rc<OnceCell<Answer<T>>>;
type Answer<T> = Result<Rc<T>, ApiError>;

impl<T> Memo<T> {
    fn new() -> Self {
        Self(RefCell::default())
    }

    async fn get(
        &self,
        namespace: Option<&str>,
        read: impl Future<Output = Result<T, ApiError>>,
    ) -> Answer<T> {
        let cell = self
            .0
            .borrow_mut()
            .entry(namespace.map(Into::into))
            .or_default()
            .clone();
        cell.get_or_init(|| async { read.await.map(Rc::new) })
            .await
            .clone()
    }
}

/// A pod that has not ended, and the keys of what it needs.
type RunningPod = (Live, BTreeSet<Key>);

pub struct Guard<'a> {
    config: &'a Config,
    cluster: &'a Cluster,
    desired: &'a SharedDesiredSet,
    identity: &'a OwnIdentity,
    cascade: RefCell<Cascade>,
    /// For each UID that owns a volume, Namespace or CRD, directly or not, that object.
    data_owners: Memo<HashMap<Box<str>, Key>>,
    pods: Memo<Vec<RunningPod>>,
    our_roles: Memo<BTreeSet<Key>>,
    /// The webhook configurations that were ours when the pass began.
    webhook_keys: Vec<Key>,
    released: RefCell<BTreeSet<Key>>,
    webhooks: Memo<Vec<Configuration>>,
}

impl<'a> Guard<'a> {
    pub fn new(
        config: &'a Config,
        cluster: &'a Cluster,
        desired: &'a SharedDesiredSet,
        identity: &'a OwnIdentity,
    ) -> Self {
        Self {
            config,
            cluster,
            desired,
            identity,
            cascade: RefCell::default(),
            data_owners: Memo::new(),
            pods: Memo::new(),
            our_roles: Memo::new(),
            webhook_keys: Vec::new(),
            released: RefCell::default(),
            webhooks: Memo::new(),
        }
    }

    pub fn with_webhooks(self, webhook_keys: Vec<Key>) -> Self {
        Self {
            webhook_keys,
            ..self
        }
    }

    pub fn webhooks(&self) -> &[Key] {
        &self.webhook_keys
    }

    pub fn mark_deleted(&self, uid: &str) {
        self.cascade.borrow_mut().mark_deleted(uid);
    }

    pub fn mark_released(&self, key: &Key) {
        self.released.borrow_mut().insert(key.clone());
    }

    pub fn is_released(&self, key: &Key) -> bool {
        self.released.borrow().contains(key)
    }

    pub async fn before_deletion(&self, live: &Live, object: &Value) -> Option<Hold> {
        if self.config.policy.skip_dependent_checks {
            return None;
        }
        let allow_data = self.config.policy.allow.data;
        match self.check_own_pod(live, object).await {
            Ok(None) => {}
            Ok(hold) => return hold,
            Err(error) => return Some(Hold::Unchecked(error.into())),
        }
        match self.check_webhooks(live, object).await {
            Ok(None) => {}
            Ok(hold) => return hold,
            Err(error) => return Some(Hold::Unchecked(error.into())),
        }
        if !allow_data && let Some(hold) = hold_if_unreadable(self.check_data(live, object).await) {
            return Some(hold);
        }
        match self.check_pods(live).await {
            // `--allow-prune data` makes up for a missing right, but not for a read that may succeed next time.
            Err(error) if error.cause != Cause::Forbidden => Some(Hold::Unchecked(error.into())),
            Err(_) if allow_data => None,
            verdict => hold_if_unreadable(verdict),
        }
    }

    /// With `keeps_dependents`, what the object owns is orphaned rather than deleted.
    pub async fn before_recreation(
        &self,
        live: &Live,
        object: &Value,
        keeps_dependents: bool,
    ) -> Option<Hold> {
        if let Some(hold) =
            hold_if_unreadable(self.check_own_pod(live, object).await).filter(|_| !keeps_dependents)
        {
            return Some(hold);
        }
        if self.config.policy.allow.data {
            return None;
        }
        let live = Live {
            adopted: live.adopted || !self.config.owner.owns(live),
            ..live.clone()
        };
        match keeps_dependents {
            true => prune::foreign_content(&live, object),
            false => hold_if_unreadable(self.check_data(&live, object).await),
        }
    }

    /// Holds the Namespace, ServiceAccount, workload, roles and bindings that our own pod runs on.
    async fn check_own_pod(&self, live: &Live, object: &Value) -> Result<Option<Hold>, ApiError> {
        let is_rbac = live.key.kind().group() == "rbac.authorization.k8s.io";
        if !is_rbac
            && !matches!(live.key.kind_str(), "Namespace" | "ServiceAccount")
            && pod::spec(object).is_null()
        {
            return Ok(None);
        }
        let Some(identity) = self.identity.fetch().await? else {
            return Ok(None);
        };
        let is_role = is_rbac && live.key.kind().name().ends_with("Role");
        let mut is_vital = identity.depends_on(&live.key, object);
        if is_role && !is_vital {
            let namespace = live.key.namespace();
            let roles = self
                .our_roles
                .get(namespace, self.roles_of(identity, namespace));
            is_vital = roles.await?.contains(&live.key);
        }
        Ok(is_vital.then_some(Hold::Vital(Vital::OwnPod)))
    }

    async fn check_webhooks(&self, live: &Live, object: &Value) -> Result<Option<Hold>, ApiError> {
        if self.webhook_keys.is_empty() || !webhook_guard::could_serve(&live.key, object) {
            return Ok(None);
        }
        let read = webhook_guard::read(&self.webhook_keys, self.cluster, self.desired);
        for configuration in self.webhooks.get(None, read).await?.iter() {
            let Live {
                key,
                uid,
                terminating,
                ..
            } = &configuration.live;
            let is_gone = self.cascade.borrow().is_marked_deleted(uid) && !terminating;
            let is_wanted = self.desired.read().wants(key);
            if !is_gone
                && configuration
                    .needs(&live.key, object, is_wanted, self.cluster)
                    .await?
            {
                return Ok(Some(Hold::ServesWebhook(key.clone())));
            }
        }
        Ok(None)
    }

    async fn roles_of(
        &self,
        identity: &Identity,
        namespace: Option<&str>,
    ) -> Result<BTreeSet<Key>, ApiError> {
        let mut apis = vec![apis::role_bindings()];
        if namespace.is_none() {
            apis.push(apis::cluster_role_bindings());
        }
        let mut roles = BTreeSet::new();
        for api in apis {
            let each = |binding: Value| {
                roles.extend(identity.role_from(&Live::new(&api.kind, &binding).key, &binding))
            };
            self.cluster
                .list_each(&Query::all(&api, namespace, Detail::Whole), each)
                .await?;
        }
        Ok(roles)
    }

    async fn check_data(&self, live: &Live, object: &Value) -> Result<Option<Hold>, ApiError> {
        if let Some(hold) = prune::own_data(live, object) {
            return Ok(Some(hold));
        }
        let first_loss = match live.key.kind_str() {
            "Namespace" => self.loss_in_namespace(live.key.name()).await?,
            "CustomResourceDefinition.apiextensions.k8s.io" => {
                self.loss_of_definition(object).await?
            }
            _ => None,
        };
        if let Some(first_loss) = first_loss {
            return Ok(Some(Hold::Data(DataAtRisk::Content(first_loss))));
        }
        let namespace = live.key.namespace();
        let holders = self
            .data_owners
            .get(namespace, self.find_data_owners(namespace))
            .await?;
        Ok(holders
            .get(&live.uid)
            .map(|holder| Hold::Data(DataAtRisk::Dependent(holder.clone()))))
    }

    /// An owner must not be deleted if garbage collection would take a PVC, PV, Namespace or CRD with it.
    async fn find_data_owners(
        &self,
        namespace: Option<&str>,
    ) -> Result<HashMap<Box<str>, Key>, ApiError> {
        let mut apis = vec![apis::persistent_volume_claims()];
        if namespace.is_none() {
            apis.extend([
                apis::persistent_volumes(),
                apis::namespaces(),
                apis::custom_resource_definitions(),
            ]);
        }
        let mut holders = Vec::new();
        for api in apis {
            holders.extend(
                self.cluster
                    .list(&Query::all(&api, namespace, Detail::Metadata))
                    .await?,
            );
        }
        self.read_owners(&holders).await?;
        let cascade = self.cascade.borrow();
        let mut owners = HashMap::new();
        for holder in &holders {
            owners.extend(
                cascade
                    .ancestors(&holder.uid)
                    .into_iter()
                    .map(|uid| (uid.into(), holder.key.clone())),
            );
        }
        Ok(owners)
    }

    async fn loss_in_namespace(&self, name: &str) -> Result<Option<Key>, ApiError> {
        if let Some((key, _)) = self
            .desired
            .read()
            .wanted()
            .find(|(key, _)| key.namespace() == Some(name))
        {
            return Ok(Some(key.clone()));
        }
        let cluster = self.cluster;
        cluster.check_ready().await?;
        let catalog = cluster.catalog().await?;
        if let Some(group) = catalog.down().first() {
            return Err(ApiError::group_unavailable(group));
        }
        let list = async |api: &Arc<Api>| match cluster
            .list(&Query::all(api, Some(name), Detail::Metadata))
            .await
        {
            // The CRD was deleted after discovery, perhaps by this very pass.
            Err(error) if error.cause == Cause::NotServed && cluster.is_gone(&api.kind).await? => {
                Ok(Vec::new())
            }
            contents => contents,
        };
        let apis = catalog
            .stored()
            .filter(|api| api.namespaced && api.kind.name() != "Event");
        self.first_loss(
            &stream::iter(apis)
                .map(list)
                .buffered(cluster.concurrency())
                .try_concat()
                .await?,
        )
        .await
    }

    async fn loss_of_definition(&self, definition: &Value) -> Result<Option<Key>, ApiError> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let kind = Kind::new(
            &text(&definition["spec"]["group"]),
            &text(&definition["spec"]["names"]["kind"]),
        );
        let api = {
            let desired = self.desired.read();
            if let Some((key, _)) = desired.wanted_of(&kind, None).next() {
                return Ok(Some(key.clone()));
            }
            desired.catalog().preferred(&kind).cloned()
        };
        let api = api.ok_or_else(|| ApiError::not_served(&kind))?;
        self.first_loss(
            &self
                .cluster
                .list(&Query::all(&api, None, Detail::Metadata))
                .await?,
        )
        .await
    }

    async fn first_loss(&self, contents: &[Live]) -> Result<Option<Key>, ApiError> {
        self.read_owners(contents).await?;
        // The rights that we were given in a Namespace are of no use without it.
        let role_name = self.config.owner.role_name();
        let is_our_grant = |live: &&Live| {
            live.key.kind().group() == "rbac.authorization.k8s.io" && live.key.name() == role_name
        };
        contents
            .iter()
            .filter(is_our_grant)
            .for_each(|live| self.mark_deleted(&live.uid));
        Ok(self
            .cascade
            .borrow()
            .first_loss(contents)
            .map(|live| live.key.clone()))
    }

    /// Holds a ConfigMap, Secret or ServiceAccount that a remaining pod needs.
    async fn check_pods(&self, live: &Live) -> Result<Option<Hold>, ApiError> {
        if !matches!(
            live.key.kind_str(),
            "ConfigMap" | "Secret" | "ServiceAccount"
        ) {
            return Ok(None);
        }
        let pods = self
            .pods
            .get(live.key.namespace(), self.list_pods(live.key.namespace()))
            .await?;
        for (pod, _) in pods.iter().filter(|(_, needs)| needs.contains(&live.key)) {
            if self.read_owners(std::slice::from_ref(pod)).await.is_err()
                || !self.cascade.borrow().is_collected(&pod.uid)
            {
                return Ok(Some(Hold::InUse(pod.key.clone())));
            }
        }
        Ok(None)
    }

    async fn list_pods(&self, namespace: Option<&str>) -> Result<Vec<RunningPod>, ApiError> {
        let api = apis::pods();
        let query = Query {
            fields: "status.phase!=Succeeded,status.phase!=Failed".into(),
            ..Query::all(&api, namespace, Detail::Whole)
        };
        let mut users = Vec::new();
        let each = |pod: Value| {
            let needs = pod::needs(&pod["spec"])
                .into_iter()
                .map(|(kind, name)| Key::new(&kind.into(), namespace, name));
            users.push((Live::new(&api.kind, &pod), needs.collect()));
        };
        self.cluster.list_each(&query, each).await?;
        Ok(users)
    }

    /// Adds these objects and all their owners to the graph.
    async fn read_owners(&self, objects: &[Live]) -> Result<(), ApiError> {
        let owners_of = |live: &Live| {
            live.owners
                .iter()
                .map(|owner| (live.key.clone(), owner.clone()))
                .collect::<Vec<_>>()
        };
        objects
            .iter()
            .for_each(|live| self.cascade.borrow_mut().add(live));
        let mut pending: Vec<_> = objects.iter().flat_map(owners_of).collect();
        // A concurrent call may have added an owner but not yet that owner's owners. So each call follows
        // every chain to its end, whatever the graph already has.
        let mut visited: BTreeSet<_> = objects.iter().map(|live| live.uid.clone()).collect();
        while let Some((child, owner)) = pending.pop() {
            if self.cascade.borrow().is_marked_deleted(&owner.uid)
                || !visited.insert(owner.uid.clone())
            {
                continue;
            }
            let catalog = self.desired.read().catalog().clone();
            if catalog.down().contains(owner.kind.group()) {
                return Err(ApiError::group_unavailable(owner.kind.group()));
            }
            let Some(api) = catalog.preferred(&owner.kind) else {
                continue;
            };
            let key = Key::new(
                &owner.kind,
                child.namespace().filter(|_| api.namespaced),
                &owner.name,
            );
            let found = self
                .cluster
                .get(api, &key)
                .await?
                .map(|object| Live::new(&api.kind, &object));
            match found.filter(|live| live.uid == owner.uid) {
                Some(live) => {
                    pending.extend(owners_of(&live));
                    self.cascade.borrow_mut().add(&live);
                }
                None => self.mark_deleted(&owner.uid),
            }
        }
        Ok(())
    }
}

fn hold_if_unreadable(verdict: Result<Option<Hold>, ApiError>) -> Option<Hold> {
    verdict.unwrap_or_else(|error| Some(Hold::Unreadable(error.into())))
}

/// Whether the object's Namespace is protected, for the kinds that this covers.
pub async fn is_protected_by_namespace(cluster: &Cluster, key: &Key) -> Result<bool, ApiError> {
    let Some(name) = key
        .namespace()
        .filter(|_| update::shares_namespace_protection(key))
    else {
        return Ok(false);
    };
    let api = apis::namespaces();
    let namespace = cluster.get(&api, &Key::new(&api.kind, None, name)).await?;
    Ok(namespace.is_some_and(|namespace| Live::new(&api.kind, &namespace).protected))
}
