//! The Secrets that a kustomization generates or patches, and the values that it gives to charts.

use serde_json::Value;

use super::{
    manifests::has_plain_secret,
    text::{is_plain, scalars},
};
use crate::{
    bundle::{File, Form, read_documents, read_values},
    object::json::entries,
    source::archive::Contents,
};

pub fn plain_secrets(file: &File, contents: &Contents) -> Vec<String> {
    let is_kustomization = Form::of(file) == Some(Form::Kustomization);
    if !is_kustomization && !String::from_utf8_lossy(&file.bytes).contains("SecretGenerator") {
        return Vec::new();
    }
    let (folder, mut found) = (Folder { file, contents }, Vec::new());
    for document in &read_documents(file).unwrap_or_default() {
        if document["kind"] == "SecretGenerator" {
            found.extend(folder.generated(document, &document["metadata"]["name"]));
        } else if is_kustomization {
            for generator in each(document, &["secretGenerator"]) {
                found.extend(folder.generated(generator, &generator["name"]));
            }
            let patches = ["patches", "patchesJson6902", "patchesStrategicMerge"];
            found.extend(each(document, &patches).filter_map(|it| folder.patched(it)));
        }
    }
    found
}

/// The values that `helmCharts` gives to charts, each with the name of its file.
pub fn chart_values(file: &File, contents: &Contents) -> Vec<(String, Value)> {
    let kustomization = Form::of(file).and_then(|_| read_values(file));
    let (folder, mut found) = (Folder { file, contents }, Vec::new());
    for chart in each(&kustomization.unwrap_or_default(), &["helmCharts"]) {
        found.extend(each(chart, &["valuesInline"]).map(|it| (file.name.to_string(), it.clone())));
        let paths = each(chart, &["valuesFile", "additionalValuesFiles"]);
        let files = paths.filter_map(|path| folder.read(path.as_str()?));
        found.extend(files.filter_map(|it| Some((it.name.to_string(), read_values(&it)?))));
    }
    found
}

/// The folder of a kustomization's file.
struct Folder<'a> {
    file: &'a File,
    contents: &'a Contents,
}

impl Folder<'_> {
    fn read(&self, path: &str) -> Option<File> {
        let (folder, _) = self.file.name.rsplit_once('/').unwrap_or_default();
        let (path, bytes) = self.contents.find(&format!("{folder}/{path}"))?;
        Some(File::new(path, bytes.into()))
    }

    fn generated(&self, generator: &Value, name: &Value) -> Vec<String> {
        let texts = |keys: &'static [&'static str]| each(generator, keys).filter_map(Value::as_str);
        let mut names = Vec::new();
        if texts(&["literals"]).any(is_plain_pair) {
            names.push(self.file.name.clone());
        }
        for file in texts(&["envs", "env"]).filter_map(|path| self.read(path)) {
            let text = String::from_utf8_lossy(&file.bytes);
            let is_pair = |line: &&str| !line.starts_with('#') && !line.starts_with("sops_");
            if text
                .lines()
                .map(str::trim)
                .filter(is_pair)
                .any(is_plain_pair)
            {
                names.push(file.name.clone());
            }
        }
        let paths = texts(&["files"]).map(|it| it.split_once('=').map_or(it, |(_, path)| path));
        for file in paths.filter_map(|path| self.read(path)) {
            if is_plain(&String::from_utf8_lossy(&file.bytes).trim().into()) {
                names.push(file.name);
            }
        }
        let secret = name.as_str().unwrap_or_default();
        Vec::from_iter(names.iter().map(|file| format!("{file}: Secret/{secret}")))
    }

    fn patched(&self, patch: &Value) -> Option<String> {
        let file = match patch["patch"].as_str().or(patch.as_str()) {
            Some(text) => File::new(self.file.name.clone(), text.into()),
            None => self.read(patch["path"].as_str()?)?,
        };
        let writes_data = |operation: &Value| {
            let path = operation["path"].as_str().unwrap_or_default();
            (path.starts_with("/data") || path.starts_with("/stringData"))
                && scalars(&operation["value"]).into_iter().any(is_plain)
        };
        let is_readable = |document: &Value| match document {
            Value::Array(operations) => {
                patch["target"]["kind"] == "Secret" && operations.iter().any(writes_data)
            }
            // A file of manifests is checked by itself.
            _ => file.name == self.file.name && has_plain_secret(document),
        };
        let is_found = read_documents(&file).ok()?.iter().any(is_readable);
        is_found.then(|| format!("{}: a patch of a Secret", file.name))
    }
}

/// `KEY=VALUE`, which may be encrypted as a whole.
fn is_plain_pair(pair: &str) -> bool {
    let value = pair.split_once('=').map(|(_, value)| value);
    is_plain(&pair.into()) && value.is_some_and(|it| is_plain(&it.trim_matches(['"', '\'']).into()))
}

/// The values under these keys, with lists taken apart. kustomize takes a key in any case.
fn each<'a>(map: &'a Value, keys: &'a [&str]) -> impl Iterator<Item = &'a Value> {
    let is_wanted = |key: &str| keys.iter().any(|it| it.eq_ignore_ascii_case(key));
    let values = entries(map).filter(move |(key, _)| is_wanted(key));
    values.flat_map(|(_, value)| match value {
        Value::Array(items) => items.as_slice(),
        one => std::slice::from_ref(one),
    })
}
