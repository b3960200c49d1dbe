//! Holds the Namespace, ServiceAccount, workload, roles and bindings that our own pod runs on.

use std::collections::BTreeSet;

use serde_json::Value;

use super::memo::Memo;
use crate::{
    cluster::{ApiError, Cluster, Detail, Query},
    object::{Identity, Key, Live, apis, pod},
    plan::{Hold, Vital},
    reconcile::Context,
};

#[derive(Default)]
pub struct OwnPodGuard {
    our_roles: Memo<BTreeSet<Key>>,
}

impl OwnPodGuard {
    pub async fn check(
        &self,
        context: &Context,
        live: &Live,
        object: &Value,
    ) -> Result<Option<Hold>, ApiError> {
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
            let roles = self
                .our_roles
                .get(namespace, roles_of(&context.cluster, identity, namespace));
            is_vital = roles.await?.contains(&live.key);
        }
        Ok(is_vital.then_some(Hold::Vital(Vital::OwnPod)))
    }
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
