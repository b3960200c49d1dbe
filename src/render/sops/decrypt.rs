//! Rewrites an encrypted file as the plain one, with each document as JSON on the line where it began.

use std::{borrow::Cow, rc::Rc};

use serde_json::Value;
use sha2::{Digest, Sha256, Sha512};

use super::{
    AgeKeys, SopsError,
    cipher::{Ciphertext, DataKey},
    rule::EncryptionRule,
    tree::{self, Leaf, YamlNode},
};
use crate::{
    bundle::{File, Scalar, is_for_operator},
    object::{
        Kind,
        json::escape_for_yaml,
        secret::{DecryptedFields, is_plain_key},
    },
};

const METADATA: &str = "sops";
/// Bounds the bytes of all paths to values, which masking keeps: a long key counts once for every value under it. A
/// file gets this many, and four more for each byte of its own.
const PATH_BYTES: usize = 32 << 20;
/// What one key of a path takes beside its text.
const KEY_BYTES: usize = 32;
/// How many lines are searched for comments, which bounds the memory of their index.
const LINES: usize = 2_000_000;

pub struct EncryptedFile<'a> {
    /// Of its first encrypted document.
    pub line: usize,
    text: Cow<'a, str>,
    documents: Vec<(usize, YamlNode)>,
}

impl<'a> EncryptedFile<'a> {
    /// `None` unless a document has a `sops` block and is not for an operator to decrypt.
    pub fn recognise(file: &'a File) -> Option<Self> {
        let text = file
            .text()
            .ok()
            .filter(|text| text.contains(crate::bundle::SOPS_MARKER))?;
        let mut documents = tree::documents(&text)?;
        for (line, _) in &mut documents {
            *line += file.lines_before;
        }
        let (line, _) = *documents
            .iter()
            .find(|(_, root)| metadata(root).is_some())?;
        Some(Self {
            line,
            text,
            documents,
        })
    }

    /// Whether it names no key that only the sops program could use.
    pub fn is_only_for_age(&self) -> bool {
        let has_others = |keys: &YamlNode| {
            let names = ["kms", "gcp_kms", "hckms", "azure_kv", "hc_vault", "pgp"];
            names.iter().any(|name| !keys.items_of(name).is_empty())
        };
        let mut blocks = self.documents.iter().filter_map(|(_, root)| metadata(root));
        !blocks.any(|block| match block.items_of("key_groups") {
            [] => has_others(block),
            [only] => has_others(only),
            _ => true,
        })
    }

    /// The fields that hold ciphertext.
    pub fn encrypted_fields(&self) -> DecryptedFields {
        fn add(node: &YamlNode, keys: &mut Vec<String>, fields: &mut DecryptedFields) {
            match node {
                YamlNode::List(items) => items.iter().for_each(|it| add(it, keys, fields)),
                YamlNode::Map(entries) => {
                    for (key, value) in entries {
                        keys.push(key.as_text().unwrap_or_default().into());
                        add(value, keys, fields);
                        keys.pop();
                    }
                }
                _ if node.as_text().and_then(Ciphertext::parse).is_some() => {
                    fields.insert(keys.clone())
                }
                _ => {}
            }
        }
        let mut fields = DecryptedFields::default();
        for (_, root) in &self.documents {
            add(root, &mut Vec::new(), &mut fields);
        }
        fields
    }

    /// The text, and the fields that were encrypted in it.
    pub fn decrypt(
        &self,
        keys: &AgeKeys,
        checks_mac: bool,
    ) -> Result<(String, DecryptedFields), SopsError> {
        let mut plain = PlainText {
            lines: self.text.lines().take(LINES).collect(),
            checks_mac,
            path_bytes_left: PATH_BYTES + 4 * self.text.len(),
            ..PlainText::default()
        };
        let mut blocks = self.documents.iter().map(|(_, root)| metadata(root));
        let first = blocks.clone().flatten().next();
        // With a MAC to check, all documents are of one file and share its key. A missing key is
        // reported first, since no flag would help without it.
        if checks_mac {
            plain.open(first, keys)?;
            let mac = first.and_then(|block| block.text_of("mac"));
            if blocks.any(|block| block.and_then(|block| block.text_of("mac")) != mac) {
                return Err(SopsError::Mixed);
            }
        }
        let mut lines = 1;
        for (line, root) in &self.documents {
            let block = metadata(root);
            if !checks_mac {
                plain.open(block, keys)?;
            }
            plain.text += &"\n".repeat(line.saturating_sub(lines));
            lines = lines.max(*line) + 2;
            plain.document(root, block.is_some())?;
            plain.text += "\n---\n";
        }
        if checks_mac && first.and_then(|block| plain.has_mac(block)) != Some(true) {
            return Err(SopsError::WrongMac);
        }
        Ok((escape_for_yaml(plain.text), plain.decrypted))
    }
}

