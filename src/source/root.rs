//! A source's files on disk, for a renderer. Every path passes through here, so none leaves the source.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use super::files::{snapshot::Reached, walk::is_within};
use crate::{
    bundle::{self, File, Form, Problems, limits},
    program::Scratch,
};

#[derive(Clone)]
pub struct Root {
    /// The folder that `-f` names. Like every path here it is absolute, and has no links.
    pub start: PathBuf,
    /// The top folder of the source. It is `None` for a local folder outside any Git work tree. A kustomization may
    /// then name folders anywhere, but only files inside its own folder, as under kustomize.
    pub top: Option<PathBuf>,
    /// For a source that is not local: what messages call it, and its files.
    fetched: Option<(Arc<str>, Arc<Scratch>)>,
    pub(super) reached: Reached,
}

#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error("{0} does not exist; check the path")]
    Missing(String),
    #[error("{0} leads outside the source; move what it names into the source")]
    Outside(String),
    #[error(
        "{0} is outside the folder that names it, and there is no Git work tree around them; give the source's root, as in -f ROOT//PATH"
    )]
    Restricted(String),
    #[error("{0} cannot be read: {1}")]
    Unreadable(String, io::Error),
    #[error("{0} {advice}", advice = bundle::LFS_POINTER)]
    LfsPointer(String),
    #[error("{0}: {limit}", limit = limits::Limit::Input)]
    TooLarge(String),
}

impl Root {
    /// `top` is what came before `//`. Without it, the source is the Git work tree around `start`.
    pub(super) fn local(start: &Path, top: Option<&Path>, reached: Reached) -> io::Result<Self> {
        let start = fs::canonicalize(start)?;
        let work_tree = || start.ancestors().find(|it| it.join(".git").exists());
        Ok(Self {
            top: match top {
                Some(top) => Some(fs::canonicalize(top)?),
                None => work_tree().map(Into::into),
            },
            start,
            fetched: None,
            reached,
        })
    }

    /// A root for a source that was fetched into `folder`.
    pub(super) fn fetched(name: &str, folder: Arc<Scratch>) -> Self {
        Self {
            start: folder.path().into(),
            top: Some(folder.path().into()),
            fetched: Some((name.into(), folder)),
            reached: Reached::default(),
        }
    }

    /// The same source, from another of its folders.
    pub fn at(&self, path: &str) -> Result<Self, PathError> {
        Ok(Self {
            start: self.locate(&self.start, path)?,
            ..self.clone()
        })
    }

    /// The same source, from its top. For a local folder outside any Git work tree, that folder is the top.
    pub fn whole(&self) -> Self {
        let folder = self.start.ancestors().find(|it| it.is_dir());
        let top = self
            .top
            .as_deref()
            .or(folder)
            .unwrap_or(&self.start)
            .to_owned();
        Self {
            start: top.clone(),
            top: Some(top),
            ..self.clone()
        }
    }

    /// The same folder, with a list of its own of the paths that are read through it.
    pub fn apart(&self) -> Self {
        Self {
            reached: self.reached.part(),
            ..self.clone()
        }
    }

    /// A root for a folder that `--source-map` maps to. The files read there are watched together with this source's.
    pub fn beside(&self, path: &Path) -> io::Result<Self> {
        Self::local(path, Some(path), self.reached.clone())
    }

    /// Where `path` leads from the folder `from`.
    pub fn locate(&self, from: &Path, path: impl AsRef<Path>) -> Result<PathBuf, PathError> {
        let written = normalize(&from.join(&path));
        let is_inside = |path: &Path| self.top.as_ref().is_none_or(|top| is_within(path, top));
        if !is_inside(&written) {
            return Err(PathError::Outside(path.as_ref().display().to_string()));
        }
        self.reached.note(&written);
        match fs::canonicalize(&written) {
            Ok(real) if is_inside(&real) => Ok(real),
            Ok(_) => Err(PathError::Outside(self.show(&written))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(PathError::Missing(self.show(&written)))
            }
            Err(error) => Err(PathError::Unreadable(self.show(&written), error)),
        }
    }

