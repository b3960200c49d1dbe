//! Holds the Namespace, ServiceAccount, workload, roles and bindings that our own pod runs on.

use std::collections::BTreeSet;

use serde_json::Value;

use super::guard::{Guard, GuardResult};
use crate::{
    cluster::{ApiError, Cluster, Detail, Query},
    object::{Identity, Key, Live, apis, pod},
    plan::{Hold, Vital},
};

pub async fn check(guard: &Guard<'_>, live: &Live, object: &Value) -> GuardResult {
    let context = guard.context;
    let is_rbac = live.key.kind().group() == "rbac.authorization.k8s.io";
    if !is_rbac
        && !matches!(live.key.kind_str(), "Namespace" | "ServiceAccount")
        && pod::spec(object).is_null()
    {
        return Ok(None);
    }
    let Some(identity) = context.fetch_identity().await? else {
        return Ok(None);
    };
    let is_role = is_rbac && live.key.kind().name().ends_with("Role");
    let mut is_vital = identity.depends_on(&live.key, object);
    if is_role && !is_vital {
        let namespace = live.key.namespace();
        let read = roles_of(&context.cluster, identity, namespace);
        let roles = guard.reads.our_roles.get(namespace, read);
        is_vital = roles.await?.contains(&live.key);
    }
    Ok(is_vital.then_some(Hold::Vital(Vital::OwnPod)))
}

async fn roles_of(
    cluster: &Cluster,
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
        cluster
            .list_each(&Query::all(&api, namespace, Detail::Whole), each)
            .await?;
    }
    Ok(roles)
}
