//! The bytes of an archive, an artifact or a download, before they are unpacked.

use std::{fs, io, path::Path, sync::Arc};

use bytes::Bytes;

use super::Part;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Packaging {
    /// A tar archive in gzip.
    Folder,
    /// A layer of an artifact, under its title.
    File(String),
    /// A single file that `-f` names, under its file name.
    Named(String),
}

#[derive(Clone)]
pub struct Layers(pub Arc<[(Packaging, Bytes)]>);

impl Layers {
    pub fn file(name: &str, bytes: Bytes) -> Self {
        Self([(Packaging::Named(name.into()), bytes)].into())
    }

    pub fn parts(&self) -> Vec<Part<'_>> {
        Vec::from_iter(self.0.iter().map(|(packaging, bytes)| match packaging {
            Packaging::Folder => Part::named(".tgz", bytes),
            Packaging::File(title) => Part::titled(title, bytes),
            Packaging::Named(name) => Part::named(name, bytes),
        }))
    }

    /// Whether they hold a folder, and not only files that were given one by one.
    pub fn has_folder(&self) -> bool {
        self.parts().iter().any(|part| part.path.is_none())
    }

    /// Writes all files into an empty folder. They must have passed `unpack`, which checks their paths and sizes.
    pub fn write_to(&self, folder: &Path) -> io::Result<()> {
        for part in self.parts() {
            let Some(path) = part.path.map(|path| folder.join(path)) else {
                write_archive(part.open(), folder)?;
                continue;
            };
            create_folder(folder, path.parent().unwrap_or(folder))?;
            let _ = fs::remove_file(&path);
            io::copy(&mut part.open(), &mut fs::File::create_new(path)?)?;
        }
        Ok(())
    }
}

/// Folders do not get the archive's mode, since a read-only one could not be removed again.
fn write_archive(archive: impl io::Read, folder: &Path) -> io::Result<()> {
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        match entry.header().entry_type().is_dir() {
            true => create_folder(folder, &folder.join(entry.path()?))?,
            false => drop(entry.unpack_in(folder)?),
        }
    }
    Ok(())
}

/// Refuses to create a folder through a link. `unpack` checks only the last entry of each path, and an earlier entry
/// may be a link to anywhere.
fn create_folder(top: &Path, path: &Path) -> io::Result<()> {
    let mut below_top = path.ancestors().take_while(|it| *it != top);
    match below_top.any(Path::is_symlink) {
        true => Err(io::Error::other("a folder takes the place of a link")),
        false => fs::create_dir_all(path),
    }
}
