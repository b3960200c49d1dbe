//! The mistakes in a manifest that show without a cluster. Messages name fields, keys and the
//! object, never values.

mod kinds;
mod names;

use std::{collections::HashSet, sync::Arc};

use serde_json::Value;

use self::names::NameRule;
use crate::object::{
    Key, Kind, Object, controller_fields::CRD, json::entries, known_scope, marks, pod, secret,
};

/// The reasons why any API server would refuse this object's name or Namespace.
pub fn bad_names(key: &Key, manifest: &Value) -> Vec<String> {
    let kind = key.kind();
    let rule = match kind.as_str() {
        // The name becomes the value of a label that selects its pods.
        "Job.batch" if manifest["spec"]["manualSelector"] != true => NameRule::Subdomain(63),
        _ => kinds::name_rule(&kind),
    };
    // A server ignores the Namespace of a cluster-scoped object.
    let namespace = key
        .namespace()
        .filter(|_| known_scope(&kind) != Some(false));
    let of_namespace =
        namespace.and_then(|it| refusal("namespace", it, NameRule::Label.remedy(it)));
    let of_name = bad_name(key.name(), manifest, rule);
    of_name.into_iter().chain(of_namespace).collect()
}

fn bad_name(name: &str, manifest: &Value, rule: NameRule) -> Option<String> {
    if manifest["metadata"]["name"].is_string() {
        return refusal("name", name, rule.remedy(name));
    }
    // The name is a hook's `generateName`, which is cut to fit and gets a suffix. Check the name that would result.
    let generated = format!("{}0", &name[..name.floor_char_boundary(50)]);
    refusal("generateName", name, rule.remedy(&generated))
}

fn refusal(field: &str, name: &str, remedy: Option<String>) -> Option<String> {
    let remedy = remedy.filter(|_| !secret::is_placeholder(name))?;
    Some(format!("metadata.{field} may not be {name:?}; {remedy}"))
}

/// The resources of the bundle's own CRDs whose names no server takes, and why.
pub fn bad_custom_names(objects: &[Arc<Object>]) -> Vec<(&Arc<Object>, String)> {
    let is_suspect = |it: &&Arc<Object>| {
        NameRule::SUBDOMAIN.remedy(it.key.name()).is_some()
            && kinds::name_rule(&it.key.kind()) == NameRule::Rendered
            && !it.directives.local
    };
    let suspects = Vec::from_iter(objects.iter().filter(is_suspect));
    let definitions = objects
        .iter()
        .filter(|it| it.key.kind_str() == CRD && !suspects.is_empty());
    let defined =
        HashSet::<Kind>::from_iter(definitions.filter_map(|it| defined_kind(&it.value())));
    let custom = suspects
        .into_iter()
        .filter(|it| defined.contains(&it.key.kind()));
    custom
        .filter_map(|it| {
            Some((
                it,
                bad_name(it.key.name(), &it.value(), NameRule::SUBDOMAIN)?,
            ))
        })
        .collect()
}

/// The kind that a CRD defines.
pub fn defined_kind(definition: &Value) -> Option<Kind> {
    let spec = &definition["spec"];
    let name = spec["names"]["kind"].as_str()?;
    Some(Kind::new(spec["group"].as_str()?, name))
}

/// The warning for a name that a server takes although it holds an unrendered variable.
pub fn odd_name(key: &Key) -> Option<String> {
    names::is_template(key.name()).then(|| format!("its name holds a variable; {}", names::RENDER))
}

pub fn mistakes(key: &Key, manifest: &Value) -> Vec<String> {
    let mut check = Validator::default();
    check.kind(&key.kind());
    check.metadata("metadata", &manifest["metadata"]);
    match key.kind_str() {
        "Secret" => {
            check.data("data", &manifest["data"], true);
            check.data("stringData", &manifest["stringData"], false);
            check.ignored_secret_keys(&manifest["metadata"]);
        }
        "ConfigMap" => {
            check.data("data", &manifest["data"], false);
            check.data("binaryData", &manifest["binaryData"], true);
        }
        "Service" => check.ports("spec.ports", &manifest["spec"]["ports"], "port"),
        "Pod" => check.pod("spec", &manifest["spec"]),
        "CronJob.batch" => {
            check.template(
                "spec.jobTemplate.spec.template",
                &manifest["spec"]["jobTemplate"]["spec"]["template"],
            );
        }
        "DaemonSet.apps"
        | "Deployment.apps"
        | "StatefulSet.apps"
        | "ReplicaSet.apps"
        | "Job.batch"
        | "ReplicationController" => check.template("spec.template", &manifest["spec"]["template"]),
        _ => {}
    }
    check.0
}

#[derive(Default)]
struct Validator(Vec<String>);

