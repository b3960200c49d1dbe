//! The links and the paths in the docs lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn files(pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let root = glob::Pattern::escape(root().to_str().unwrap());
    glob::glob(&format!("{root}/{pattern}")).unwrap().flatten()
}

/// Without its blocks of code.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let text = prose(page).to_lowercase();
    let headings = text.lines().filter(|it| it.starts_with('#'));
    let words = headings.map(|it| it.trim_start_matches(['#', ' ']).replace(' ', "-"));
    let mut anchors = words.map(|it| it.replace(|it: char| !it.is_alphanumeric() && it != '-', ""));
    anchors.any(|it| it == anchor)
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let mut broken = Vec::new();
    for page in files("docs/**/*.md").chain(files("*.md")) {
        for found in link.captures_iter(&prose(&page)) {
            let target = match &found[1] {
                "" => page.clone(),
                path => page.with_file_name(path),
            };
            if !target.exists()
                || found
                    .get(2)
                    .is_some_and(|it| !has_heading(&target, it.as_str()))
            {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_readme_lists_every_task() {
    let readme = prose(&root().join("README.md"));
    let mut unlisted = Vec::from_iter(files("docs/tasks/*.md"));
    assert!(!unlisted.is_empty());
    unlisted.retain(|it| !readme.contains(it.strip_prefix(root()).unwrap().to_str().unwrap()));
    assert!(unlisted.is_empty(), "{unlisted:?}");
}

#[test]
fn every_path_on_the_architecture_page_is_in_the_source() {
    let path = Regex::new(r"`([a-z_/]+(?:\.rs|\.html|/))`").unwrap();
    let page = prose(&root().join("docs/architecture.md"));
    let mut missing = Vec::from_iter(path.captures_iter(&page).map(|it| it[1].to_owned()));
    assert!(!missing.is_empty());
    missing.retain(|it| files(&format!("src/**/{it}")).next().is_none());
    assert_eq!(missing, [""; 0]);
}
