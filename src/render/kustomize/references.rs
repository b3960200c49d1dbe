//! The fields in which a kustomization, or the configuration of a built-in plugin, names other files.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Manifests, a folder, or an address.
    Resource,
    /// The configuration of a generator, transformer or validator: a file, a folder, or the text itself.
    Plugin,
    /// A patch or other YAML: a file, or the text itself.
    Document,
    /// A file of a chart's values.
    Values,
    /// The content of a generator's key, as `PATH` or `KEY=PATH`.
    Data { is_secret: bool },
    /// `KEY=VALUE` on each line.
    Env { is_secret: bool },
    /// `KEY=VALUE` of a Secret. It names no file.
    SecretLiteral,
}

impl Role {
    pub fn is_generator_input(self) -> bool {
        matches!(self, Self::Data { .. } | Self::Env { .. })
    }
}

const CONFIG_DATA: Role = Role::Data { is_secret: false };
const CONFIG_ENV: Role = Role::Env { is_secret: false };
const SECRET_DATA: Role = Role::Data { is_secret: true };
const SECRET_ENV: Role = Role::Env { is_secret: true };

/// Paths for [`select`], which passes through any list on the way.
pub const OF_KUSTOMIZATION: &[(&str, Role)] = &[
    ("resources", Role::Resource),
    ("bases", Role::Resource),
    ("components", Role::Resource),
    ("generators", Role::Plugin),
    ("transformers", Role::Plugin),
    ("validators", Role::Plugin),
    ("crds", Role::Document),
    ("configurations", Role::Document),
    ("openapi.path", Role::Document),
    ("patches.path", Role::Document),
    ("patchesJson6902.path", Role::Document),
    ("patchesStrategicMerge", Role::Document),
    ("replacements.path", Role::Document),
    ("helmCharts.valuesFile", Role::Values),
    ("helmCharts.additionalValuesFiles", Role::Values),
    ("configMapGenerator.files", CONFIG_DATA),
    ("configMapGenerator.envs", CONFIG_ENV),
    ("configMapGenerator.env", CONFIG_ENV),
    ("secretGenerator.files", SECRET_DATA),
    ("secretGenerator.envs", SECRET_ENV),
    ("secretGenerator.env", SECRET_ENV),
    ("secretGenerator.literals", Role::SecretLiteral),
];

pub const OF_PLUGIN: &[(&str, Role)] = &[
    ("path", Role::Document),
    ("paths", Role::Document),
    ("targetFilePath", Role::Document),
    ("replacements.path", Role::Document),
    ("valuesFile", Role::Values),
    ("additionalValuesFiles", Role::Values),
    ("files", SECRET_DATA),
    ("envs", SECRET_ENV),
    ("env", SECRET_ENV),
    ("literals", Role::SecretLiteral),
];

/// The values under a path such as `patches.path`. Like Go, it takes a key in any case.
pub fn select<'a>(value: &'a mut Value, path: &str) -> Vec<&'a mut Value> {
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    match value {
        Value::Array(items) => items.iter_mut().flat_map(|it| select(it, path)).collect(),
        Value::Null => Vec::new(),
        value if path.is_empty() => vec![value],
        Value::Object(map) => {
            let matching = map.iter_mut().filter(|(key, _)| is_key(key, first));
            matching.flat_map(|(_, it)| select(it, rest)).collect()
        }
        _ => Vec::new(),
    }
}

/// Compares keys without case, as Go does. Going through both cases also folds the long s and the Kelvin sign.
pub fn is_key(written: &str, key: &str) -> bool {
    written.to_uppercase().to_lowercase() == key.to_ascii_lowercase()
}

/// Whether a field that takes a path or YAML has YAML.
pub fn is_inline(text: &str) -> bool {
    text.contains('\n') || text.contains(": ") || text.trim_start().starts_with(['{', '['])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_is_found_in_every_spelling_that_go_takes() {
        let mut kustomization = json!({
            "Resources": ["a"], "re\u{17f}ources": ["b"], "bases": null,
            "patches": [{"path": "c"}, {"patch": "d"}, {"PATH": "e"}],
        });
        for (path, expected) in [
            ("resources", json!(["a", "b"])),
            ("patches.path", json!(["c", "e"])),
            ("bases", json!([])),
        ] {
            let found = select(&mut kustomization, path);
            assert_eq!(json!(found), expected, "{path}");
        }
    }
}
