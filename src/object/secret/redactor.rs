//! Removes secret values and their parts from a text, in every spelling in which a server or a program may quote them.

use std::{
    collections::{BTreeSet, HashSet},
    fmt,
    fmt::Write as _,
    sync::Arc,
};

use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{
    DecryptedFields, hidden, is_placeholder,
    parts::parts,
    values::{REDACTED, decode, encode, is_distinctive},
};
use crate::object::path::{self, PathStep};

/// What programs escape in a URL's password or query.
const IN_URL: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Messages are rare and values may be large, so spellings are worked out only for a message.
#[derive(Clone, Default)]
pub struct Redactor {
    values: Vec<Arc<[u8]>>,
    /// Objects as JSON, whose values are still to be learnt.
    manifests: Vec<(Arc<str>, DecryptedFields)>,
}

impl Redactor {
    /// Remembers all that must not be printed of this object.
    pub fn learn(&mut self, object: &Value) {
        self.learn_with(object, &DecryptedFields::marked_on(object));
    }

    pub fn learn_with(&mut self, object: &Value, decrypted: &DecryptedFields) {
        for place in hidden(object).into_iter().chain(decrypted.places(object)) {
            let is_under = |wanted: &str| {
                let mut steps = place.location.iter();
                steps.any(|step| matches!(step, PathStep::Field(name) if name.eq_ignore_ascii_case(wanted)))
            };
            let value = path::get(object, &place.location).unwrap_or(&Value::Null);
            // In `{password:x}` the key includes the value, so the key is secret. An invalid key of `data` that has a
            // value of its own is not, and messages may name it.
            let is_named = !value.is_null() && (is_under("data") || is_under("stringData"));
            if let (true, Some(PathStep::Field(key))) =
                (place.with_key && !is_named, place.location.last())
            {
                self.learn_text(key);
            }
            // An annotation such as "true" is no copy of anything, and would be cut from every message.
            let is_short = value.as_str().is_some_and(|text| !is_distinctive(text));
            if !(is_short && is_under("annotations")) {
                self.learn_value(value, is_under("data"));
            }
        }
    }

    /// Like [`Self::learn_with`], for an object as JSON, which is not parsed until there is a message.
    pub fn learn_later(&mut self, json: Arc<str>, decrypted: &DecryptedFields) {
        self.manifests.push((json, decrypted.clone()));
    }

    pub fn learn_text(&mut self, text: &str) {
        self.values.push(text.as_bytes().into());
    }

    fn learn_value(&mut self, value: &Value, encoded: bool) {
        match value {
            Value::Null => {}
            Value::Object(_) | Value::Array(_) => {
                path::children(value).for_each(|(_, child)| self.learn_value(child, encoded));
            }
            Value::String(text) if is_placeholder(text) => {}
            Value::String(text) => {
                let decoded = encoded.then(|| decode(text)).flatten();
                let is_canonical = decoded.as_ref().is_some_and(|bytes| encode(bytes) == *text);
                self.values.extend(decoded.map(Arc::from));
                if !is_canonical {
                    self.learn_text(text);
                }
            }
            other => self.learn_text(&other.to_string()),
        }
    }

