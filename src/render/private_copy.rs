//! The files that a program may read, gathered in memory and then written to a scratch folder.
//!
//! A decrypted file becomes a named pipe, so its text is never on a disk.

use std::{
    collections::BTreeMap,
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use nix::{fcntl::OFlag, sys::stat::Mode, unistd::mkfifo};

use crate::{
    bundle::limits::{self, Limit},
    object::Digest,
    program::{NoScratch, Scratch},
};

/// A bound on the number of files, since links can make a few folders look like very many.
const FILES: usize = 100_000;

#[derive(Clone, Default)]
pub struct PrivateCopy {
    files: BTreeMap<PathBuf, Content>,
    bytes: usize,
}

#[derive(Clone)]
struct Content {
    bytes: Arc<[u8]>,
    is_secret: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error(transparent)]
    Scratch(#[from] NoScratch),
    #[error("its files cannot be copied to a scratch folder: {0}; check the room in TMPDIR")]
    Io(#[from] io::Error),
}

impl PrivateCopy {
    /// `path` is relative, and has no `..`.
    pub fn add(&mut self, path: PathBuf, bytes: &[u8], is_secret: bool) -> Result<(), Limit> {
        let content = Content {
            bytes: bytes.into(),
            is_secret,
        };
        let replaced = self.files.insert(path, content);
        self.bytes = self.bytes + bytes.len() - replaced.map_or(0, |it| it.bytes.len());
        let fits = self.bytes <= limits::INPUT && self.files.len() <= FILES;
        fits.then_some(()).ok_or(Limit::Input)
    }

    pub fn add_all(&mut self, folder: &Path, other: &Self) -> Result<(), Limit> {
        let mut files = other.files.iter();
        files.try_for_each(|(path, it)| self.add(folder.join(path), &it.bytes, it.is_secret))
    }

    pub fn get(&self, path: impl AsRef<Path>) -> Option<&[u8]> {
        Some(&self.files.get(path.as_ref())?.bytes)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        self.files.iter().map(|(path, it)| (&**path, &*it.bytes))
    }

    pub fn has_secrets(&self) -> bool {
        self.files.values().any(|it| it.is_secret)
    }

    /// Records store it, so a change of its form would render every chart again.
    pub fn digest(&self) -> Digest {
        let line = |(path, bytes): (&Path, &[u8])| {
            format!("{} {}\0", Digest::of_bytes(bytes), path.display())
        };
        Digest::of_bytes(String::from_iter(self.iter().map(line)))
    }

    /// Runs `work` on a scratch folder that has these files under `files/`.
    pub fn with_folder<T>(&self, work: impl FnOnce(&Path) -> T) -> Result<T, CopyError> {
        let scratch = Scratch::new()?;
        let mut pipes = Vec::new();
        for (path, content) in &self.files {
            let path = scratch.path().join("files").join(path);
            fs::create_dir_all(path.parent().unwrap_or(scratch.path()))?;
            if content.is_secret {
                let spare = scratch.path().join(format!("pipe-{}", pipes.len()));
                pipes.push(PipedFile::start(path, spare, content.bytes.clone())?);
            } else {
                fs::write(path, &content.bytes)?;
            }
        }
        let result = work(scratch.path());
        // If a pipe's writer failed, the program has read a truncated file, so its result must not be used.
        pipes.iter_mut().try_for_each(PipedFile::stop)?;
        Ok(result)
    }
}

/// A named pipe that gives each reader the whole content.
struct PipedFile {
    path: PathBuf,
    stops: Arc<AtomicBool>,
    writer: Option<JoinHandle<io::Result<()>>>,
}

impl PipedFile {
    fn start(path: PathBuf, spare: PathBuf, bytes: Arc<[u8]>) -> io::Result<Self> {
        let mode = Mode::S_IRUSR | Mode::S_IWUSR;
        mkfifo(&path, mode)?;
        let stops = Arc::new(AtomicBool::new(false));
        let (own_path, is_stopped) = (path.clone(), stops.clone());
        let write = move || loop {
            // This waits for a reader.
            let mut pipe = OpenOptions::new().write(true).open(&own_path)?;
            if is_stopped.load(Ordering::SeqCst) {
                return Ok(());
            }
            // The next reader gets a new pipe. Opening this one again would give this reader the text twice.
            mkfifo(&spare, mode)?;
            fs::rename(&spare, &own_path)?;
            match pipe.write_all(&bytes) {
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error),
                _ => {}
            }
        };
        let writer = thread::Builder::new().stack_size(128 << 10).spawn(write)?;
        Ok(Self {
            path,
            stops,
            writer: Some(writer),
        })
    }

    fn stop(&mut self) -> io::Result<()> {
        let Some(writer) = self.writer.take() else {
            return Ok(());
        };
        self.stops.store(true, Ordering::SeqCst);
        let mut reading = OpenOptions::new();
        reading.read(true).custom_flags(OFlag::O_NONBLOCK.bits());
        while !writer.is_finished() {
            let _reader = reading.open(&self.path)?;
            thread::sleep(Duration::from_micros(100));
        }
        writer.join().unwrap_or(Err(io::ErrorKind::Other.into()))
    }
}

impl Drop for PipedFile {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileTypeExt;

    use super::*;

    #[test]
    fn a_secret_file_is_a_pipe_that_can_be_read_again_and_again() {
        let (mut copy, text) = (PrivateCopy::default(), "secret\n".repeat(50_000));
        copy.add("a/b".into(), text.as_bytes(), true).unwrap();
        copy.add("unread".into(), b"secret", true).unwrap();
        let folder = copy.with_folder(|folder| {
            let path = folder.join("files/a/b");
            for _ in 0..20 {
                assert!(fs::metadata(&path).unwrap().file_type().is_fifo());
                assert!(fs::read_to_string(&path).unwrap() == text);
            }
            folder.to_owned()
        });
        assert!(!folder.unwrap().exists());
    }
}
