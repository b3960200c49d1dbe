//! The values that templates see: those of `valuesFiles` and of `sync.yaml`, then each `--values`, then each `--set`.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::{
    bundle::{
        File, ciphertext,
        limits::{self, Limit, Size},
        problem::{Fault, Findings},
        yaml,
    },
    object::{json::merge_values, secret::DecryptedFields},
};

#[derive(Default)]
pub struct TemplateValues {
    pub tree: Map<String, Value>,
    /// Each top-level name that was given on the command line, and where.
    pub overrides: BTreeMap<String, String>,
    pub decrypted: DecryptedFields,
}

/// The values beside those of `sync.yaml`.
pub struct GivenValues<'a> {
    pub under: &'a [File],
    pub over: &'a [File],
    pub sets: &'a [String],
    pub is_for_chart: bool,
}

impl TemplateValues {
    /// `own` are those of `sync.yaml`, and their decrypted fields.
    pub fn gather(
        own: (Map<String, Value>, DecryptedFields),
        input: GivenValues,
        findings: &mut Findings,
    ) -> Self {
        let mut values = Self::default();
        values.add_files(input.under, input.is_for_chart, findings);
        values.overrides.clear();
        merge(&mut values.tree, own.0);
        values.decrypted.extend(own.1);
        values.add_files(input.over, input.is_for_chart, findings);
        for (index, set) in input.sets.iter().enumerate() {
            match assignment(set) {
                Ok(map) => values.add(map, "--set"),
                Err(fault) => findings.problem(format_args!("--set number {}", index + 1), fault),
            }
        }
        values
    }

    pub fn without_nulls(mut self) -> Self {
        drop_nulls(&mut self.tree);
        self
    }

    /// For a chart, a file may have several documents, which are merged as Helm does.
    fn add_files(&mut self, files: &[File], is_for_chart: bool, findings: &mut Findings) {
        for file in files {
            self.decrypted.extend(file.decrypted.clone());
            let documents = match is_for_chart {
                true => yaml::read_each(file, findings),
                false => yaml::read_file(file, findings).map(|it| vec![it]),
            };
            match documents {
                Ok(documents) => {
                    for document in documents {
                        self.add_file(file, document, findings);
                    }
                }
                Err(fault) => findings.in_file(&file.name, fault),
            }
        }
    }

    fn add_file(&mut self, file: &File, document: Value, findings: &mut Findings) {
        if let Some(location) = ciphertext::find_in_values(&document) {
            let message = ciphertext::message(&location, ciphertext::DECRYPT_VALUES);
            findings.problem(&file.name, message);
        }
        if let Some(tool) = other_encryption(&document) {
            let message =
                format!("it holds a value that is encrypted with {tool}; decrypt it first");
            findings.problem(&file.name, message);
        }
        findings.redactor.learn_with(&document, &file.decrypted);
        match document {
            Value::Object(map) => self.add(map, &file.name),
            Value::Null => {}
            _ => findings.in_file(
                &file.name,
                Fault::from("values must be a map; write `name: value`").at(1),
            ),
        }
    }

    fn add(&mut self, map: Map<String, Value>, place: &str) {
        self.overrides
            .extend(map.keys().map(|name| (name.clone(), place.into())));
        merge(&mut self.tree, map);
    }
}

/// The tool other than SOPS whose ciphertext is one of these values.
fn other_encryption(value: &Value) -> Option<&'static str> {
    match value {
        Value::String(text) if text.starts_with("$ANSIBLE_VAULT;") => Some("Ansible Vault"),
        Value::String(text) if text.starts_with("ENC[PKCS7,") || text.starts_with("ENC[GPG,") => {
            Some("eyaml")
        }
        Value::Array(items) => items.iter().find_map(other_encryption),
        Value::Object(map) => map.values().find_map(other_encryption),
        _ => None,
    }
}

/// Maps merge key by key; anything else is replaced.
fn merge(base: &mut Map<String, Value>, over: Map<String, Value>) {
    for (key, value) in over {
        merge_values(base.entry(key).or_insert(Value::Null), value);
    }
}

/// Makes null values undefined. Filters would otherwise turn them into the text `None`.
fn drop_nulls(map: &mut Map<String, Value>) {
    map.retain(|_, value| !value.is_null());
    map.values_mut()
        .filter_map(Value::as_object_mut)
        .for_each(drop_nulls);
}

/// The tree of the `--set` arguments that give a scalar. Lists and maps are left out: Helm reads them as JSON, in which
/// all numbers are floats.
pub fn single_values(sets: &[String]) -> Value {
    let is_single = |set: &&String| !set.ends_with([']', '}']);
    let mut tree = Map::new();
    for map in sets.iter().filter(is_single).flat_map(|it| assignment(it)) {
        merge(&mut tree, map);
    }
    tree.into()
}

/// Reads `a.b=c`, where `\.` is a dot inside a key.
fn assignment(text: &str) -> Result<Map<String, Value>, Fault> {
    let (path, value) = text
        .split_once('=')
        .ok_or("there is no `=`; write --set NAME=VALUE")?;
    let keys: Vec<_> = path
        .replace("\\.", "\0")
        .split('.')
        .map(|key| key.trim().replace('\0', "."))
        .collect();
    if keys.iter().any(String::is_empty) {
        return Err("a name is empty; write --set NAME=VALUE or --set NAME.KEY=VALUE".into());
    }
    if path.contains('[') {
        return Err(
            "a list cannot be set by index; give all of it as JSON, such as --set 'ports=[80,443]'"
                .into(),
        );
    }
    let value = typed(value);
    if keys.len() + Size::of(&value).depth > limits::DEPTH {
        return Err(Limit::Depth.into());
    }
    if ciphertext::find_in_values(&value).is_some() {
        return Err(format!(
            "the value is encrypted with SOPS; {}",
            ciphertext::DECRYPT_VALUES
        )
        .into());
    }
    if let Some(tool) = other_encryption(&value) {
        return Err(format!("the value is encrypted with {tool}; decrypt it first").into());
    }
    let mut keys = keys.into_iter().rev();
    let innermost = Map::from_iter([(keys.next().unwrap_or_default(), value)]);
    Ok(keys.fold(innermost, |inner, key| {
        Map::from_iter([(key, inner.into())])
    }))
}

/// Parses a `--set` value as JSON. It stays text if it is not JSON, or is a number that would lose
/// its spelling, such as `1.10`.
fn typed(text: &str) -> Value {
    match serde_json::from_str(text) {
        Ok(Value::Number(number)) if number.to_string() != text => text.into(),
        Ok(value) => value,
        Err(_) => text.into(),
    }
}
