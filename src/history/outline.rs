//! Rebuilds a manifest that was stored without its Secret values from the object on the cluster.
//! The caller checks each result against the stored digest, so none of this has to be certain.

use serde_json::{Map, Value};

use crate::object::{fields::Manager, secret::REDACTED};

/// `redacted` with the live value in each hidden place.
pub fn filled(redacted: &Value, live: &Value) -> Value {
    match redacted {
        Value::String(text) if text == REDACTED => live.clone(),
        Value::Object(map) => {
            let fields = map.iter();
            Value::from_iter(fields.map(|(name, field)| (name.clone(), filled(field, &live[name]))))
        }
        Value::Array(items) => {
            let items = items.iter().enumerate();
            Value::from_iter(items.map(|(index, item)| filled(item, &live[index])))
        }
        _ => redacted.clone(),
    }
}

/// For an outline that has only its kind and metadata. The rest is what we applied to the live object.
pub fn guessed(outline: &Value, live: &Value) -> Value {
    let mut manifest = filled(outline, live);
    let applied = Manager::ours(live).map(|ours| held(live, ours.fields()));
    if let (Value::Object(manifest), Some(Value::Object(applied))) = (&mut manifest, applied) {
        for (name, field) in applied {
            manifest.entry(name).or_insert(field);
        }
    }
    manifest
}

/// The part of `value` that a `fieldsV1` names. A list is taken whole.
fn held(value: &Value, fields: &Value) -> Value {
    let is_divided = fields.as_object().is_some_and(|it| !it.is_empty());
    let Some(map) = value.as_object().filter(|_| is_divided) else {
        return value.clone();
    };
    let part = |(name, field): (&String, &Value)| {
        let fields = fields.get(format!("f:{name}"))?;
        Some((name.clone(), held(field, fields)))
    };
    Map::from_iter(map.iter().filter_map(part)).into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::fields::MANAGER;

    #[test]
    fn what_the_server_and_others_added_is_left_out() {
        let ours = json!({"f:data": {"f:key": {}}, "f:immutable": {}, "f:metadata": {}});
        let live = json!({
            "metadata": {
                "name": "a",
                "annotations": {"note": "hush", "syncpod.dev/digest": "00"},
                "managedFields": [{"manager": MANAGER, "operation": "Apply", "fieldsV1": ours}],
            },
            "data": {"key": "aHVzaA==", "theirs": "eA=="},
            "immutable": true,
            "type": "Opaque",
        });
        let with = |value: &str, encoded: &str| {
            let metadata = json!({"name": "a", "annotations": {"note": value}});
            json!({"kind": "Secret", "metadata": metadata, "data": {"key": encoded}, "immutable": true})
        };
        let (manifest, redacted) = (with("hush", "aHVzaA=="), with(REDACTED, REDACTED));
        let outline = json!({"kind": "Secret", "metadata": redacted["metadata"]});

        assert_eq!(filled(&redacted, &live), manifest);
        assert_eq!(guessed(&outline, &live), manifest);
    }
}
