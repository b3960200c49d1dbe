//! Finds the sets and platforms of a cluster.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    cluster::{ApiError, Cluster},
    inventory::{Owner, Record, RecordError},
    object::apis,
    release::records::records_query,
};

/// By Namespace and name.
#[derive(Default)]
pub struct Listing {
    pub platforms: BTreeMap<(String, String), Record>,
    /// Single sets, records that cannot be read, and sets that their platform's record does not list.
    pub others: Vec<Owner>,
}

pub async fn list(cluster: &Cluster, namespace: Option<&str>) -> Result<Listing, ApiError> {
    let query = records_query(namespace);
    let mut listing = Listing::default();
    cluster.list_each(&query, |it| listing.add(&it)).await?;
    let platforms = &listing.platforms;
    listing.others.retain(|owner| {
        let platform = platforms.get(&(owner.namespace.clone(), owner.platform_name().into()));
        let listed = platform.and_then(|it| it.platform.as_ref());
        listed.is_none_or(|it| !it.sets.contains_key(owner.set_name()))
    });
    Ok(listing)
}

/// Whether there is any set or platform. False also if the records cannot be listed.
pub async fn has_sets(cluster: &Cluster, namespace: Option<&str>) -> bool {
    let listing = list(cluster, namespace).await.unwrap_or_default();
    !listing.platforms.is_empty() || !listing.others.is_empty()
}

impl Listing {
    fn add(&mut self, object: &Value) {
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        let key = apis::config_maps().key(Some(text("namespace")), text("name"));
        let Some(owner) = Owner::of_record(&key) else {
            return;
        };
        match Record::read(&owner, object) {
            Err(RecordError::OtherTool { .. } | RecordError::NotARecord(_)) => {}
            // The records of a hub's links have a dot in their names too.
            Ok(record) if owner.name.contains('.') && record.member.is_none() => {}
            Ok(record) if record.platform.is_some() => {
                self.platforms.insert((owner.namespace, owner.name), record);
            }
            _ => self.others.push(owner),
        }
    }
}
