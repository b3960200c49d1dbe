//! Files, folders and pipes on this machine.

pub(super) mod reader;
pub(super) mod snapshot;
pub(super) mod walk;

use std::{
    fs,
    path::{Path, PathBuf},
};

use self::{
    reader::{UnreadFile, display_name, is_stdin, unreadable},
    snapshot::Snapshot,
    walk::Walk,
};
use super::{
    Tree,
    archive::{Part, Skipped},
    description,
};
use crate::bundle::{self, Problems};

#[derive(Clone, Default)]
pub struct Files {
    pub paths: Vec<PathBuf>,
    pub values: Vec<PathBuf>,
}

/// The files at one moment, with their links resolved.
pub struct Listing {
    named: Files,
    manifests: Walk,
    values: Walk,
}

impl Files {
    pub fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.paths.iter().chain(&self.values)
    }

    pub fn has_pipe(&self) -> bool {
        self.inputs().any(|path| is_pipe(path))
    }

    pub fn list(&self) -> Result<Listing, Problems> {
        if self.inputs().filter(|path| is_stdin(path)).count() > 1 {
            let advice = "stdin can be read only once; name a file for the others";
            return Err(Problems::one("-", advice));
        }
        let walk = |paths: &[PathBuf]| {
            let mut walk = Walk::default();
            for path in paths.iter().filter(|path| !is_stdin(path)) {
                walk.add(path);
            }
            walk
        };
        Ok(Listing {
            named: self.clone(),
            manifests: walk(&self.paths),
            values: walk(&self.values),
        })
    }
}

impl Listing {
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(&[&self.manifests, &self.values])
    }

    /// The files in its folders that are not read although they may hold manifests.
    fn skipped(&self) -> Vec<(String, Skipped)> {
        let is_read = |path: &Path| self.manifests.has_found(path) || self.values.has_found(path);
        let others = self.manifests.others.iter();
        others
            .filter(|(_, real_path)| !is_read(real_path))
            .filter_map(|(path, real_path)| {
                let found = Skipped::recognise(path, fs::File::open(real_path).ok()?)?;
                Some((path.display().to_string(), found))
            })
            .collect()
    }

    /// A file that cannot be read is noted, so that the others are still checked.
    pub fn fetch_into(self, tree: &mut Tree) -> Result<(), Problems> {
        let Files { paths, values } = &self.named;
        let pipes = self
            .named
            .inputs()
            .filter(|path| is_pipe(path) || is_descriptor(path));
        // No command can have failed behind /dev/null, so it is empty on purpose.
        let pipes = pipes.filter(|path| *path != Path::new("/dev/null"));
        tree.pipes.extend(pipes.map(|path| display_name(path)));
        tree.origins
            .extend(paths.iter().map(|path| description::of_path(path)));
        tree.snapshot = self.snapshot();
        tree.skipped.extend(self.skipped());
        tree.aliases.extend(self.manifests.aliases);
        for (path, error) in &self.manifests.errors {
            tree.problems.append(&unreadable(path, error));
        }
        let unlisted = |path: &PathBuf| UnreadFile {
            path: path.clone(),
            real_path: path.clone(),
            folder: String::new(),
        };
        for path in values {
            let mut unread = unlisted(path);
            if let Some(found) = self.values.files.iter().find(|found| found.path == *path) {
                unread.real_path.clone_from(&found.real_path);
            }
            let file = tree.read(unread);
            tree.values.extend(file);
        }
        let is_values = |path: &Path| self.values.files.iter().any(|it| it.real_path == path);
        for found in self.manifests.files {
            // A values file may lie among the manifests.
            if is_values(&found.real_path) {
                continue;
            }
            let base_name = found.path.file_name().unwrap_or_default();
            let base_name = base_name.to_string_lossy().into_owned();
            let unread = UnreadFile {
                path: found.path,
                real_path: found.real_path,
                folder: found.folder,
            };
            if Part::is_archive(&base_name) {
                if let Some(archive) = tree.read(unread) {
                    tree.add_archive(&archive)?;
                }
            } else if bundle::is_needed_first(&base_name) {
                let file = tree.read(unread);
                tree.files.extend(file);
            } else {
                tree.unread.queue.push_back(unread);
            }
        }
        let stdin = paths.iter().filter(|path| is_stdin(path));
        tree.unread.queue.extend(stdin.map(unlisted));
        Ok(())
    }
}

fn is_pipe(path: &Path) -> bool {
    is_stdin(path)
        || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// A shell may back `<<< "$(command)"` with a file, where it stands for a pipe all the same.
fn is_descriptor(path: &Path) -> bool {
    ["/dev/stdin", "/dev/fd", "/proc/self/fd"]
        .iter()
        .any(|prefix| path.starts_with(prefix))
}
