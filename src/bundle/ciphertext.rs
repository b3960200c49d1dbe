//! Recognises input that is still encrypted with SOPS, whose ciphertext would become live values.
//!
//! SOPS replaces whole values, so text that only contains ciphertext, such as an encrypted file in
//! a ConfigMap, is not encrypted input.

use serde_json::Value;

use crate::object::{
    Kind, is_built_in,
    path::{self, Location, PathStep},
    secret,
};

/// Every value that SOPS has encrypted starts with this.
pub const SOPS_MARKER: &str = "ENC[AES256_GCM,";
const PREFIX: &str = "ENC[AES256_GCM,data:";
/// `ENC[AES256_GCM,` in base64, as a chart renders an encrypted value into a Secret's `data`.
const ENCODED_PREFIX: &str = "RU5DW0FFUzI1Nl9HQ00s";

pub const DECRYPT_MANIFEST: &str =
    "keep its `sops` block and give --age-key-file, or pipe it in: sops decrypt FILE | sync -f -";
pub const DECRYPT_VALUES: &str =
    "give --values a whole encrypted file and --age-key-file, or --values <(sops decrypt FILE)";

/// Where the first encrypted value of a manifest is. A nested map with its own `sops` block is
/// skipped: it is a complete encrypted document, which is there for something else to decrypt.
pub fn find_ciphertext(document: &Value) -> Option<Location> {
    let is_searched = |child: &Value| !is_ciphertext(&child["sops"]["mac"]);
    path::find_scalar(document, is_searched, is_ciphertext)
}

/// Where the first encrypted value of a tree of values is. Nothing is skipped, since a template can read any part.
pub fn find_in_values(values: &Value) -> Option<Location> {
    path::find_scalar(values, |_| true, is_ciphertext)
}

/// Whether this is a custom resource such as `SopsSecret`, whose operator decrypts it in the cluster.
pub fn is_for_operator(kind: &Kind) -> bool {
    !is_built_in(kind.group()) && kind.as_str().to_lowercase().contains("sops")
}

pub fn message(location: &[PathStep], remedy: &str) -> String {
    format!(
        "{} is encrypted with SOPS; {remedy}",
        path::describe(location)
    )
}

pub fn is_ciphertext(value: &Value) -> bool {
    let is_whole_value = |text: &str| {
        text.starts_with(PREFIX) && text.ends_with(']') && !text.contains(char::is_whitespace)
    };
    match value.as_str().map(str::trim_end) {
        Some(text) if text.starts_with(ENCODED_PREFIX) => secret::decode(text)
            .is_some_and(|bytes| is_whole_value(String::from_utf8_lossy(&bytes).trim_end())),
        Some(text) => is_whole_value(text),
        None => false,
    }
}
