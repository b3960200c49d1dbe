//! Keeps the Service and workloads behind a fail-closed webhook for as long as its configuration exists.

use serde_json::Value;

use super::{context::GuardContext, memo::Memo};
use crate::{
    cluster::{ApiError, Cluster},
    object::{Key, Live, identity::apis, pod},
    plan::{Hold, webhooks},
    reconcile::config::SharedDesiredSet,
};

#[derive(Default)]
pub struct WebhookGuard {
    /// The webhook configurations that were ours when the pass began.
    pub keys: Vec<Key>,
    configurations: Memo<Vec<Configuration>>,
}

impl WebhookGuard {
    pub async fn check(
        &self,
        context: &GuardContext<'_>,
        live: &Live,
        object: &Value,
    ) -> Result<Option<Hold>, ApiError> {
        if self.keys.is_empty() || !could_serve(&live.key, object) {
            return Ok(None);
        }
        let read = read(&self.keys, context.cluster, context.desired);
        for configuration in self.configurations.get(None, read).await?.iter() {
            let Live {
                key,
                uid,
                terminating,
                ..
            } = &configuration.live;
            let is_gone = context.cascade.borrow().is_marked_deleted(uid) && !terminating;
            let is_wanted = context.desired.read().wants(key);
            if !is_gone
                && configuration
                    .needs(&live.key, object, is_wanted, context.cluster)
                    .await?
            {
                return Ok(Some(Hold::ServesWebhook(key.clone())));
            }
        }
        Ok(None)
    }
}

/// One of the set's webhook configurations, as the server has it now.
struct Configuration {
    live: Live,
    services: Vec<Key>,
}

fn could_serve(key: &Key, object: &Value) -> bool {
    key.kind_str() == "Service" || pod::spec(object).is_object()
}

async fn read(
    keys: &[Key],
    cluster: &Cluster,
    desired: &SharedDesiredSet,
) -> Result<Vec<Configuration>, ApiError> {
    let mut configurations = Vec::new();
    for key in keys {
        let api = desired.read().catalog().preferred(&key.kind()).cloned();
        let api = api.ok_or_else(|| ApiError::not_served(&key.kind()))?;
        configurations.extend(cluster.get(&api, key).await?.map(|object| Configuration {
            live: Live::new(&api.kind, &object),
            services: webhooks::required_services(&object),
        }));
    }
    Ok(configurations)
}

impl Configuration {
    /// While the configuration is in the bundle, a workload may be leaving because another replaces it.
    async fn needs(
        &self,
        key: &Key,
        object: &Value,
        is_wanted: bool,
        cluster: &Cluster,
    ) -> Result<bool, ApiError> {
        if key.kind_str() == "Service" {
            return Ok(self.services.contains(key));
        }
        for service in self
            .services
            .iter()
            .filter(|service| !is_wanted && service.namespace() == key.namespace())
        {
            let service = cluster.get(&apis::services(), service).await?;
            if service.is_some_and(|service| webhooks::is_behind(object, &service)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
