//! The entries of an atomic field. The server tracks such a field as a whole, so it cannot say who
//! added which.

use serde_json::{Value, json};

use crate::object::path;

/// An item of a list, or a key of a map with its scalar.
#[derive(Clone, Debug, PartialEq)]
pub struct AtomicEntry {
    /// The keys that lead from the field to the list, or to the scalar.
    keys: Vec<String>,
    is_item: bool,
    pub value: Value,
}

impl AtomicEntry {
    /// The entries of a field, sorted by their keys. Items keep their order.
    pub fn all(field: &Value) -> Vec<Self> {
        let mut entries = Vec::new();
        collect(field, &[], &mut entries);
        entries.sort_by(|a, b| a.keys.cmp(&b.keys));
        entries
    }

    /// The key of a map's entry, or the member of an item that names it.
    pub fn name(&self) -> &str {
        let name = match self.is_item {
            true => self.value["key"].as_str().or(self.value["name"].as_str()),
            false => self.keys.last().map(String::as_str),
        };
        name.unwrap_or_default()
    }

    /// Whether the two cannot both be in one field: they are the same key of a map, or equal items of a list.
    pub fn excludes(&self, other: &Self) -> bool {
        self.keys == other.keys && (!self.is_item || self.value == other.value)
    }

    /// The entry as one value, to take its digest.
    pub fn to_value(&self) -> Value {
        json!([self.keys, self.value])
    }

    /// Does nothing if the field has another shape.
    pub fn add_to(&self, field: &mut Value) {
        match (path::entry(field, &path::of_keys(&self.keys)), self.is_item) {
            (Some(Value::Array(items)), true) => items.push(self.value.clone()),
            (Some(place @ Value::Null), true) => *place = json!([self.value]),
            (Some(place), false) => *place = self.value.clone(),
            _ => {}
        }
    }
}

fn collect(value: &Value, keys: &[String], into: &mut Vec<AtomicEntry>) {
    let entry = |is_item, value| AtomicEntry {
        keys: keys.to_vec(),
        is_item,
        value,
    };
    match value {
        Value::Null => {}
        Value::Object(map) => {
            for (key, value) in map {
                collect(value, &[keys, std::slice::from_ref(key)].concat(), into);
            }
        }
        Value::Array(items) => into.extend(items.iter().map(|item| entry(true, as_stored(item)))),
        scalar => into.push(entry(false, scalar.clone())),
    }
}

/// The server leaves out an item's empty members, such as the `values` of `Exists`.
fn as_stored(item: &Value) -> Value {
    let mut item = item.clone();
    if let Some(members) = item.as_object_mut() {
        members.retain(|_, value| ![json!(null), json!(""), json!([])].contains(value));
    }
    item
}
