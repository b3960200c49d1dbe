//! Where a bundle's files come from. A source resolves to a revision, from which a tree is fetched.
//!
//! A new kind of source is a folder here, and a variant of [`Source`] and of `SourceRevision`.

pub mod archive;
mod description;
mod embedded;
mod files;
pub mod oci;
mod tree;

use std::{path::PathBuf, sync::Arc};

pub use files::{
    snapshot::{QUIET, Snapshot},
    walk::is_manifest,
};
pub use tree::Tree;

use self::{
    files::{Files, Listing},
    oci::{Artifact, Remote},
};
use crate::bundle::Problems;

#[derive(Clone)]
enum Source {
    Embedded,
    Oci(Arc<Remote>),
    Files(Files),
}

/// One version of a source. A tree that is fetched from it has nothing of another version.
enum SourceRevision {
    Embedded,
    Artifact(String, Arc<Artifact>),
    Files(Box<Listing>),
}

impl Source {
    /// It sends no request: a remote source is at the revision that [`Sources::poll`] found last.
    fn resolve(&self) -> Result<SourceRevision, Problems> {
        Ok(match self {
            Self::Embedded => SourceRevision::Embedded,
            Self::Oci(remote) => SourceRevision::Artifact(remote.name(), remote.artifact()?),
            Self::Files(files) => SourceRevision::Files(files.list()?.into()),
        })
    }
}

impl SourceRevision {
    fn fetch_into(self, tree: &mut Tree) -> Result<(), Problems> {
        match self {
            Self::Embedded => embedded::fetch_into(tree),
            Self::Artifact(name, artifact) => tree.add_artifact(&name, &artifact)?,
            Self::Files(listing) => listing.fetch_into(tree)?,
        }
        Ok(())
    }
}

/// The sources of one bundle. By default that is the embedded one.
#[derive(Clone, Default)]
pub struct Sources {
    remotes: Vec<Arc<Remote>>,
    files: Files,
}

impl Sources {
    /// `paths` are files and folders, with `-` for stdin. `values` are the files of `--values`.
    pub fn new(paths: Vec<PathBuf>, values: Vec<PathBuf>, remotes: Vec<Arc<Remote>>) -> Self {
        let files = Files { paths, values };
        Self { remotes, files }
    }

    /// Brings each remote source to its newest revision.
    pub async fn poll(&self) -> Result<(), Problems> {
        for remote in &self.remotes {
            Box::pin(remote.pull()).await?;
        }
        Ok(())
    }

    /// This blocks.
    pub fn fetch(&self) -> Result<Tree, Problems> {
        let embedded = self.is_embedded().then_some(Source::Embedded);
        let remotes = self.remotes.iter().cloned().map(Source::Oci);
        let files = Source::Files(self.files.clone());
        let mut tree = Tree::default();
        for source in embedded.into_iter().chain(remotes).chain([files]) {
            source.resolve()?.fetch_into(&mut tree)?;
        }
        Ok(tree)
    }

    /// Of the local files that [`Self::fetch`] reads. It reads none.
    pub fn snapshot(&self) -> Snapshot {
        let listing = self.files.list();
        listing.map(|it| it.snapshot()).unwrap_or_default()
    }

    pub fn is_embedded(&self) -> bool {
        self.files.paths.is_empty() && self.remotes.is_empty()
    }

    /// Whether there is anything to follow, and every input can be read a second time.
    pub fn can_reload(&self) -> bool {
        (self.has_paths() || !self.remotes.is_empty()) && !self.has_pipe()
    }

    pub fn has_pipe(&self) -> bool {
        self.files.has_pipe()
    }

    /// Whether any manifests or values are local.
    pub fn has_paths(&self) -> bool {
        self.files.inputs().next().is_some()
    }

    pub fn paths(&self) -> &[PathBuf] {
        &self.files.paths
    }

    pub fn remotes(&self) -> &[Arc<Remote>] {
        &self.remotes
    }

    /// The remote sources that a pod asks for new revisions.
    pub fn followed_remotes(&self) -> &[Arc<Remote>] {
        if self.can_reload() {
            &self.remotes
        } else {
            &[]
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::{fs, io, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn the_snapshot_follows_what_is_loaded_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        for version in ["..1", "..2"] {
            fs::create_dir(path(version)).unwrap();
            fs::write(path(version).join("a.yaml"), "same").unwrap();
        }
        symlink("..1", path("..data")).unwrap();
        symlink("..data/a.yaml", path("a.yaml")).unwrap();
        let source = Sources::new(vec![path("")], vec![path("values.txt")], Vec::new());
        let changes = |change: &dyn Fn() -> io::Result<()>| {
            let before = source.snapshot();
            change().unwrap();
            source.snapshot() != before
        };

        assert!(!changes(&|| fs::write(path("README.md"), "text")));
        assert!(changes(&|| fs::write(path("b.yaml"), "added")));
        assert!(changes(&|| fs::write(path("b.yaml"), "edited")));
        assert!(changes(&|| fs::remove_file(path("b.yaml"))));
        assert!(changes(&|| fs::write(path("values.txt"), "a: 1")));
        assert!(changes(&|| symlink("..2", path("..next"))
            .and_then(|()| fs::rename(path("..next"), path("..data")))));
        assert!(changes(&|| symlink("gone", path("c.yaml"))));
    }

    #[test]
    fn a_link_that_is_swapped_during_a_read_does_not_mix_two_trees() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        for version in ["old", "new"] {
            fs::create_dir_all(path(version).join("deep")).unwrap();
            for name in ["a.yaml", "deep/b.yaml", "values.txt"] {
                fs::write(path(version).join(name), version).unwrap();
            }
        }
        symlink("old", path("current")).unwrap();
        let source = Sources::new(
            vec![path("current")],
            vec![path("current/values.txt")],
            Vec::new(),
        );
        let listing = source.files.list().unwrap();

        symlink("new", path("next")).unwrap();
        fs::rename(path("next"), path("current")).unwrap();

        assert_ne!(listing.snapshot(), source.snapshot());
        let mut tree = Tree::default();
        listing.fetch_into(&mut tree).unwrap();
        let files = tree.unread.map(Result::unwrap).chain(tree.values);
        assert_eq!(
            Vec::from_iter(files.map(|file| file.bytes.to_vec())),
            [b"old"; 3]
        );
    }

    #[test]
    fn only_files_and_folders_can_be_reloaded() {
        let can_reload = |paths: &[&str], values: &[&str]| {
            let [paths, values] =
                [paths, values].map(|names| names.iter().map(PathBuf::from).collect());
            Sources::new(paths, values, Vec::new()).can_reload()
        };
        assert!(can_reload(&["data"], &[]) && can_reload(&[], &["not-there-yet.yaml"]));
        assert!(
            !can_reload(&[], &[])
                && !can_reload(&["data"], &["-"])
                && !can_reload(&["/dev/null"], &[])
        );
    }
}
