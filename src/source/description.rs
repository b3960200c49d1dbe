//! Describes a source for the history and for `sync status`. A description starts with the commit, if that is known.

use std::{
    fs,
    path::{Path, PathBuf},
};

use itertools::Itertools;

use super::{
    files::reader::display_name,
    git::is_commit,
    oci::{Artifact, Reference},
};
use crate::{inventory::SourceInfo, object::Digest};

const SHOWN: usize = 3;

pub fn of_all(origins: &[SourceInfo]) -> SourceInfo {
    let mut shown = origins.iter().take(SHOWN).map(|it| &it.description);
    let names = shown.join(", ");
    SourceInfo {
        description: match origins.len() {
            0 => "the embedded bundle".into(),
            1..=SHOWN => names,
            count => format!("{names} and {} more", count - SHOWN),
        },
        ids: origins.iter().flat_map(|it| it.ids.clone()).collect(),
        places: origins.iter().flat_map(|it| it.places.clone()).collect(),
        ..SourceInfo::default()
    }
}

pub fn of_commit(commit: &str, name: &str) -> SourceInfo {
    SourceInfo {
        places: name.split("?ref=").take(1).map(Into::into).collect(),
        ..described(name.into(), Some(commit), None)
    }
}

pub fn of_download(digest: Digest, name: &str) -> SourceInfo {
    described(name.into(), None, Some(format!("sha256:{digest}")))
}

/// `start` is `//PATH`, or empty.
pub fn of_artifact(artifact: &Artifact, start: &str) -> SourceInfo {
    let name = format!("{}{}{start}", Reference::SCHEME, artifact.reference);
    let revision = artifact.revision.as_deref();
    let digest = artifact.reference.digest.map(|it| it.to_string());
    described(
        with_revision(&name, revision),
        revision.and_then(commit_in),
        digest,
    )
}

pub fn of_path(path: &Path) -> SourceInfo {
    let commit = path.ancestors().find_map(linked_commit);
    let name = with_revision(&display_name(path), commit.as_deref());
    SourceInfo {
        places: vec![
            Path::new(".")
                .join(path)
                .components()
                .collect::<PathBuf>()
                .display()
                .to_string(),
        ],
        ..described(name, commit.as_deref(), None)
    }
}

fn described(name: String, commit: Option<&str>, digest: Option<String>) -> SourceInfo {
    SourceInfo {
        description: match commit {
            Some(commit) => format!("{commit:.7} {name}"),
            None => name,
        },
        ids: Vec::from_iter(
            commit
                .map(str::to_ascii_lowercase)
                .into_iter()
                .chain(digest),
        ),
        ..SourceInfo::default()
    }
}

fn with_revision(name: &str, revision: Option<&str>) -> String {
    revision.map_or_else(|| name.into(), |revision| format!("{name} ({revision})"))
}

/// A revision may be a commit, also a short one, or end in one, as Flux's `main@sha1:HEX` does.
fn commit_in(revision: &str) -> Option<&str> {
    let last = revision.rsplit([':', '/', '@']).next()?;
    (last.len() >= 7 && last.chars().all(|it| it.is_ascii_hexdigit())).then_some(last)
}

/// git-sync's link leads to a worktree that is named after its commit.
fn linked_commit(path: &Path) -> Option<String> {
    // With a slash at its end, a link would be followed.
    let target = fs::read_link(path.components().as_path()).ok()?;
    let name = target.file_name()?.to_str()?;
    is_commit(name).then(|| name.into())
}
