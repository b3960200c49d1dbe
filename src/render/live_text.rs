//! Replaces the text values in a new render by those on the cluster, which recovers the random passwords of an
//! earlier render.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::helm::ClusterView;
use crate::{
    cluster::ApiError,
    object::{Object, marks},
};

/// `home` is the Namespace of the objects that name none. An object that is not on the cluster stays as it is.
pub async fn read(
    view: &ClusterView,
    home: &str,
    objects: &[Arc<Object>],
) -> Result<Vec<Arc<Object>>, ApiError> {
    let reads = stream::iter(objects).map(|object| read_one(view, home, object));
    reads
        .buffered(view.cluster.concurrency())
        .try_collect()
        .await
}

async fn read_one(
    view: &ClusterView,
    home: &str,
    object: &Arc<Object>,
) -> Result<Arc<Object>, ApiError> {
    let (mut manifest, kind) = (object.value(), object.key.kind());
    let mut apis = view.catalog.all();
    let Some(api) = apis.find(|it| it.kind == kind && manifest["apiVersion"] == *it.api_version())
    else {
        return Ok(object.clone());
    };
    let namespace = object.key.namespace().unwrap_or(home);
    let key = object.key.in_namespace(api.namespaced.then_some(namespace));
    let live = view.cluster.get_leniently(api, &key).await?;
    let live = live.unwrap_or_default();
    if live["metadata"]["annotations"][marks::DIGEST] != object.digest.to_string() {
        take_text(&mut manifest, &live);
    }
    // Someone may have given one of our annotations a value that is not valid.
    Ok(match Object::new(&manifest, None) {
        Ok(_) => object.with_manifest(&manifest).into(),
        Err(_) => object.clone(),
    })
}

/// Copies the live strings, except under `resources`, where the server respells quantities, and for empty ones, which
/// it defaults.
fn take_text(manifest: &mut Value, live: &Value) {
    match (manifest, live) {
        (Value::String(text), Value::String(live)) if !text.is_empty() => text.clone_from(live),
        (Value::Array(items), Value::Array(live)) => {
            for (item, live) in items.iter_mut().zip(live) {
                take_text(item, live);
            }
        }
        (Value::Object(map), Value::Object(_)) => {
            for (name, field) in map.iter_mut().filter(|(name, _)| *name != "resources") {
                take_text(field, &live[name]);
            }
        }
        _ => {}
    }
}
