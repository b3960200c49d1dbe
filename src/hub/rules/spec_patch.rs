//! The JSON Patch that a hub object can carry for one target, and the limits on its cost.

use json_patch::{PatchErrorKind, PatchOperation};
use serde_json::{Value, json};

use crate::cluster::is_too_deep;

/// Followed by the target's name, this is the annotation that holds the patch.
pub const ANNOTATION_PREFIX: &str = "patch.syncpod.dev/";
const PATCH_OPERATIONS: usize = 256;
/// etcd's limit on an object.
const PATCHED_BYTES: usize = 1536 * 1024;
/// A limit on the sum of the sizes after each operation. All links share one thread, so a costly
/// patch would delay them all.
const PATCH_WORK: usize = 4 * PATCHED_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error("it is not a JSON Patch: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("it has more than {} operations", PATCH_OPERATIONS)]
    TooLong,
    #[error("the object has no spec to patch")]
    NoSpec,
    #[error("operation {number} at {path}: {kind}")]
    Operation {
        number: usize,
        path: String,
        kind: PatchErrorKind,
    },
    #[error("it makes the object too large or too deep")]
    TooLarge,
    #[error("it leaves a spec that is not a map")]
    SpecNotMap,
}

/// Paths start inside `spec`. Those that all start with `/spec` are taken as starting at the object.
pub fn apply(copy: &mut Value, patch: &str) -> Result<(), PatchError> {
    let operations: Vec<PatchOperation> = serde_json::from_str(patch)?;
    if operations.len() > PATCH_OPERATIONS {
        return Err(PatchError::TooLong);
    }
    let spec = copy.get_mut("spec").ok_or(PatchError::NoSpec)?;
    let paths_start_at_object = spec.get("spec").is_none()
        && operations
            .iter()
            .all(|operation| operation.path().as_str().starts_with("/spec/"));
    let mut document = if paths_start_at_object {
        json!({"spec": spec.take()})
    } else {
        spec.take()
    };
    let mut work = 0;
    for (index, operation) in operations.into_iter().enumerate() {
        let path = operation.path().to_string();
        json_patch::patch(&mut document, &[operation]).map_err(|error| PatchError::Operation {
            number: index + 1,
            path,
            kind: error.kind,
        })?;
        // Check after every operation, because each `copy` can double the size or the depth.
        if is_too_deep(&document) {
            return Err(PatchError::TooLarge);
        }
        let size = document.to_string().len();
        work += size;
        if size > PATCHED_BYTES || work > PATCH_WORK {
            return Err(PatchError::TooLarge);
        }
    }
    *spec = if paths_start_at_object {
        document["spec"].take()
    } else {
        document
    };
    spec.is_object().then_some(()).ok_or(PatchError::SpecNotMap)
}
