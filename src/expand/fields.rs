//! What the readers of Flux and Argo CD share when they read a manifest into a struct.

use serde_json::Value;

use crate::object::json::entries;

/// Why a value does not fit its struct. It never holds the value, which may be a secret.
pub enum Mismatch {
    UnknownField,
    MissingField(String),
    /// An enum has no such variant. `known` lists those that it has.
    UnknownValue {
        known: String,
    },
    WrongType,
}

impl Mismatch {
    /// serde tells these apart only in its message.
    pub fn of(error: &serde_json::Error) -> Self {
        let message = error.to_string();
        if message.starts_with("unknown field") {
            Self::UnknownField
        } else if let Some(name) = message.strip_prefix("missing field ") {
            Self::MissingField(name.trim_matches('`').into())
        } else if message.starts_with("unknown variant") {
            let known = message
                .rsplit(", expected ")
                .next()
                .unwrap_or_default()
                .into();
            Self::UnknownValue { known }
        } else {
            Self::WrongType
        }
    }
}

/// The top-level fields of a manifest beside `apiVersion`, `kind`, `metadata`, `spec` and `status`.
pub fn unknown_top_fields(manifest: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let known = ["apiVersion", "kind", "metadata", "spec", "status"];
    entries(manifest).filter(move |(name, _)| !known.contains(&name.as_str()))
}

/// Drops the fields that are null, as the API server does. It keeps those inside a field that has no
/// schema, which `free_form` names.
pub fn drop_nulls(value: &mut Value, free_form: &[&str]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| drop_nulls(it, free_form)),
        Value::Object(map) => {
            map.retain(|_, it| !it.is_null());
            let typed = map
                .iter_mut()
                .filter(|(name, _)| !free_form.contains(&name.as_str()));
            typed.for_each(|(_, it)| drop_nulls(it, free_form));
        }
        _ => {}
    }
}