impl Validator {
    fn kind(&mut self, kind: &Kind) {
        if let Some((group, name)) = kinds::likely(kind) {
            let in_group = match group {
                _ if group == kind.group() => String::new(),
                "" => ", with apiVersion: v1".into(),
                _ => format!(", with an apiVersion of the group {group}"),
            };
            return self.0.push(format!(
                "there is no such kind; write kind: {name}{in_group}"
            ));
        }
        let name = kind.name();
        let is_camel_case =
            name.starts_with(char::is_uppercase) && name.contains(char::is_lowercase);
        let is_misspelt_core_kind = kind.group().is_empty() && !is_camel_case;
        if !name.is_ascii() || is_misspelt_core_kind {
            self.0.push(
                "no kind is spelt this way; write it in ASCII and in CamelCase, such as ConfigMap"
                    .into(),
            );
        }
    }

    fn is_map(&mut self, field: &str, value: &Value) -> bool {
        if !value.is_object() && !value.is_null() {
            self.0.push(format!(
                "{field} is {}, not a map; write `key: value` under it",
                type_name(value)
            ));
        }
        value.is_object()
    }

    fn text(&mut self, field: &str, key: &str, value: &Value) {
        if !value.is_string() && !value.is_null() {
            self.0.push(format!(
                "{field}.{key} is {}, not text; put it in quotes",
                type_name(value)
            ));
        }
    }

    fn bad_key(&mut self, field: &str, key: &str, value: &Value, remedy: &str) {
        // A key without a value may have swallowed the value, as `password:secret` does, so only its start is quoted.
        let end = key.find(|it| !secret::is_plain_key(&String::from(it)));
        self.0.push(match end.filter(|_| value.is_null()) {
            Some(end) => format!("a key of {field} that starts with {:?} is not valid, and has no value; write `key: value`", &key[..end]),
            None => format!("the key {key:?} of {field} is not valid; {remedy}"),
        });
    }

    fn metadata(&mut self, field: &str, metadata: &Value) {
        if !self.is_map(field, metadata) {
            return;
        }
        for name in ["labels", "annotations"] {
            let field = format!("{field}.{name}");
            self.is_map(&field, &metadata[name]);
            for (key, value) in entries(&metadata[name]) {
                let is_valid = names::is_qualified(key)
                    || (name == "annotations" && names::is_qualified(&key.to_lowercase()));
                match is_valid {
                    true => self.text(&field, key, value),
                    false => self.bad_key(&field, key, value, "write NAME or DOMAIN/NAME, where NAME has up to 63 letters, digits and inner '-', '_' and '.'"),
                }
            }
        }
    }

    fn data(&mut self, field: &str, data: &Value, encoded: bool) {
        self.is_map(field, data);
        for (key, value) in entries(data) {
            if !names::is_data_key(key) {
                let remedy =
                    "use up to 253 letters, digits, '-', '_' and '.', and do not start with '..'";
                self.bad_key(field, key, value, remedy);
                continue;
            }
            self.text(field, key, value);
            let is_malformed =
                |text| secret::decode(text).is_none() && !secret::is_placeholder(text);
            if encoded && value.as_str().is_some_and(is_malformed) {
                let plain = if field == "data" {
                    "stringData"
                } else {
                    "data"
                };
                self.0.push(format!(
                    "{field}.{key} is not valid base64; encode it, or move it to {plain}"
                ));
            }
        }
    }

    /// `stringData` is merged into `data` before `syncpod.dev/ignore` applies, so a path into `stringData` would
    /// silently match nothing.
    fn ignored_secret_keys(&mut self, metadata: &Value) {
        let mut paths = marks::IGNORE.find(metadata).unwrap_or_default().lines();
        if paths.any(|path| {
            path.trim_start_matches([' ', '$', '.', '[', '\'', '"'])
                .starts_with("stringData")
        }) {
            self.0.push("syncpod.dev/ignore names stringData, which is applied as data; write $.data instead".into());
        }
    }

    fn template(&mut self, field: &str, template: &Value) {
        if self.is_map(field, template) {
            self.metadata(&format!("{field}.metadata"), &template["metadata"]);
            self.pod(&format!("{field}.spec"), &template["spec"]);
        }
    }

    /// Server-side apply refuses a list in which two entries have the same key.
    fn pod(&mut self, field: &str, spec: &Value) {
        for list in ["initContainers", "containers"] {
            for (index, container) in pod::items(&spec[list]).enumerate() {
                let field = format!("{field}.{list}[{index}]");
                self.ports(
                    &format!("{field}.ports"),
                    &container["ports"],
                    "containerPort",
                );
            }
        }
    }

    fn ports(&mut self, field: &str, ports: &Value, number: &str) {
        let name = |port: &Value| {
            Some(format!(
                "{}/{}",
                port[number].as_i64()?,
                port["protocol"].as_str().unwrap_or("TCP")
            ))
        };
        let names = pod::items(ports).filter_map(name);
        let mut seen = HashSet::new();
        let repeated = names.filter_map(|name| seen.replace(name));
        self.0
            .extend(repeated.map(|name| format!("{field} repeats {name}; keep one")));
    }
}

pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "empty",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}
