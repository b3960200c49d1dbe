//! The files of a folder that Argo CD takes for manifests.

use super::spec::DirectoryOptions;
use crate::{
    bundle::{File, Problems, read_documents},
    expand::argo::{
        fields::unsupported,
        files,
        pattern::{Pattern, Syntax},
    },
    source::Root,
};

const SKIP_MARKER: &str = "+argocd:skip-file-rendering";

pub fn manifests(folder: &Root, options: &DirectoryOptions) -> Result<Vec<File>, Problems> {
    let failed = |message| Problems::one(folder.name(), message);
    let pattern = |field, text: &str| {
        let pattern = (!text.is_empty()).then(|| Pattern::new(field, text, Syntax::Text));
        pattern.transpose().map_err(failed)
    };
    let include = pattern("directory.include", &options.include)?;
    let exclude = pattern("directory.exclude", &options.exclude)?;
    let mut manifests = Vec::new();
    for entry in files::walk(folder, "", if options.recurse { usize::MAX } else { 1 })? {
        let extension = entry.path.rsplit_once('.').map_or("", |(_, it)| it);
        let is_wanted = !entry.is_folder
            && ["yaml", "yml", "json", "jsonnet"].contains(&extension)
            && include.as_ref().is_none_or(|it| it.matches(&entry.path))
            && !exclude.as_ref().is_some_and(|it| it.matches(&entry.path));
        if !is_wanted {
            continue;
        }
        let file = files::read(folder, &entry.path)?;
        let text = String::from_utf8_lossy(&file.bytes);
        if text.contains(SKIP_MARKER) {
            continue;
        } else if extension == "jsonnet" {
            return Err(Problems::one(&file.name, unsupported("a file of jsonnet")));
        } else if extension == "json" || is_for_kubernetes(&file, &text) {
            manifests.push(file);
        }
    }
    Ok(manifests)
}

/// Argo CD passes over YAML that neither starts with a manifest, nor has the words of one.
fn is_for_kubernetes(file: &File, text: &str) -> bool {
    let has_words = ["apiVersion:", "kind:", "metadata:"]
        .iter()
        .all(|it| text.contains(it));
    has_words
        || match read_documents(file) {
            Ok(documents) => documents.first().is_none_or(|it| it["kind"].is_string()),
            // To pass over a broken manifest would prune its objects.
            Err(_) => text.contains("apiVersion") && text.contains("kind"),
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yaml_of_other_programs_is_passed_over() {
        for (text, expected) in [
            ("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}", true),
            (
                "{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": []}",
                true,
            ),
            ("apiVersion: v1\nkind: [\nmetadata:", true),
            ("", true),
            ("replicas: 2", false),
            ("- a\n- b", false),
            ("apiVersion: v2\nname: chart", false),
            ("a: {{ if }} ]", false),
        ] {
            assert_eq!(
                is_for_kubernetes(&File::new("a.yaml", text.into()), text),
                expected,
                "{text}"
            );
        }
    }
}
