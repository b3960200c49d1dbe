//! Where a bundle's files come from. A source resolves to a revision, from which a tree is fetched.
//!
//! A new kind of source is a folder here, and a variant of [`Server`] and of `RemoteRevision`.

pub mod address;
pub mod archive;
mod base;
mod description;
mod download;
mod embedded;
mod export;
mod files;
mod footprint;
pub mod git;
mod login;
mod map;
pub mod oci;
mod own_repository;
mod pin;
mod remote;
mod root;
mod syntax;
mod tree;
mod unit;

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

pub use base::{Base, UNPINNED};
pub use files::{
    snapshot::{QUIET, Snapshot},
    walk::is_manifest,
};
pub use footprint::Footprint;
pub use login::Login;
pub use map::{Mapping, SourceMap};
pub use own_repository::OwnRepository;
pub use pin::{PinFailure, SourcePin};
pub use remote::{Bases, Remote, RemoteOptions, Server};
pub use root::{PathError, Root, normalize, relative};
pub use tree::Tree;
pub use unit::Unit;

use self::files::{Files, listing::Listing, snapshot::Reached};
use crate::{
    bundle::{File, Problems},
    inventory::SourceInfo,
};

/// The sources of one bundle. By default that is the embedded one.
#[derive(Clone, Default)]
pub struct Sources {
    remotes: Vec<Arc<Remote>>,
    files: Files,
    /// The local files that the last load has read for a renderer.
    reached: Reached,
    /// A pipe can be read only once, so the values and the pipes' names of the first fetch are kept.
    piped: Arc<OnceLock<PipedValues>>,
}

type PipedValues = (Vec<File>, Vec<Arc<str>>);

impl Tree {
    /// One folder or file of a source that has been fetched.
    pub fn of_root(root: Root, origin: SourceInfo) -> Result<Self, Problems> {
        let (mut tree, mut listing) = (Self::default(), Listing::default());
        tree.add_origin(origin);
        root.note_manifests(root.form()?.is_some());
        listing.add_root(root.shown_folder().as_ref(), root)?;
        listing.fetch_into(&mut tree)?;
        Ok(tree)
    }
}

impl Sources {
    /// `paths` are files and folders, also as `ROOT//PATH`, with `-` for stdin. `values` are the files of `--values`.
    pub fn new(paths: Vec<PathBuf>, values: Vec<PathBuf>, remotes: Vec<Arc<Remote>>) -> Self {
        Self {
            remotes,
            files: Files { paths, values },
            ..Self::default()
        }
    }

    /// Makes every later pull take only the pinned revision. Other sources that `options` fetch from the same
    /// repository and ref follow the pin too.
    pub fn pin(&self, options: &RemoteOptions) -> Result<Arc<SourcePin>, &'static str> {
        let pin = match self.followed_remotes() {
            [remote] if self.files.paths.is_empty() => remote.pin(&options.pin),
            _ => None,
        };
        pin.ok_or("--pinned needs exactly one source to follow; give one -f with a Git branch or tag, or with an artifact's tag, and no pipe")
    }

    /// Brings each remote source to its newest revision.
    pub async fn poll(&self) -> Result<(), Problems> {
        for remote in &self.remotes {
            Box::pin(remote.pull()).await?;
        }
        Ok(())
    }

    /// Each remote source is at the revision that [`Self::poll`] found last. This blocks.
    pub fn fetch(&self) -> Result<Tree, Problems> {
        let mut tree = Tree::default();
        if self.is_embedded() {
            tree.files = embedded::files();
            tree.settings_root = Some(Box::new(embedded::write_out));
        }
        for remote in &self.remotes {
            remote.fetch_into(&mut tree)?;
        }
        self.reached.clear();
        let Some((values, pipes)) = self.piped.get() else {
            self.files.list(&self.reached)?.fetch_into(&mut tree)?;
            if self.has_pipe() && tree.values.len() == tree.named_values {
                self.piped
                    .get_or_init(|| (tree.values.clone(), tree.pipes.clone()));
            }
            return Ok(tree);
        };
        let without_values = Files {
            paths: self.files.paths.clone(),
            values: Vec::new(),
        };
        without_values.list(&self.reached)?.fetch_into(&mut tree)?;
        (tree.values, tree.pipes) = (values.clone(), pipes.clone());
        Ok(tree)
    }

    /// The folder or file that the first `-f` names. A pipe gives an empty folder.
    pub fn root(&self) -> Result<Root, Problems> {
        match (self.remotes.first(), self.files.paths.first()) {
            (Some(remote), _) => remote.root(),
            (None, Some(path)) => files::root_of(path, &self.reached),
            (None, None) => embedded::write_out(),
        }
    }

    /// A snapshot of the local files that a load reads.
    pub fn snapshot(&self) -> Snapshot {
        let listing = self.files.list(&Reached::default());
        let snapshot = listing.map(|it| it.snapshot()).unwrap_or_default();
        snapshot.with(self.reached.now())
    }

    /// Which files a renderer reads is known only after the load. This adds them, as they were when
    /// they were read, to a snapshot from before it.
    pub fn as_loaded(&self, before: Snapshot) -> Snapshot {
        before.with(self.reached.as_read())
    }

    pub fn is_embedded(&self) -> bool {
        self.files.paths.is_empty() && self.remotes.is_empty()
    }

    /// Whether there is anything to follow, and every input can be read a second time.
    pub fn can_reload(&self) -> bool {
        (self.has_paths() || !self.remotes.is_empty()) && !self.has_pipe()
    }

    /// Whether [`Self::root`] has all manifests.
    pub fn is_one_place(&self) -> bool {
        self.remotes.len() + self.files.paths.len() <= 1
            && !self.files.paths.iter().any(|it| files::is_pipe(it))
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

    /// The local files that the last load has read for a renderer, and some that it has looked for.
    pub fn reached(&self) -> Vec<PathBuf> {
        self.reached.paths()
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
        let listing = source.files.list(&source.reached).unwrap();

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
