//! Tells a value that can be read from ciphertext, a placeholder and a template.

use serde_json::Value;

use crate::{
    bundle::{SOPS_MARKER, is_ciphertext},
    object::secret,
};

pub fn is_plain(value: &Value) -> bool {
    let is_harmless = value.as_str().is_some_and(|text| {
        let is_stand_in = |text: &str| secret::is_placeholder(text) || text.contains(SOPS_MARKER);
        text.is_empty() || is_stand_in(text) || is_stand_in(&decoded(text))
    });
    !(is_harmless || value.is_null() || is_ciphertext(value))
}

pub fn is_template(value: &Value) -> bool {
    let text = value.as_str().unwrap_or_default();
    text.contains("{{") || text.contains("${")
}

pub fn decoded(text: &str) -> String {
    String::from_utf8_lossy(&secret::decode(text).unwrap_or_default()).into()
}

pub fn scalars(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(scalars).collect(),
        Value::Object(map) => map.values().flat_map(scalars).collect(),
        scalar => vec![scalar],
    }
}
