//! Reads a part of a manifest into a type that names every field. No error quotes a value.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::expand::fields::{Mismatch, drop_nulls, unknown_top_fields};

/// The API server keeps a null only in these, whose content has no schema.
const FREE_FORM: [&str; 2] = ["valuesObject", "elements"];

pub fn unsupported(field: &str) -> String {
    format!("{field} is not supported; remove it, or leave this object to Argo CD")
}

/// The `spec` of a manifest that has nothing else of meaning.
pub fn read_spec<T: DeserializeOwned>(manifest: &Value) -> Result<T, String> {
    if let Some((name, _)) = unknown_top_fields(manifest).find(|(_, it)| !it.is_null()) {
        return Err(unsupported(name));
    } else if manifest["apiVersion"] != "argoproj.io/v1alpha1" {
        return Err("apiVersion is not supported; write argoproj.io/v1alpha1".into());
    }
    read("spec", &manifest["spec"])
}

pub fn read<T: DeserializeOwned>(place: &str, value: &Value) -> Result<T, String> {
    let mut value = value.clone();
    drop_nulls(&mut value, &FREE_FORM);
    serde_path_to_error::deserialize(value).map_err(|error| {
        let field = match error.path().to_string().as_str() {
            "." => place.into(),
            path => format!("{place}.{path}"),
        };
        match Mismatch::of(error.inner()) {
            Mismatch::MissingField(name) => format!("{field}.{name} is missing; add it"),
            Mismatch::UnknownField => unsupported(&field),
            Mismatch::UnknownValue { .. } => unsupported(&format!("this value of {field}")),
            Mismatch::WrongType => format!("{field} is missing, or has the wrong type; correct it"),
        }
    })
}
