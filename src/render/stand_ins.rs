//! Values in place of those that no key can decrypt, so that a load can still check all the rest.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use base64::prelude::*;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{sops::SopsError, sops_program::Format};
use crate::{
    bundle::{File, Form, is_ciphertext, is_settings, read_documents},
    object::{Digest, Object, path::children},
};

/// The stand-in for a text. It is valid both as a name and as base64 of text.
const TEXT: &str = "bmlsbmls";

/// What kustomize says of a patch and of a replacement whose object it does not find.
const NO_TARGET: [&str; 3] = [
    "no matches for Id",
    "no resource matches",
    "nothing selected by",
];

/// Clones share one list of the files that could not be decrypted.
#[derive(Clone, Default)]
pub struct StandIns {
    locked: Arc<Mutex<Locked>>,
    /// Whether each ciphertext gets a stand-in of its own.
    is_for_comparing: bool,
}

/// The files that could not be decrypted.
#[derive(Clone, Default)]
pub struct Locked {
    pub files: BTreeSet<Arc<str>>,
    /// Whether an encrypted value says which other files are read.
    pub hides_paths: bool,
    /// The digests of the ciphertexts whose change no stand-in shows, each with its file.
    pub opaque: HashMap<Digest, Arc<str>>,
    /// Words by which an error may be due to a stand-in: the names of locked manifests, the keys of locked values,
    /// and kustomize's words for a missing target.
    words: BTreeSet<String>,
}

impl StandIns {
    pub const TEXT: &str = TEXT;

    /// Stand-ins that differ where the ciphertexts differ, so a comparison sees the change. [`Self::are_in`] does not
    /// find them.
    pub fn for_comparing() -> Self {
        Self {
            is_for_comparing: true,
            ..Self::default()
        }
    }

    pub(super) fn is_for_comparing(&self) -> bool {
        self.is_for_comparing
    }

    /// Whether the object stands in for a manifest whose kind or name is encrypted.
    pub fn is_for_object(object: &Object) -> bool {
        object.key.kind_str() == "ConfigMap" && object.key.name().starts_with(TEXT)
    }

    /// Whether the object holds a stand-in, as plain text or in a Secret's base64.
    pub fn are_in(object: &Object) -> bool {
        let text = object.text();
        text.contains(TEXT) || text.contains(BASE64_STANDARD.encode(TEXT).trim_end_matches('='))
    }

    pub fn locked(&self) -> Locked {
        self.locked.lock().clone()
    }

    /// For manifests, values and settings. `None` if the file is at fault, and not the lack of a key.
    pub(super) fn for_documents(&self, file: &File, error: &SopsError) -> Option<File> {
        let mut documents = read_documents(file).ok().filter(|_| lacks_key(error))?;
        let mut locked = self.locked.lock();
        locked.files.insert(file.name.clone());
        let is_kustomization = Form::of(file) == Some(Form::Kustomization);
        let (is_settings, mut hides_objects) = (is_settings(file), false);
        for (index, document) in documents.iter_mut().enumerate() {
            let Value::Object(sections) = document else {
                continue;
            };
            sections.remove("sops");
            let is_manifest = !is_kustomization && sections.contains_key("apiVersion");
            let mut opaque = Vec::new();
            sections.retain(|name, section| {
                let is_locked = has_ciphertext(section);
                locked.hides_paths |= is_locked
                    && ((is_settings && matches!(&**name, "chart" | "valuesFiles"))
                        || (is_kustomization && name != "secretGenerator"));
                let has_values = name == "values" || (self.is_for_comparing && name == "sets");
                let is_dropped = is_locked && is_settings && !has_values;
                opaque.extend(is_dropped.then(|| Digest::of(section)));
                !is_dropped
            });
            if is_manifest && hides_identity(document) {
                opaque.push(Digest::of(document));
                let digest = Digest::of_bytes(format!("{index} {}", file.name));
                let name = format!("{TEXT}-{:.8}", digest.to_string());
                *document =
                    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
                hides_objects = true;
                locked.words.extend(NO_TARGET.map(String::from));
            }
            let mut keys = BTreeSet::new();
            self.replace(document, "", &mut keys, &mut opaque);
            let opaque = opaque.into_iter().map(|it| (it, file.name.clone()));
            locked.opaque.extend(opaque);
            match is_manifest {
                true => locked.words.extend([file.name.to_string()]),
                false => locked.words.extend(keys),
            }
        }
        Some(File {
            hides_objects,
            ..file.clone().with_documents(&documents)
        })
    }

    /// For a generator's file, whose text becomes a value.
    pub(super) fn for_text(&self, file: &File, format: Format, error: &SopsError) -> Option<File> {
        if !lacks_key(error) {
            return None;
        }
        self.locked.lock().files.insert(file.name.clone());
        let text = String::from_utf8_lossy(&file.bytes);
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        let pairs = pairs.filter(|(key, _)| !key.starts_with("sops_") && !key.starts_with('#'));
        let line = |(key, value)| format!("{key}={}\n", self.text(Digest::of_bytes(value)));
        let text = match format {
            Format::Dotenv => pairs.map(line).collect(),
            _ => self.text(Digest::of_bytes(&*file.bytes)),
        };
        Some(File::new(file.name.clone(), text.into()))
    }

