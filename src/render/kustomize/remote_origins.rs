//! The origin annotations of objects from remote bases. kustomize sees those bases as folders of the copy.

use std::{collections::HashMap, path::Path, sync::LazyLock};

use regex::{Captures, Regex};
use serde_json::Value;

use crate::source::address::{scheme, split_start, without_login};

/// A field of an annotation, with a path that leads into another source of the copy.
static FIELD: LazyLock<Regex> = LazyLock::new(|| {
    let field = r"(?m)^(?<lead> +(?:- )?)(?<key>path|configuredIn): ";
    Regex::new(&format!(
        r"{field}(?:\.\./)+(?<place>source-\d+)/(?<path>.*)$"
    ))
    .expect("it is valid")
});

/// By a source's folder in the copy: the lines that name its repository and ref.
#[derive(Default)]
pub struct RemoteOrigins(HashMap<String, Vec<String>>);

impl RemoteOrigins {
    /// `address` is a Git repository's, in the form that `-f` takes.
    pub fn add(&mut self, place: &Path, address: &str) {
        let (address, reference) = address.split_once("?ref=").unwrap_or((address, ""));
        let repository = split_start(address).map_or(address, |(repository, _)| repository);
        let repository = repository.trim_start_matches("git+");
        // kustomize writes an SSH address with its user, and `-f` takes no password in one.
        let repository = match scheme(repository).as_deref() {
            Some("http" | "https") => without_login(repository),
            _ => repository.into(),
        };
        let fields = [("repo", &*repository), ("ref", reference)].into_iter();
        let lines = fields
            .filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| format!("{key}: {}", scalar(value)));
        self.0.insert(place.display().to_string(), lines.collect());
    }

    /// kustomize's output, as it is when kustomize fetches the bases itself.
    pub fn restore(&self, output: &str) -> String {
        let restore = |found: &Captures| {
            let Some(mut lines) = self.0.get(&found["place"]).cloned() else {
                return found[0].to_owned();
            };
            let line = format!("{}: {}", &found["key"], &found["path"]);
            match &found["key"] {
                "path" => lines.insert(0, line),
                _ => lines.push(line),
            }
            let lead = &found["lead"];
            let separator = format!("\n{}", " ".repeat(lead.len()));
            format!("{lead}{}", lines.join(&separator))
        };
        FIELD.replace_all(output, restore).into()
    }
}

/// Quoted where YAML would not read it as this text, as with a tag `1.0`.
fn scalar(text: &str) -> String {
    match serde_yaml::from_str::<Value>(text).is_ok_and(|it| it == text) {
        true => text.into(),
        false => Value::from(text).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_into_a_base_gets_its_repository_and_never_a_login() {
        let mut origins = RemoteOrigins::default();
        origins.add("source-1".as_ref(), "git+https://u:p@h/o/r//a?ref=1.0");
        origins.add("source-2".as_ref(), "git@h:o/r//");
        for (text, expected) in [
            (
                "  path: ../../source-1/a/b.yaml",
                "  path: a/b.yaml\n  repo: https://h/o/r\n  ref: \"1.0\"",
            ),
            (
                "  - configuredIn: ../source-2/k.yaml",
                "  - repo: git@h:o/r\n    configuredIn: k.yaml",
            ),
            ("  path: ../source-3/a.yaml", "  path: ../source-3/a.yaml"),
            ("  path: source-1/a.yaml", "  path: source-1/a.yaml"),
        ] {
            assert_eq!(origins.restore(text), expected);
        }
    }
}
