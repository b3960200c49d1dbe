//! Keeps the Service and workloads behind a fail-closed webhook for as long as its configuration exists.

use serde_json::Value;

use super::guard::{Guard, GuardResult, WebhookConfiguration};
use crate::{
    cluster::ApiError,
    object::{Key, Live, apis, pod},
    plan::{Hold, webhooks},
    reconcile::Context,
};

pub async fn check(guard: &Guard<'_>, live: &Live, object: &Value) -> GuardResult {
    let context = guard.context;
    if guard.webhooks.is_empty() || !could_serve(&live.key, object) {
        return Ok(None);
    }
    let read = read(context, &guard.webhooks);
    for configuration in guard.reads.configurations.get(None, read).await?.iter() {
        let (key, uid) = (&configuration.live.key, &configuration.live.uid);
        let is_deleted = guard.cascade.borrow().is_marked_deleted(uid);
        let is_gone = is_deleted && !configuration.live.terminating;
        if !is_gone && configuration.needs(context, &live.key, object).await? {
            return Ok(Some(Hold::ServesWebhook(key.clone())));
        }
    }
    Ok(None)
}

fn could_serve(key: &Key, object: &Value) -> bool {
    key.kind_str() == "Service" || pod::spec(object).is_object()
}

async fn read(context: &Context, keys: &[Key]) -> Result<Vec<WebhookConfiguration>, ApiError> {
    let mut configurations = Vec::new();
    for key in keys {
        let api = context.api_of(&key.kind());
        let api = api.ok_or_else(|| ApiError::not_served(&key.kind()))?;
        let found = context.cluster.get(&api, key).await?;
        configurations.extend(found.map(|object| WebhookConfiguration {
            live: Live::new(&api.kind, &object),
            services: webhooks::required_services(&object),
        }));
    }
    Ok(configurations)
}

impl WebhookConfiguration {
    /// While the configuration is in the bundle, a workload may be leaving because another replaces it.
    async fn needs(&self, context: &Context, key: &Key, object: &Value) -> Result<bool, ApiError> {
        if key.kind_str() == "Service" {
            return Ok(self.services.contains(key));
        }
        let is_wanted = context.desired().wants(&self.live.key);
        for service in self
            .services
            .iter()
            .filter(|service| !is_wanted && service.namespace() == key.namespace())
        {
            let service = context.cluster.get(&apis::services(), service).await?;
            if service.is_some_and(|service| webhooks::is_behind(object, &service)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
