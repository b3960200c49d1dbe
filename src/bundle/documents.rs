//! Reads a file as plain YAML documents, for callers that want no objects from it.

use serde_json::Value;

use super::{File, Problems, problem::Findings, yaml};

/// Each document that is not empty, whatever it holds.
pub fn read_documents(file: &File) -> Result<Vec<Value>, Problems> {
    let (mut findings, mut documents) = (Findings::default(), Vec::new());
    yaml::read_manifests(file, &mut findings, |mut document, _| {
        let items = Vec::from_iter(document.items.into_values().map(|(_, item)| item));
        if !items.is_empty() {
            document.value["items"] = items.into();
        }
        documents.push(document.value);
    });
    findings.into_result(documents)
}

/// The only document of a file of values, if it can be read.
pub fn read_values(file: &File) -> Option<Value> {
    yaml::read_file(file, &mut Findings::default()).ok()
}
