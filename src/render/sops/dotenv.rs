//! An encrypted `.env` file as the YAML document that has the same values, key and MAC.

use serde_json::{Map, Value, json};

const METADATA_PREFIX: &str = "sops_";

pub struct Dotenv<'a> {
    /// In the file's order, on which the MAC depends.
    pairs: Vec<(&'a str, String)>,
    metadata: Map<String, Value>,
    pub has_comments: bool,
}

impl<'a> Dotenv<'a> {
    /// `None` for a line that is no pair, or a key that is repeated.
    pub fn read(text: &'a str) -> Option<Self> {
        let (mut pairs, mut metadata, mut recipients) = (Vec::new(), Map::new(), Vec::new());
        let (mut has_comments, mut keys) = (false, std::collections::HashSet::new());
        for line in text.split('\n').filter(|it| !it.is_empty()) {
            if line.starts_with('#') {
                has_comments = true;
                continue;
            }
            let (key, value) = line.split_once('=')?;
            (key != "sops" && keys.insert(key)).then_some(())?;
            let value = value.replace("\\n", "\n");
            match key.strip_prefix(METADATA_PREFIX) {
                None => pairs.push((key, value)),
                Some(it) if it.starts_with("age__list_") && it.ends_with("__map_enc") => {
                    recipients.push(json!({"enc": value}));
                }
                Some(it) => drop(metadata.insert(it.into(), value.into())),
            }
        }
        metadata.insert("age".into(), recipients.into());
        Some(Self {
            pairs,
            metadata,
            has_comments,
        })
    }

    pub fn to_yaml(&self) -> String {
        let line = |(key, value): &(&str, String)| format!("{}: {}\n", json!(key), json!(value));
        let pairs = String::from_iter(self.pairs.iter().map(line));
        crate::object::json::escape_for_yaml(format!("{pairs}sops: {}\n", json!(self.metadata)))
    }

    /// What sops prints, without comments, given the decrypted form of [`Self::to_yaml`].
    pub fn print(&self, decrypted: &Value) -> Option<String> {
        let line = |(key, _): &(&str, String)| {
            let value = decrypted[*key].as_str()?.replace('\n', "\\n");
            Some(format!("{key}={value}\n"))
        };
        self.pairs.iter().map(line).collect()
    }
}
