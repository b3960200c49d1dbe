//! Where a bundle's bytes come from: files, folders, stdin, or the binary itself.

mod walk;

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use include_dir::{Dir, include_dir};

use self::walk::Walk;
use crate::bundle::{
    Bundle, File, Input, Problems,
    limits::{self, Limit},
};

/// `build.rs` copies the manifests of `data/`, or of `SYNC_DATA_DIR`, to this folder.
static EMBEDDED: Dir = include_dir!("$OUT_DIR/bundle");

/// How often files are read before a tree that keeps changing is given up on.
const ATTEMPTS: usize = 3;

#[derive(Clone, Default)]
pub struct Source {
    /// Files and folders, with `-` for stdin. None at all means the embedded bundle.
    pub paths: Vec<PathBuf>,
    pub values: Vec<PathBuf>,
    pub sets: Vec<String>,
    pub ignore_waves: bool,
}

impl Source {
    /// Reads and builds the bundle. This blocks.
    pub fn load(&self) -> Result<Bundle, Problems> {
        if !self.can_reload() {
            return Bundle::build(self.read()?);
        }
        // Read again if a file changed meanwhile, so that two versions of the tree are never mixed.
        for _ in 0..ATTEMPTS {
            let before = self.fingerprint();
            let input = self.read()?;
            if self.fingerprint() == before {
                return Bundle::build(input);
            }
        }
        Err(problem(
            "the bundle",
            "its files kept changing while they were read; try again",
        ))
    }

    /// The bytes of a file, of a folder's files, or of stdin for `-`. This blocks.
    pub fn read_path(path: &Path) -> Result<Vec<File>, Problems> {
        let source = Self {
            paths: vec![path.into()],
            ..Self::default()
        };
        let input = source.read()?;
        match input.problems.is_empty() {
            true => Ok(input.files),
            false => Err(input.problems),
        }
    }

    /// Changes when a file that [`Self::load`] reads is edited, added, removed or swapped. Reads none.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let mut walk = Walk::default();
        self.inputs()
            .filter(|path| !is_stdin(path))
            .for_each(|path| walk.add(path));
        for found in &walk.files {
            (
                &found.path,
                &found.real_path,
                found.metadata.len(),
                found.metadata.modified().ok(),
            )
                .hash(&mut hasher);
            #[cfg(unix)]
            {
                use std::os::unix::fs::MetadataExt;
                (
                    found.metadata.ino(),
                    found.metadata.ctime(),
                    found.metadata.ctime_nsec(),
                )
                    .hash(&mut hasher);
            }
        }
        walk.errors
            .iter()
            .for_each(|(path, error)| (path, error.kind()).hash(&mut hasher));
        hasher.finish()
    }

    /// Whether there are files to follow, and every input can be read a second time.
    pub fn can_reload(&self) -> bool {
        self.inputs().next().is_some() && !self.inputs().any(|path| is_pipe(path))
    }

    fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.paths.iter().chain(&self.values)
    }

    fn read(&self) -> Result<Input, Problems> {
        if self.inputs().filter(|path| is_stdin(path)).count() > 1 {
            return Err(problem(
                "-",
                "stdin can be read only once; name a file for the others",
            ));
        }
        let mut walk = Walk::default();
        self.paths
            .iter()
            .filter(|path| !is_stdin(path))
            .for_each(|path| walk.add(path));
        let mut reader = FileReader {
            bytes_left: limits::INPUT,
            problems: Problems::default(),
        };
        walk.errors
            .iter()
            .for_each(|(path, error)| reader.unreadable(path, error));

        let mut files = Vec::new();
        if self.paths.is_empty() {
            embedded(&EMBEDDED, &mut files);
        }
        let stdin = self
            .paths
            .iter()
            .filter(|path| is_stdin(path))
            .map(|path| (path, false));
        for (path, at_root) in walk
            .files
            .iter()
            .map(|found| (&found.path, found.at_root))
            .chain(stdin)
        {
            files.extend(reader.read(path, at_root)?);
        }
        let mut values = Vec::new();
        for path in &self.values {
            // A values file may lie among the manifests.
            let real_path = fs::canonicalize(path).ok();
            if let Some(found) = walk
                .files
                .iter()
                .find(|found| Some(&found.real_path) == real_path.as_ref())
            {
                files.retain(|file| *file.name != found.path.to_string_lossy());
            }
            values.extend(reader.read(path, false)?);
        }
        let pipes = self.inputs().filter(|path| is_pipe(path));
        Ok(Input {
            pipes: pipes.map(|path| display_name(path)).collect(),
            files,
            values,
            sets: self.sets.clone(),
            ignore_waves: self.ignore_waves,
            problems: reader.problems,
        })
    }
}

