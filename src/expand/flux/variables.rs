//! Substitutes variables in what kustomize has printed.

use std::collections::BTreeMap;

use serde_json::Value;

use super::envsubst::{Environment, Failure, substitute};
use crate::{
    bundle::{File, Problems, read_documents},
    object::{Object, path, secret::DecryptedFields},
    render::StandIns,
};

const MARK: &str = "kustomize.toolkit.fluxcd.io/substitute";

#[derive(Default)]
pub struct Variables {
    values: BTreeMap<String, Variable>,
    /// Says which required object is absent. Any variable that is not set after it could come from it.
    absence: Option<String>,
    uses_stand_ins: bool,
}

struct Variable {
    value: String,
    is_secret: bool,
}

impl Environment for Variables {
    fn get(&self, name: &str, has_default: bool) -> Result<Option<String>, Failure> {
        match self.values.get(name) {
            Some(variable) => Ok(Some(variable.value.clone())),
            None if self.uses_stand_ins => {
                let words = name
                    .to_ascii_lowercase()
                    .replace(|it: char| !it.is_ascii_alphanumeric(), "-");
                Ok((!has_default).then(|| {
                    format!("{}-{words:.24}", StandIns::TEXT)
                        .trim_end_matches('-')
                        .into()
                }))
            }
            None if self.absence.is_some() => Err(Failure::Unset(name.into())),
            None => Ok(None),
        }
    }
}

/// Gives another text for each value from a Secret. The fields in which the two results differ are the ones to mask.
struct Disguised<'a>(&'a Variables);

impl Environment for Disguised<'_> {
    fn get(&self, name: &str, has_default: bool) -> Result<Option<String>, Failure> {
        self.0.get(name, has_default)
    }

    fn finish(&self, name: &str, text: String) -> String {
        let is_secret = !text.is_empty() && self.0.values.get(name).is_some_and(|it| it.is_secret);
        if is_secret {
            format!("disguised-{name}")
        } else {
            text
        }
    }
}

impl Variables {
    /// With `uses_stand_ins`, no variable is ever unset.
    pub fn new(uses_stand_ins: bool) -> Self {
        Self {
            uses_stand_ins,
            ..Self::default()
        }
    }

    /// Notes a required object that is absent. It could have overridden any earlier variable, so those are dropped.
    pub fn add_absence(&mut self, absence: &str) {
        self.values.retain(|_, _| self.uses_stand_ins);
        self.absence = Some(absence.into());
    }

    pub fn add(&mut self, pairs: &BTreeMap<String, String>, is_secret: bool) {
        for (name, value) in pairs {
            self.values.insert(
                name.clone(),
                Variable {
                    value: value.replace('\n', ""),
                    is_secret,
                },
            );
        }
    }

    /// Flux substitutes in the same text, so `"${N}"` has lost its quotes and becomes a number.
    pub fn in_file(&self, mut file: File) -> Result<Vec<File>, Problems> {
        if !file.bytes.contains(&b'$') {
            return Ok(vec![file]);
        }
        let bytes = std::mem::take(&mut file.bytes);
        let mut parts = Vec::new();
        for text in String::from_utf8_lossy(&bytes).split_inclusive("\n---\n") {
            let text = text
                .strip_suffix("---\n")
                .filter(|it| it.ends_with('\n'))
                .unwrap_or(text);
            let part = File {
                bytes: text.as_bytes().to_vec().into(),
                ..file.clone()
            };
            file.lines_before += text.lines().count() + 1;
            parts.push(match text.contains("${") || text.contains("$$") {
                true => self.in_document(part, text)?,
                false => part,
            });
        }
        Ok(parts)
    }

    fn in_document(&self, mut file: File, text: &str) -> Result<File, Problems> {
        let written = read_documents(&file)?.pop().unwrap_or_default();
        if ["labels", "annotations"]
            .iter()
            .any(|map| written["metadata"][map][MARK] == "disabled")
        {
            return Ok(file);
        }
        let failed = |why: &str| match Object::key_of(&written) {
            Ok(key) => Problems::one(format_args!("{}: {key}", file.name), why),
            Err(_) => Problems::one(&file.name, why),
        };
        let parse = |text: &str| read_documents(&File::new("", text.into())).ok()?.pop();
        let text_of = |environment| substitute(text, environment);
        let result = text_of(self).map_err(|it| failed(&self.explain(it, &file, &written)))?;
        let manifest = parse(&result).ok_or_else(|| {
            failed("it is not valid YAML once its variables are substituted; put quotes into the variable's value")
        })?;
        let disguised = Disguised(self);
        if let Some(other) = text_of(&disguised)
            .ok()
            .filter(|it| *it != result)
            .and_then(|it| parse(&it))
        {
            add_differences(&manifest, &other, &mut Vec::new(), &mut file.decrypted);
        }
        file.bytes = result.into_bytes().into();
        Ok(file)
    }

    fn explain(&self, failure: Failure, file: &File, manifest: &Value) -> String {
        let Failure::Unset(name) = failure else {
            return format!(
                "it has a ${{ that starts no valid variable; write $${{ for the text itself, or mark the object with {MARK}: disabled"
            );
        };
        // What looks like a variable may be a part of a password.
        let fields = file
            .secrets
            .as_ref()
            .map(|it| it.fields_in(manifest))
            .unwrap_or_default();
        let places = fields.places(manifest);
        let mut secret_texts = places
            .iter()
            .filter_map(|it| path::get(manifest, &it.location)?.as_str());
        let variable = match secret_texts.any(|it| it.contains(&name)) {
            true => "a variable in an encrypted value".into(),
            false => format!("the variable {name}"),
        };
        match &self.absence {
            Some(absence) => format!("{variable} may come from {absence}"),
            None => format!(
                "{variable} is not set; set it in spec.postBuild, give it a default with :=, or write $${{ for the text itself"
            ),
        }
    }
}

/// The fields of `real` that `other` does not have alike.
fn add_differences(
    real: &Value,
    other: &Value,
    keys: &mut Vec<String>,
    fields: &mut DecryptedFields,
) {
    match (real, other) {
        _ if real == other => {}
        (Value::Object(map), Value::Object(_)) => {
            for (key, value) in map {
                keys.push(key.clone());
                add_differences(value, &other[key], keys, fields);
                keys.pop();
            }
        }
        (Value::Array(items), Value::Array(_)) => {
            for (index, item) in items.iter().enumerate() {
                add_differences(item, &other[index], keys, fields);
            }
        }
        _ => fields.insert(keys.clone()),
    }
}