fn metadata(root: &YamlNode) -> Option<&YamlNode> {
    let kind = root.text_of("apiVersion").zip(root.text_of("kind"));
    let is_left = kind.is_some_and(|(version, kind)| is_for_operator(&Kind::of(version, kind)));
    let block = root.get(METADATA)?;
    (block.text_of("mac").is_some() && !is_left).then_some(block)
}

#[derive(Default)]
struct PlainText<'a> {
    /// The lines of the encrypted file.
    lines: Vec<&'a str>,
    checks_mac: bool,
    text: String,
    decrypted: DecryptedFields,
    /// `None` in a document that is not encrypted.
    key: Option<DataKey>,
    /// Over the values so far, as Go prints them.
    mac: Sha512,
    counts_only_encrypted: bool,
    /// The rule for which values must be encrypted. It is needed only if no checked MAC covers the plain values.
    rule: Option<Rc<EncryptionRule<'a>>>,
    /// Whether the rule has matched on the way to the node at hand.
    is_under_match: bool,
    path_bytes_left: usize,
    /// The keys that lead to the node at hand, as they are written.
    path: Vec<String>,
    /// The same as the loader will read them, without merge keys.
    field: Vec<String>,
}

impl<'a> PlainText<'a> {
    fn open(&mut self, block: Option<&'a YamlNode>, keys: &AgeKeys) -> Result<(), SopsError> {
        self.key = None;
        let Some(block) = block else { return Ok(()) };
        let recipients = match block.items_of("key_groups") {
            [] => block.items_of("age"),
            [only] => only.items_of("age"),
            _ => &[],
        };
        if recipients.is_empty() {
            return Err(SopsError::NotForAge);
        }
        if keys.is_empty() {
            return Err(SopsError::NoKey);
        }
        let key = recipients
            .iter()
            .find_map(|it| keys.open(it.text_of("enc")?));
        self.key = Some(key.ok_or(SopsError::WrongKey)?);
        self.counts_only_encrypted = block.text_of("mac_only_encrypted") == Some("true");
        if self.counts_only_encrypted {
            self.mac.update(Sha256::digest("sops"));
        }
        if self.counts_only_encrypted || !self.checks_mac {
            self.rule = Some(EncryptionRule::of(block, self.rule.take())?);
        }
        Ok(())
    }

    fn has_mac(&self, block: &YamlNode) -> Option<bool> {
        let stored = Ciphertext::parse(block.text_of("mac")?)?;
        let stored = self
            .key
            .as_ref()?
            .decrypt(&stored, block.text_of("lastmodified")?)?;
        Some(stored == hex::encode_upper(self.mac.clone().finalize()).as_bytes())
    }

    fn document(&mut self, root: &YamlNode, is_encrypted: bool) -> Result<(), SopsError> {
        match root {
            // SOPS adds its block to an empty document too.
            YamlNode::Map(entries) if is_encrypted && entries.len() == 1 => Ok(()),
            YamlNode::Map(entries) if is_encrypted => self.map(
                entries
                    .iter()
                    .filter(|(key, _)| key.as_text() != Some(METADATA)),
            ),
            _ => self.node(root),
        }
    }

    fn node(&mut self, node: &YamlNode) -> Result<(), SopsError> {
        match node {
            YamlNode::Scalar(leaf) => {
                self.pay_for_path()?;
                let value = match self.ciphertext(node) {
                    Some(ciphertext) => self.decrypt(&ciphertext)?,
                    None => self.plain(leaf)?,
                };
                self.text += &value.to_string();
                Ok(())
            }
            YamlNode::List(items) => self.list(items),
            YamlNode::Map(entries) => self.map(entries.iter()),
            YamlNode::Alias => Err(SopsError::Rewritten),
        }
    }

    /// A value of a map, or without a key an item of a list.
    fn entry(&mut self, key: Option<&Leaf>, value: &YamlNode) -> Result<(), SopsError> {
        let was_under_match = self.is_under_match;
        if let Some(rule) = self.rule.as_ref().filter(|_| !was_under_match) {
            let line = key.map(|key| key.line).or_else(|| value.line());
            let lines = line.and_then(|line| self.lines.get(..line));
            self.is_under_match =
                rule.matches(key.map(|key| &*key.text), lines.unwrap_or_default());
        }
        self.node(value)?;
        self.is_under_match = was_under_match;
        Ok(())
    }

