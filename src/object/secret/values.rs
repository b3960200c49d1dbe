//! Where a Secret keeps its values, and how they are encoded and hidden.

use base64::{
    Engine as _, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::Value;

pub const REDACTED: &str = "*** REDACTED ***";

/// The fields of a Secret that hold its values.
pub const FIELDS: [&str; 2] = ["data", "stringData"];

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

pub fn is_secret(object: &Value) -> bool {
    object["kind"] == "Secret"
        && object["apiVersion"]
            .as_str()
            .is_none_or(|version| !version.contains('/'))
}

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64.encode(bytes)
}

/// Reads base64 as the API server does, which skips line breaks.
pub fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(text.replace(['\r', '\n'], "")).ok()
}

/// Replaces each value of a Secret with [`REDACTED`]; leaves other objects alone.
pub fn redact(object: &mut Value) {
    if !is_secret(object) {
        return;
    }
    for field in FIELDS {
        let values = object.get_mut(field).and_then(Value::as_object_mut);
        values
            .into_iter()
            .flatten()
            .for_each(|(_, value)| *value = REDACTED.into());
    }
}
