//! Finds the texts that stand in for a value, which must never be written to a cluster.

use serde_json::Value;

use super::values::{REDACTED, decode, is_secret};
use crate::object::{json::entries, path};

const GENERATED: &str = "*** GENERATED ***";

pub fn is_placeholder(text: &str) -> bool {
    matches!(text.trim(), REDACTED | GENERATED)
}

/// The first field of `object` that still holds [`REDACTED`] or [`GENERATED`] as a value.
pub fn placeholder(object: &Value) -> Option<String> {
    let encoded = if is_secret(object) {
        "data"
    } else {
        "binaryData"
    };
    let in_base64 = || {
        let mut decoded = entries(&object[encoded])
            .filter_map(|(key, value)| Some((key, decode(value.as_str()?)?)));
        let (key, _) = decoded.find(|(_, it)| holds_placeholder(&String::from_utf8_lossy(it)))?;
        Some(format!("{encoded}.{key}"))
    };
    let is_wanted = |value: &Value| value.as_str().is_some_and(holds_placeholder);
    path::find_scalar(object, |_| true, is_wanted)
        .map(|location| path::describe(&location))
        .or_else(in_base64)
}

/// Whether a placeholder is the whole text, or a whole value of a document in it.
///
/// Documents come in many formats, and an unquoted placeholder is not even valid YAML, so this
/// looks at the punctuation around it instead of parsing.
fn holds_placeholder(text: &str) -> bool {
    let stands_alone = |(at, found): (usize, &str)| {
        let padding = [' ', '\t', '"', '\'', '\\'];
        let before = text[..at].trim_end_matches(padding).trim_end();
        let after = text[at + found.len()..].trim_start_matches(padding);
        let closed =
            after.is_empty() || after.starts_with(['\n', '\r', ',', ';', ']', '}', '#', '<']);
        closed && before.ends_with([':', '=', '-', '[', ',', '|', '>']) && !ends_in_prose(before)
    };
    if !text.contains("***") {
        return false;
    }
    is_placeholder(text)
        || [REDACTED, GENERATED]
            .iter()
            .any(|placeholder| text.match_indices(placeholder).any(stands_alone))
}

/// Whether the last line is a comment, or words that lead up to a colon or comma and are no key.
fn ends_in_prose(text: &str) -> bool {
    let line = text[text.ceil_char_boundary(text.len().saturating_sub(200))..]
        .rsplit('\n')
        .next()
        .unwrap_or_default();
    let line = line.trim_start_matches([' ', '\t', '-']);
    let words = line.contains(' ')
        && !line.contains(['"', '{', '[', '='])
        && !line.ends_with(['|', '>', '-']);
    words || line.starts_with('#') || line.starts_with("//")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::secret::encode;

    fn secret(value: impl AsRef<[u8]>) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "data": {"key": encode(value)}})
    }

    #[test]
    fn a_placeholder_counts_as_a_value_but_not_in_prose() {
        for (text, counts) in [
            ("@", true),
            (" @\n", true),
            ("a:\n  b: '@'\n", true),
            ("a: @ # later\n", true),
            ("a:\n- \"@\"\n", true),
            ("a: |\n  @\n", true),
            (r#"{"a":["x","@"]}"#, true),
            ("export A=@\n", true),
            ("Values show as @ in the output.", false),
            ("It prints \"@\"", false),
            ("Replace this text: @", false),
            ("note: @ marks a gap", false),
            ("# a: '@'\n", false),
        ] {
            let text = text.replace('@', GENERATED);
            let plain = json!({"kind": "Thing", "list": [{"key": text}]});
            assert_eq!(
                placeholder(&plain).as_deref(),
                counts.then_some("list[0].key"),
                "{text}"
            );
            assert_eq!(
                placeholder(&secret(&text)).as_deref(),
                counts.then_some("data.key"),
                "{text}"
            );
        }
    }
}
