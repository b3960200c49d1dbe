//! What a load asks of the cluster for the sets that objects declare.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::{
    cluster::{ApiError, Cluster, Detail, Query},
    inventory::{ListedSet, MemberRecord, Owner, Record},
    object::{Catalog, apis},
    platform::{
        declared::{Answers, Reference, Selection},
        entry::{Entry, Place, SetFlags},
    },
    release::records_query,
    set::InputError,
};

pub async fn answer(cluster: Option<&Cluster>, references: BTreeSet<Reference>) -> Answers {
    let catalog = OnceCell::new();
    let answers = references.into_iter().map(async |reference| {
        let Some(cluster) = cluster else {
            return (reference, Ok(Vec::new()));
        };
        let found = read(cluster, &catalog, &reference).await;
        let (kind, namespace) = (reference.kind.name(), &reference.namespace);
        let found = found.map_err(|error| {
            format!("a {kind} in {namespace} that it refers to cannot be read: {error}")
        });
        (reference, found)
    });
    join_all(answers).await.into_iter().collect()
}

async fn read(
    cluster: &Cluster,
    catalog: &OnceCell<Catalog>,
    reference: &Reference,
) -> Result<Vec<Value>, ApiError> {
    let built_in = [apis::secrets(), apis::config_maps()];
    let api = match built_in.iter().find(|it| it.kind == reference.kind) {
        Some(api) => Some(api),
        None => catalog
            .get_or_try_init(|| cluster.catalog())
            .await?
            .preferred(&reference.kind),
    };
    let (Some(api), mut found) = (api, Vec::new()) else {
        return Ok(Vec::new());
    };
    let cluster = reference
        .account
        .as_ref()
        .map_or(cluster.clone(), |it| cluster.impersonating(it));
    let namespace = Some(&*reference.namespace);
    match &reference.selection {
        Selection::Name(name) => found.extend(cluster.get(api, &api.key(namespace, name)).await?),
        Selection::All(label) => {
            let all = Query::all(api, namespace, Detail::Whole);
            let query = label.as_ref().map_or(all.clone(), |it| all.labelled(it));
            cluster.list_each(&query, |it| found.push(it)).await?;
        }
    }
    for object in found.iter_mut().filter(|it| it["metadata"].is_object()) {
        // The items of a list lack their kind. The status and versions are dropped, so that their changes cause no reload.
        object["kind"] = reference.kind.name().into();
        object["status"].take();
        for field in ["managedFields", "resourceVersion"] {
            object["metadata"][field].take();
        }
    }
    Ok(found)
}

/// The sets that have not left the list, as the records have them, and the names of those that restrict others.
pub async fn recorded_sets(
    cluster: &Cluster,
    platform: &Owner,
) -> Result<(BTreeMap<String, Entry>, Vec<String>), InputError> {
    let query = records_query(Some(&platform.namespace));
    let found = cluster.list(&query).await;
    let found = found.map_err(|it| {
        InputError::Cluster(format!("the records of the sets cannot be listed: {it}"))
    })?;
    let own = found.iter().find(|it| it.key == platform.record_key());
    let listed = own.and_then(|it| Record::read(platform, &it.value()).ok()?.platform);
    let listed = listed.unwrap_or_default().sets;
    let records = found.iter().filter_map(|live| {
        let name = platform.member_with_record(&live.key)?;
        let record = Record::read(&platform.member(name), &live.value()).ok()?;
        Some((name, record.member?))
    });
    let mut records = BTreeMap::from_iter(records);
    for name in listed.keys() {
        records.entry(name).or_default();
    }
    let sets = records
        .into_iter()
        .map(|(name, record)| (name, record, listed.get(name).cloned().unwrap_or_default()));
    let staying = sets.filter(|(.., listed)| listed.left.is_none());
    let restricting = listed.iter().filter(|(_, it)| it.restricts_sets);
    let sets = staying.map(|(name, record, listed)| (name.into(), recorded(name, record, listed)));
    Ok((
        sets.collect(),
        restricting.map(|(name, _)| name.clone()).collect(),
    ))
}

fn recorded(name: &str, record: MemberRecord, listed: ListedSet) -> Entry {
    Entry {
        account: record.service_account,
        parent: listed.declared_by.or(record.declared_by),
        flags: SetFlags {
            keeps_orphans: record.keeps_orphans,
            keeps_objects: record.keeps_objects,
            recreates: record.recreates,
            is_suspended: listed.is_suspended,
            ..SetFlags::default()
        },
        ..Entry::unlisted(name, Place::Refused(String::new()))
    }
}
