//! Reads a part of a manifest into a type that names every field. No error quotes a value.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::object::json::entries;

/// The API server keeps a null only in these, whose content has no schema.
const FREE_FORM: [&str; 2] = ["valuesObject", "elements"];

pub fn unsupported(field: &str) -> String {
    format!("{field} is not supported; remove it, or leave this object to Argo CD")
}

/// The `spec` of a manifest that has nothing else of meaning.
pub fn read_spec<T: DeserializeOwned>(manifest: &Value) -> Result<T, String> {
    let is_known =
        |name: &str| ["apiVersion", "kind", "metadata", "spec", "status"].contains(&name);
    if let Some((name, _)) = entries(manifest).find(|(name, it)| !is_known(name) && !it.is_null()) {
        return Err(unsupported(name));
    } else if manifest["apiVersion"] != "argoproj.io/v1alpha1" {
        return Err("apiVersion is not supported; write argoproj.io/v1alpha1".into());
    }
    read("spec", &manifest["spec"])
}

pub fn read<T: DeserializeOwned>(place: &str, value: &Value) -> Result<T, String> {
    let mut value = value.clone();
    drop_nulls(&mut value);
    serde_path_to_error::deserialize(value).map_err(|error| {
        let field = match error.path().to_string().as_str() {
            "." => place.into(),
            path => format!("{place}.{path}"),
        };
        let message = error.inner().to_string();
        match message.strip_prefix("missing field ") {
            Some(name) => format!("{field}.{} is missing; add it", name.trim_matches('`')),
            None if message.starts_with("unknown field") => unsupported(&field),
            None if message.starts_with("unknown variant") => {
                unsupported(&format!("this value of {field}"))
            }
            None => format!("{field} is missing, or has the wrong type; correct it"),
        }
    })
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(map) => {
            map.retain(|_, it| !it.is_null());
            let typed = map
                .iter_mut()
                .filter(|(name, _)| !FREE_FORM.contains(&name.as_str()));
            typed.for_each(|(_, it)| drop_nulls(it));
        }
        _ => {}
    }
}
