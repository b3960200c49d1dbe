//! Judges the objects that a set waits for and does not have. No watch covers them, so each is read.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};

use super::Context;
use crate::{
    cluster::ApiError,
    object::{Api, Key, Kind, NotReady},
    probe::Prober,
};

/// How old a discovery may be that lacks the kind of a check.
const RECENT: Duration = Duration::from_secs(3);

/// The objects outside the set that were not ready when last read. Sends no request.
pub fn unready(context: &Context) -> Vec<(Key, NotReady)> {
    let keys = context.desired().foreign_health_checks();
    let why = |key: Key| {
        let why = context.checks().foreign_result(&key).err()?;
        Some((context.desired().current_key(&key), why))
    };
    keys.into_iter().filter_map(why).collect()
}

/// Reads each checked object once.
pub async fn refresh(context: &Context, prober: &Prober) {
    let (keys, hash) = {
        let desired = context.desired();
        (desired.foreign_health_checks(), desired.hash())
    };
    let check = async |key: Key| {
        let result = judge(context, prober, &key).await;
        let desired = context.desired();
        let result = result.map_err(|why| why.masked(|words| desired.mask(words)));
        // What was read under one bundle says nothing of the next.
        if desired.hash() == hash && context.checks().set_foreign_result(key, result) {
            context.triggers.note_change();
        }
    };
    stream::iter(keys)
        .for_each_concurrent(context.cluster.concurrency(), check)
        .await;
}

async fn judge(context: &Context, prober: &Prober, key: &Key) -> Result<(), NotReady> {
    let unread = |error| NotReady::Reported(format!("it cannot be read: {error}").into());
    let api = api_of(context, &key.kind()).await.map_err(unread)?;
    let key = key.in_namespace(key.namespace().filter(|_| api.namespaced));
    let found = context.cluster.get(&api, &key).await.map_err(unread)?;
    let found = found.ok_or(NotReady::Missing)?;
    let health = context.desired().health().judge(&api.kind, &found);
    context.checks().conclude(prober, &api, &key, health).await
}

async fn api_of(context: &Context, kind: &Kind) -> Result<Arc<Api>, ApiError> {
    for age in [context.config.interval, RECENT] {
        if let Some(api) = context.catalog(age).await?.preferred(kind) {
            return Ok(api.clone());
        }
    }
    Err(ApiError::not_served(kind))
}
