//! Writes YAML that kubectl, and we, read back as the same value.

use serde_json::Value;
use serde_saphyr::ser_options;

use crate::bundle::Scalar;

/// One document, ending in a line break.
pub fn to_yaml(value: &Value) -> String {
    let options = ser_options! { folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_with_options(value, options).unwrap_or_else(|_| format!("{value}\n"))
}

/// A value on one line, fit for any place in a YAML document: a bare word, or else JSON.
pub fn inline(value: &Value) -> String {
    let is_word = |text: &str| {
        text.starts_with(|char: char| char.is_ascii_alphabetic())
            && text
                .chars()
                .all(|char| char.is_ascii_alphanumeric() || "._/-".contains(char))
            && Scalar::plain(text) == Scalar::Text(text)
    };
    value
        .as_str()
        .filter(|text| is_word(text))
        .map_or_else(|| value.to_string(), Into::into)
}
