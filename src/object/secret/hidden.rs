//! The one rule for what may be printed. Databases, diffs and the server's messages all follow it.
//!
//! In anything that is or tries to be a Secret, at any depth, only fields that are known to be
//! harmless are shown. A list of fields to hide would miss every typo.

use serde_json::{Map, Value};

use super::values::REDACTED;
use crate::object::{
    is_built_in,
    json::entries,
    path::{self, Location, PathStep},
    pod::items,
};

/// Fields of a Secret whose text is shown. `name` and `namespace` stand there in some custom resources.
const SHOWN_FIELDS: [&str; 5] = ["apiVersion", "kind", "type", "name", "namespace"];

const SHOWN_METADATA: [&str; 11] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "uid",
];

/// Prefixes of annotations that hold only settings. Tools keep copies of the whole Secret in others,
/// some of them compressed.
const SHOWN_ANNOTATIONS: [&str; 13] = [
    "argocd.argoproj.io/",
    "azure.openshift.io/",
    "cert-manager.io/",
    "checksum/",
    "config.kubernetes.io/",
    "helm.sh/",
    "kubernetes.io/description",
    "kubernetes.io/service-account.",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
    "openshift.io/reconcile-protect",
    "service.beta.openshift.io/",
    "syncpod.dev/",
];

/// A place in an object that must not be printed.
#[derive(Debug)]
pub struct Hidden {
    pub location: Location,
    /// Whether the last key of the location is hidden too. In `{password:x}` it includes the value.
    pub with_key: bool,
}

impl Hidden {
    const HERE: Self = Self::at(Vec::new());

    pub(super) const fn at(location: Location) -> Self {
        Self {
            location,
            with_key: false,
        }
    }

    /// The same place, as seen from the parent that has it at `step`.
    fn under(mut self, step: PathStep) -> Self {
        self.location.insert(0, step);
        self
    }

    /// Puts `text` in this place.
    pub fn replace(&self, object: &mut Value, text: &str) {
        let mut location = self.location.clone();
        if self.with_key {
            path::remove_all(object, vec![location.clone()]);
            location.pop();
            location.push(PathStep::Field(REDACTED.into()));
        }
        path::set(object, &location, text.into());
    }
}

/// The places that must not be printed. None lies inside another.
pub fn hidden(value: &Value) -> Vec<Hidden> {
    match value {
        Value::String(text) if quotes_secret(text) => vec![Hidden::HERE],
        Value::Array(items) => in_items(items, hidden),
        Value::Object(map) if looks_like_secret(map) => hidden_in_secret(value),
        Value::Object(map) => {
            let mut places = in_fields(map, |name, field| match name {
                // A CRD's schema describes fields such as `stringData`, and holds no Secret.
                "openAPIV3Schema" => Vec::new(),
                _ if is_spelling_of(name, "stringdata") => every_value(field),
                _ => hidden(field),
            });
            if !places.is_empty() {
                add_parameters(value, &mut places);
            }
            places
        }
        _ => Vec::new(),
    }
}

/// Like [`hidden`], for a value that is known to be a Secret.
pub fn hidden_in_secret(secret: &Value) -> Vec<Hidden> {
    let has_strays = has_empty_data(secret);
    in_plain_keys(secret, |name, field| match (name, field) {
        ("metadata", _) => in_plain_keys(field, hidden_in_metadata),
        ("immutable", Value::Bool(_)) => Vec::new(),
        ("type", Value::String(name)) if is_secret_type(name) => Vec::new(),
        ("type" | "name" | "namespace", _) if has_strays => every_value(field),
        (_, Value::String(_)) if SHOWN_FIELDS.contains(&name) => Vec::new(),
        _ => every_value(field),
    })
}

/// Whether the map has a `data` or `stringData` with nothing under it, so that what stands beside
/// that may be keys which were not indented.
fn has_empty_data(map: &Value) -> bool {
    let is_data = |name| is_spelling_of(name, "data") || is_spelling_of(name, "stringdata");
    entries(map).any(|(name, value)| value.is_null() && is_data(name))
}

fn is_secret_type(name: &str) -> bool {
    name == "Opaque" || name.starts_with("kubernetes.io/")
}

fn hidden_in_metadata(name: &str, field: &Value) -> Vec<Hidden> {
    let unless_shown = |is_shown: bool, value: &Value| match is_shown && value.is_string() {
        true => hidden(value),
        false => every_value(value),
    };
    match name {
        "labels" if has_empty_data(field) => every_value(field),
        "labels" => in_plain_keys(field, |_, label| unless_shown(true, label)),
        "annotations" => in_plain_keys(field, |name, annotation| {
            let mut prefixes = SHOWN_ANNOTATIONS.iter();
            unless_shown(prefixes.any(|prefix| name.starts_with(prefix)), annotation)
        }),
        // `managedFields` names fields and holds no values.
        "managedFields" => Vec::new(),
        _ if SHOWN_METADATA.contains(&name) && !field.is_object() => Vec::new(),
        _ => every_value(field),
    }
}

