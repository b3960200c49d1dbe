//! Reads a kubeconfig or a plugin's answer as Go does, where kube's parser and types are stricter.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::error::KubeconfigError;

/// The fields that hold more of a kubeconfig's own fields. Others, such as an extension, stay as written.
const NESTED: [&str; 12] = [
    "contexts",
    "context",
    "clusters",
    "cluster",
    "users",
    "user",
    "exec",
    "env",
    "auth-provider",
    "config",
    "extensions",
    "preferences",
];
const FLAGS: [&str; 4] = [
    "insecure-skip-tls-verify",
    "disable-compression",
    "provideClusterInfo",
    "colors",
];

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

pub(in crate::cluster) fn decode<T: DeserializeOwned>(
    mut fields: Map<String, Value>,
) -> Result<T, KubeconfigError> {
    normalize("", &mut fields);
    serde_path_to_error::deserialize(Value::Object(fields)).map_err(|error| {
        // serde quotes the value that it found, and then says what it expected.
        match error.inner().to_string().rsplit_once(", expected ") {
            Some((_, expected)) => {
                KubeconfigError::WrongType(error.path().to_string(), expected.into())
            }
            None => KubeconfigError::Malformed,
        }
    })
}

/// Go cannot tell an empty or null field from a missing one, and requires none.
fn normalize(parent: &str, fields: &mut Map<String, Value>) {
    fields.retain(|_, value| !value.is_null() && *value != "");
    for (name, value) in fields.iter_mut() {
        normalize_field(name, value);
    }
    let required = match parent {
        "context" => "cluster",
        "contexts" | "clusters" | "users" | "auth-provider" | "extensions" => "name",
        _ => return,
    };
    fields.entry(required).or_insert("".into());
    if parent == "extensions" {
        fields.entry("extension").or_insert(Value::Null);
    }
}

fn normalize_field(name: &str, value: &mut Value) {
    match value {
        Value::Null if name == "args" => *value = "".into(),
        Value::Array(items) => {
            items.iter_mut().for_each(|it| normalize_field(name, it));
            items.retain(|item| !item.is_null());
        }
        Value::Object(fields) if NESTED.contains(&name) => normalize(name, fields),
        // kubectl reads YAML 1.1, which has more words for true and false.
        Value::String(word) if FLAGS.contains(&name) => match word.to_lowercase().as_str() {
            "y" | "yes" | "on" => *value = true.into(),
            "n" | "no" | "off" => *value = false.into(),
            _ => {}
        },
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use kube::config::Kubeconfig;

    use super::*;

    fn read(text: &str) -> Result<Kubeconfig, KubeconfigError> {
        let document = parse_document(text.as_bytes()).unwrap();
        decode(document.as_object().unwrap().clone())
    }

    #[test]
    fn what_go_leaves_empty_is_accepted_and_an_extension_stays_as_written() {
        let config = read(
            "contexts: [null, {context: {cluster: '', user: ''}}]
clusters: [{cluster: {extensions: [{name: a}, {extension: {config: {a: ''}}}]}}]
users: [{user: {auth-provider: {config: {a: null}}, exec: {args: [null, ''], interactiveMode: ''}}}]",
        );
        let config = serde_json::json!(config.unwrap());
        let extension = &config["clusters"][0]["cluster"]["extensions"][1];
        assert_eq!(extension["extension"]["config"]["a"], "");
        assert_eq!(
            config["users"][0]["user"]["exec"]["args"].to_string(),
            r#"["",""]"#
        );
    }

    #[test]
    fn a_value_of_the_wrong_type_is_not_quoted() {
        for user in [
            "hunter2",
            "{as-groups: 'a, expected hunter2'}",
            "{exec: {interactiveMode: hunter2}}",
            "{exec: {provideClusterInfo: hunter2}}",
        ] {
            let error = read(&format!("users: [{{user: {user}}}]"))
                .unwrap_err()
                .to_string();
            assert!(
                error.contains(" must be ") && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
