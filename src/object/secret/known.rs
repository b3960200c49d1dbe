//! The secret values that went into a render, and where they are in its output.

use std::{collections::HashSet, sync::LazyLock};

use aho_corasick::AhoCorasick;
use regex::{Captures, Regex};
use serde_json::Value;

use super::{
    DecryptedFields, Redactor,
    decrypted::scalars,
    values::{REDACTED, decode, is_distinctive},
};
use crate::object::path::{self, Location};

/// A longer value is recognised by its lines.
const SPELLING_BYTES: usize = 16 << 10;
/// How often base64 inside base64 is decoded. A registry's login in a Secret has two layers.
const LAYERS: usize = 3;

static BASE64_WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("[A-Za-z0-9+/]{6,}={0,2}").expect("it is valid"));
/// kustomize breaks base64 after 70 characters.
static WRAPPED_BASE64: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:[A-Za-z0-9+/]{70}(?:\\+n|\s)+)+[A-Za-z0-9+/=]*").expect("it is valid")
});
/// go-yaml quotes the first seven bytes of a longer value that has the wrong type.
static CUT_VALUE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"`[^`]{1,28}\.\.\.`").expect("it is valid"));

#[derive(Clone, Default)]
pub struct KnownSecrets {
    redactor: Redactor,
    /// A short value occurs anywhere by chance, so it counts only whole, and under its own key.
    short: HashSet<(String, String)>,
    whole_files: HashSet<String>,
}

pub struct SecretFinder {
    spellings: Option<AhoCorasick>,
    short: HashSet<(String, String)>,
    whole_files: HashSet<String>,
}

impl KnownSecrets {
    /// Learns the decrypted fields of a document, and a Secret's values.
    pub fn learn(&mut self, document: &Value, decrypted: &DecryptedFields) {
        self.redactor.learn_with(document, decrypted);
        for place in decrypted.places(document) {
            let value = path::get(document, &place.location).map(text_of);
            let pair = last_key(&place.location).zip(value);
            self.short
                .extend(pair.filter(|(_, it)| !is_distinctive(it)));
        }
    }

    /// Like [`Self::learn`], for a chart's values, in which `kind` and `metadata.name` are keys like any other.
    pub fn learn_values(&mut self, values: &Value, decrypted: &DecryptedFields) {
        self.learn(
            &serde_json::json!({"values": values}),
            &decrypted.inside("values"),
        );
    }

    pub fn learn_text(&mut self, key: &str, text: &str) {
        self.redactor.learn_text(text);
        if !is_distinctive(text) {
            self.short.insert((key.into(), text.into()));
        }
    }

    /// Learns a decrypted file that becomes one value of the output. The values inside it may all be too short to
    /// search for.
    pub fn learn_whole_file(&mut self, text: &str) {
        self.whole_files
            .extend((!text.is_empty()).then(|| text.into()));
    }

    pub fn finder(&self) -> SecretFinder {
        let spellings = self.redactor.spellings(SPELLING_BYTES, &is_distinctive);
        SecretFinder {
            spellings: AhoCorasick::new(spellings).ok(),
            short: self.short.clone(),
            whole_files: self.whole_files.clone(),
        }
    }

    /// A program's message without these values, also where it quotes a longer text in base64.
    pub fn scrub(&self, message: &str) -> String {
        let finder = self.finder();
        let message = CUT_VALUE.replace_all(message, REDACTED);
        let message = WRAPPED_BASE64.replace_all(&message, REDACTED);
        let message = BASE64_WORD.replace_all(&message, |word: &Captures| {
            let is_secret = finder.is_in_base64(&word[0], LAYERS);
            if is_secret { REDACTED } else { &word[0] }.to_owned()
        });
        self.redactor.scrub(&message)
    }
}

impl SecretFinder {
    /// The fields that hold a known value, as it is, inside a longer text, or in base64.
    pub fn fields_in(&self, manifest: &Value) -> DecryptedFields {
        let mut fields = DecryptedFields::default();
        let has_spellings = self
            .spellings
            .as_ref()
            .is_none_or(|it| it.patterns_len() > 0);
        if !has_spellings && self.short.is_empty() && self.whole_files.is_empty() {
            return fields;
        }
        for (location, value) in scalars(manifest) {
            let text = text_of(value);
            let is_short_copy = |key| self.short.contains(&(key, text.clone()));
            if last_key(&location).is_some_and(is_short_copy) || self.is_in(&text, LAYERS) {
                fields.insert(path::keys(&location));
            }
        }
        fields
    }

    /// If there were too many spellings to build the searcher, every text counts as secret.
    fn is_in(&self, text: &str, layers: usize) -> bool {
        let mut words = BASE64_WORD.find_iter(text).map(|word| word.as_str());
        self.spellings.as_ref().is_none_or(|it| it.is_match(text))
            || self.whole_files.contains(text)
            || (text.contains('\n') && self.is_in_base64(text, layers))
            || words.any(|word| self.is_in_base64(word, layers))
    }

    fn is_in_base64(&self, text: &str, layers: usize) -> bool {
        let decoded = (layers > 0).then(|| decode(text)).flatten();
        decoded.is_some_and(|bytes| self.is_in(&String::from_utf8_lossy(&bytes), layers - 1))
    }
}

fn text_of(scalar: &Value) -> String {
    let text = scalar.as_str();
    text.map_or_else(|| scalar.to_string(), Into::into)
}

fn last_key(location: &Location) -> Option<String> {
    path::keys(location).pop()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::secret::encode;

    fn known() -> KnownSecrets {
        let mut known = KnownSecrets::default();
        known.learn_text("password", "hunter-two");
        known.learn_text("pin", "42");
        known
    }

    #[test]
    fn a_value_is_found_in_each_form_that_a_chart_gives_it() {
        let login = format!(r#"{{"auth": "{}"}}"#, encode("me:hunter-two"));
        for (key, value, expected) in [
            ("a", json!("hunter-two"), true),
            ("a", json!("postgres://me:hunter-two@db"), true),
            ("a", json!(encode("x hunter-two")), true),
            ("a", json!(encode(login)), true),
            ("pin", json!(42), true),
            ("replicas", json!(42), false),
            ("a", json!("hunter"), false),
        ] {
            let fields = known().finder().fields_in(&json!({"data": {key: value}}));
            assert_eq!(fields.overlaps(&["data", key]), expected, "{value}");
        }
    }

    #[test]
    fn a_message_loses_the_start_of_a_value_that_go_has_cut() {
        let message = known().scrub("cannot unmarshal !!str `hunter-...` into int");
        assert_eq!(
            message,
            format!("cannot unmarshal !!str {REDACTED} into int")
        );
    }

    #[test]
    fn a_message_loses_base64_that_holds_a_value() {
        let message = format!("in app/main: {{data: {}}}", encode("a=hunter-two"));
        assert_eq!(
            known().scrub(&message),
            format!("in app/main: {{data: {REDACTED}}}")
        );
    }
}
