//! Reads and edits JSON values, and writes them as text.

use std::fmt::Write;

use serde_json::Value;

/// The same as `value.to_string()`, which is slower because it writes through a formatter.
pub fn to_text(value: &Value) -> String {
    serde_json::to_string(value).expect("the keys of a Value are strings")
}

/// Escapes the characters that JSON allows in a string but go-yaml refuses or takes for line breaks.
/// The API server parses an apply body as YAML.
pub fn escape_for_yaml(json: String) -> String {
    let needs_escape = |char| {
        matches!(
            char,
            '\x7f'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    let is_plain_ascii = json.is_ascii() && !json.contains('\x7f');
    if is_plain_ascii || !json.contains(needs_escape) {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for char in json.chars() {
        if needs_escape(char) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(char));
        } else {
            escaped.push(char);
        }
    }
    escaped
}

/// The entries of a map; none if it is anything else.
pub fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

pub fn non_empty(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// Removes these entries from the map at `pointer`, if there is one.
pub fn remove(object: &mut Value, pointer: &str, names: &[&str]) {
    if let Some(map) = object.pointer_mut(pointer).and_then(Value::as_object_mut) {
        map.retain(|name, _| !names.contains(&name.as_str()));
    }
}

/// Of an object or a list. It is empty if there is none.
pub fn resource_version(object: &Value) -> &str {
    let version = object["metadata"]["resourceVersion"].as_str();
    version.unwrap_or_default()
}

/// Whether the object has been deleted, and waits for its finalizers or its grace period.
pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// As Helm joins two files of values: maps are merged, and all else is replaced, also by a null.
pub fn merge_values(under: &mut Value, over: Value) {
    match (under, over) {
        (Value::Object(under), Value::Object(over)) => {
            for (key, value) in over {
                merge_values(under.entry(key).or_insert(Value::Null), value);
            }
        }
        (under, over) => *under = over,
    }
}
