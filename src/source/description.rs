//! A source in words, for the history and for `sync status`.

use std::{fs, path::Path};

use super::{
    files::reader::display_name,
    oci::{Artifact, Reference},
};

const SHOWN: usize = 3;

pub fn of_all(origins: &[String]) -> String {
    let names = origins[..origins.len().min(SHOWN)].join(", ");
    match origins.len() {
        0 => "the embedded bundle".into(),
        1..=SHOWN => names,
        count => format!("{names} and {} more", count - SHOWN),
    }
}

pub fn of_artifact(artifact: &Artifact) -> String {
    with_revision(
        &format!("{}{}", Reference::SCHEME, artifact.reference),
        artifact.revision.as_deref(),
    )
}

pub fn of_path(path: &Path) -> String {
    with_revision(
        &display_name(path),
        path.ancestors().find_map(linked_commit).as_deref(),
    )
}

fn with_revision(name: &str, revision: Option<&str>) -> String {
    revision.map_or_else(|| name.into(), |revision| format!("{name} ({revision})"))
}

/// git-sync's link leads to a worktree that is named after its commit.
fn linked_commit(path: &Path) -> Option<String> {
    // With a slash at its end, a link would be followed.
    let target = fs::read_link(path.components().as_path()).ok()?;
    let name = target.file_name()?.to_str()?;
    let is_commit = matches!(name.len(), 40 | 64) && name.chars().all(|it| it.is_ascii_hexdigit());
    is_commit.then(|| name.into())
}
