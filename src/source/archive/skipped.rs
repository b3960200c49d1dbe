//! Recognises the files that are not read although they may hold manifests. Their objects would be
//! pruned, so none of them is skipped silently.

use std::{io::Read, path::Path};

/// How much of a file is searched for a manifest.
const HEAD_BYTES: u64 = 64 << 10;

const TEMPLATES: [&str; 15] = [
    "cue",
    "dhall",
    "gotmpl",
    "hbs",
    "j2",
    "jinja",
    "jinja2",
    "jsonnet",
    "k",
    "libsonnet",
    "pkl",
    "template",
    "tmpl",
    "tpl",
    "ytt",
];
const ARCHIVES: [&str; 10] = [
    "7z", "bz2", "gz", "tar", "tbz2", "tgz", "txz", "xz", "zip", "zst",
];
/// Docs and scripts quote manifests without being any.
const DOCS_AND_SCRIPTS: [&str; 9] = ["adoc", "bash", "go", "html", "md", "mk", "py", "rst", "sh"];
/// Well-known files without an extension, which may quote manifests too.
const PROJECT_FILES: [&str; 12] = [
    "authors",
    "changelog",
    "codeowners",
    "containerfile",
    "copying",
    "dockerfile",
    "jenkinsfile",
    "license",
    "makefile",
    "notice",
    "owners",
    "readme",
];

/// What a file that is not read seems to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skipped {
    Template,
    Archive,
    Manifests,
}

impl Skipped {
    /// `None` if neither the name nor the start of the content suggests manifests.
    pub fn recognise(path: &Path, content: impl Read) -> Option<Self> {
        let extension = path.extension().unwrap_or_default();
        let is_one_of = |known: &[&str]| known.iter().any(|it| extension.eq_ignore_ascii_case(it));
        if is_one_of(&TEMPLATES) {
            return Some(Self::Template);
        }
        if is_one_of(&DOCS_AND_SCRIPTS) || is_project_file(path) {
            return None;
        }
        let head = head(content);
        if is_one_of(&ARCHIVES) || is_gzip(&head) || is_tar(&head) {
            return Some(Self::Archive);
        }
        // Dropping NUL bytes lets the search find the keys in UTF-16 text too.
        let text = String::from_utf8_lossy(&head).replace(['\0', '"', '\'', ' '], "");
        (text.contains("apiVersion:") && text.contains("kind:")).then_some(Self::Manifests)
    }

    /// What the file is, and how to have it read.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Template => "it is a template; render it first, or move it out of the bundle",
            Self::Archive => {
                "it is an archive; unpack it, give it with -f as .tar or .tgz, or move it out of the bundle"
            }
            Self::Manifests => {
                "it seems to hold manifests; end its name in .yaml and start no part of its path with a dot, or move it out of the bundle"
            }
        }
    }
}

pub(super) fn is_project_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    PROJECT_FILES.iter().any(|it| name.eq_ignore_ascii_case(it))
}

/// The start of the content. A read error is ignored here, and reported when the whole file is read.
pub(super) fn head(content: impl Read) -> Vec<u8> {
    let mut head = Vec::new();
    let _ = content.take(HEAD_BYTES).read_to_end(&mut head);
    head
}

pub fn is_gzip(head: &[u8]) -> bool {
    head.starts_with(&[0x1f, 0x8b])
}

pub(super) fn is_tar(head: &[u8]) -> bool {
    head.get(257..262) == Some(b"ustar")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_or_the_content_tells_what_may_hold_manifests() {
        let yaml = "# note\napiVersion: v1\nkind: Secret\n";
        for (name, content, expected) in [
            ("main.jsonnet", "{}", Some(Skipped::Template)),
            ("a.yaml.J2", yaml, Some(Skipped::Template)),
            ("more.zip", "", Some(Skipped::Archive)),
            ("deploy", yaml, Some(Skipped::Manifests)),
            ("a.yaml.bak", yaml, Some(Skipped::Manifests)),
            (
                "a.jsonl",
                r#"{"kind" : "A", "apiVersion": "v1"}"#,
                Some(Skipped::Manifests),
            ),
            ("notes.txt", "kind: words", None),
            ("docs/use.md", yaml, None),
            ("Makefile", yaml, None),
        ] {
            let found = Skipped::recognise(Path::new(name), content.as_bytes());
            assert_eq!(found, expected, "{name}");
        }
    }
}
