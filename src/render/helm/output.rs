//! Splits the output of `helm template` into one file for each template.

use std::{collections::HashSet, sync::Arc};

use crate::{
    bundle::File,
    object::{Digest, secret::KnownSecrets},
};

/// Helm puts this before the output of each template, with the template's path.
const SOURCE: &str = "---\n# Source: ";

/// Text without a `# Source:` line is named after the `chart`.
pub fn split(output: &str, chart: &str, secrets: &KnownSecrets) -> Vec<File> {
    let secrets = Some(Arc::new(secrets.finder()));
    let starts = output.match_indices(SOURCE).map(|(at, _)| at);
    let starts = starts.filter(|at| output[..*at].ends_with('\n'));
    let bounds = Vec::from_iter([0].into_iter().chain(starts).chain([output.len()]));
    let file = |[start, end]: &[usize; 2]| {
        let part = &output[*start..*end];
        let named = part.strip_prefix(SOURCE).and_then(|it| it.split_once('\n'));
        let (path, text) = named.unwrap_or((chart, part));
        let file = File::new(format!("{path} (rendered)"), text.into());
        (!text.trim().is_empty()).then(|| File {
            secrets: secrets.clone(),
            ..file
        })
    };
    // A subchart under two aliases gives its `crds/` twice, and Helm creates each CRD once.
    let mut seen = HashSet::new();
    let is_new = |it: &File| {
        !is_from_crds_folder(it) || seen.insert(Digest::of_bytes(it.bytes.trim_ascii()).to_string())
    };
    bounds
        .array_windows()
        .filter_map(file)
        .filter(is_new)
        .collect()
}

pub fn is_from_crds_folder(file: &File) -> bool {
    file.name.contains("/crds/") && !file.name.contains("/templates/")
}
