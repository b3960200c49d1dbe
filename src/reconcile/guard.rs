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

use super::Engine;
use crate::{
    cluster::{ApiError, Cause, Detail, Query},
    object::{Api, Identity, Key, Kind, Live, apis, pod},
    plan::{
        Cascade,
        prune::{self, Hold},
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
type User = (Live, BTreeSet<Key>);

pub(super) struct Guard<'a> {
    engine: &'a Engine,
    cascade: RefCell<Cascade>,
    /// For each UID that owns a volume, Namespace or CRD, directly or not, that object.
    data_owners: Memo<HashMap<Box<str>, Key>>,
    pods: Memo<Vec<User>>,
    our_roles: Memo<BTreeSet<Key>>,
}

impl<'a> Guard<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        Self {
            engine,
            cascade: RefCell::default(),
            data_owners: Memo::new(),
            pods: Memo::new(),
            our_roles: Memo::new(),
        }
    }

    pub fn deleted(&self, uid: &str) {
        self.cascade.borrow_mut().doom(uid);
    }

    pub async fn before_deletion(&self, live: &Live, object: &Value) -> Option<Hold> {
        if self.engine.config.policy.mirrors {
            return None;
        }
        let allow_data = self.engine.config.policy.allow.data;
        match self.vital(live, object).await {
            Ok(None) => {}
            Ok(hold) => return hold,
            Err(error) => return Some(Hold::Unchecked(error.to_string())),
        }
        if !allow_data && let Some(hold) = held(self.data(live, object).await) {
            return Some(hold);
        }
        match self.user(live).await {
            // The flag stands in for a missing right, not for an answer that the next try may bring.
            Err(error) if error.cause != Cause::Forbidden => {
                Some(Hold::Unchecked(error.to_string()))
            }
            Err(_) if allow_data => None,
            verdict => held(verdict),
        }
    }

    /// With `keeps_children`, what the object owns is orphaned rather than deleted.
    pub async fn before_recreation(
        &self,
        live: &Live,
        object: &Value,
        keeps_children: bool,
    ) -> Option<Hold> {
        if let Some(hold) = held(self.vital(live, object).await).filter(|_| !keeps_children) {
            return Some(hold);
        }
        if self.engine.config.policy.allow.data {
            return None;
        }
        let live = Live {
            adopted: live.adopted || !self.engine.config.owner.owns(live),
            ..live.clone()
        };
        match keeps_children {
            true => prune::foreign_content(&live, object),
            false => held(self.data(&live, object).await),
        }
    }

    /// Whether we would be cutting off our own pod.
    async fn vital(&self, live: &Live, object: &Value) -> Result<Option<Hold>, ApiError> {
        let is_rbac = live.key.kind().group() == "rbac.authorization.k8s.io";
        if !is_rbac
            && !matches!(live.key.kind_str(), "Namespace" | "ServiceAccount")
            && pod::spec(object).is_null()
        {
            return Ok(None);
        }
        let Some(identity) = self.engine.identity().await? else {
            return Ok(None);
        };
        let is_role = is_rbac && live.key.kind().name().ends_with("Role");
        let is_vital = identity.depends_on(&live.key, object)
            || is_role
                && self
                    .our_roles
                    .get(
                        live.key.namespace(),
                        self.roles_of(identity, live.key.namespace()),
                    )
                    .await?
                    .contains(&live.key);
        Ok(is_vital.then_some(Hold::Vital("what sync itself runs on")))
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
            self.engine
                .cluster
                .list_each(&Query::all(&api, namespace, Detail::Whole), each)
                .await?;
        }
        Ok(roles)
    }

    async fn data(&self, live: &Live, object: &Value) -> Result<Option<Hold>, ApiError> {
        if let Some(hold) = prune::own_data(live, object) {
            return Ok(Some(hold));
        }
        let casualty = match live.key.kind_str() {
            "Namespace" => self.namespace_casualty(live.key.name()).await?,
            "CustomResourceDefinition.apiextensions.k8s.io" => {
                self.definition_casualty(object).await?
            }
            _ => None,
        };
        if let Some(casualty) = casualty {
            return Ok(Some(Hold::Data(format!("{casualty} would go with it"))));
        }
        let namespace = live.key.namespace();
        let holders = self
            .data_owners
            .get(namespace, self.find_data_owners(namespace))
            .await?;
        Ok(holders
            .get(&live.uid)
            .map(|holder| Hold::Data(format!("it owns {holder}"))))
    }

    /// What holds data is deleted only by its own guard's leave, never in an owner's wake.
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
                self.engine
                    .cluster
                    .list(&Query::all(&api, namespace, Detail::Metadata))
                    .await?,
            );
        }
        self.trace(&holders).await?;
        let (cascade, mut owners) = (self.cascade.borrow(), HashMap::new());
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

    async fn namespace_casualty(&self, name: &str) -> Result<Option<Key>, ApiError> {
        if let Some((key, _)) = self
            .engine
            .ledger
            .lock()
            .wanted()
            .find(|(key, _)| key.namespace() == Some(name))
        {
            return Ok(Some(key.clone()));
        }
        let cluster = &self.engine.cluster;
        cluster.check_ready().await?;
        let catalog = cluster.catalog().await?;
        if let Some(group) = catalog.down().first() {
            return Err(ApiError::group_unavailable(group));
        }
        let list = async |api: &Arc<Api>| match cluster
            .list(&Query::all(api, Some(name), Detail::Metadata))
            .await
        {
            // Its CRD went after discovery, perhaps by our own hand.
            Err(error) if error.cause == Cause::NotServed && cluster.is_gone(&api.kind).await? => {
                Ok(Vec::new())
            }
            contents => contents,
        };
        let apis = catalog
            .stored()
            .filter(|api| api.namespaced && api.kind.name() != "Event");
        self.casualty(
            &stream::iter(apis)
                .map(list)
                .buffered(cluster.concurrency())
                .try_concat()
                .await?,
        )
        .await
    }

    async fn definition_casualty(&self, definition: &Value) -> Result<Option<Key>, ApiError> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let kind = Kind::new(
            &text(&definition["spec"]["group"]),
            &text(&definition["spec"]["names"]["kind"]),
        );
        let api = {
            let ledger = self.engine.ledger.lock();
            if let Some((key, _)) = ledger
                .wanted()
                .find(|(key, _)| key.kind_str() == kind.as_str())
            {
                return Ok(Some(key.clone()));
            }
            ledger.catalog.preferred(&kind).cloned()
        };
        let api = api.ok_or_else(|| ApiError::not_served(&kind))?;
        self.casualty(
            &self
                .engine
                .cluster
                .list(&Query::all(&api, None, Detail::Metadata))
                .await?,
        )
        .await
    }

    async fn casualty(&self, contents: &[Live]) -> Result<Option<Key>, ApiError> {
        self.trace(contents).await?;
        // The rights that we were given in a Namespace are of no use without it.
        let role_name = self.engine.config.owner.role_name();
        let is_our_grant = |live: &&Live| {
            live.key.kind().group() == "rbac.authorization.k8s.io" && live.key.name() == role_name
        };
        contents
            .iter()
            .filter(is_our_grant)
            .for_each(|live| self.deleted(&live.uid));
        Ok(self
            .cascade
            .borrow()
            .casualty(contents)
            .map(|live| live.key.clone()))
    }

    /// A pod that stays and still needs this object.
    async fn user(&self, live: &Live) -> Result<Option<Hold>, ApiError> {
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
            if self.trace(std::slice::from_ref(pod)).await.is_err()
                || !self.cascade.borrow().goes(&pod.uid)
            {
                return Ok(Some(Hold::InUse(pod.key.path().into())));
            }
        }
        Ok(None)
    }

    async fn list_pods(&self, namespace: Option<&str>) -> Result<Vec<User>, ApiError> {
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
        self.engine.cluster.list_each(&query, each).await?;
        Ok(users)
    }

    /// Adds these objects and all their owners to the graph.
    async fn trace(&self, objects: &[Live]) -> Result<(), ApiError> {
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
        // Another trace may have added an owner but not yet that owner's owners, so each goes to the top.
        let mut traced: BTreeSet<_> = objects.iter().map(|live| live.uid.clone()).collect();
        while let Some((child, owner)) = pending.pop() {
            if self.cascade.borrow().is_doomed(&owner.uid) || !traced.insert(owner.uid.clone()) {
                continue;
            }
            let catalog = self.engine.catalog();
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
                .engine
                .cluster
                .get(api, &key)
                .await?
                .map(|object| Live::new(&api.kind, &object));
            match found.filter(|live| live.uid == owner.uid) {
                Some(live) => {
                    pending.extend(owners_of(&live));
                    self.cascade.borrow_mut().add(&live);
                }
                None => self.deleted(&owner.uid),
            }
        }
        Ok(())
    }
}

fn held(verdict: Result<Option<Hold>, ApiError>) -> Option<Hold> {
    verdict.unwrap_or_else(|error| Some(Hold::Unreadable(error.to_string())))
}