/// Hides values and leaves the keys, so that a diff still shows which of them change.
fn every_value(value: &Value) -> Vec<Hidden> {
    match value {
        Value::Array(items) => in_items(items, every_value),
        _ => in_plain_keys(value, |_, field| every_value(field)),
    }
}

/// Searches the fields of what should be a map. Anything else is hidden, and so is a key that
/// Kubernetes would not accept.
fn in_plain_keys(value: &Value, search: impl Fn(&str, &Value) -> Vec<Hidden>) -> Vec<Hidden> {
    match value {
        Value::Null => Vec::new(),
        Value::Object(map) => in_fields(map, |name, field| match is_plain_key(name) {
            true => search(name, field),
            false => vec![Hidden {
                with_key: true,
                ..Hidden::HERE
            }],
        }),
        _ => vec![Hidden::HERE],
    }
}

/// Whether this could be the name of a field, a label or a Secret's key, and so can be quoted.
pub fn is_plain_key(name: &str) -> bool {
    name.chars()
        .all(|char| char.is_ascii_alphanumeric() || "-_./".contains(char))
}

fn in_fields(
    map: &Map<String, Value>,
    search: impl Fn(&str, &Value) -> Vec<Hidden>,
) -> Vec<Hidden> {
    let mut places = Vec::new();
    for (name, field) in map {
        let step = || PathStep::Field(name.clone());
        places.extend(search(name, field).into_iter().map(|it| it.under(step())));
    }
    places
}

fn in_items(items: &[Value], search: fn(&Value) -> Vec<Hidden>) -> Vec<Hidden> {
    let mut places = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let step = || PathStep::Index(index);
        places.extend(search(item).into_iter().map(|it| it.under(step())));
    }
    places
}

/// Adds the default of each parameter that an OpenShift Template puts into a hidden place.
fn add_parameters(template: &Value, places: &mut Vec<Hidden>) {
    for (index, parameter) in items(&template["parameters"]).enumerate() {
        let (Some(name), Some(value)) = (parameter["name"].as_str(), parameter.get("value")) else {
            continue;
        };
        let references = [format!("${{{name}}}"), format!("${{{{{name}}}}}")];
        let mut texts = places
            .iter()
            .filter_map(|place| path::get(template, &place.location)?.as_str());
        let is_used = texts.any(|text| references.iter().any(|found| text.contains(found)));
        if is_used && hidden(value).is_empty() {
            let field = |name: &str| PathStep::Field(name.into());
            let location = vec![field("parameters"), PathStep::Index(index), field("value")];
            places.push(Hidden::at(location));
        }
    }
}

/// Whether a map is a Secret, even a misspelt one. A mere reference to a Secret also has `kind: Secret`, but neither
/// metadata nor data.
fn looks_like_secret(map: &Map<String, Value>) -> bool {
    let field = |wanted| {
        let found = map.iter().find(|(name, _)| is_spelling_of(name, wanted));
        found.map(|(_, value)| value)
    };
    let text = |wanted| field(wanted).and_then(Value::as_str);
    let has_string_data = field("stringdata").is_some();
    let has_data = has_string_data || field("data").is_some();
    let is_core = text("apiversion") == Some("v1");
    let Some(kind) = text("kind") else {
        return has_data && (is_core || text("type").is_some_and(is_secret_type));
    };
    let group = text("apiversion").and_then(|version| Some(version.split_once('/')?.0));
    if ["secret", "secrets", "secretlist"]
        .iter()
        .any(|wanted| is_spelling_of(kind, wanted))
    {
        // Some operators have a kind of this name, which describes a secret that is kept elsewhere.
        let is_custom = group.is_some_and(|group| group.contains('.') && !is_built_in(group));
        let has_body = field("metadata").or(field("items")).is_some();
        return has_data || (has_body && !is_custom);
    }
    // No other core kind has `data`, so this one is misspelt.
    has_string_data || (has_data && is_core && !is_spelling_of(kind, "configmap"))
}

/// Whether `name` is the lower-case word `wanted`, letter case and separators aside.
fn is_spelling_of(name: &str, wanted: &str) -> bool {
    name.bytes()
        .filter(|byte| !matches!(byte, b'_' | b'-' | b' '))
        .map(|byte| byte.to_ascii_lowercase())
        .eq(wanted.bytes())
}

