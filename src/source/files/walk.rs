//! Finds the manifests in a tree. `build.rs` includes this file, so that an embedded bundle
//! follows the same rules as a folder.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
};

pub struct FoundFile {
    /// As it was reached, through any links.
    pub path: PathBuf,
    pub real_path: PathBuf,
    pub metadata: fs::Metadata,
    /// From the folder that was named, with a slash after each part.
    pub folder: String,
}

/// Each file is found once, however many ways lead to it.
#[derive(Default)]
pub struct Walk {
    pub files: Vec<FoundFile>,
    /// The path and the real path of each file in a folder that is not named like a manifest.
    pub others: Vec<(PathBuf, PathBuf)>,
    /// The path and the real path of each folder that has no entry at all.
    pub empty_folders: Vec<(PathBuf, PathBuf)>,
    pub errors: Vec<(PathBuf, io::Error)>,
    /// Pairs of folders through which one file or folder was reached.
    pub aliases: Vec<[String; 2]>,
    /// The folder in which each real path was first met.
    seen: HashMap<PathBuf, String>,
    /// No link may lead out of this folder.
    boundary: Option<PathBuf>,
}

impl Walk {
    /// Adds a file of any name, or the manifests under a folder. Links in `path` are resolved once, so
    /// that swapping one does not mix two trees.
    pub fn add(&mut self, path: &Path) {
        // A pipe such as /dev/fd/63 has no real path.
        let real_path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        self.add_within(path, &real_path, None);
    }

    /// As [`Self::add`], for a path whose links are resolved already. No link may lead out of `boundary`.
    pub fn add_within(&mut self, path: &Path, real_path: &Path, boundary: Option<&Path>) {
        self.boundary = boundary.map(Into::into);
        match fs::metadata(real_path) {
            Ok(metadata) if metadata.is_dir() => self.folder(path, real_path, ""),
            Ok(metadata) => self.file(FoundFile {
                path: path.into(),
                real_path: real_path.into(),
                metadata,
                folder: String::new(),
            }),
            Err(error) => self.errors.push((path.into(), error)),
        }
    }

    pub fn has_found(&self, real_path: &Path) -> bool {
        self.seen.contains_key(real_path)
    }

    /// The real path of each file and folder that was found.
    pub fn real_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.seen.keys()
    }

    fn is_first(&mut self, real_path: &Path, folder: &str) -> bool {
        let Some(first) = self.seen.get(real_path) else {
            return self.seen.insert(real_path.into(), folder.into()).is_none();
        };
        self.aliases.push([first.clone(), folder.into()]);
        false
    }

    fn file(&mut self, found: FoundFile) {
        if self.is_first(&found.real_path, &found.folder) {
            self.files.push(found);
        }
    }

    fn folder(&mut self, folder: &Path, real_folder: &Path, relative: &str) {
        if !self.is_first(real_folder, relative) {
            return;
        }
        let mut entries =
            match fs::read_dir(real_folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
                Ok(entries) => entries,
                Err(error) => return self.errors.push((folder.into(), error)),
            };
        if entries.is_empty() {
            self.empty_folders.push((folder.into(), real_folder.into()));
        }
        // A mounted ConfigMap keeps its files in hidden folders, and links to each from the top.
        entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        let mut folders = Vec::new();
        for entry in entries {
            let path = folder.join(entry.file_name());
            let is_outside = |real: &Path| {
                self.boundary
                    .as_ref()
                    .is_some_and(|it| !is_within(real, it))
            };
            match resolve(&entry, real_folder) {
                // A link to a folder above is a loop, and would also lead out of the bundle.
                Ok((real_path, _)) if real_folder.starts_with(&real_path) => {}
                Ok((real_path, metadata)) if is_outside(&real_path) => {
                    let error = io::Error::other("it leads outside the source");
                    let may_hold_manifests = metadata.is_dir() || is_manifest(&path);
                    self.errors
                        .extend(may_hold_manifests.then_some((path, error)));
                }
                Ok((real_path, metadata)) if metadata.is_dir() => folders.push((path, real_path)),
                Ok((real_path, metadata)) if !is_manifest(&path) => self
                    .others
                    .extend(metadata.is_file().then_some((path, real_path))),
                Ok((real_path, metadata)) if metadata.is_file() => self.file(FoundFile {
                    path,
                    real_path,
                    metadata,
                    folder: relative.into(),
                }),
                Ok(_) => self
                    .errors
                    .push((path, io::Error::other("not a regular file"))),
                Err(error) if is_manifest(&path) || may_be_folder(&path, &error) => {
                    self.errors.push((path, error))
                }
                Err(_) => {}
            }
        }
        for (path, real_path) in folders {
            let name = path.file_name().unwrap_or_default().display();
            self.folder(&path, &real_path, &format!("{relative}{name}/"));
        }
    }
}

fn resolve(entry: &fs::DirEntry, real_folder: &Path) -> io::Result<(PathBuf, fs::Metadata)> {
    let mut real_path = real_folder.join(entry.file_name());
    if entry.file_type()?.is_symlink() {
        real_path = fs::canonicalize(real_path)?;
    }
    let metadata = fs::metadata(&real_path)?;
    Ok((real_path, metadata))
}

/// Whether the path is under `top` and outside `.git`, which may hold credentials.
pub fn is_within(real_path: &Path, top: &Path) -> bool {
    let below = real_path.strip_prefix(top);
    below.is_ok_and(|below| !below.iter().any(|part| part.eq_ignore_ascii_case(".git")))
}

/// Includes a file named `Kustomization`, so that the loader can refuse it with advice.
pub fn is_manifest(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["yaml", "yml", "json"]
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
        || path.ends_with("Kustomization")
}

/// Whether an entry that cannot be followed may be a folder of manifests. A loop of links is not.
pub fn may_be_folder(path: &Path, error: &io::Error) -> bool {
    match error.kind() {
        io::ErrorKind::NotFound => path.extension().is_none_or(|extension| extension == "d"),
        kind => kind == io::ErrorKind::PermissionDenied || !path.is_symlink(),
    }
}
