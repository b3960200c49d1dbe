//! Files that have another path in the private copy than the one that is written.

use std::{collections::HashMap, sync::LazyLock};

use regex::{Captures, Regex};

use super::references::Role;
use crate::object::Digest;

/// Matches a moved file's folder. In an origin annotation, it also captures the key and the path before that folder.
static MOVED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?:(?<key> (?:path|configuredIn): )(?<folder>\S*))?\.sync-files/(?<digest>[0-9a-f]{16})/",
    )
    .expect("it is valid")
});

/// By the digest in a file's new path: the folder in the path that is written.
#[derive(Default)]
pub struct MovedFiles(HashMap<String, String>);

impl MovedFiles {
    /// Returns the file's path below the folder that names it. The name stays, since a generator makes it a key.
    pub fn add(&mut self, written: &str, role: Role, name: &str) -> String {
        let digest = format!("{:.16}", Digest::of_bytes(format!("{role:?} {written}")));
        let path = format!(".sync-files/{digest}/{name}");
        // An address may hold a login or a token.
        if let Some(folder) = written
            .strip_suffix(name)
            .filter(|it| !it.contains(['@', '?']))
        {
            self.0.insert(digest, folder.into());
        }
        path
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Puts the paths as they were written back into kustomize's message or output.
    pub fn restore(&self, text: &str) -> String {
        let restore = |found: &Captures| match (self.0.get(&found["digest"]), found.name("key")) {
            (None, _) => found[0].to_owned(),
            (Some(written), None) => written.clone(),
            (Some(written), Some(key)) => {
                let folder = clean(&format!("{}{written}", &found["folder"]));
                format!("{}{folder}", key.as_str())
            }
        };
        MOVED.replace_all(text, restore).into()
    }
}

/// As Go's `filepath.Clean`, with a slash after each part.
fn clean(folder: &str) -> String {
    let mut parts = Vec::new();
    for part in folder.split('/').filter(|it| !matches!(*it, "" | ".")) {
        if part != ".." || parts.pop_if(|last| *last != "..").is_none() {
            parts.push(part);
        }
    }
    parts.iter().flat_map(|it| [it, "/"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_restored_in_messages_and_in_origins() {
        let mut moved = MovedFiles::default();
        let path = moved.add("../shared/a.yaml", Role::Resource, "a.yaml");
        for (text, expected) in [
            ("from '@'", "from '../shared/a.yaml'"),
            ("  path: @", "  path: ../shared/a.yaml"),
            ("  path: ../base/@", "  path: ../shared/a.yaml"),
            ("  path: base/@", "  path: shared/a.yaml"),
        ] {
            assert_eq!(moved.restore(&text.replace('@', &path)), expected);
        }
    }
}
