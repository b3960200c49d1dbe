//! Reads records from a cluster, for code that has no engine.

use crate::{
    cluster::{ApiError, Cluster, Detail, Query},
    inventory::{Owner, Record},
    object::apis,
};

/// `None` if the ConfigMap is missing, or is not a valid record of this set.
pub async fn read_record(cluster: &Cluster, owner: &Owner) -> Result<Option<Record>, ApiError> {
    let found = cluster
        .get(&apis::config_maps(), &owner.record_key())
        .await?;
    Ok(found.and_then(|it| Record::read(owner, &it).ok()))
}

/// Selects the records in one Namespace, or in all.
pub fn records_query(namespace: Option<&str>) -> Query {
    Query::all(&apis::config_maps(), namespace, Detail::Whole).labelled(Record::SELECTOR)
}
