//! Keeps the Service and workloads behind a fail-closed webhook for as long as its configuration exists.

use serde_json::Value;

use crate::{
    cluster::{ApiError, Cluster},
    object::{Key, Live, apis, pod},
    plan::webhooks,
    reconcile::config::SharedDesiredSet,
};

/// One of the set's webhook configurations, as the server has it now.
pub struct Configuration {
    pub live: Live,
    services: Vec<Key>,
}

pub fn could_serve(key: &Key, object: &Value) -> bool {
    key.kind_str() == "Service" || pod::spec(object).is_object()
}

pub async fn read(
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
    pub async fn needs(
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
