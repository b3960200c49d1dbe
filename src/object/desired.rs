//! An object as we want it to be.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    Digest, Hook, Key, Kind, Order, json,
    marks::{
        self, Setting,
        tool_marks::{Meaning, ToolMarks},
    },
    path::{self, JsonPath, Location, PathError},
    secret::{self, DecryptedFields, REDACTED, Redactor},
};

/// Where an object was written down.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{file}:{line}")]
pub struct Origin {
    pub file: Arc<str>,
    pub line: usize,
}

/// A pod template annotation that we wrote, and a ConfigMap or Secret that it stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checksum {
    pub annotation: String,
    /// The key as it is in the database, where the namespace may be missing.
    pub config: Key,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    /// With the namespace as written; the real scope is known only to the cluster.
    pub key: Key,
    pub api_version: Box<str>,
    pub origin: Option<Origin>,
    pub digest: Digest,
    pub directives: Directives,
    pub checksums: Vec<Checksum>,
    /// The field that still holds a placeholder, which forbids writing the object.
    pub placeholder: Option<Box<str>>,
    /// Text takes about a tenth of the memory of a parsed tree.
    json: Arc<str>,
}

/// The text of an object whose content was dropped. It names nothing, so no server would accept it.
const NO_CONTENT: &str = "{}";
/// From this many bytes on, a second copy of an object's text is worth avoiding.
const LARGE: usize = 2 << 10;

#[derive(Debug, thiserror::Error)]
pub enum InvalidObject {
    #[error(
        "`{0}` is missing or is not text; every manifest needs apiVersion, kind and metadata.name"
    )]
    Missing(&'static str),
    #[error("`{field}` may not be {value:?}; correct it")]
    Malformed { field: &'static str, value: String },
    #[error("{name} is {value:?}; write \"true\" or \"false\"")]
    NotBoolean { name: &'static str, value: String },
    #[error("syncpod.dev/ignore: {0}; write one JSONPath on each line, such as $.spec.replicas")]
    Ignore(PathError),
}

impl Object {
    pub fn new(value: &Value, origin: Option<Origin>) -> Result<Self, InvalidObject> {
        Ok(Self {
            key: Self::key_of(value)?,
            api_version: value["apiVersion"].as_str().unwrap_or_default().into(),
            origin,
            digest: Digest::of(value),
            directives: Directives::read(&value["metadata"])?,
            checksums: Vec::new(),
            placeholder: secret::placeholder(value).map(Into::into),
            json: json::to_text(value).into(),
        })
    }

    /// The same object after an edit that leaves its key valid and its directives as they are.
    pub fn with_manifest(&self, manifest: &Value) -> Self {
        let edited = Self::new(manifest, self.origin.clone());
        Self {
            directives: self.directives.clone(),
            ..edited.expect("the key and the directives were valid")
        }
    }

    /// The key of a manifest. Its parts are safe to put in a URL path once percent-encoded.
    pub fn key_of(value: &Value) -> Result<Key, InvalidObject> {
        fn part<'a>(
            field: &'static str,
            value: &'a Value,
            banned: &[char],
        ) -> Result<&'a str, InvalidObject> {
            let text = json::non_empty(value).ok_or(InvalidObject::Missing(field))?;
            let has_banned = text.contains(banned) || text.contains(char::is_control);
            match has_banned || text == "." || text == ".." {
                true => Err(malformed(field, text)),
                false => Ok(text),
            }
        }
        fn malformed(field: &'static str, text: &str) -> InvalidObject {
            let value = text.into();
            InvalidObject::Malformed { field, value }
        }
        let api_version = part("apiVersion", &value["apiVersion"], &[' ', ','])?;
        if api_version.split('/').count() > 2 || api_version.split('/').any(str::is_empty) {
            return Err(malformed("apiVersion", api_version));
        }
        let kind = part("kind", &value["kind"], &['/', '.', ' ', ','])?;
        let kind = Kind::of(api_version, kind);
        let metadata = &value["metadata"];
        // Each run of such a hook gets a name of its own, and the prefix stands for all of them.
        let is_generated = metadata["name"].is_null() && Hook::is_marked(metadata);
        let name = &metadata[if is_generated { "generateName" } else { "name" }];
        let name = part("metadata.name", name, &['/', '%'])?;
        let namespace = match &value["metadata"]["namespace"] {
            Value::Null => None,
            Value::String(text) if text.is_empty() => None,
            written => Some(part("metadata.namespace", written, &['/', '%', ' ', ','])?),
        };
        Ok(Key::new(&kind, namespace, name))
    }

    pub fn version(&self) -> &str {
        self.api_version.rsplit('/').next().unwrap_or_default()
    }

    /// The manifest as JSON.
    pub fn text(&self) -> Arc<str> {
        self.json.clone()
    }

    pub fn size(&self) -> usize {
        self.json.len()
    }

    pub fn is_large(&self) -> bool {
        self.size() >= LARGE
    }

    /// A stand-in with the same key and digest, which cannot be written.
    pub fn without_content(&self) -> Self {
        Self {
            json: NO_CONTENT.into(),
            ..self.clone()
        }
    }

    pub fn has_content(&self) -> bool {
        &*self.json != NO_CONTENT
    }

    /// Reads some of the object's fields without building all of it.
    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.json)
    }

    pub fn value(&self) -> Value {
        self.parse()
            .expect("readers limit nesting to less than serde_json accepts")
    }

    /// The digest of a ConfigMap's or Secret's content. Its form must never change, because it is part of the bundle's
    /// hash.
    pub fn checksum(&self, salt: &str) -> Digest {
        let mut manifest = self.value();
        let ignored = self.directives.ignored_in(&manifest);
        path::remove_all(&mut manifest, ignored);
        let mut content = |field| match manifest.get_mut(field).map(Value::take) {
            Some(map @ Value::Object(_)) => map,
            _ => json!({}),
        };
        let parts = [
            salt.into(),
            self.key.kind_str().into(),
            self.key.name().into(),
            content("data"),
            content("binaryData"),
        ];
        Digest::of(&parts.into())
    }

    /// The manifest without Secret values and decrypted ones.
    pub fn redacted(&self) -> Value {
        let mut manifest = self.value();
        let decrypted = self.directives.decrypted.places(&manifest);
        for place in decrypted.into_iter().chain(secret::hidden(&manifest)) {
            place.replace(&mut manifest, REDACTED);
        }
        manifest
    }

    /// Whether it is a Secret, or has decrypted values.
    pub fn is_confidential(&self) -> bool {
        self.key.kind_str() == "Secret" || !self.directives.decrypted.is_empty()
    }

    pub fn teach(&self, redactor: &mut Redactor) {
        redactor.learn_later(self.text(), &self.directives.decrypted);
    }
}

