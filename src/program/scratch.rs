//! A private folder that does not outlive the process.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::watchdog::Watchdog;

pub struct Scratch {
    /// Canonical, so it has no symbolic links.
    path: PathBuf,
    _folder: TempDir,
    _watchdog: Watchdog,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "no scratch folder can be made: {0}; this needs /bin/sh and a writable TMPDIR, so use the image with the programs, and print the install again"
)]
pub struct NoScratch(#[from] io::Error);

impl Scratch {
    pub fn new() -> Result<Self, NoScratch> {
        Self::under(&std::env::temp_dir())
    }

    /// On a file system in memory, where the machine has one.
    pub fn in_memory() -> Result<Self, NoScratch> {
        Self::under(Path::new("/dev/shm")).or_else(|_| Self::new())
    }

    fn under(parent: &Path) -> Result<Self, NoScratch> {
        let folder = tempfile::Builder::new()
            .prefix("syncpod-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let path = fs::canonicalize(&folder)?;
        super::used::note("sh");
        Ok(Self {
            _watchdog: Watchdog::over_folder(&path)?,
            _folder: folder,
            path,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}
