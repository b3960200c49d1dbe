//! Gives a chart integers without putting a value into Helm's arguments.
//!
//! Helm reads every number in a file of values as a float, and a template prints the float 1234567 as `1.234567e+06`.
//! Only `--set` gives an integer, but other users of the machine can read arguments, and a value may be a secret.
//! So all values go through standard input, and a template that Helm renders first converts these in place.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::files::{DEPTH, is_ignored};
use crate::render::private_copy::PrivateCopy;

/// A float holds every integer up to this.
const EXACT_AS_FLOAT: u64 = 1 << 53;

/// Prepares the values and the chart for one run. `typed` holds the values that were given as with `--set`.
pub fn keep_integers(
    values: &mut Value,
    typed: &Value,
    files: &mut PrivateCopy,
) -> Result<(), String> {
    let Some(kinds) = mark(values, typed) else {
        return Ok(());
    };
    // Helm renders the deepest path first.
    let path = format!("templates/{}integers.yaml", "sync/".repeat(DEPTH));
    if is_ignored(files, Path::new(&path)) {
        return Err("its .helmignore hides templates/sync/, where sync adds a template that passes integers; narrow that rule".into());
    }
    let text = include_str!("integers.tpl").replace("KINDS", &json!(kinds.to_string()).to_string());
    let added = files.add(path.into(), text.as_bytes(), false);
    added.map_err(|limit| limit.to_string())
}

/// Returns the places of the typed integers that no later value has replaced, each with the kind that Helm will
/// read there. One that a float would round becomes text.
fn mark(value: &mut Value, typed: &Value) -> Option<Value> {
    let inner = match value {
        Value::Object(map) => {
            let inner = |(key, it): (&String, _)| Some((key.clone(), mark(it, &typed[key])?));
            Map::from_iter(map.iter_mut().filter_map(inner))
        }
        Value::Array(list) => {
            let inner =
                |(index, it): (usize, _)| Some((index.to_string(), mark(it, &typed[index])?));
            Map::from_iter(list.iter_mut().enumerate().filter_map(inner))
        }
        _ => {
            let number = typed.as_i64().filter(|_| value == typed)?;
            if number.unsigned_abs() <= EXACT_AS_FLOAT {
                return Some("float64".into());
            }
            *value = number.to_string().into();
            return Some("string".into());
        }
    };
    (!inner.is_empty()).then(|| inner.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_typed_integers_that_are_still_in_place_are_marked() {
        let long = EXACT_AS_FLOAT + 1;
        let mut values = json!({"a": {"b": 1, "c": 2}, "list": [3, long], "later": 6, "text": "7"});
        let typed =
            json!({"a": {"b": 1}, "list": [null, long], "later": 5, "text": "7", "gone": 8});
        let kinds = json!({"a": {"b": "float64"}, "list": {"1": "string"}});
        assert_eq!(mark(&mut values, &typed), Some(kinds));
        assert_eq!(values["list"], json!([3, long.to_string()]));
    }
}
