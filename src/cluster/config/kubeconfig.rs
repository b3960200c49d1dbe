//! Reads and merges kubeconfig files as client-go's `clientcmd` does. No error quotes a value from
//! one, apart from names and paths.

use std::{
    collections::BTreeMap,
    fmt, io,
    path::{Path, PathBuf},
};

use base64::prelude::*;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::cluster::{
    key_files,
    net::{BadProxy, TlsError},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Context,
    Cluster,
    User,
}

impl Section {
    pub fn name(self) -> &'static str {
        match self {
            Self::Context => "context",
            Self::Cluster => "cluster",
            Self::User => "user",
        }
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum KubeconfigError {
    #[error("{0}")]
    Unreadable(io::Error),
    #[error("it is not a valid kubeconfig")]
    Malformed,
    #[error("it has the {0} {1:?} twice")]
    Duplicate(Section, String),
    #[error("it sets no current-context")]
    NoContext,
    #[error("it has no {0} {1:?}")]
    NoEntry(Section, String),
    #[error("{0} {1:?}: {2}")]
    InEntry(Section, String, Box<Self>),
    #[error("{0} is not set")]
    Unset(&'static str),
    #[error("{0} must be {1}")]
    Invalid(&'static str, &'static str),
    #[error("{0} and {1} cannot both be set")]
    Both(&'static str, &'static str),
    #[error("{field} {path}: {error}")]
    UnreadableField {
        field: &'static str,
        path: PathBuf,
        error: io::Error,
    },
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Proxy(#[from] BadProxy),
}

#[derive(Default)]
pub struct Kubeconfig {
    pub current_context: Option<String>,
    entries: BTreeMap<(Section, String), Entry>,
}

/// The fields of a context, a cluster or a user, or of a map inside one.
#[derive(Clone, Default)]
pub struct Entry {
    pub fields: Map<String, Value>,
    /// The file that it comes from, which relative paths start at.
    pub(in crate::cluster) file: Option<PathBuf>,
}

impl Kubeconfig {
    pub fn read(file: &Path) -> Result<Self, KubeconfigError> {
        let text = key_files::read(file).map_err(KubeconfigError::Unreadable)?;
        let mut config = Self::parse(&text)?;
        let file = std::path::absolute(file).map_err(KubeconfigError::Unreadable)?;
        for entry in config.entries.values_mut() {
            entry.file = Some(file.clone());
        }
        Ok(config)
    }

    /// Files that do not exist are skipped. `None` if none does.
    pub(in crate::cluster) fn read_merged(
        files: &[PathBuf],
    ) -> Result<Option<Self>, (&Path, KubeconfigError)> {
        let mut merged: Option<Self> = None;
        for file in files {
            match Self::read(file) {
                Ok(next) => merged.get_or_insert_default().merge(next),
                Err(KubeconfigError::Unreadable(error))
                    if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err((file, error)),
            }
        }
        Ok(merged)
    }

    pub fn parse(text: &[u8]) -> Result<Self, KubeconfigError> {
        Self::from_value(parse_document(text).ok_or(KubeconfigError::Malformed)?)
    }

    pub fn from_value(document: Value) -> Result<Self, KubeconfigError> {
        let top = Entry {
            fields: match document {
                Value::Null => Map::new(),
                Value::Object(fields) => fields,
                _ => return Err(KubeconfigError::Malformed),
            },
            file: None,
        };
        if top.text("kind")?.is_some_and(|kind| kind != "Config") {
            return Err(KubeconfigError::Invalid("kind", "Config"));
        }
        let mut entries = BTreeMap::new();
        for (section, list) in [
            (Section::Context, "contexts"),
            (Section::Cluster, "clusters"),
            (Section::User, "users"),
        ] {
            for item in top.list(list)? {
                let name = item.text("name")?.unwrap_or_default();
                let entry = item.map(section.name())?.unwrap_or_default();
                if entries.insert((section, name.into()), entry).is_some() {
                    return Err(KubeconfigError::Duplicate(section, name.into()));
                }
            }
        }
        Ok(Self {
            current_context: top.text("current-context")?.map(Into::into),
            entries,
        })
    }

    /// The first file to name an entry gives all of its fields, and the first to set a current context wins.
    fn merge(&mut self, later: Self) {
        self.current_context = self.current_context.take().or(later.current_context);
        for (key, entry) in later.entries {
            self.entries.entry(key).or_insert(entry);
        }
    }

    pub fn get(&self, section: Section, name: &str) -> Option<&Entry> {
        self.entries.get(&(section, name.into()))
    }

    pub fn names(&self, section: Section) -> Vec<&str> {
        let keys = self.entries.keys().filter(|key| key.0 == section);
        keys.map(|(_, name)| name.as_str()).collect()
    }
}

/// Go cannot tell an empty or null field from a missing one, so these methods do not either.
impl Entry {
    fn get(&self, field: &str) -> Option<&Value> {
        let value = self.fields.get(field)?;
        (!value.is_null() && *value != "").then_some(value)
    }

    pub fn text(&self, field: &'static str) -> Result<Option<&str>, KubeconfigError> {
        let invalid = KubeconfigError::Invalid(field, "a string");
        self.get(field)
            .map(|value| value.as_str().ok_or(invalid))
            .transpose()
    }

    pub(in crate::cluster) fn required(
        &self,
        field: &'static str,
    ) -> Result<&str, KubeconfigError> {
        self.text(field)?.ok_or(KubeconfigError::Unset(field))
    }

    /// kubectl reads YAML 1.1, which has more words for true and false.
    pub(in crate::cluster) fn flag(&self, field: &'static str) -> Result<bool, KubeconfigError> {
        let word = match self.get(field) {
            None => return Ok(false),
            Some(Value::Bool(flag)) => return Ok(*flag),
            Some(other) => other.as_str().unwrap_or_default().to_lowercase(),
        };
        match word.as_str() {
            "y" | "yes" | "on" => Ok(true),
            "n" | "no" | "off" => Ok(false),
            _ => Err(KubeconfigError::Invalid(field, "true or false")),
        }
    }

    /// `shape` words the type for the error.
    pub(in crate::cluster) fn typed<T: DeserializeOwned + Default>(
        &self,
        field: &'static str,
        shape: &'static str,
    ) -> Result<T, KubeconfigError> {
        self.get(field).map_or(Ok(T::default()), |value| {
            T::deserialize(value).map_err(|_| KubeconfigError::Invalid(field, shape))
        })
    }

    pub(in crate::cluster) fn map(
        &self,
        field: &'static str,
    ) -> Result<Option<Self>, KubeconfigError> {
        let fields: Option<_> = self.typed(field, "a map")?;
        Ok(fields.map(|fields| self.nested(fields)))
    }

    pub(in crate::cluster) fn list(
        &self,
        field: &'static str,
    ) -> Result<Vec<Self>, KubeconfigError> {
        let items: Vec<Option<_>> = self.typed(field, "a list of maps")?;
        let items = items.into_iter().flatten();
        Ok(items.map(|fields| self.nested(fields)).collect())
    }

    fn nested(&self, fields: Map<String, Value>) -> Self {
        Self {
            fields,
            file: self.file.clone(),
        }
    }

    pub(in crate::cluster) fn path(
        &self,
        field: &'static str,
    ) -> Result<Option<PathBuf>, KubeconfigError> {
        let folder = self.file.as_deref().and_then(Path::parent);
        let folder = folder.unwrap_or(Path::new(""));
        Ok(self.text(field)?.map(|path| folder.join(path)))
    }

    /// What one of two fields gives: `file` as a path, or `data` in base64.
    pub(in crate::cluster) fn pem(
        &self,
        file: &'static str,
        data: &'static str,
    ) -> Result<Option<Pem>, KubeconfigError> {
        match (self.path(file)?, self.text(data)?) {
            (Some(_), Some(_)) => Err(KubeconfigError::Both(file, data)),
            (Some(path), None) => Ok(Some(Pem::File(file, path))),
            (None, Some(text)) => BASE64_STANDARD
                .decode(text.replace(['\r', '\n'], ""))
                .map(|bytes| Some(Pem::Inline(bytes)))
                .map_err(|_| KubeconfigError::Invalid(data, "base64")),
            (None, None) => Ok(None),
        }
    }
}

/// A certificate or a key.
pub(in crate::cluster) enum Pem {
    Inline(Vec<u8>),
    /// The field that names it, and its path.
    File(&'static str, PathBuf),
}

impl Pem {
    pub fn read(&self) -> Result<Vec<u8>, KubeconfigError> {
        match self {
            Self::Inline(bytes) => Ok(bytes.clone()),
            Self::File(field, path) => read_field(field, path),
        }
    }
}

pub(in crate::cluster) fn read_field(
    field: &'static str,
    path: &Path,
) -> Result<Vec<u8>, KubeconfigError> {
    key_files::read(path).map_err(|error| KubeconfigError::UnreadableField {
        field,
        path: path.into(),
        error,
    })
}

/// JSON, or the first YAML document. The parsers' errors are dropped, because they quote the text.
pub(in crate::cluster) fn parse_document(text: &[u8]) -> Option<Value> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    if let Ok(value) = serde_json::from_slice(text) {
        return Some(value);
    }
    let mut value = match serde_yaml::Deserializer::from_slice(text).next() {
        Some(first) => Value::deserialize(first).ok()?,
        None => Value::Null,
    };
    apply_merge_keys(&mut value);
    Some(value)
}

fn apply_merge_keys(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(apply_merge_keys),
        Value::Object(fields) => {
            fields.values_mut().for_each(apply_merge_keys);
            let bases = match fields.remove("<<") {
                Some(Value::Array(bases)) => bases,
                base => Vec::from_iter(base),
            };
            for (name, value) in bases.iter().filter_map(Value::as_object).flatten() {
                fields.entry(name).or_insert_with(|| value.clone());
            }
        }
        _ => {}
    }
}
