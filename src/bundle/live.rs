//! Reads objects as a cluster prints them. Unlike manifests, they need only a kind.

use serde_json::Value;

use super::{
    File, Problems,
    problem::{Fault, Findings},
    yaml::{self, Document},
};
use crate::object::{Key, Kind};

/// Hands over each object of the files, in order, with lists taken apart.
pub fn read_live(files: &[File], mut each: impl FnMut(Key, &Value)) -> Result<(), Problems> {
    let mut findings = Findings::default();
    for file in files {
        yaml::read_manifests(file, &mut findings, |document, findings| {
            for (line, object) in objects(document) {
                match key(&object) {
                    Some(key) => each(key, &object),
                    None => {
                        let message = "this has no apiVersion or no kind; give objects as `kubectl get -o yaml` prints them";
                        findings.in_file(&file.name, Fault::from(message).at(line));
                    }
                }
            }
        });
    }
    findings.into_result(())
}

/// The objects of a document, each with its line.
fn objects(document: Document) -> Vec<(usize, Value)> {
    let (line, mut value) = (document.line, document.value);
    if value.get("items").is_none() {
        return vec![(line, value)];
    }
    let set_aside = document.items.into_values();
    let inline = value["items"].as_array().into_iter().flatten();
    let mut items = Vec::from_iter(set_aside.chain(inline.map(|item| (line, item.clone()))));
    let item_kind = value["kind"]
        .as_str()
        .and_then(|kind| kind.strip_suffix("List"));
    let Some(item_kind) = item_kind else {
        value["items"] = items.into_iter().map(|(_, item)| item).collect();
        return vec![(line, value)];
    };
    // The API server leaves these out of the items of a typed list.
    for (_, item) in &mut items {
        if item.is_object() && item["kind"].is_null() {
            item["kind"] = item_kind.into();
            item["apiVersion"] = value["apiVersion"].clone();
        }
    }
    items
}

fn key(object: &Value) -> Option<Key> {
    let text = |pointer| {
        object
            .pointer(pointer)?
            .as_str()
            .filter(|text| !text.is_empty())
    };
    let kind = Kind::of(text("/apiVersion")?, text("/kind")?);
    let name = text("/metadata/name").or(text("/metadata/generateName"));
    Some(Key::new(
        &kind,
        text("/metadata/namespace"),
        name.unwrap_or("(unnamed)"),
    ))
}
