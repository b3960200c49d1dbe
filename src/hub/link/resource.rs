//! A resource that a link syncs, or the reason why it cannot.

use std::{collections::HashMap, sync::Arc};

use crate::{
    cluster::{ApiError, Cause},
    hub::{
        api::{ConditionType, ResourceState},
        scoped_watch::ScopedWatch,
    },
    object::{Api, Kind},
};

/// A resource at a version that both sides serve.
#[derive(Clone, Debug, PartialEq)]
pub struct SyncedResource {
    pub hub: Arc<Api>,
    pub member: Arc<Api>,
    pub collect_status: bool,
    pub copy_status: bool,
    /// The label selector of an upsync rule.
    pub labels: String,
}

impl SyncedResource {
    /// Picks the first of the hub's versions that the member serves too.
    pub fn at_shared_version(on_hub: &[Arc<Api>], on_member: &[Arc<Api>]) -> Result<Self, Blocked> {
        let is_same = |a: &Api, b: &Api| {
            a.kind == b.kind && a.version == b.version && a.namespaced == b.namespaced
        };
        for hub in on_hub {
            if let Some(member) = on_member.iter().find(|member| is_same(hub, member)) {
                return Ok(Self {
                    hub: hub.clone(),
                    member: member.clone(),
                    collect_status: false,
                    copy_status: false,
                    labels: String::new(),
                });
            }
        }
        let why = if on_hub.is_empty() {
            "the hub does not serve it; name it as plural.group, such as deployments.apps"
        } else if on_member.is_empty() {
            "the member does not serve it"
        } else {
            "the hub and the member serve no version of it in common"
        };
        Err(Blocked::NotServed(why))
    }
}

/// A synced resource, with the watch on its sources.
pub struct WatchedResource {
    pub synced: SyncedResource,
    pub watch: ScopedWatch,
}

pub type WatchedResources = Arc<HashMap<Kind, WatchedResource>>;

pub fn watch_each(
    resources: &[SyncedResource],
    start: impl Fn(&SyncedResource) -> ScopedWatch,
) -> WatchedResources {
    let watched = resources.iter().cloned().map(|synced| {
        let watch = start(&synced);
        (synced.hub.kind.clone(), WatchedResource { synced, watch })
    });
    Arc::new(watched.collect())
}

/// Why a resource is not synced.
#[derive(Debug, PartialEq, derive_more::Display)]
pub enum Blocked {
    /// The spec asks for something that is never allowed.
    NotAllowed(String),
    /// RBAC or `--allow-resource` refuses the resource.
    Forbidden(String),
    NotServed(&'static str),
    SchemaConflict(String),
    /// Expected to pass without anyone's action.
    Pending(String),
}

impl Blocked {
    pub fn state(&self) -> ResourceState {
        match self {
            Self::NotAllowed(_) | Self::Forbidden(_) => ResourceState::Forbidden,
            Self::NotServed(_) => ResourceState::NotServed,
            Self::SchemaConflict(_) => ResourceState::SchemaConflict,
            Self::Pending(_) => ResourceState::Pending,
        }
    }

    /// The condition that this makes false.
    pub fn condition(&self) -> Option<ConditionType> {
        match self {
            Self::NotAllowed(_) => Some(ConditionType::SpecValid),
            Self::Forbidden(_) => Some(ConditionType::Authorized),
            Self::NotServed(_) | Self::SchemaConflict(_) => Some(ConditionType::SchemaInSync),
            Self::Pending(_) => None,
        }
    }

    /// Whether the resource may become usable without an edit of the target.
    pub fn may_clear(&self) -> bool {
        !matches!(self, Self::NotAllowed(_))
    }
}

impl From<ApiError> for Blocked {
    fn from(error: ApiError) -> Self {
        match error.cause {
            Cause::Forbidden => Self::Forbidden(error.message),
            Cause::Invalid | Cause::Rejected => Self::SchemaConflict(error.message),
            _ => Self::Pending(error.message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hubs_first_version_that_both_serve_is_used() {
        let served = |versions: &[&str]| -> Vec<Arc<Api>> {
            let thing = Api::v1("Thing.example.test", "things", true);
            let at = |version: &&str| {
                Arc::new(Api {
                    version: (*version).into(),
                    ..Api::clone(&thing)
                })
            };
            versions.iter().map(at).collect()
        };
        for (on_hub, on_member, expected) in [
            (&["v2", "v1"][..], &["v1", "v2"][..], "v2"),
            (&["v2", "v1"], &["v1"], "v1"),
            (&["v2"], &["v1"], "the hub and the member serve no version"),
            (&[], &["v1"], "the hub does not serve it"),
            (&["v1"], &[], "the member does not serve it"),
        ] {
            let found = SyncedResource::at_shared_version(&served(on_hub), &served(on_member));
            let found = found.map_or_else(
                |why| why.to_string(),
                |synced| synced.member.version.clone(),
            );
            assert!(
                found.starts_with(expected),
                "{on_hub:?} {on_member:?}: {found}"
            );
        }
    }
}
