//! The Secrets that are written out in a file.

use serde_json::Value;

use super::text::{is_plain, is_template, scalars};
use crate::{
    bundle::{File, read_live},
    object::{
        path::{self, PathStep},
        secret::{self, Hidden},
    },
};

pub fn plain_secrets(file: &File) -> Vec<String> {
    let mut found = Vec::new();
    // A source may have other YAML than manifests, and a document's kind may be encrypted.
    let _ = read_live(std::slice::from_ref(file), |key, object| {
        if has_plain_secret(object) {
            found.push(format!("{}: {key}", file.name));
        }
    });
    found
}

pub fn has_plain_secret(object: &Value) -> bool {
    let places = secret::hidden(object);
    places.iter().any(|it| is_readable(object, it))
}

/// Whether a place that is masked in output holds a Secret's value as it is.
fn is_readable(object: &Value, Hidden { location, .. }: &Hidden) -> bool {
    let Some(value) = path::get(object, location).filter(|it| is_plain(it)) else {
        return false;
    };
    let is_data = |step: &PathStep| matches!(step, PathStep::Field(name) if name == "data" || name == "stringData");
    let Some(at) = location.iter().rposition(is_data) else {
        // kubectl's annotation holds the whole Secret, and sops is usually told to encrypt only `data`.
        return !secret::hidden(value).is_empty() && !is_template(value);
    };
    let holder = path::get(object, &location[..at]).unwrap_or(object);
    if holder.get("kind").is_some() {
        return secret::is_secret(object) || !is_template(value);
    }
    // An operator fills in a template such as an ExternalSecret's, whose other keys are settings.
    let data = path::get(object, &location[..=at]).map(scalars);
    !data.into_iter().flatten().any(is_template)
}
