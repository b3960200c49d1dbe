//! Holds what would take a volume along, or objects that are not leaving with it.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::{context::GuardContext, memo::Memo};
use crate::{
    cluster::{ApiError, Cause, Detail, Query},
    object::{Api, Key, Kind, Live, identity::apis},
    plan::{DataAtRisk, Hold, prune},
};

#[derive(Default)]
pub struct DataGuard {
    /// For each UID that owns a volume, Namespace or CRD, directly or not, that object.
    data_owners: Memo<HashMap<Box<str>, Key>>,
}

impl DataGuard {
    pub async fn check(
        &self,
        context: &GuardContext<'_>,
        live: &Live,
        object: &Value,
    ) -> Result<Option<Hold>, ApiError> {
        if let Some(hold) = prune::own_data(live, object) {
            return Ok(Some(hold));
        }
        let first_loss = match live.key.kind_str() {
            "Namespace" => loss_in_namespace(context, live.key.name()).await?,
            "CustomResourceDefinition.apiextensions.k8s.io" => {
                loss_of_definition(context, object).await?
            }
            _ => None,
        };
        if let Some(first_loss) = first_loss {
            return Ok(Some(Hold::Data(DataAtRisk::Content(first_loss))));
        }
        let namespace = live.key.namespace();
        let holders = self
            .data_owners
            .get(namespace, find_data_owners(context, namespace))
            .await?;
        Ok(holders
            .get(&live.uid)
            .map(|holder| Hold::Data(DataAtRisk::Dependent(holder.clone()))))
    }
}

/// An owner must not be deleted if garbage collection would take a PVC, PV, Namespace or CRD with it.
async fn find_data_owners(
    context: &GuardContext<'_>,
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
            context
                .cluster
                .list(&Query::all(&api, namespace, Detail::Metadata))
                .await?,
        );
    }
    context.read_owners(&holders).await?;
    let cascade = context.cascade.borrow();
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

async fn loss_in_namespace(
    context: &GuardContext<'_>,
    name: &str,
) -> Result<Option<Key>, ApiError> {
    if let Some((key, _)) = context
        .desired
        .read()
        .wanted()
        .find(|(key, _)| key.namespace() == Some(name))
    {
        return Ok(Some(key.clone()));
    }
    let cluster = context.cluster;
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
    first_loss(
        context,
        &stream::iter(apis)
            .map(list)
            .buffered(cluster.concurrency())
            .try_concat()
            .await?,
    )
    .await
}

async fn loss_of_definition(
    context: &GuardContext<'_>,
    definition: &Value,
) -> Result<Option<Key>, ApiError> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let kind = Kind::new(
        &text(&definition["spec"]["group"]),
        &text(&definition["spec"]["names"]["kind"]),
    );
    let api = {
        let desired = context.desired.read();
        if let Some((key, _)) = desired.wanted_of(&kind, None).next() {
            return Ok(Some(key.clone()));
        }
        desired.catalog().preferred(&kind).cloned()
    };
    let api = api.ok_or_else(|| ApiError::not_served(&kind))?;
    first_loss(
        context,
        &context
            .cluster
            .list(&Query::all(&api, None, Detail::Metadata))
            .await?,
    )
    .await
}

async fn first_loss(
    context: &GuardContext<'_>,
    contents: &[Live],
) -> Result<Option<Key>, ApiError> {
    context.read_owners(contents).await?;
    // The rights that we were given in a Namespace are of no use without it.
    let role_name = context.config.owner.role_name();
    let is_our_grant = |live: &&Live| {
        live.key.kind().group() == "rbac.authorization.k8s.io" && live.key.name() == role_name
    };
    contents
        .iter()
        .filter(is_our_grant)
        .for_each(|live| context.mark_deleted(&live.uid));
    Ok(context
        .cascade
        .borrow()
        .first_loss(contents)
        .map(|live| live.key.clone()))
}
