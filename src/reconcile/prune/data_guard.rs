//! Holds what would take a volume along, or objects that are not leaving with it.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::{
    guard::{Guard, GuardResult},
    owners,
};
use crate::{
    cluster::{ApiError, Cause, Detail, Query},
    object::{Api, Key, Kind, Live, apis},
    plan::{DataAtRisk, Hold, prune},
};

pub async fn check(guard: &Guard<'_>, live: &Live, object: &Value) -> GuardResult {
    if let Some(hold) = prune::own_data(live, object) {
        return Ok(Some(hold));
    }
    let first_loss = match live.key.kind_str() {
        "Namespace" => loss_in_namespace(guard, live.key.name()).await?,
        "CustomResourceDefinition.apiextensions.k8s.io" => {
            loss_of_definition(guard, object).await?
        }
        _ => None,
    };
    if let Some(first_loss) = first_loss {
        return Ok(Some(Hold::Data(DataAtRisk::Content(first_loss))));
    }
    let namespace = live.key.namespace();
    let find = find_data_owners(guard, namespace);
    let holders = guard.reads.data_owners.get(namespace, find).await?;
    Ok(holders
        .get(&live.uid)
        .map(|holder| Hold::Data(DataAtRisk::Dependent(holder.clone()))))
}

/// An owner must not be deleted if garbage collection would take a PVC, PV, Namespace or CRD with it.
async fn find_data_owners(
    guard: &Guard<'_>,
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
        holders.extend(guard.context.cluster.list(&query).await?);
    }
    owners::read(guard, &holders).await?;
    let cascade = guard.cascade.borrow();
    let mut by_owner = HashMap::new();
    for holder in &holders {
        for uid in cascade.ancestors(&holder.uid) {
            by_owner.insert(uid.into(), holder.key.clone());
        }
    }
    Ok(by_owner)
}

async fn loss_in_namespace(guard: &Guard<'_>, name: &str) -> Result<Option<Key>, ApiError> {
    let is_inside = |(key, _): &(&Key, _)| key.namespace() == Some(name);
    if let Some((key, _)) = guard.context.desired().wanted().find(is_inside) {
        return Ok(Some(key.clone()));
    }
    let cluster = &guard.context.cluster;
    cluster.check_ready().await?;
    let catalog = cluster.catalog().await?;
    if let Some(group) = catalog.down().first() {
        return Err(ApiError::group_unavailable(group));
    }
    let query = |api: &Arc<Api>| Query::all(api, Some(name), Detail::Metadata);
    let list = async |api: &Arc<Api>| match cluster.list(&query(api)).await {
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
    first_loss(guard, &lists.try_concat().await?).await
}

async fn loss_of_definition(
    guard: &Guard<'_>,
    definition: &Value,
) -> Result<Option<Key>, ApiError> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let kind = Kind::new(
        &text(&definition["spec"]["group"]),
        &text(&definition["spec"]["names"]["kind"]),
    );
    if let Some((key, _)) = guard.context.desired().wanted_of(&kind, None).next() {
        return Ok(Some(key.clone()));
    }
    let api = guard.context.api_of(&kind);
    let api = api.ok_or_else(|| ApiError::not_served(&kind))?;
    let query = Query::all(&api, None, Detail::Metadata);
    first_loss(guard, &guard.context.cluster.list(&query).await?).await
}

async fn first_loss(guard: &Guard<'_>, contents: &[Live]) -> Result<Option<Key>, ApiError> {
    owners::read(guard, contents).await?;
    // The rights that we were given in a Namespace are of no use without it.
    let role_name = guard.context.config.owner.role_name();
    let is_our_grant = |live: &&Live| {
        live.key.kind().group() == "rbac.authorization.k8s.io" && live.key.name() == role_name
    };
    contents
        .iter()
        .filter(is_our_grant)
        .for_each(|live| guard.mark_deleted(&live.uid));
    Ok(guard
        .cascade
        .borrow()
        .first_loss(contents)
        .map(|live| live.key.clone()))
}
