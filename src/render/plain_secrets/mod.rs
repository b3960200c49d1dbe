//! Finds the Secret values that an artifact would show to anyone who can pull it, without a key.

mod kustomization;
mod manifests;
mod settings;
mod text;
mod values;

use std::path::Path;

use itertools::Itertools;

pub use self::{settings::PushedSettings, values::UsedValues};
use crate::{
    bundle::File,
    source::{
        archive::{Contents, Skipped},
        is_manifest,
    },
};

/// One line for each unencrypted Secret, with its file. Plain values that end up in a Secret of a set in `used` count
/// too.
pub fn plain_secrets(contents: &Contents, used: &[UsedValues]) -> Vec<String> {
    let (mut found, mut chart_values) = (Vec::new(), Vec::new());
    for (path, bytes) in contents.files() {
        let text = String::from_utf8_lossy(bytes);
        if text.lines().any(is_age_key) {
            found.push(format!("{path}: an age key"));
        }
        let may_be_yaml = is_manifest(Path::new(path))
            || Skipped::recognise(Path::new(path), bytes) == Some(Skipped::Manifests);
        if may_be_yaml && !(text.contains("{{") && is_of_templates(contents, path)) {
            let file = File::new(path, bytes.into());
            found.extend(manifests::plain_secrets(&file));
            found.extend(kustomization::plain_secrets(&file, contents));
            chart_values.extend(kustomization::chart_values(&file, contents));
        }
    }
    found.extend(
        used.iter()
            .flat_map(|it| it.in_secrets(contents, &chart_values)),
    );
    found.into_iter().unique().collect()
}

fn is_age_key(line: &str) -> bool {
    let key = line.trim().strip_prefix("AGE-SECRET-KEY-1");
    key.is_some_and(|it| it.len() == 58 && it.chars().all(|it| it.is_ascii_alphanumeric()))
}

/// A chart's template may be valid YAML, whose values are still only code.
fn is_of_templates(contents: &Contents, path: &str) -> bool {
    let is_charts = |folder: &Path| {
        let marker = format!("{}/../Chart.yaml", folder.display());
        folder.ends_with("templates") && contents.find(&marker).is_some()
    };
    Path::new(path).ancestors().any(is_charts)
}
