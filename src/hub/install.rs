//! Installs the hub's own Namespace and its two CRDs.

use serde_json::Value;

use super::{api, requests::namespace_key, rules::schema::SCHEMA_DIGEST};
use crate::{
    cluster::{ApiError, Cluster},
    object::{Digest, Object, apis, fields},
};

pub async fn run(hub: &Cluster, namespace: &str) -> Result<(), ApiError> {
    if hub
        .get(&apis::namespaces(), &namespace_key(namespace))
        .await?
        .is_none()
    {
        hub.create_namespace(namespace).await?;
    }
    for definition in api::definitions() {
        install_definition(hub, definition).await?;
    }
    Ok(())
}

/// Applies a CRD unless it is current. It gets no set's marks, so it is never pruned.
async fn install_definition(hub: &Cluster, mut definition: Value) -> Result<(), ApiError> {
    let Ok(key) = Object::key_of(&definition) else {
        return Ok(());
    };
    let api = apis::custom_resource_definitions();
    let digest = Digest::of(&definition).to_string();
    definition["metadata"]["annotations"][SCHEMA_DIGEST] = digest.as_str().into();
    let live = hub.get(&api, &key).await?.unwrap_or_default();
    let is_current = live["metadata"]["annotations"][SCHEMA_DIGEST] == digest
        && fields::gaps(&definition, &fields::ours(&live).unwrap_or_default()).is_empty();
    if !is_current {
        hub.apply(&api, &key, &definition).await?;
        tracing::info!(object = %key, "installed");
    }
    Ok(())
}
