//! How a Secret's values are encoded, and what stands in for them.

use base64::{
    Engine as _, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::Value;

pub const REDACTED: &str = "*** REDACTED ***";
/// Shorter values occur inside ordinary words, so they are removed only where they stand alone.
const DISTINCTIVE: usize = 4;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

/// Whether finding this text says that a secret was copied. `true` and the like are everywhere.
pub(super) fn is_distinctive(text: &str) -> bool {
    let is_constant = |word: &&str| word.eq_ignore_ascii_case(text);
    text.len() >= DISTINCTIVE && !["true", "false", "null"].iter().any(is_constant)
}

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
