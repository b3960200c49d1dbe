//! Secret values, and the texts that stand in for them.

use std::{collections::BTreeSet, fmt, fmt::Write as _};

use base64::{
    Engine as _, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::Value;

use super::path::{self, Location, Step};

pub const REDACTED: &str = "*** REDACTED ***";
pub const GENERATED: &str = "*** GENERATED ***";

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
        let (key, _) = object[encoded].as_object()?.iter().find(|(_, value)| {
            value
                .as_str()
                .and_then(decode)
                .is_some_and(|bytes| holds_placeholder(&String::from_utf8_lossy(&bytes)))
        })?;
        Some(format!("{encoded}.{key}"))
    };
    find_placeholder(object)
        .map(|location| path::describe(&location))
        .or_else(in_base64)
}

fn find_placeholder(value: &Value) -> Option<Location> {
    let (step, mut location) = match value {
        Value::String(text) => return holds_placeholder(text).then(Vec::new),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(at, item)| find_placeholder(item).map(|rest| (Step::Index(at), rest)))?,
        Value::Object(map) => map.iter().find_map(|(key, item)| {
            find_placeholder(item).map(|rest| (Step::Field(key.clone()), rest))
        })?,
        _ => return None,
    };
    location.insert(0, step);
    Some(location)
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
    text.contains("***")
        && (is_placeholder(text)
            || [REDACTED, GENERATED]
                .iter()
                .any(|placeholder| text.match_indices(placeholder).any(stands_alone)))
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

/// Removes the values of Secrets from messages that may quote them.
#[derive(Clone, Default)]
pub struct Redactor {
    spellings: BTreeSet<String>,
}

/// Shorter values occur inside ordinary words, so they are removed only where they stand alone.
const DISTINCTIVE: usize = 6;

impl Redactor {
    /// Remembers the values of a Secret, well-formed or not. Ignores other objects.
    pub fn learn(&mut self, object: &Value) {
        if is_secret(object) {
            FIELDS
                .iter()
                .for_each(|field| self.learn_value(&object[field], *field == "data"));
        }
    }

    fn learn_value(&mut self, value: &Value, encoded: bool) {
        match value {
            Value::Null => {}
            Value::Object(map) => map
                .values()
                .for_each(|value| self.learn_value(value, encoded)),
            Value::Array(items) => items
                .iter()
                .for_each(|value| self.learn_value(value, encoded)),
            Value::String(text) if is_placeholder(text) => {}
            Value::String(text) => match decode(text).filter(|_| encoded) {
                Some(bytes) => {
                    self.spellings.insert(text.clone());
                    self.learn_bytes(&bytes);
                }
                None => self.learn_bytes(text.as_bytes()),
            },
            other => self.learn_bytes(other.to_string().as_bytes()),
        }
        self.spellings.remove("");
    }

    fn learn_bytes(&mut self, bytes: &[u8]) {
        let list = |spell: fn(&u8) -> String, separator| {
            bytes.iter().map(spell).collect::<Vec<_>>().join(separator)
        };
        self.spellings.extend([
            encode(bytes),
            go_quoted(bytes),
            list(u8::to_string, " "),
            list(u8::to_string, ","),
            list(|byte| format!("{byte:#x}"), ", "),
        ]);
        let text = String::from_utf8_lossy(bytes);
        // A line such as `}` tells nothing, and removing it would garble the message.
        let lines = text
            .lines()
            .map(str::trim)
            .filter(|line| line.contains(char::is_alphanumeric));
        for part in lines.chain([&*text, text.trim()]) {
            let json = json_quoted(part);
            let html_safe = json
                .replace('<', "\\u003c")
                .replace('>', "\\u003e")
                .replace('&', "\\u0026");
            let go = go_quoted(part.as_bytes());
            self.spellings
                .extend([part.into(), json_quoted(&json), json, html_safe, go]);
        }
    }

    pub fn scrub(&self, text: &str) -> String {
        let mut hidden = vec![false; text.len()];
        for spelling in &self.spellings {
            for (start, _) in text.match_indices(spelling) {
                let end = start + spelling.len();
                let joined = text[..start].ends_with(char::is_alphanumeric)
                    || text[end..].starts_with(char::is_alphanumeric);
                if spelling.len() >= DISTINCTIVE || !joined {
                    hidden[start..end].fill(true);
                }
            }
        }
        let mut scrubbed = String::new();
        for (at, char) in text.char_indices() {
            if !hidden[at] {
                scrubbed.push(char);
            } else if at == 0 || !hidden[at - 1] {
                scrubbed.push_str(REDACTED);
            }
        }
        scrubbed
    }
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redactor").finish_non_exhaustive()
    }
}

fn json_quoted(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}

/// What Go's `%q` puts between the quotes.
fn go_quoted(bytes: &[u8]) -> String {
    let mut quoted = String::new();
    for chunk in bytes.utf8_chunks() {
        for char in chunk.valid().chars() {
            let code = u32::from(char);
            let invisible = char.is_control()
                || char.is_whitespace()
                || matches!(code, 0xad | 0x200b..=0x200f | 0xfeff);
            let _ = match char {
                '"' | '\\' => write!(quoted, "\\{char}"),
                '\x07'..='\r' => write!(quoted, "\\{}", char::from(b"abtnvfr"[code as usize - 7])),
                '\0'..='\x1f' | '\x7f' => write!(quoted, "\\x{code:02x}"),
                '\u{80}'.. if invisible => write!(quoted, "\\u{code:04x}"),
                _ => quoted.write_char(char),
            };
        }
        quoted.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    quoted
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secret(value: impl AsRef<[u8]>) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "data": {"key": encode(value)}})
    }

    fn scrub(object: &Value, message: &str) -> String {
        let mut redactor = Redactor::default();
        redactor.learn(object);
        redactor.scrub(message).replace(REDACTED, "#")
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

    #[test]
    fn every_spelling_of_a_value_is_scrubbed() {
        for (value, spelling) in [
            (&b"hunter2"[..], "hunter2"),
            (b"hunter2", "aHVudGVyMg=="),
            (b"abc", "97 98 99"),
            (b"abc", "0x61, 0x62, 0x63"),
            (b"say \"a<b\"\n", r#"say \"a\u003cb\"\n"#),
            (b"a\x07\x01\xff\"z", r#"a\a\x01\xff\"z"#),
            (b"first line\n  second line\n", "second line"),
        ] {
            assert_eq!(
                scrub(&secret(value), &format!("denied: [{spelling}] is weak")),
                "denied: [#] is weak"
            );
        }
    }

    #[test]
    fn a_short_value_is_scrubbed_only_where_it_stands_alone() {
        assert_eq!(
            scrub(&secret("e"), "denied: \"e\" is weak"),
            "denied: \"#\" is weak"
        );
        assert_eq!(scrub(&secret(""), "denied"), "denied");
    }

    #[test]
    fn overlapping_and_mistyped_values_leave_nothing_behind() {
        let object =
            json!({"kind": "Secret", "stringData": {"a": "abcdefg", "b": "efghijk", "c": 8675309}});
        assert_eq!(scrub(&object, "abcdefghijk and 8675309"), "# and #");
    }

    #[test]
    fn other_objects_teach_nothing() {
        for (api_version, kind) in [("v1", "ConfigMap"), ("example.test/v1", "Secret")] {
            let object = json!({"apiVersion": api_version, "kind": kind, "data": {"a": "visible"}});
            assert_eq!(scrub(&object, "visible"), "visible");
        }
    }
}
