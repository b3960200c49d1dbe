//! Where a bundle's bytes come from: files, folders, archives, registries, stdin, or the binary itself.

pub(super) mod archive;
mod description;
mod files;
pub(super) mod oci;
mod packed;
mod renderer;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use crate::render::decryption::SopsOptions;
pub use crate::render::plain_secrets::plain_secrets;
pub use files::{
    snapshot::{QUIET, Snapshot},
    walk::is_manifest,
};
use include_dir::{Dir, include_dir};
pub use packed::Remote;
pub use renderer::RENDERER_ARGUMENT;

use self::{
    files::{
        reader::{Reader, Unread, display_name, is_stdin, unreadable},
        walk::Walk,
    },
    packed::Unpacker,
};
use crate::{
    bundle::{self, Bundle, File, Input, Problems, StartRenderer},
    render::decryption::Decryptor,
    source::archive::{Part, Skipped},
};

/// `build.rs` copies the manifests of `data/`, or of `SYNC_DATA_DIR`, to this folder.
static EMBEDDED: Dir = include_dir!("$OUT_DIR/bundle");

/// How often files are read before a tree that keeps changing is given up on.
const ATTEMPTS: usize = 3;
/// How many skipped files get a warning of their own.
const SKIPPED_SHOWN: usize = 20;

#[derive(Clone, Default)]
pub struct Source {
    /// Files and folders, with `-` for stdin. Without these and `remotes`, the bundle is the embedded one.
    pub paths: Vec<PathBuf>,
    pub remotes: Vec<Arc<Remote>>,
    pub sops: SopsOptions,
    pub values: Vec<PathBuf>,
    pub sets: Vec<String>,
    pub ignore_waves: bool,
}

/// The files of a source at one moment, with their links resolved.
#[derive(Default)]
struct Listing {
    manifests: Walk,
    values: Walk,
}

impl Listing {
    fn snapshot(&self) -> Snapshot {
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
}

impl Source {
    /// Pulls, reads and builds the bundle. This blocks.
    pub fn load(&self) -> Result<Bundle, Problems> {
        self.remotes
            .iter()
            .try_for_each(|remote| remote.pull().map(drop))?;
        self.build(None)
    }

    /// Also returns the manifests and settings that it is built from, whole and still encrypted.
    pub fn load_with_files(&self) -> Result<(Bundle, Vec<File>), Problems> {
        self.remotes
            .iter()
            .try_for_each(|remote| remote.pull().map(drop))?;
        let input = self.read_whole()?;
        let files = input.files.clone();
        Ok((Bundle::build(self.decrypted(input))?, files))
    }

    /// For a process that has a bundle already, and goes on if this one is refused. It pulls nothing.
    pub fn reload(&self) -> Result<Bundle, Problems> {
        self.build(Some(renderer::start))
    }

