//! Installs the hub's own Namespace and its two CRDs.

use super::{
    api,
    requests::{apply_unless_current, read_namespace},
    rules::schema::SCHEMA_DIGEST,
};
use crate::{
    cluster::{ApiError, Cluster},
    object::apis,
};

pub async fn run(hub: &Cluster, namespace: &str) -> Result<(), ApiError> {
    if read_namespace(hub, namespace).await?.is_none() {
        hub.create_namespace(namespace).await?;
    }
    let api = apis::custom_resource_definitions();
    for definition in api::definitions() {
        apply_unless_current(hub, &api, definition, SCHEMA_DIGEST).await?;
    }
    Ok(())
}
