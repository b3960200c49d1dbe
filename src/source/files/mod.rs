//! Files, folders and pipes on this machine.

pub(super) mod listing;
pub(super) mod reader;
pub(super) mod snapshot;
pub(super) mod walk;

use std::{
    fs,
    path::{Path, PathBuf},
};

use self::{
    listing::Listing,
    reader::{UnreadFile, display_name, is_stdin},
    snapshot::{Reached, Snapshot},
};
use super::{
    Root, Tree,
    address::split_start,
    archive::{Layers, Part},
    description,
};
use crate::bundle::Problems;

#[derive(Clone, Default)]
pub struct Files {
    pub paths: Vec<PathBuf>,
    pub values: Vec<PathBuf>,
}

/// The local files as they were at the moment of listing.
pub struct Listed<'a> {
    named: &'a Files,
    listing: Listing,
}

impl Files {
    pub fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.paths.iter().chain(&self.values)
    }

    pub fn has_pipe(&self) -> bool {
        self.inputs().any(|path| is_pipe(path))
    }

    /// `reached` gets the files that a renderer will read.
    pub fn list(&self, reached: &Reached) -> Result<Listed<'_>, Problems> {
        if self.inputs().filter(|path| is_stdin(path)).count() > 1 {
            let advice = "stdin can be read only once; name a file for the others";
            return Err(Problems::one("-", advice));
        }
        let mut listing = Listing::new(reached);
        for path in self.paths.iter().filter(|path| !is_stdin(path)) {
            listing.add(path)?;
        }
        for path in self.values.iter().filter(|path| !is_stdin(path)) {
            listing.values.add(path);
        }
        Ok(Listed {
            named: self,
            listing,
        })
    }
}

impl Listed<'_> {
    pub fn snapshot(&self) -> Snapshot {
        self.listing.snapshot()
    }

    pub fn fetch_into(self, tree: &mut Tree) -> Result<(), Problems> {
        let Files { paths, values } = self.named;
        let inputs = self.named.inputs();
        let pipes = inputs.filter(|path| is_pipe(path) || is_descriptor(path));
        // An empty pipe suggests that its command failed, but /dev/null is empty on purpose.
        let pipes = pipes.filter(|path| *path != Path::new("/dev/null"));
        tree.pipes.extend(pipes.map(|path| display_name(path)));
        for path in paths {
            tree.add_origin(description::of_path(path));
        }
        tree.snapshot = self.snapshot();
        tree.named_values = values.len();
        let unlisted = |path: &PathBuf| UnreadFile {
            path: path.clone(),
            real_path: path.clone(),
            folder: String::new(),
        };
        for path in values {
            let (mut unread, mut listed) = (unlisted(path), self.listing.values.files.iter());
            if let Some(found) = listed.find(|found| found.path == *path) {
                unread.real_path.clone_from(&found.real_path);
            }
            let file = tree.read(unread);
            tree.values.extend(file);
        }
        self.listing.fetch_into(tree)?;
        let stdin = paths.iter().filter(|path| is_stdin(path));
        tree.unread.queue.extend(stdin.map(unlisted));
        Ok(())
    }
}

pub fn is_pipe(path: &Path) -> bool {
    is_stdin(path)
        || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// A shell may implement `<<< "$(command)"` with a temporary file, which still has to be treated as a pipe.
fn is_descriptor(path: &Path) -> bool {
    ["/dev/stdin", "/dev/fd", "/proc/self/fd"]
        .iter()
        .any(|prefix| path.starts_with(prefix))
}

/// A root whose `start` is the file, folder or archive that `path` names.
pub fn root_of(path: &Path, reached: &Reached) -> Result<Root, Problems> {
    let failed = |error: &dyn std::fmt::Display| Problems::one(path.display(), error);
    if is_pipe(path) {
        return Root::empty(&display_name(path));
    }
    let split = path.to_str().map(split_start).transpose();
    let (named, start) = match split.map_err(|it| failed(&it))? {
        Some((top, start)) => (Path::new(top), start),
        None => (path, None),
    };
    let name = named.file_name().unwrap_or_default().to_string_lossy();
    if named.is_file() && (Part::is_archive(&name) || start.is_some()) {
        let layers = Layers::file(&name, fs::read(named).map_err(|it| failed(&it))?.into());
        return Root::of_archive(&display_name(named), &layers, start.as_deref());
    }
    let root = Root::local(named, start.as_ref().map(|_| named), reached.clone());
    let root = root.map_err(|it| failed(&it))?;
    root.at(start.as_deref().unwrap_or_default())
        .map_err(|it| failed(&it))
}
