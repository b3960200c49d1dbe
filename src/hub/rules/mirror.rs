//! From an object that was created on a member to its mirror on the hub.

use serde_json::Value;

use super::{
    LinkId,
    copy::SOURCE_CREATED,
    strip::{self, MIRROR_OF, ReplicaError},
};
use crate::object::{Key, Live, Object, is_built_in, json::remove, path::JsonPath};

/// The id of the hub that made a mirror. Under another id, its source would be sought in the wrong Namespace.
const MIRRORED_BY: &str = "syncpod.dev/mirrored-by";

/// Whether any link made this object. The owner mark includes the object's key, which tells a copy
/// from an object that only inherited a copy's annotations.
pub fn is_copy(live: &Live) -> bool {
    let mark = live
        .owner_mark
        .as_deref()
        .and_then(|mark| mark.split_once('/')?.1.split_once(':'));
    mark.is_some_and(|(set, key)| set.starts_with(LinkId::COPIES) && key == live.key.as_str())
}

/// The member Namespace that decides where the mirror goes; `None` if the object is never mirrored.
pub fn source_namespace<'a>(live: &'a Live, object: &'a Value) -> Option<&'a str> {
    let is_private = strip::is_token(object) || strip::is_history(object);
    if is_copy(live) || live.key.is_cluster_made() || is_private {
        return None;
    }
    live.key
        .namespace()
        .or(object["spec"]["claimRef"]["namespace"].as_str())
}

/// Such objects are replaced all the time, and nothing is lost with their mirrors.
pub fn is_short_lived(key: &Key) -> bool {
    matches!(
        key.kind_str(),
        "Pod" | "Endpoints" | "EndpointSlice.discovery.k8s.io" | "Event" | "Event.events.k8s.io"
    )
}

/// An inert hub has no kubelet to end a Pod's grace period, and no controller to free a volume.
pub fn can_stick_in_termination(key: &Key) -> bool {
    matches!(
        key.kind_str(),
        "Pod" | "PersistentVolume" | "PersistentVolumeClaim"
    )
}

pub fn is_of_another_hub(link: &LinkId, mirror: &Value) -> bool {
    mirror["metadata"]["annotations"][MIRRORED_BY]
        .as_str()
        .is_some_and(|hub| hub != link.hub)
}

pub fn make(link: &LinkId, source: &Value, hub_namespace: &str) -> Result<Object, ReplicaError> {
    let mut mirror = strip::strip(source);
    mirror["metadata"]["annotations"][MIRROR_OF] = link.target.as_str().into();
    mirror["metadata"]["annotations"][MIRRORED_BY] = link.hub.as_str().into();
    let retarget = |parent: &mut Value, name: &str| {
        if let Some(reference) = parent
            .get_mut(name)
            .filter(|reference| reference["namespace"].is_string())
        {
            reference["namespace"] = hub_namespace.into();
            remove(reference, "", &["uid", "resourceVersion"]);
        }
    };
    match (source["apiVersion"].as_str(), source["kind"].as_str()) {
        (Some("v1"), Some("PersistentVolume")) => {
            mirror["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
            retarget(&mut mirror["spec"], "claimRef");
            return strip::finish(&mirror);
        }
        // The hub need not have the member's classes.
        (Some("v1"), Some("Pod")) => remove(
            &mut mirror,
            "/spec",
            &["priorityClassName", "runtimeClassName"],
        ),
        (Some("v1"), Some("Endpoints")) => {
            for subset in strip::list(&mut mirror, "/subsets") {
                for addresses in ["/addresses", "/notReadyAddresses"] {
                    strip::list(subset, addresses)
                        .for_each(|address| retarget(address, "targetRef"));
                }
            }
        }
        (Some("discovery.k8s.io/v1"), Some("EndpointSlice")) => {
            strip::list(&mut mirror, "/endpoints")
                .for_each(|endpoint| retarget(endpoint, "targetRef"))
        }
        _ => {}
    }
    mirror["metadata"]["namespace"] = hub_namespace.into();
    let made = strip::finish(&mirror)?;
    if is_built_in(made.key.kind().group()) {
        return Ok(made);
    }
    // `SOURCE_CREATED` stays out of the digest, so that an existing mirror is not rewritten just to add it.
    mirror["metadata"]["annotations"][SOURCE_CREATED] =
        source["metadata"]["creationTimestamp"].clone();
    let mut dated = strip::finish(&mirror)?;
    dated.digest = made.digest;
    dated.directives.ignore.extend(JsonPath::parse(&format!(
        "$.metadata.annotations['{SOURCE_CREATED}']"
    )));
    Ok(dated)
}
