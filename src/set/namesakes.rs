//! Finds the set that a user may have meant, when the name and the Namespace that were given have no record.

use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    cluster::{Cluster, Detail, Query},
    inventory::{Owner, Record},
    object::{Key, apis},
    release::records_query,
};

/// The search only adds advice, so it must not hold up the command.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(3);

/// Names the flags that reach another set of this name.
pub async fn advice_on_namesakes(cluster: &Cluster, owner: &Owner) -> Option<String> {
    let name = &owner.name;
    let search = async {
        let others = find_elsewhere(cluster, owner).await;
        let flags = others.iter().map(|it| format!("-n {it}")).join(" or ");
        if !flags.is_empty() {
            return Some(format!("another Namespace has a set {name}; give {flags}"));
        }
        let query = Query {
            detail: Detail::Metadata,
            ..records_query(None)
        };
        let records = cluster.list(&query).await.ok()?;
        let mut sets = records.iter().filter_map(|it| Owner::of_record(&it.key));
        let set = sets.find(|it| it.is_member() && it.set_name() == name)?;
        let (platform, namespace) = (set.platform_name(), &set.namespace);
        Some(format!(
            "a platform has a set {name}; give --name {platform} -n {namespace} --only {name}"
        ))
    };
    timeout(SEARCH_TIMEOUT, Box::pin(search)).await.ok()?
}

/// The other Namespaces with a record of this name. Without the right to search, only `default` is tried.
pub async fn find_elsewhere(cluster: &Cluster, owner: &Owner) -> Vec<String> {
    let api = apis::config_maps();
    let query = Query::all(&api, None, Detail::Whole).named(&owner.record_name());
    let mut records = Vec::new();
    let search = cluster
        .list_each(&query, |record| records.push(record))
        .await;
    if search.is_err() {
        let key = Key::new(&api.kind, Some("default"), &owner.record_name());
        records = Vec::from_iter(cluster.get(&api, &key).await.ok().flatten());
    }
    let home = |record: &Value| {
        let namespace = record["metadata"]["namespace"].as_str()?;
        let is_record = Record::read(&Owner::new(&owner.name, namespace), record).is_ok();
        (is_record && namespace != owner.namespace).then(|| namespace.to_owned())
    };
    records.iter().filter_map(home).collect()
}
