//! Reads a custom resource that is nested deeper than serde_json can parse. Its deep fields are
//! dropped, so that it neither fails the list that holds it nor looks absent.

use std::collections::BTreeMap;

use serde_json::{Value, value::RawValue};

use crate::cluster::ApiError;

/// Leaves room, below the parser's 128, for `managedFields` and a SyncStatus, which nest an object's fields further.
pub const MAX_DEPTH: usize = 100;
/// Marks an object that was read in part.
const CUT: &str = "syncpod.dev/cut";

/// Reads an object, less any field of it or of its metadata that is too deep.
pub(in crate::cluster) fn decode_leniently(json: &[u8]) -> Result<Value, ApiError> {
    let in_part = || {
        let mut object = readable_fields(json, |name, field| match name {
            "metadata" => readable_fields(field, |_, _| None).ok(),
            _ => None,
        })?;
        object[CUT] = true.into();
        Ok(object)
    };
    serde_json::from_slice(json)
        .or_else(|_| in_part())
        .map_err(|error| ApiError::undecodable(&error))
}

fn readable_fields(
    json: &[u8],
    salvage: fn(&str, &[u8]) -> Option<Value>,
) -> serde_json::Result<Value> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(json)?;
    let read = |(name, field): (String, &RawValue)| {
        let whole = serde_json::from_str(field.get())
            .ok()
            .filter(|value| !is_too_deep(value));
        whole
            .or_else(|| salvage(&name, field.get().as_bytes()))
            .map(|value| (name, value))
    };
    Ok(fields.into_iter().filter_map(read).collect())
}

/// Whether this was read in part, or could not be read back once written.
pub fn is_too_deep(value: &Value) -> bool {
    value.get(CUT).is_some() || exceeds(value, MAX_DEPTH)
}

fn exceeds(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|item| exceeds(item, levels - 1)),
        Value::Object(fields) => {
            levels == 0 || fields.values().any(|field| exceeds(field, levels - 1))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_any_depth_an_object_keeps_its_name_and_can_be_stored_and_read_again() {
        for depth in (120..135).chain([10_000]) {
            let deep = "[".repeat(depth) + &"]".repeat(depth);
            let json = format!(
                r#"{{"metadata": {{"name": "a", "managedFields": {deep}}}, "spec": {deep}}}"#
            );
            let object = decode_leniently(json.as_bytes()).unwrap();
            assert!(
                object["metadata"]["name"] == "a" && is_too_deep(&object),
                "{depth}"
            );
            assert!(
                serde_json::from_str::<Value>(&object.to_string()).is_ok(),
                "{depth}"
            );
        }
        assert!(decode_leniently(b"{\"metadata\": ").is_err());
    }
}
