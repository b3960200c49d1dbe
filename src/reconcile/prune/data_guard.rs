//! Holds what would take a volume along, or objects that are not leaving with it.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::{memo::Memo, owners::Owners};
use crate::{
    cluster::{ApiError, Cause, Detail, Query},
    object::{Api, Key, Kind, Live, apis},
    plan::{DataAtRisk, Hold, prune},
    reconcile::Context,
};

#[derive(Default)]
pub struct DataGuard {
    /// For each UID that owns a volume, Namespace or CRD, directly or not, that object.
    data_owners: Memo<HashMap<Box<str>, Key>>,
}

impl DataGuard {
    pub async fn check(
        &self,
        context: &Context,
        owners: &Owners,
        live: &Live,
        object: &Value,
    ) -> Result<Option<Hold>, ApiError> {
        if let Some(hold) = prune::own_data(live, object) {
            return Ok(Some(hold));
        }
        let first_loss = match live.key.kind_str() {
            "Namespace" => loss_in_namespace(context, owners, live.key.name()).await?,
            "CustomResourceDefinition.apiextensions.k8s.io" => {
                loss_of_definition(context, owners, object).await?
            }
            _ => None,
        };
        if let Some(first_loss) = first_loss {
            return Ok(Some(Hold::Data(DataAtRisk::Content(first_loss))));
        }
        let namespace = live.key.namespace();
        let holders = self
            .data_owners
            .get(namespace, find_data_owners(context, owners, namespace))
            .await?;
        Ok(holders
            .get(&live.uid)
            .map(|holder| Hold::Data(DataAtRisk::Dependent(holder.clone()))))
    }
}

/// An owner must not be deleted if garbage collection would take a PVC, PV, Namespace or CRD with it.
async fn find_data_owners(
    context: &Context,
    owners: &Owners,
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
        let query = Query::all(&api, namespace, Detail::Metadata);
        holders.extend(context.cluster.list(&query).await?);
    }
    owners.read(context, &holders).await?;
    let cascade = owners.cascade.borrow();
    let mut by_owner = HashMap::new();
    for holder in &holders {
        for uid in cascade.ancestors(&holder.uid) {
            by_owner.insert(uid.into(), holder.key.clone());
        }
    }
    Ok(by_owner)
}

async fn loss_in_namespace(
    context: &Context,
    owners: &Owners,
    name: &str,
) -> Result<Option<Key>, ApiError> {
    let is_inside = |(key, _): &(&Key, _)| key.namespace() == Some(name);
    if let Some((key, _)) = context.desired().wanted().find(is_inside) {
        return Ok(Some(key.clone()));
    }
    let cluster = &context.cluster;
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
    let lists = stream::iter(apis).map(list).buffered(cluster.concurrency());
    first_loss(context, owners, &lists.try_concat().await?).await
}

async fn loss_of_definition(
    context: &Context,
    owners: &Owners,
    definition: &Value,
) -> Result<Option<Key>, ApiError> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let kind = Kind::new(
        &text(&definition["spec"]["group"]),
        &text(&definition["spec"]["names"]["kind"]),
    );
    if let Some((key, _)) = context.desired().wanted_of(&kind, None).next() {
        return Ok(Some(key.clone()));
    }
    let api = context.api_of(&kind);
    let api = api.ok_or_else(|| ApiError::not_served(&kind))?;
    let query = Query::all(&api, None, Detail::Metadata);
    first_loss(context, owners, &context.cluster.list(&query).await?).await
}

async fn first_loss(
    context: &Context,
    owners: &Owners,
    contents: &[Live],
) -> Result<Option<Key>, ApiError> {
    owners.read(context, contents).await?;
    // The rights that we were given in a Namespace are of no use without it.
    let role_name = context.config.owner.role_name();
    let is_our_grant = |live: &&Live| {
        live.key.kind().group() == "rbac.authorization.k8s.io" && live.key.name() == role_name
    };
    contents
        .iter()
        .filter(is_our_grant)
        .for_each(|live| owners.mark_deleted(&live.uid));
    Ok(owners
        .cascade
        .borrow()
        .first_loss(contents)
        .map(|live| live.key.clone()))
}
