//! Files that hold a key, a certificate or a credential. They are rotated under a running process,
//! so each is either read at every use, or what was made of it is kept only until it changes.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;

use crate::object::Digest;

/// The file as it is now. A pipe can be read only once, so its content is remembered.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    static PIPES: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());
    if fs::metadata(path)?.is_file() {
        return fs::read(path);
    }
    let mut pipes = PIPES.lock();
    if let Some(content) = pipes.get(path) {
        return Ok(content.clone());
    }
    let content = fs::read(path)?;
    pipes.insert(path.into(), content.clone());
    Ok(content)
}

/// Notices changes by content, since a mounted Secret's file may keep its size and time.
#[derive(Default)]
pub struct KeyFiles {
    pub(super) paths: Vec<PathBuf>,
    /// `None` for a file that is missing or unreadable, and for a pipe.
    seen: Vec<Option<Digest>>,
}

impl KeyFiles {
    pub fn at(paths: Vec<PathBuf>) -> Self {
        Self {
            paths,
            seen: Vec::new(),
        }
    }

    /// Whether a file has changed since the last call. The first call says yes if there is any path, because the caller may
    /// have read the files just before a change. For the same reason, call this before reading them.
    pub fn have_changed(&mut self) -> bool {
        let digest = |path: &PathBuf| {
            let content = path.is_file().then(|| fs::read(path).ok())??;
            Some(Digest::of_bytes(content))
        };
        let now = Vec::from_iter(self.paths.iter().map(digest));
        std::mem::replace(&mut self.seen, now) != self.seen
    }
}
