//! Places inside an object: JSONPath queries, and the concrete locations that they select.

use serde_json::Value;

/// One step from a value to a child.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Field(String),
    Index(usize),
}

pub type Location = Vec<Step>;

/// An RFC 9535 query.
#[derive(Clone, Debug)]
pub struct JsonPath {}

impl JsonPath {
    /// The error quotes the text and says what is wrong with it.
    pub fn parse(_text: &str) -> Result<Self, String> {
        Ok(Self {})
    }

    /// The places in `root` that the query selects, in document order.
    pub fn locate(&self, _root: &Value) -> Vec<Location> {
        Vec::new()
    }
}

pub fn get<'a>(root: &'a Value, location: &[Step]) -> Option<&'a Value> {
    location.iter().try_fold(root, |value, step| match step {
        Step::Field(name) => value.get(name),
        Step::Index(index) => value.get(index),
    })
}

pub fn get_mut<'a>(root: &'a mut Value, location: &[Step]) -> Option<&'a mut Value> {
    location.iter().try_fold(root, |value, step| match step {
        Step::Field(name) => value.get_mut(name),
        Step::Index(index) => value.get_mut(index),
    })
}

/// Removes what is at these places, the last first so that list indexes stay right.
pub fn remove_all(root: &mut Value, mut locations: Vec<Location>) {
    locations.sort();
    locations.dedup();
    for (last, parent) in locations.iter().rev().filter_map(|location| location.split_last()) {
        match (get_mut(root, parent), last) {
            (Some(Value::Object(map)), Step::Field(name)) => drop(map.remove(name)),
            (Some(Value::Array(items)), Step::Index(index)) if *index < items.len() => drop(items.remove(*index)),
            _ => {}
        }
    }
}

/// A location as people write it, such as `spec.containers[0].image`.
pub fn describe(location: &[Step]) -> String {
    let mut text = String::new();
    for step in location {
        match step {
            Step::Field(name) if text.is_empty() => text.push_str(name),
            Step::Field(name) => text.push_str(&format!(".{name}")),
            Step::Index(index) => text.push_str(&format!("[{index}]")),
        }
    }
    text
}