    fn build(&self, start_renderer: Option<StartRenderer>) -> Result<Bundle, Problems> {
        // Read again if a file changed meanwhile, so that two versions of the tree are never mixed.
        let attempts = if self.can_reload() { ATTEMPTS } else { 1 };
        for _ in 0..attempts {
            let listing = self.list();
            let before = listing.snapshot();
            let built = Bundle::build(Input {
                start_renderer,
                ..self.decrypted(self.read(listing)?)
            });
            if self.snapshot() == before {
                return built;
            }
        }
        Err(Problems::one(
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
        let input = source.read_whole()?;
        match input.problems.is_empty() {
            true => Ok(input.files),
            false => Err(input.problems),
        }
    }

    fn read_whole(&self) -> Result<Input, Problems> {
        let mut input = self.read(self.list())?;
        for part in input.stream.take().into_iter().flatten() {
            match (part, input.files.last_mut()) {
                (Ok(part), Some(file)) if part.lines_before > 0 => {
                    file.bytes.to_mut().extend_from_slice(&part.bytes)
                }
                (Ok(file), _) => input.files.push(file),
                (Err(problems), _) => input.problems.append(&problems),
            }
        }
        Ok(input)
    }

    /// Manifests are decrypted only when their turn comes.
    fn decrypted(&self, mut input: Input) -> Input {
        let decryptor = Decryptor::new(self.sops.clone());
        let is_first = |file: &File| bundle::is_needed_first(file.base_name());
        let manifests = Vec::from_iter(input.files.extract_if(.., |file| !is_first(file)));
        for files in [&mut input.files, &mut input.values] {
            for file in std::mem::take(files) {
                match decryptor.decrypt(file) {
                    Ok(file) => files.push(file),
                    // Errors about the values that are then missing would bury this one.
                    Err(problems) => {
                        return Input {
                            problems,
                            ..Input::default()
                        };
                    }
                }
            }
        }
        let stream = manifests
            .into_iter()
            .map(Ok)
            .chain(input.stream.into_iter().flatten());
        input.stream = Some(Box::new(stream.map(move |file| decryptor.decrypt(file?))));
        input
    }

    /// Of the files that [`Self::load`] reads. It reads none.
    pub fn snapshot(&self) -> Snapshot {
        self.list().snapshot()
    }

    /// Whether there is anything to follow, and every input can be read a second time.
    pub fn can_reload(&self) -> bool {
        (self.has_paths() || !self.remotes.is_empty()) && !self.inputs().any(|path| is_pipe(path))
    }

    pub fn has_paths(&self) -> bool {
        self.inputs().next().is_some()
    }

    fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.paths.iter().chain(&self.values)
    }

    fn list(&self) -> Listing {
        let mut listing = Listing::default();
        for (walk, paths) in [
            (&mut listing.manifests, &self.paths),
            (&mut listing.values, &self.values),
        ] {
            for path in paths.iter().filter(|path| !is_stdin(path)) {
                walk.add(path);
            }
        }
        listing
    }

    /// A file that cannot be read is noted, so that the others are still checked.
    fn read(&self, listing: Listing) -> Result<Input, Problems> {
        if self.inputs().filter(|path| is_stdin(path)).count() > 1 {
            return Err(Problems::one(
                "-",
                "stdin can be read only once; name a file for the others",
            ));
        }
        let pipes = self
            .inputs()
            .filter(|path| is_pipe(path) || is_descriptor(path))
            // No command stands behind it, so it is empty on purpose.
            .filter(|path| *path != Path::new("/dev/null"));
        let mut input = Input {
            pipes: pipes.map(|path| display_name(path)).collect(),
            sets: self.sets.clone(),
            ignore_waves: self.ignore_waves,
            ..Input::default()
        };
        for (path, error) in &listing.manifests.errors {
            input.problems.append(&unreadable(path, error));
        }
        if self.paths.is_empty() && self.remotes.is_empty() {
            embedded(&EMBEDDED, &mut input.files);
        }
        let mut skipped = listing.skipped();
        let mut unpacker = Unpacker::new();
        let mut artifacts = Vec::new();
        for remote in &self.remotes {
            let name = remote.name();
            let artifact = remote
                .pulled()
                .ok_or_else(|| Problems::one(&name, "it has not been pulled yet"))?;
            input.files.extend(unpacker.artifact(&name, &artifact)?);
            artifacts.push(artifact);
        }
        input.source = description::describe(&self.paths, &artifacts).into();
        let mut reader = Reader::new();
        let mut read_into = |files: &mut Vec<File>, unread| match reader.read_whole(unread) {
            Some(Ok(file)) => files.push(file),
            Some(Err(problems)) => input.problems.append(&problems),
            None => {}
        };
        let listed_values = &listing.values.files;
        let unlisted = |path: &PathBuf| Unread {
            path: path.clone(),
            real_path: path.clone(),
            folder: String::new(),
        };
        for path in &self.values {
            let mut unread = unlisted(path);
            if let Some(found) = listed_values.iter().find(|found| found.path == *path) {
                unread.real_path.clone_from(&found.real_path);
            }
            read_into(&mut input.values, unread);
        }
        let mut queue = Vec::new();
        let mut archives = Vec::new();
        for found in listing.manifests.files {
            // A values file may lie among the manifests.
            if listed_values
                .iter()
                .any(|values| values.real_path == found.real_path)
            {
                continue;
            }
            let base_name = found.path.file_name().unwrap_or_default();
            let base_name = base_name.to_string_lossy().into_owned();
            let unread = Unread {
                path: found.path,
                real_path: found.real_path,
                folder: found.folder,
            };
            if Part::is_archive(&base_name) {
                read_into(&mut archives, unread);
            } else if bundle::is_needed_first(&base_name) {
                read_into(&mut input.files, unread);
            } else {
                queue.push(unread);
            }
        }
        for archive in archives {
            input.files.extend(unpacker.archive(&archive)?);
        }
        skipped.extend(unpacker.skipped);
        input.warnings = warnings(&skipped);
        input.aliases = [listing.manifests.aliases, unpacker.aliases].concat();
        queue.extend(
            self.paths
                .iter()
                .filter(|path| is_stdin(path))
                .map(unlisted),
        );
        reader.queue = queue.into();
        input.stream = Some(Box::new(reader));
        Ok(input)
    }
}

fn warnings(skipped: &[(String, Skipped)]) -> Vec<String> {
    let (shown, rest) = skipped.split_at(skipped.len().min(SKIPPED_SHOWN));
    let each = shown
        .iter()
        .map(|(name, found)| format!("{name} is skipped: {}", found.advice()));
    let more = format!(
        "{} more files that may hold manifests are skipped",
        rest.len()
    );
    each.chain((!rest.is_empty()).then_some(more)).collect()
}

fn embedded(folder: &'static Dir, files: &mut Vec<File>) {
    files.extend(folder.files().map(|file| {
        let name = Path::new("<embedded>").join(file.path());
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
    folder.dirs().for_each(|folder| embedded(folder, files));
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

#[cfg(all(test, unix))]
mod tests {
    use std::{io, os::unix::fs::symlink};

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
        let source = Source {
            paths: vec![path("")],
            values: vec![path("values.txt")],
            ..Source::default()
        };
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
        let source = Source {
            paths: vec![path("current")],
            values: vec![path("current/values.txt")],
            ..Source::default()
        };
        let listing = source.list();

        symlink("new", path("next")).unwrap();
        fs::rename(path("next"), path("current")).unwrap();

        assert_ne!(listing.snapshot(), source.snapshot());
        let input = source.read(listing).unwrap();
        let files = input
            .stream
            .unwrap()
            .map(Result::unwrap)
            .chain(input.values);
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
