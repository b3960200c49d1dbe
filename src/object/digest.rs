//! SHA-256 over JSON values.
//!
//! The encoding is our own and is frozen: digests are stored on live objects, so it must not
//! depend on how some library prints a number or escapes a string.

use serde_json::Value;
use sha2::{Digest as _, Sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{}", hex::encode(_0))]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(value: &Value) -> Self {
        let mut hasher = Sha256::new();
        encode(value, &mut hasher);
        Self(hasher.finalize().into())
    }

    pub fn of_bytes(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).ok()?;
        Some(Self(bytes))
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

/// One tag byte for each value, and a length before anything of variable size.
fn encode(value: &Value, out: &mut Sha256) {
    match value {
        Value::Null => out.update(b"n"),
        Value::Bool(true) => out.update(b"t"),
        Value::Bool(false) => out.update(b"f"),
        Value::Number(number) => match number.as_i128() {
            Some(integer) => text(b'i', &integer.to_string(), out),
            None => {
                out.update(b"d");
                out.update(number.as_f64().unwrap_or_default().to_be_bytes());
            }
        },
        Value::String(string) => text(b's', string, out),
        Value::Array(items) => {
            header(b'a', items.len(), out);
            items.iter().for_each(|item| encode(item, out));
        }
        Value::Object(map) => {
            header(b'o', map.len(), out);
            // A dependency may turn on serde_json's `preserve_order` for the whole build.
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            for (key, value) in entries {
                text(b's', key, out);
                encode(value, out);
            }
        }
    }
}

fn text(tag: u8, text: &str, out: &mut Sha256) {
    header(tag, text.len(), out);
    out.update(text);
}

fn header(tag: u8, length: usize, out: &mut Sha256) {
    out.update([tag]);
    out.update((length as u64).to_be_bytes());
}
