//! Reads one `sync.yaml`, and knows the line of each of its settings.

use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    expand::Expand,
    spec::{ChartSpec, SettingsSpec},
};
use crate::{
    bundle::{
        File, ciphertext,
        problem::{Fault, Findings, LineFault},
        yaml::{self, TextOutline},
    },
    object::{
        Digest, Origin,
        json::escape_for_yaml,
        path::{Location, PathStep},
        secret::DecryptedFields,
    },
};

pub const FILE_NAME: &str = "sync.yaml";

/// A whole `sync.yaml`, or one entry of its `sets`.
#[derive(Default)]
pub struct Settings {
    pub(super) file: Arc<str>,
    pub(super) decrypted: DecryptedFields,
    pub(super) written: SettingsSpec,
    pub(super) values: Map<String, Value>,
    /// Everything but `values`, as parsed YAML.
    pub(super) tree: Value,
    outline: Arc<TextOutline>,
    /// Where in the file these settings begin: the root, or an entry of `sets`.
    at: Location,
}

/// A `sync.yaml` that lies deeper, or has `apiVersion`, is a manifest.
pub fn is_settings(file: &File) -> bool {
    if !file.folder.is_empty() || !file.base_name().eq_ignore_ascii_case(FILE_NAME) {
        return false;
    }
    let mut is_manifest = false;
    yaml::read_manifests(file, &mut Findings::default(), |document, _| {
        is_manifest |= document.value.get("apiVersion").is_some();
    });
    !is_manifest
}

impl Settings {
    pub(super) fn checked(file: &File, findings: &mut Findings) -> Option<Self> {
        let read = Self::read(file, findings);
        read.map_err(|fault| findings.in_file(&file.name, fault))
            .ok()
    }

    fn read(file: &File, findings: &mut Findings) -> Result<Self, LineFault> {
        let mut text = file.text()?;
        // serde_yaml would otherwise end a block that closes the file without its line break.
        if !text.ends_with('\n') {
            text.to_mut().push('\n');
        }
        let tree = yaml::read_values(&file.name, &text, findings)?;
        findings.redactor.learn_with(&tree, &file.decrypted);
        let outline = TextOutline::of(&text);
        if let Some(location) = ciphertext::find_in_values(&tree) {
            let message = ciphertext::message(&location, ciphertext::DECRYPT_VALUES);
            return Err(Fault::from(message).at(outline.line(&location)));
        }
        // Skip the empty documents that a leading or trailing `---` makes.
        let mut documents =
            serde_yaml::Deserializer::from_str(&text).map(Option::<SettingsSpec>::deserialize);
        let written = documents
            .find_map(Result::transpose)
            .transpose()
            .or_else(|error| {
                // serde_yaml refuses some characters that our reader takes, or ends a line at them.
                let is_special = |char| {
                    matches!(
                        char,
                        '\x7f'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}'
                    )
                };
                let from_tree = text
                    .contains(is_special)
                    .then(|| SettingsSpec::deserialize(&tree).ok());
                from_tree.flatten().map(Some).ok_or_else(|| explain(&error))
            })?;
        let mut settings = Self {
            file: file.name.clone(),
            decrypted: file.decrypted.clone(),
            written: written.unwrap_or_default(),
            values: Map::new(),
            tree,
            outline: outline.into(),
            at: Vec::new(),
        };
        settings.take_values()?;
        Ok(settings)
    }

    /// The settings of the entry of `sets` with this index.
    pub(super) fn of_entry(&self, index: usize, written: SettingsSpec) -> Result<Self, LineFault> {
        let mut settings = Self {
            file: self.file.clone(),
            decrypted: self.decrypted.under("sets"),
            written,
            values: Map::new(),
            tree: self.tree["sets"][index].clone(),
            outline: self.outline.clone(),
            at: vec![field("sets"), PathStep::Index(index)],
        };
        settings.take_values()?;
        Ok(settings)
    }

    fn take_values(&mut self) -> Result<(), LineFault> {
        match self.tree.get_mut("values").map(Value::take) {
            Some(Value::Object(values)) => self.values = values,
            None | Some(Value::Null) => {}
            Some(_) => {
                let fault = Fault::from("`values` must be a map; write `name: value` under it");
                return Err(fault.at(self.origin(&[field("values")]).line));
            }
        }
        Ok(())
    }

    /// Where this place of the settings is written.
    pub fn origin(&self, location: &[PathStep]) -> Origin {
        Origin {
            file: self.file.clone(),
            line: self.outline.line(&[&self.at, location].concat()),
        }
    }

    /// The offset in the file of this target's translations, which apply in that order.
    pub(super) fn position(&self, target: &str) -> Option<usize> {
        let location = [&self.at[..], &[field("translations"), field(target)]].concat();
        self.outline.place(&location).map(|place| place.value.start)
    }

    /// Its `values`, as a file of values.
    pub fn values_file(&self) -> Option<File> {
        let text = escape_for_yaml(json!(self.values).to_string());
        (!self.values.is_empty()).then(|| File {
            decrypted: self.decrypted.under("values").within(&json!(self.values)),
            ..File::new(self.file.clone(), text.into())
        })
    }

    pub fn namespace(&self) -> Option<&str> {
        self.written.namespace.as_deref()
    }

    pub fn chart(&self) -> Option<&ChartSpec> {
        self.written.chart.as_ref()
    }

    pub fn expand(&self) -> &[Expand] {
        self.written.expand.as_deref().unwrap_or_default()
    }

    pub fn values_files(&self) -> &[String] {
        self.written.values_files.as_deref().unwrap_or_default()
    }

    /// A digest of the settings' content. It does not change when they move within their file.
    pub fn digest(&self) -> Digest {
        let chart = self.chart().map(|it| [&it.name, &it.version]);
        let targets = self.written.translations.iter().flat_map(|it| it.keys());
        let targets = targets.sorted_by_key(|it| self.position(it)).collect_vec();
        Digest::of(&json!([self.tree, self.values, chart, targets]))
    }
}

pub fn field(name: &str) -> PathStep {
    PathStep::Field(name.into())
}

/// serde quotes a value of the wrong type, so that part of its message is left out.
fn explain(error: &serde_yaml::Error) -> LineFault {
    let text = error.to_string();
    let text = text
        .rsplit_once(" at line ")
        .map_or(&*text, |(text, _)| text);
    let message = match (
        text.find("invalid type: ").or(text.find("invalid value: ")),
        text.rsplit_once(", expected "),
    ) {
        (Some(start), Some((_, expected))) => format!("{}expected {expected}", &text[..start]),
        _ => text.into(),
    };
    let is_about = |name| message.contains(&format!(".{name}: expected"));
    let remedy = if ["template", "merge", "append"].into_iter().any(is_about) {
        "put it in quotes"
    } else {
        "correct it"
    };
    Fault::from(format!("{message}; {remedy}"))
        .at(error.location().map_or(1, |location| location.line()))
}