struct FileReader {
    /// Bytes left before the limit on input.
    bytes_left: usize,
    problems: Problems,
}

impl FileReader {
    /// A file that cannot be read is noted, so that the others are still checked. Passing the limit is final.
    fn read(&mut self, path: &Path, at_root: bool) -> Result<Option<File>, Problems> {
        let name = display_name(path);
        let most = self.bytes_left as u64 + 1;
        let mut bytes = Vec::new();
        let read = if is_stdin(path) {
            io::stdin().take(most).read_to_end(&mut bytes)
        } else {
            fs::File::open(path).and_then(|file| {
                bytes.reserve_exact(file.metadata()?.len().min(most) as usize);
                file.take(most).read_to_end(&mut bytes)
            })
        };
        if let Err(error) = read {
            self.unreadable(path, &error);
            return Ok(None);
        }
        self.bytes_left = self
            .bytes_left
            .checked_sub(bytes.len())
            .ok_or_else(|| problem(&name, Limit::Input))?;
        Ok(Some(File {
            name,
            bytes: bytes.into(),
            at_root,
        }))
    }

    fn unreadable(&mut self, path: &Path, error: &io::Error) {
        let remedy = match error.kind() {
            io::ErrorKind::PermissionDenied => "make it readable",
            _ if path.is_symlink() => "repair or remove the link",
            _ => "check the path",
        };
        self.problems.push(
            path.display(),
            format_args!("cannot be read: {error}; {remedy}"),
        );
    }
}

fn embedded(folder: &'static Dir, files: &mut Vec<File>) {
    files.extend(folder.files().map(|file| {
        File {
            name: Path::new("<embedded>")
                .join(file.path())
                .to_string_lossy()
                .into(),
            bytes: file.contents().into(),
            at_root: folder.path() == Path::new(""),
        }
    }));
    folder.dirs().for_each(|folder| embedded(folder, files));
}

fn is_pipe(path: &Path) -> bool {
    is_stdin(path)
        || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// As messages show it.
fn display_name(path: &Path) -> Arc<str> {
    match is_stdin(path) {
        true => "<stdin>".into(),
        false => path.to_string_lossy().into(),
    }
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

fn problem(place: &str, message: impl std::fmt::Display) -> Problems {
    let mut problems = Problems::default();
    problems.push(place, message);
    problems
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn the_fingerprint_follows_what_is_loaded_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        for version in ["..1", "..2"] {
            fs::create_dir(path(version)).unwrap();
            fs::write(path(version).join("a.yaml"), "same").unwrap();
        }
        symlink("..1", path("..data")).unwrap();
        symlink("..data/a.yaml", path("a.yaml")).unwrap();
        let source = Source {
            paths: vec![path("")],
            values: vec![path("values.txt")],
            ..Source::default()
        };
        let changes = |change: &dyn Fn() -> io::Result<()>| {
            let before = source.fingerprint();
            change().unwrap();
            source.fingerprint() != before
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
    fn only_files_and_folders_can_be_reloaded() {
        let can_reload = |paths: &[&str], values: &[&str]| {
            let [paths, values] =
                [paths, values].map(|names| names.iter().map(PathBuf::from).collect());
            Source {
                paths,
                values,
                ..Source::default()
            }
            .can_reload()
        };
        assert!(can_reload(&["data"], &[]) && can_reload(&[], &["not-there-yet.yaml"]));
        assert!(
            !can_reload(&[], &[])
                && !can_reload(&["data"], &["-"])
                && !can_reload(&["/dev/null"], &[])
        );
    }
}
