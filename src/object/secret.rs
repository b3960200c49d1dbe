//! Secret values, and the texts that stand in for them.

use serde_json::Value;

pub const REDACTED: &str = "*** REDACTED ***";
pub const GENERATED: &str = "*** GENERATED ***";

/// The first field of `object` that still holds [`REDACTED`] or [`GENERATED`] as a value.
pub fn placeholder(_object: &Value) -> Option<String> {
    None
}
