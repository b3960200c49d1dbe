//! Finds the Secrets that anyone could read who has a bundle's files but no age key.

use serde_json::Value;

use crate::{
    bundle::{Bundle, File, SOPS_MARKER, is_ciphertext, is_settings, read_live},
    object::{
        path::{self, PathStep},
        secret::{self, Hidden},
    },
};

/// The file and the object of each. `files` are those of `bundle`, still encrypted.
pub fn plain_secrets(bundle: &Bundle, files: &[File]) -> Vec<String> {
    let mut found = Vec::new();
    for file in files {
        if is_settings(file) {
            found.extend(filled_from(file, bundle));
            continue;
        }
        // The bundle has loaded, so only a document whose kind is encrypted too can be an error here.
        let _ = read_live(std::slice::from_ref(file), |key, object| {
            let places = secret::hidden(object);
            if places.iter().any(|it| is_readable(object, it)) {
                found.push(format!("{}: {key}", file.name));
            }
        });
    }
    found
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

/// The Secrets into which a translation puts what `sync.yaml` has in plain text.
fn filled_from(settings: &File, bundle: &Bundle) -> Vec<String> {
    let text = settings.text().unwrap_or_default();
    let parsed: Value = serde_yaml::from_str(&text).unwrap_or_default();
    let plain_texts = |value: &Value| {
        let plain = scalars(value).into_iter().filter(|it| is_plain(it));
        Vec::from_iter(plain.map(|it| it.as_str().map_or_else(|| it.to_string(), Into::into)))
    };
    let names = bundle.names_in_secrets.iter();
    let values = Vec::from_iter(names.flat_map(|name| plain_texts(&parsed["values"][name])));
    let literals = plain_texts(&parsed["translations"]);
    let is_exposed = |text: &str| {
        // A short value occurs inside any other by chance.
        let holds = |value: &String| text == value || (value.len() >= 6 && text.contains(value));
        values.iter().any(holds) || literals.iter().any(|literal| text == literal)
    };
    let secrets = bundle.objects.iter();
    let exposed = secrets.filter(|object| {
        object.key.kind_str() == "Secret" && {
            let manifest = object.value();
            let written = [scalars(&manifest["data"]), scalars(&manifest["stringData"])].concat();
            let mut texts = written.into_iter().filter_map(Value::as_str);
            texts.any(|text| is_exposed(text) || is_exposed(&decoded(text)))
        }
    });
    Vec::from_iter(exposed.map(|object| format!("{}: the value of {}", settings.name, object.key)))
}

fn is_plain(value: &Value) -> bool {
    let is_harmless = value.as_str().is_some_and(|text| {
        let is_stand_in = |text: &str| secret::is_placeholder(text) || text.contains(SOPS_MARKER);
        text.is_empty() || is_stand_in(text) || is_stand_in(&decoded(text))
    });
    !(is_harmless || value.is_null() || is_ciphertext(value))
}

fn is_template(value: &Value) -> bool {
    let text = value.as_str().unwrap_or_default();
    text.contains("{{") || text.contains("${")
}

fn decoded(text: &str) -> String {
    String::from_utf8_lossy(&secret::decode(text).unwrap_or_default()).into()
}

fn scalars(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(scalars).collect(),
        Value::Object(map) => map.values().flat_map(scalars).collect(),
        scalar => vec![scalar],
    }
}
