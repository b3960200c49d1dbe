//! Reads a `spec`. A field is read, or is listed as having no effect here, or is refused by name.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use serde_path_to_error::Segment;

use crate::{
    expand::fields::{Mismatch, drop_nulls, unknown_top_fields},
    object::{Key, json::remove, secret::is_plain_key},
};

/// The fields that are read. Each such struct denies unknown ones.
pub trait Spec: DeserializeOwned + Default {
    const VERSIONS: &[&str];
    /// The fields that are accepted and ignored, as dotted paths between spaces. A path passes through lists.
    const WITHOUT_EFFECT: &str;

    /// The fields that can be read, and the error for the first that cannot. The error quotes no value.
    fn read_partly(manifest: &Value) -> (Self, Result<(), String>) {
        let mut verdict = check_outline(manifest, Self::VERSIONS);
        let mut spec = manifest["spec"].clone();
        let values = spec.get_mut("values").map(Value::take);
        drop_nulls(&mut spec, &[]);
        if let Some(values) = values.filter(|it| !it.is_null()) {
            spec["values"] = values;
        }
        for path in Self::WITHOUT_EFFECT.split_whitespace() {
            drop_field(&mut spec, path);
        }
        loop {
            let error = match serde_path_to_error::deserialize(&spec) {
                Ok(read) => return (read, verdict),
                Err(error) => error,
            };
            verdict = verdict.and(Err(refusal(&error)));
            match error.path().iter().next() {
                Some(Segment::Map { key }) if spec.get(key).is_some() => {
                    remove(&mut spec, "", &[key]);
                }
                _ => return (Self::default(), verdict),
            }
        }
    }

    fn read(manifest: &Value) -> Result<Self, String> {
        let (spec, verdict) = Self::read_partly(manifest);
        verdict.map(|()| spec)
    }
}

fn check_outline(manifest: &Value, versions: &[&str]) -> Result<(), String> {
    let version = manifest["apiVersion"].as_str().unwrap_or_default();
    if !versions.contains(&version.rsplit('/').next().unwrap_or_default()) {
        let versions = versions.join(" or ");
        return Err(format!("this apiVersion is not supported; use {versions}"));
    }
    match unknown_top_fields(manifest).next() {
        Some((name, _)) => Err(unsupported(name)),
        None => Ok(()),
    }
}

/// Returns whether nothing is left of the value.
fn drop_field(value: &mut Value, path: &str) -> bool {
    match value {
        Value::Array(items) => {
            let left = items.iter_mut().map(|it| !drop_field(it, path));
            left.filter(|it| *it).count() == 0
        }
        Value::Object(map) => {
            let (name, rest) = path.split_once('.').unwrap_or((path, ""));
            if (map.get_mut(name)).is_some_and(|it| rest.is_empty() || drop_field(it, rest)) {
                map.remove(name);
            }
            map.is_empty()
        }
        _ => false,
    }
}

fn refusal(error: &serde_path_to_error::Error<serde_json::Error>) -> String {
    let mut path = String::from("spec");
    for segment in error.path() {
        match segment {
            Segment::Map { key } if is_plain_key(key) => path += &format!(".{key}"),
            Segment::Seq { index } => path += &format!("[{index}]"),
            _ => path += ".*",
        }
    }
    match Mismatch::of(error.inner()) {
        Mismatch::UnknownField => unsupported(&path),
        Mismatch::MissingField(name) => format!("{path}.{name} is missing; add it"),
        Mismatch::UnknownValue { known } => {
            format!("{path} has a value that is not supported; use {known}")
        }
        Mismatch::WrongType => format!("{path} has the wrong type; correct it"),
    }
}

pub fn unsupported(path: &str) -> String {
    let remedy = match path.rsplit('.').next().unwrap_or_default() {
        "kubeConfig" => "run a platform on that cluster, and remove the field",
        "verify" => {
            "pin the source to a digest or commit that you have verified, and remove the field"
        }
        "include" => "join the repositories with an ArtifactGenerator, or with submodules",
        "semver" | "semverFilter" => "name one tag",
        "proxySecretRef" => "set HTTPS_PROXY, and remove the field",
        "preserveValues" => "write all values down, and remove the field",
        "managedNamespaces" => "put the Namespaces into the repository, and remove the field",
        _ => "check its spelling, or remove it",
    };
    format!("{path} is not supported; {remedy}")
}

pub fn duration(field: &str, text: Option<&str>) -> Result<Option<Duration>, String> {
    let duration = text.map(humantime::parse_duration).transpose();
    duration.map_err(|_| format!("spec.{field} is not a duration; write it as 5m or 1h30m"))
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LocalReference {
    pub name: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ObjectReference {
    pub api_version: Option<String>,
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Dependency {
    pub name: String,
    pub namespace: Option<String>,
    pub ready_expr: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, derive_more::Display)]
pub enum DataKind {
    ConfigMap,
    Secret,
}

impl DataKind {
    pub fn key(self, namespace: &str, name: &str) -> Key {
        Key::new(&self.to_string().as_str().into(), Some(namespace), name)
    }
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct HealthRule {
    api_version: String,
    kind: Option<String>,
    in_progress: Option<String>,
    failed: Option<String>,
    current: String,
}

impl HealthRule {
    pub fn as_settings(rules: &[Self]) -> Vec<Value> {
        let mut rules = json!(rules);
        drop_nulls(&mut rules, &[]);
        rules.as_array().cloned().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct CommonMetadata {
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

impl CommonMetadata {
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty()
    }

    /// Sets the labels and annotations on the object itself, not on its selectors or pod templates.
    pub fn put_on(&self, manifest: &mut Value) {
        for (map, pairs) in [("labels", &self.labels), ("annotations", &self.annotations)] {
            for (name, value) in pairs {
                put_metadata(manifest, map, name, value);
            }
        }
    }
}

/// A manifest whose metadata is malformed stays as it is, for the loader to report.
pub fn put_metadata(manifest: &mut Value, map: &str, name: &str, value: &str) {
    if let Some(metadata) = manifest.get_mut("metadata").filter(|it| it.is_object())
        && (metadata[map].is_object() || metadata[map].is_null())
    {
        metadata[map][name] = value.into();
    }
}

/// Under Flux a mark is a label or an annotation.
pub fn has_mark(manifest: &Value, name: &str, value: &str) -> bool {
    let name = format!("kustomize.toolkit.fluxcd.io/{name}");
    ["labels", "annotations"].iter().any(|map| {
        let written = manifest["metadata"][map][&name].as_str();
        written.is_some_and(|it| it.eq_ignore_ascii_case(value))
    })
}