    fn pay_for_path(&mut self) -> Result<(), SopsError> {
        if self.key.is_some() {
            let bytes = self.path.iter().map(|key| key.len() + KEY_BYTES).sum();
            let left = self.path_bytes_left.checked_sub(bytes);
            self.path_bytes_left = left.ok_or(SopsError::LongKeys)?;
        }
        Ok(())
    }

    fn ciphertext<'n>(&self, node: &'n YamlNode) -> Option<Ciphertext<'n>> {
        Ciphertext::parse(node.as_text().filter(|_| self.key.is_some())?)
    }

    fn list(&mut self, items: &[YamlNode]) -> Result<(), SopsError> {
        // A comment between items is stored as an item.
        let is_value = |item: &&YamlNode| {
            self.ciphertext(item)
                .is_none_or(|it| it.type_name != "comment")
        };
        let values = Vec::from_iter(items.iter().filter(is_value));
        self.text.push('[');
        for (index, item) in values.into_iter().enumerate() {
            self.text += if index == 0 { "" } else { ", " };
            self.entry(None, item)?;
        }
        self.text.push(']');
        Ok(())
    }

    fn map<'n>(
        &mut self,
        entries: impl Iterator<Item = &'n (YamlNode, YamlNode)>,
    ) -> Result<(), SopsError> {
        self.text.push('{');
        for (index, (key, value)) in entries.enumerate() {
            let YamlNode::Scalar(key) = key else {
                return Err(SopsError::Rewritten);
            };
            let depth = self.field.len();
            self.text += if index == 0 { "" } else { ", " };
            if key.is_merge_key() {
                self.text += "<<: ";
            } else {
                let name = key.resolve().and_then(Scalar::into_key);
                let name = name.map_err(|_| SopsError::Rewritten)?;
                self.text += &format!("{}: ", Value::from(&*name));
                self.field.push(name);
            }
            self.path.push(key.text.clone());
            self.entry(Some(key), value)?;
            self.path.pop();
            self.field.truncate(depth);
        }
        self.text.push('}');
        Ok(())
    }

    fn decrypt(&mut self, ciphertext: &Ciphertext) -> Result<Value, SopsError> {
        let context = format!("{}:", self.path.join(":"));
        let bytes = self
            .key
            .as_ref()
            .and_then(|key| key.decrypt(ciphertext, &context));
        let bytes = bytes.ok_or_else(|| SopsError::Damaged(self.field.join(".")))?;
        self.mac.update(&bytes);
        self.decrypted.insert(self.field.clone());
        let value = str::from_utf8(&bytes).ok().and_then(|text| {
            let scalar = match ciphertext.type_name {
                "str" | "bytes" | "time" => Scalar::Text(text),
                "int" => Scalar::Integer(text.parse().ok()?),
                "float" => Scalar::Float(text.parse().ok()?),
                "bool" => Scalar::Bool(text.to_lowercase().parse().ok()?),
                _ => return None,
            };
            scalar.into_value().ok()
        });
        value.ok_or_else(|| SopsError::NotJson(self.field.join(".")))
    }

    fn plain(&mut self, leaf: &Leaf) -> Result<Value, SopsError> {
        let not_json = |_| SopsError::NotJson(self.field.join("."));
        let scalar = leaf.resolve().map_err(not_json)?;
        let value = scalar.into_value().map_err(not_json)?;
        // sops encrypts neither null nor empty text.
        let has_content = !(value.is_null() || value == "");
        let rule = self.rule.as_ref().filter(|_| self.key.is_some());
        if has_content && rule.is_some_and(|rule| rule.encrypts(self.is_under_match)) {
            // A key such as `{password:x}` holds its value.
            let shown = self.field.iter().take_while(|key| is_plain_key(key));
            return Err(SopsError::Added(Vec::from_iter(shown.cloned()).join(".")));
        }
        // For SOPS, `yes` and `on` are text.
        let printed = match scalar {
            Scalar::Null => String::new(),
            Scalar::Bool(true) if leaf.text.eq_ignore_ascii_case("true") => "True".into(),
            Scalar::Bool(false) if leaf.text.eq_ignore_ascii_case("false") => "False".into(),
            Scalar::Integer(integer) => integer.to_string(),
            Scalar::Float(float) => float.to_string(),
            _ => leaf.text.clone(),
        };
        if !self.counts_only_encrypted {
            self.mac.update(printed);
        }
        Ok(value)
    }
}
