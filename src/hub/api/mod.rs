//! The two custom resources of `syncpod.dev/v1alpha1`. Doc comments on their fields become the
//! descriptions that `kubectl explain` shows.

pub mod body;
mod condition;
mod definition;
mod pin;
mod status;
mod target;

pub use condition::{ConditionReason, ConditionState, ConditionType};
pub use pin::{PIN_RECORD, PinChange, PinOrder, PinReport, RecordName, StoredPinReport};
pub use status::{MemberEntry, MemberState, SourceRef, Summary, SyncStatus, statuses};
pub use target::{
    AllowPrune, CONFIRM_RESTORE, DeletionPolicy, Dns, NamespaceMapping, PodAccess, ResourceRule,
    ResourceState, ResourceStatus, SecretRef, SyncTarget, SyncTargetSpec, SyncTargetStatus,
    UpsyncRule, targets,
};

pub const GROUP: &str = "syncpod.dev";

pub fn definitions() -> [serde_json::Value; 2] {
    [
        definition::definition::<target::StoredSyncTarget>(),
        definition::definition::<status::StoredSyncStatus>(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_go_where_the_definitions_serve_the_kinds() {
        for (crd, api) in definitions().iter().zip([targets(), statuses()]) {
            let (spec, version) = (&crd["spec"], &crd["spec"]["versions"][0]);
            assert_eq!(crd["metadata"]["name"], api.resource());
            assert_eq!(spec["group"], GROUP);
            assert_eq!(spec["scope"] == "Namespaced", api.namespaced);
            assert_eq!(
                version["subresources"]["status"].is_object(),
                api.has_status
            );
            assert!(!crd.to_string().contains("nullable"));
        }
    }
}