    /// The spellings that pass `is_wanted` and can occur in a message of `length` bytes. A longer value is skipped,
    /// since no spelling is shorter than its value.
    pub(super) fn spellings(
        &self,
        length: usize,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> BTreeSet<String> {
        let mut wanted = BTreeSet::new();
        for (json, decrypted) in &self.manifests {
            let mut one = Self::default();
            one.learn_with(&serde_json::from_str(json).unwrap_or_default(), decrypted);
            wanted.extend(one.spellings(length, is_wanted));
        }
        for bytes in &self.values {
            let mut spellings = Vec::new();
            let list = |spell: fn(&u8) -> String, between| bytes.iter().map(spell).join(between);
            if bytes.len() <= length {
                spellings.extend([
                    encode(bytes),
                    go_quoted(bytes),
                    list(u8::to_string, " "),
                    list(u8::to_string, ","),
                    list(|byte| format!("{byte:#x}"), ", "),
                ]);
            }
            let text = String::from_utf8_lossy(bytes);
            // A line such as `}` tells nothing, and removing it would garble the message.
            let lines = text
                .lines()
                .map(str::trim)
                .filter(|line| line.contains(char::is_alphanumeric));
            let inner = str::from_utf8(bytes).map(parts).unwrap_or_default();
            let pieces = lines
                .chain([&*text, text.trim()])
                .chain(inner.iter().map(String::as_str));
            for part in pieces.filter(|part| part.len() <= length) {
                if is_distinctive(part) {
                    spellings.push(utf8_percent_encode(part, IN_URL).to_string());
                }
                let json = json_quoted(part);
                let html_safe = json
                    .replace('<', "\\u003c")
                    .replace('>', "\\u003e")
                    .replace('&', "\\u0026");
                let go = go_quoted(part.as_bytes());
                let rust = format!("{part:?}");
                spellings.push(rust[1..rust.len() - 1].into());
                spellings.extend([part.into(), json_quoted(&json), json, html_safe, go]);
            }
            spellings.retain(|it| !it.is_empty() && is_wanted(it));
            wanted.extend(spellings);
        }
        wanted
    }

    pub fn scrub(&self, text: &str) -> String {
        mask_spellings(&self.spellings(text.len(), &|it| text.contains(it)), text)
    }

    /// Scrubs many of our own messages at once. Unlike [`Self::scrub`], it leaves values such as `a` or `true`, whose
    /// removal would garble them.
    pub fn scrub_all(&self, messages: &[&str]) -> Vec<String> {
        let Some(longest) = messages.iter().map(|it| it.len()).max() else {
            return Vec::new();
        };
        // This spares searching every message for every value.
        let windows = messages.iter().flat_map(|it| it.as_bytes().windows(4));
        let present = HashSet::<&[u8]>::from_iter(windows);
        let may_occur = |text: &str| text.as_bytes().windows(4).all(|it| present.contains(it));
        let spellings = self.spellings(longest, &|it| is_distinctive(it) && may_occur(it));
        messages
            .iter()
            .map(|it| mask_spellings(&spellings, it))
            .collect()
    }
}

pub(super) fn mask_spellings(spellings: &BTreeSet<String>, text: &str) -> String {
    let mut hidden = vec![false; text.len()];
    for spelling in spellings {
        for (start, _) in text.match_indices(spelling) {
            let end = start + spelling.len();
            let joined = text[..start].ends_with(char::is_alphanumeric)
                || text[end..].starts_with(char::is_alphanumeric);
            if is_distinctive(spelling) || !joined {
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
    fn every_spelling_of_a_value_is_scrubbed() {
        for (value, spelling) in [
            (&b"hunter2"[..], "hunter2"),
            (b"hunter2", "aHVudGVyMg=="),
            (b"abc", "97 98 99"),
            (b"abc", "0x61, 0x62, 0x63"),
            (b"say \"a<b\"\n", r#"say \"a\u003cb\"\n"#),
            (b"a\x07\x01\xff\"z", r#"a\a\x01\xff\"z"#),
            (b"p@ss word", "p%40ss%20word"),
            (b"postgres://app:hunter2@db/shop", "hunter2"),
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
        assert_eq!(scrub(&secret("4711"), "pin4711x"), "pin#x");
    }

    #[test]
    fn overlapping_and_mistyped_values_leave_nothing_behind() {
        let object =
            json!({"kind": "Secret", "stringData": {"a": "abcdefg", "b": "efghijk", "c": 8675309}});
        assert_eq!(scrub(&object, "abcdefghijk and 8675309"), "# and #");
    }

    #[test]
    fn a_misplaced_or_nested_value_is_scrubbed() {
        let misplaced = json!({"kind": "Secret", "metadata": {}, "a": "hunter2", "b:sesame": null});
        assert_eq!(scrub(&misplaced, "hunter2 .b:sesame"), "# .#");

        let mut redactor = Redactor::default();
        redactor.learn_later(
            json!({"objects": [secret("hunter2")]}).to_string().into(),
            &DecryptedFields::default(),
        );
        assert_eq!(redactor.scrub("hunter2"), REDACTED);
    }

    #[test]
    fn other_objects_teach_nothing() {
        for (api_version, kind, field) in [
            ("v1", "ConfigMap", "data"),
            ("example.test/v1", "Secret", "spec"),
        ] {
            let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {}, field: {"a": "visible"}});
            assert_eq!(scrub(&object, "visible"), "visible");
        }
    }
}