    /// For the ciphertext with this digest. Like [`TEXT`], it is valid as a name, and as base64 of text.
    fn text(&self, digest: Digest) -> String {
        let block = |byte: &u8| {
            let pick = |from: &[u8; 4], bits: u8| from[usize::from(bits & 3)];
            [
                pick(b"abcd", *byte),
                b'm',
                pick(b"hptx", byte >> 2),
                b'h' + (byte >> 4),
            ]
            .map(char::from)
        };
        match self.is_for_comparing {
            true => digest.as_bytes().iter().take(6).flat_map(block).collect(),
            false => TEXT.into(),
        }
    }

    /// `keys` gets the key of each value that is replaced, and `opaque` the digest of each that is no text.
    fn replace(
        &self,
        value: &mut Value,
        key: &str,
        keys: &mut BTreeSet<String>,
        opaque: &mut Vec<Digest>,
    ) {
        match value {
            Value::Object(map) => {
                for (key, child) in map {
                    self.replace(child, key, keys, opaque);
                }
            }
            Value::Array(items) => {
                items.retain(|item| type_of(item) != Some("comment"));
                for item in items {
                    self.replace(item, key, keys, opaque);
                }
            }
            _ => {
                let Some(kind) = type_of(value) else { return };
                let digest = Digest::of(value);
                *value = match kind {
                    "int" | "float" => 1.into(),
                    "bool" => true.into(),
                    // A generator's `KEY=VALUE`, each of which needs a key of its own.
                    _ if key == "literals" => format!("k{:.8}={TEXT}", digest.to_string()).into(),
                    _ => self.text(digest).into(),
                };
                opaque.extend((!value.is_string()).then_some(digest));
                keys.extend((!key.is_empty()).then(|| key.to_owned()));
            }
        }
    }
}

impl Locked {
    /// Whether a stand-in may have caused this problem. Only a program's message is known, so this is true if the
    /// message names a stand-in or its place.
    pub fn may_explain(&self, problem: &str) -> bool {
        let names = |word: &String| {
            problem.match_indices(word.as_str()).any(|(at, _)| {
                !problem[..at].ends_with(char::is_alphanumeric)
                    && !problem[at + word.len()..].starts_with(char::is_alphanumeric)
            })
        };
        // These are Helm's words for a template, or an output, that it cannot read.
        let is_syntax = problem.contains("parse error");
        let is_named = problem.contains(TEXT) || self.words.iter().any(names);
        !self.files.is_empty() && !is_syntax && (self.hides_paths || is_named)
    }
}

fn lacks_key(error: &SopsError) -> bool {
    match error {
        SopsError::NoKey | SopsError::WrongKey | SopsError::NotForAge => true,
        // sops says these only once it has the key.
        SopsError::Program(message) => !["MAC mismatch", "Error decrypting tree"]
            .iter()
            .any(|words| message.contains(words)),
        _ => false,
    }
}

fn has_ciphertext(value: &Value) -> bool {
    is_ciphertext(value) || children(value).any(|(_, child)| has_ciphertext(child))
}

fn hides_identity(manifest: &Value) -> bool {
    let fields = [
        "/apiVersion",
        "/kind",
        "/metadata/name",
        "/metadata/namespace",
    ];
    let mut values = fields.iter().filter_map(|it| manifest.pointer(it));
    values.any(is_ciphertext)
}

/// The type that SOPS notes at the end of a value.
fn type_of(value: &Value) -> Option<&str> {
    let text = value.as_str().filter(|_| is_ciphertext(value))?;
    text.trim_end().rsplit_once(",type:")?.1.strip_suffix(']')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_problem_that_names_a_stand_in_or_its_place_is_excused() {
        let stand_ins = StandIns::default();
        let text = "db: {mode: 'ENC[AES256_GCM,data:x,type:str]'}\nsops: {mac: x}";
        let file = File::new("values.yaml", text.into());
        assert!(
            stand_ins
                .for_documents(&file, &SopsError::WrongMac)
                .is_none()
        );
        let replaced = stand_ins.for_documents(&file, &SopsError::NoKey).unwrap();
        assert_eq!(*replaced.bytes, *br#"{"db":{"mode":"bmlsbmls"}}"#);
        for (problem, expected) in [
            ("at '/db/mode': value must be one of 'a'", true),
            ("\"bmlsbmls\" is no port", true),
            ("at '/model': got string, want integer", false),
            ("parse error at (c/templates/mode.yaml:1)", false),
        ] {
            assert_eq!(
                stand_ins.locked().may_explain(problem),
                expected,
                "{problem}"
            );
        }
    }
}
