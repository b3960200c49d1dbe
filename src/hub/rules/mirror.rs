//! From an object born on a member to its mirror on the hub.

use serde_json::Value;

use super::{
    LinkId,
    strip::{self, MIRROR_OF},
};
use crate::object::{Live, Object};

/// The member Namespace that decides where the mirror goes; `None` for what never travels up.
pub fn home<'a>(live: &'a Live, object: &'a Value) -> Option<&'a str> {
    // Any link's copy, but not an object that merely inherited a copy's annotations.
    let mark = live.owner_mark.as_deref().and_then(|mark| mark.split_once('/')?.1.split_once(':'));
    let is_copy = mark.is_some_and(|(set, key)| set.starts_with(LinkId::COPIES) && key == live.key.as_str());
    if is_copy || strip::is_cluster_made(&live.key) || strip::is_token(object) {
        return None;
    }
    live.key.namespace().or(object["spec"]["claimRef"]["namespace"].as_str())
}

pub fn make(target: &str, source: &Value, hub_namespace: &str) -> Result<Object, String> {
    let mut mirror = strip::strip(source);
    mirror["metadata"]["annotations"][MIRROR_OF] = target.into();
    match source["kind"].as_str() {
        Some("PersistentVolume") if source["apiVersion"] == "v1" => {
            mirror["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
            mirror["spec"]["claimRef"]["namespace"] = hub_namespace.into();
            strip::remove(&mut mirror, "/spec/claimRef", &["uid", "resourceVersion"]);
            return strip::finish(&mirror);
        }
        // The hub need not have the member's classes.
        Some("Pod") => strip::remove(&mut mirror, "/spec", &["priorityClassName", "runtimeClassName"]),
        _ => {}
    }
    mirror["metadata"]["namespace"] = hub_namespace.into();
    strip::finish(&mirror)
}