/// What a manifest's `syncpod.dev/` keys ask of us.
#[derive(Clone, Debug, PartialEq)]
pub struct Directives {
    pub apply: bool,
    /// Only the loader of a bundle sets `hook` and `order`. On a hub's objects, those annotations are meant for other
    /// tools.
    pub hook: Option<Box<Hook>>,
    pub order: Option<Box<Order>>,
    /// Marked as local config, so neither applied nor deleted. Only the loader of a bundle sets it.
    pub local: bool,
    pub if_served: bool,
    pub wait: Option<bool>,
    pub readiness_path: Option<Box<str>>,
    pub protectable: bool,
    pub prune: bool,
    /// Whether the object is deleted and created again when an immutable field changes, by `syncpod.dev/recreate` or
    /// another tool's mark.
    pub recreate: bool,
    /// Whether the manifest forbids recreating the object, whatever the live object's marks say.
    pub never_recreate: bool,
    pub tool_marks: ToolMarks,
    /// `--exclusive` for this object alone. No manifest key sets it.
    pub exclusive: bool,
    pub ignore: Vec<JsonPath>,
    /// Only the loader of a bundle sets it.
    pub decrypted: DecryptedFields,
}

impl Directives {
    pub fn wave(&self) -> i32 {
        self.order.as_ref().and_then(|it| it.wave).unwrap_or(0)
    }

    /// The places of `root` that `syncpod.dev/ignore` selects.
    pub fn ignored_in(&self, root: &Value) -> Vec<Location> {
        self.ignore.iter().flat_map(|it| it.locate(root)).collect()
    }

    pub fn mark_local(&mut self) {
        self.local = true;
        self.apply = false;
        self.prune = false;
    }

    pub fn depends_on(&self) -> &[Key] {
        self.order.as_ref().map_or(&[], |order| &order.depends_on)
    }

    pub fn read(metadata: &Value) -> Result<Self, InvalidObject> {
        // A placeholder makes its object fail by itself, so here it counts as no value.
        let find = |setting: Setting| {
            setting
                .find(metadata)
                .filter(|text| !secret::is_placeholder(text))
        };
        let flag = |setting: Setting| {
            let parse = |text: &str| {
                marks::boolean(text).ok_or_else(|| InvalidObject::NotBoolean {
                    name: setting.name(),
                    value: text.into(),
                })
            };
            find(setting).map(parse).transpose()
        };
        let ignore = find(marks::IGNORE).unwrap_or_default().lines();
        let tool_marks = ToolMarks::of_manifest(metadata);
        let means = |meaning| tool_marks.find(meaning).is_some();
        let recreate = flag(marks::RECREATE)?.or(means(Meaning::NoReplace).then_some(false));
        Ok(Self {
            apply: flag(marks::APPLY)?.unwrap_or(true),
            hook: None,
            order: None,
            local: false,
            if_served: flag(marks::IF_SERVED)?.unwrap_or(false),
            wait: flag(marks::WAIT)?,
            readiness_path: find(marks::READINESS_PATH).map(Into::into),
            protectable: flag(marks::PROTECTABLE)?.unwrap_or(true),
            prune: flag(marks::PRUNE)?.unwrap_or(true),
            recreate: recreate.unwrap_or(means(Meaning::Replace)),
            never_recreate: recreate == Some(false),
            tool_marks,
            exclusive: false,
            decrypted: DecryptedFields::default(),
            ignore: ignore
                .map(str::trim)
                .filter(|line| !line.is_empty())
                .map(|line| JsonPath::parse(line).map_err(InvalidObject::Ignore))
                .collect::<Result<_, _>>()?,
        })
    }
}
