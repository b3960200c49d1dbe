//! What may cross between a hub and a member, and in what form. All of it is pure.

pub mod copy;
pub mod credential;
pub mod mirror;
pub mod namespace_map;
pub mod rights;
pub mod schema;
pub mod status;
mod strip;

use crate::{
    inventory::Owner,
    object::{Api, Digest, is_built_in},
};

/// Names a link for good: neither a new target of the same name nor a restored hub changes it.
#[derive(Clone, Debug)]
pub struct LinkId {
    pub hub: String,
    pub target: String,
}

impl LinkId {
    /// The set of copies on the member.
    pub fn copies(&self, namespace: &str) -> Owner {
        Owner::new(
            &format!(
                "{}{:.16}",
                Self::COPIES,
                Digest::of_bytes(format!("{}/{}", self.hub, self.target))
            ),
            namespace,
        )
    }

    const COPIES: &str = "link.";

    /// The set of mirrors on the hub. A sync pod's set cannot have a dot in its name.
    pub fn mirrors(target: &str, namespace: &str) -> Owner {
        Owner::new(&format!("mirror.{target}"), namespace)
    }

    /// The value that marks a member's Namespace as the home of this hub Namespace.
    pub fn locator(&self, namespace: &str) -> String {
        format!("{}/{}/{namespace}", self.hub, self.target)
    }

    pub fn hub_namespace<'a>(&self, locator: &'a str) -> Option<&'a str> {
        locator
            .strip_prefix(&self.hub)?
            .strip_prefix('/')?
            .strip_prefix(&self.target)?
            .strip_prefix('/')
    }
}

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
        super::api::GROUP => Some("it is sync's own"),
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