/// Whether a text holds the manifest of a Secret with values, as YAML or JSON.
fn quotes_secret(text: &str) -> bool {
    const PADDING: [char; 5] = [' ', '\t', '"', '\'', '\\'];
    if !text.contains("ecret") {
        return false;
    }
    let is_kind = |(at, word): (usize, &str)| {
        let key = text[..at].trim_end_matches(PADDING).strip_suffix(':');
        key.is_some_and(|key| key.trim_end_matches(PADDING).ends_with("kind"))
            && !text[at + word.len()..].starts_with(char::is_alphanumeric)
    };
    let is_data_key = |(at, word): (usize, &str)| {
        let after = text[at + word.len()..].trim_start_matches(PADDING);
        after.starts_with(':') && !text[..at].ends_with("meta")
    };
    let mut data_words = text.match_indices("data").chain(text.match_indices("Data"));
    let mut kinds = text
        .match_indices("Secret")
        .chain(text.match_indices("secret"));
    kinds.any(is_kind) && data_words.any(is_data_key)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(object: &mut Value) {
        for place in hidden(object) {
            place.replace(object, REDACTED);
        }
    }

    fn printed(yaml: &str) -> (String, String) {
        let mut value: Value = serde_yaml::from_str(&format!("{{{yaml}}}")).unwrap();
        let before = value.to_string();
        redact(&mut value);
        (before, value.to_string())
    }

    #[test]
    fn whatever_tries_to_be_a_secret_shows_no_value() {
        for yaml in [
            "kind: Secret, metadata: {}, stringdata: {a: hush}",
            "kind: Secret, metadata: {}, stringData: null, a: hush",
            "kind: Secret, metadata: {}, stringData: null, name: hush, type: hush",
            "kind: Secret, metadata: {labels: {stringData: null, a: hush}}",
            "objects: [{kind: Secret, data: {a: '${A}'}}], parameters: [{name: A, value: [hush]}]",
            r#"kind: ConfigMap, data: {a: "kind: secret\ndata:\n  a: hush"}"#,
            "kind: Secret, metadata: {}, spec: {data: [{a: hush}]}",
            "kind: Secret, metadata: {stringData: {a: hush}}",
            "kind: Secret, metadata: {annotations: {a: hush}}",
            "kind: Secret, metadata: {labels: {stringData: {a: hush}}}",
            "kind: Secret, metadata: {}, type: {a: hush}, immutable: hush",
            "kind: Secret, metadata: {}, 'a:hush': null, Data: {'a=hush': null}",
            "apiVersion: core/v1, kind: Secret, metadata: {}, a: hush",
            "apiVersion: example.test/v1, kind: Secret, data: {a: hush}",
            "apiVersion: v1, kind: Secert, data: {a: hush}",
            "apiVersion: v1, kind: ConfigMap, string_data: {a: hush}",
            "kind: Template, objects: [{Kind: secret, metadata: {}, a: hush}]",
            "kind: Template, objects: [{type: Opaque, data: {a: hush}}]",
            "objects: [{kind: SecretList, items: [{data: {a: hush}}]}]",
            "objects: [{kind: Secret, data: {a: 'x${A}'}}], parameters: [{name: A, value: hush}]",
            "spec: {generate: {kind: Secret, name: a, data: {data: {a: hush}}}}",
            "spec: {templates: [{name: a, stringData: {a: hush}}]}",
            r#"kind: ConfigMap, data: {a: "kind: Secret\nstringData:\n  a: hush"}"#,
            r#"spec: {patch: '{"data":{"a":"hush"},"kind":"Secret"}'}"#,
        ] {
            let (_, after) = printed(yaml);
            assert!(!after.contains("hush"), "{after}");
        }
    }

    #[test]
    fn what_only_names_or_describes_a_secret_is_shown() {
        for yaml in [
            "apiVersion: v1, kind: Secret, type: Opaque, immutable: true, \
             metadata: {name: a, labels: {app: web}, annotations: {helm.sh/hook: pre-install}}",
            "apiVersion: v1, kind: ConfigMap, data: {kind: Secret, a: 'kind: Secret'}",
            "apiVersion: apps/v1, kind: ControllerRevision, data: {a: b}",
            "apiVersion: example.test/v1, kind: Secret, metadata: {}, spec: {region: a}",
            "spec: {valuesFrom: [{apiVersion: v1, kind: Secret, name: a, valuesKey: b}]}",
            "schema: {openAPIV3Schema: {properties: {stringData: {type: object}}}}",
            r#"spec: {text: "kind: SecretStore\ndata: a"}"#,
        ] {
            let (before, after) = printed(yaml);
            assert_eq!(after, before);
        }
    }

    #[test]
    fn keys_and_unrelated_parameters_stay() {
        let (_, after) = printed(
            "objects: [{kind: Secret, data: {key: '${A}'}}], parameters: [{name: AB, value: open}]",
        );
        assert!(
            after.contains("\"key\"") && after.contains("open"),
            "{after}"
        );
    }
}
