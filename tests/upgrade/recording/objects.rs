//! Lists of objects as text that is short enough to read.

use serde::Deserialize;

use crate::harness::*;

/// Reads a YAML stream, or a `List` in JSON.
pub fn parse(text: &str) -> Vec<Value> {
    if text.starts_with('{') {
        let list: Value = serde_json::from_str(text).unwrap();
        assert_eq!(list["apiVersion"], "v1");
        assert_eq!(list["kind"], "List");
        return items(&list["items"]).to_vec();
    }
    let documents = serde_yaml::Deserializer::from_str(text);
    let values = documents.map(|document| Value::deserialize(document).unwrap());
    values.filter(|value| !value.is_null()).collect()
}

/// A YAML stream in which each entry of `managedFields` takes one line.
pub fn to_yaml(objects: &[Value]) -> String {
    let text: String = objects.iter().map(to_document).collect();
    assert_eq!(parse(&text), objects);
    text
}

fn to_document(object: &Value) -> String {
    const PLACEHOLDER: &str = "MANAGED_FIELDS_ENTRY";
    let entries = items(&object["metadata"]["managedFields"]);
    let mut outline = object.clone();
    if !entries.is_empty() {
        outline["metadata"]["managedFields"] = json!(vec![PLACEHOLDER; entries.len()]);
    }
    let mut text = serde_yaml::to_string(&outline).unwrap();
    for entry in entries {
        text = text.replacen(PLACEHOLDER, &entry.to_string(), 1);
    }
    format!("---\n{text}")
}

/// A `List` in JSON in which each object takes one line.
pub fn to_json(objects: &[Value]) -> String {
    let lines: Vec<_> = objects.iter().map(Value::to_string).collect();
    let lines = lines.join(",\n");
    format!("{{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n{lines}\n]}}\n")
}

/// The items of a JSON list; none for any other value.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
