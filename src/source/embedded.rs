//! The bundle that is built into the program.

use std::path::Path;

use include_dir::{Dir, include_dir};

use super::Root;
use crate::{
    bundle::{File, Problems},
    program::Scratch,
};

const NAME: &str = "<embedded>";

/// `build.rs` copies the manifests of `data/`, or of `SYNC_DATA_DIR`, to this folder.
static EMBEDDED: Dir = include_dir!("$OUT_DIR/bundle");

pub fn files() -> Vec<File> {
    let mut files = Vec::new();
    add_folder(&EMBEDDED, &mut files);
    files
}

/// Writes the bundle to a scratch folder, for a `sync.yaml` that names other files by path.
pub fn write_out() -> Result<Root, Problems> {
    let folder = Scratch::new().map_err(|error| Problems::one(NAME, error))?;
    let written = EMBEDDED.extract(folder.path());
    written.map_err(|error| Problems::one(NAME, error))?;
    Ok(Root::fetched(NAME, folder.into()))
}

fn add_folder(folder: &'static Dir, files: &mut Vec<File>) {
    files.extend(folder.files().map(|file| {
        let name = Path::new(NAME).join(file.path());
        File {
            bytes: file.contents().into(),
            folder: folder
                .path()
                .iter()
                .map(|part| format!("{}/", part.display()))
                .collect(),
            ..File::new(name.to_string_lossy(), Vec::new())
        }
    }));
    folder.dirs().for_each(|folder| add_folder(folder, files));
}
