//! Bodies for server-side applies of the two custom resources. Each holds only one writer's fields.

use serde_json::{Value, json};

use super::{
    SyncStatus, SyncTarget, SyncTargetSpec, SyncTargetStatus, status::StoredSyncStatus,
    target::StoredSyncTarget, targets,
};

pub fn target_spec(name: &str, spec: &SyncTargetSpec) -> Value {
    json!(StoredSyncTarget::new(name, spec.clone()))
}

/// The UID makes the apply fail on a new target of the same name.
pub fn target_status(target: &SyncTarget, status: &SyncTargetStatus) -> Value {
    let api = targets();
    json!({
        "apiVersion": api.api_version(),
        "kind": api.kind.name(),
        "metadata": {"name": target.name(), "uid": target.uid},
        "status": status,
    })
}

/// The source owns its SyncStatus, so that garbage collection deletes the two together.
pub fn sync_status(name: &str, status: &SyncStatus) -> Value {
    let mut object = StoredSyncStatus::new(name, status.clone());
    object.metadata.owner_references = Some(vec![status.source.owner_reference()]);
    json!(object)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_body_claims_only_the_fields_that_are_set() {
        let target = SyncTarget::for_test("east", &json!({}));
        let status = SyncTargetStatus {
            finalized: vec!["secrets".into()],
            ..SyncTargetStatus::default()
        };
        let expected = json!({
            "apiVersion": "syncpod.dev/v1alpha1",
            "kind": "SyncTarget",
            "metadata": {"name": "east", "uid": "uid-east"},
            "status": {"finalized": ["secrets"]},
        });
        assert_eq!(target_status(&target, &status), expected);
    }
}
