//! Bodies for server-side applies of the two custom resources. Each holds only one writer's fields.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    resources::{statuses, targets},
    status::SyncStatus,
    target::{SyncTarget, SyncTargetSpec, SyncTargetStatus},
};
use crate::object::Api;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ApplyBody<'a, T> {
    api_version: String,
    kind: &'a str,
    metadata: ObjectMeta,
    #[serde(flatten)]
    fields: T,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum TargetFields<'a> {
    Spec(&'a SyncTargetSpec),
    Status(&'a SyncTargetStatus),
}

pub fn target_spec(name: &str, spec: &SyncTargetSpec) -> Value {
    body(&targets(), named(name), TargetFields::Spec(spec))
}

/// The UID makes the apply fail on a new target of the same name.
pub fn target_status(target: &SyncTarget, status: &SyncTargetStatus) -> Value {
    let metadata = ObjectMeta {
        uid: Some(target.uid.to_string()),
        ..named(target.name())
    };
    body(&targets(), metadata, TargetFields::Status(status))
}

/// The source owns its SyncStatus, so that garbage collection deletes the two together.
pub fn sync_status(name: &str, status: &SyncStatus) -> Value {
    let metadata = ObjectMeta {
        owner_references: Some(vec![status.source.owner_reference()]),
        ..named(name)
    };
    body(&statuses(), metadata, status)
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.into()),
        ..ObjectMeta::default()
    }
}

fn body(api: &Api, metadata: ObjectMeta, fields: impl Serialize) -> Value {
    json!(ApplyBody {
        api_version: api.api_version(),
        kind: api.kind.name(),
        metadata,
        fields
    })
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