    /// The file that the folder `from` names as `path`.
    pub fn read(&self, from: &Path, path: impl AsRef<Path>) -> Result<File, PathError> {
        let real = self.locate(from, &path)?;
        let name = self.show(&normalize(&from.join(path)));
        if self.top.is_none() && !real.starts_with(from) {
            return Err(PathError::Restricted(name));
        }
        let unreadable = |error| PathError::Unreadable(name.clone(), error);
        let metadata = fs::metadata(&real).map_err(unreadable)?;
        if !metadata.is_file() {
            return Err(unreadable(io::Error::other("it is not a regular file")));
        } else if metadata.len() > limits::INPUT as u64 {
            return Err(PathError::TooLarge(name));
        }
        let file = File::new(&*name, fs::read(&real).map_err(unreadable)?);
        match file.is_lfs_pointer() {
            true => Err(PathError::LfsPointer(name)),
            false => Ok(file),
        }
    }

    /// The names in a folder that [`Self::locate`] has returned, sorted.
    pub fn list(&self, folder: &Path) -> Result<Vec<PathBuf>, PathError> {
        self.reached.note_folder(folder);
        let names = fs::read_dir(folder).and_then(|entries| {
            let names = entries.map(|entry| Ok(PathBuf::from(entry?.file_name())));
            names.collect::<io::Result<Vec<_>>>()
        });
        let mut names = names.map_err(|error| PathError::Unreadable(self.show(folder), error))?;
        // A mounted ConfigMap keeps its files in folders that start with two dots, and links to each.
        names.retain(|name| name != Path::new(".git") && !name.to_string_lossy().starts_with(".."));
        names.sort();
        Ok(names)
    }

    /// `None` for plain manifests.
    pub fn form(&self) -> Result<Option<Form>, Problems> {
        for name in Form::FILE_NAMES {
            if self.start.join(name).symlink_metadata().is_ok() {
                let file = self.read(&self.start, name);
                let file = file.map_err(|error| Problems::one(self.name(), error))?;
                if let Some(form) = Form::of(&file) {
                    return Ok(Some(form));
                }
            }
        }
        Ok(None)
    }

    /// The folder that it starts from, as messages show it.
    pub fn name(&self) -> String {
        self.show(&self.start)
    }

    /// The prefix of the names that messages give the files in `start`.
    pub(super) fn shown_folder(&self) -> String {
        match self.top.as_ref() == Some(&self.start) {
            true => self.shown_top(),
            false => self.name(),
        }
    }

    pub fn show(&self, path: &Path) -> String {
        let below = |top: &Path| path.strip_prefix(top).unwrap_or(path).display().to_string();
        match &self.fetched {
            Some((name, folder)) if path == folder.path() => name.to_string(),
            Some((name, folder)) => format!("{name}//{}", below(folder.path())),
            None => match std::env::current_dir() {
                Ok(current) if current == path => ".".into(),
                Ok(current) if current.parent().is_some() => below(&current),
                _ => path.display().to_string(),
            },
        }
    }

    /// The prefix that messages put before a path from the top of the source.
    pub fn shown_top(&self) -> String {
        match (&self.fetched, &self.top) {
            (Some((name, _)), _) => format!("{name}//"),
            (None, Some(top)) => format!("{}/", self.show(top)),
            (None, None) => "/".into(),
        }
    }

    /// The files that have been read, and some that were looked for.
    pub fn reached(&self) -> Vec<PathBuf> {
        self.reached.paths()
    }
}

/// Removes `.` and `..` without looking at the disk, as Go's `filepath.Join` does.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(normal.pop()),
            Component::CurDir => {}
            part => normal.push(part),
        }
    }
    normal
}

/// The way from a folder to a path. Both start from the same place, and have no `..`.
pub fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    let up = from.iter().skip(shared).map(|_| "..".as_ref());
    let path: PathBuf = up.chain(to.iter().skip(shared)).collect();
    if path.as_os_str().is_empty() {
        ".".into()
    } else {
        path
    }
}
