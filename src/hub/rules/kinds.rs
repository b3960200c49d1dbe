//! Which kinds may be synced in which direction.

use crate::{
    hub::api::GROUP,
    object::{Api, is_built_in},
};

/// Why tenants may not send this resource down, if they may not.
pub fn refusal_down(api: &Api) -> Option<&'static str> {
    match api.kind.as_str() {
        "Endpoints" | "EndpointSlice.discovery.k8s.io" => {
            Some("it could steer a member's traffic anywhere")
        }
        _ if !api.namespaced => Some("it is cluster-scoped"),
        _ => refusal_either_way(api),
    }
}

pub fn refusal_up(api: &Api) -> Option<&'static str> {
    match api.kind.as_str() {
        "PersistentVolume" => None,
        _ if !api.namespaced => Some("it is cluster-scoped"),
        _ => refusal_either_way(api),
    }
}

fn refusal_either_way(api: &Api) -> Option<&'static str> {
    match api.kind.group() {
        "rbac.authorization.k8s.io" | "authorization.openshift.io" => Some("it grants rights"),
        GROUP => Some("it is sync's own"),
        _ => (!api.stored).then_some("it is not stored"),
    }
}

/// An ordinary hub's controllers would fight over the status of any built-in kind.
pub fn copied_status_needs_inert_hub(api: &Api) -> bool {
    is_built_in(api.kind.group())
}

/// An ordinary hub's controllers would run, adopt, bind or reclaim a mirror of these.
pub fn mirror_needs_inert_hub(api: &Api) -> bool {
    matches!(api.kind.group(), "apps" | "batch" | "discovery.k8s.io")
        || matches!(
            api.kind.as_str(),
            "Pod"
                | "ReplicationController"
                | "PersistentVolume"
                | "PersistentVolumeClaim"
                | "Endpoints"
        )
}

/// Whether a `plural.group` names a resource that kube-apiserver does not implement itself.
pub fn is_custom(resource: &str) -> bool {
    !is_built_in(resource.split_once('.').map_or("", |(_, group)| group))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_that_reach_beyond_their_namespace_are_refused() {
        for (kind, namespaced, down, up) in [
            ("Secret", true, true, true),
            ("Endpoints", true, false, true),
            ("EndpointSlice.discovery.k8s.io", true, false, true),
            ("PersistentVolume", false, false, true),
            ("Node", false, false, false),
            ("Role.rbac.authorization.k8s.io", true, false, false),
            ("SyncStatus.syncpod.dev", true, false, false),
        ] {
            let api = Api::v1(kind, "things", namespaced);
            assert_eq!(refusal_down(&api).is_none(), down, "{kind}");
            assert_eq!(refusal_up(&api).is_none(), up, "{kind}");
        }
    }
}
