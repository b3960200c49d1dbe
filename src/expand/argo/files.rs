//! Walks a source's folders as Go does: by name, and never through a link.

use std::path::Path;

use crate::{
    bundle::{File, Problems},
    source::{PathError, Root},
};

pub struct Entry {
    /// From the folder that the root starts at.
    pub path: String,
    pub is_folder: bool,
}

/// All that is up to `depth` levels below the folder `from`, which need not exist.
pub fn walk(root: &Root, from: &str, depth: usize) -> Result<Vec<Entry>, Problems> {
    let mut entries = Vec::new();
    let walked = match root.locate(&root.start, from) {
        Ok(folder) if folder.is_dir() => visit(root, &folder, Path::new(from), depth, &mut entries),
        Ok(_) | Err(PathError::Missing(_)) => Ok(()),
        Err(error) => Err(error),
    };
    walked.map_err(|error| Problems::one(root.name(), error))?;
    Ok(entries)
}

fn visit(
    root: &Root,
    folder: &Path,
    shown: &Path,
    depth: usize,
    entries: &mut Vec<Entry>,
) -> Result<(), PathError> {
    for name in root.list(folder)? {
        let (written, path) = (folder.join(&name), shown.join(&name));
        let is_folder = match root.locate(folder, &name) {
            Ok(real) if real.is_dir() && real == written => true,
            Ok(real) if real.is_file() => false,
            // A link out of the source is listed as a file, so that reading it gives the error.
            Err(PathError::Outside(_)) => false,
            Ok(_) | Err(PathError::Missing(_)) => continue,
            Err(error) => return Err(error),
        };
        entries.push(Entry {
            path: path.to_string_lossy().into(),
            is_folder,
        });
        if is_folder && depth > 1 {
            visit(root, &written, &path, depth - 1, entries)?;
        }
    }
    Ok(())
}

pub fn read(root: &Root, path: &str) -> Result<File, Problems> {
    root.read(&root.start, path)
        .map_err(|error| Problems::one(root.name(), error))
}

pub fn exists(root: &Root, path: &str) -> bool {
    !matches!(root.locate(&root.start, path), Err(PathError::Missing(_)))
}
