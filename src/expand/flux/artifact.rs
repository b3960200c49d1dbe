//! A source's files as Flux packs them: without links, and without what is ignored.

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
};

use super::ignore::{self, Rule};
use crate::{
    bundle::{File, Problems},
    source::{PathError, Root, git::submodule_paths, normalize},
};

const DEPTH: usize = 64;

/// What a source's `spec` leaves out.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub ignore: String,
    /// With any, only these folders.
    pub sparse_checkout: Vec<PathBuf>,
    pub lacks_submodules: bool,
    /// A generated artifact has only the default rules.
    pub skips_ignore_files: bool,
}

pub struct Artifact {
    top: Root,
    filter: Filter,
    rules: Vec<Rule>,
    absent_submodules: Vec<PathBuf>,
}

pub struct Folder<'a> {
    artifact: &'a Artifact,
    /// From the top.
    pub path: PathBuf,
    rules: Vec<Rule>,
}

pub enum Entry<'a> {
    /// From the top.
    File(PathBuf),
    Folder(Folder<'a>),
}

/// Flux reads every path from the top of the source, and stops `..` there.
pub fn from_top(path: &str) -> PathBuf {
    normalize(Path::new(path.trim_start_matches('/')))
}

impl Artifact {
    pub fn new(top: Root, filter: &Filter) -> Result<Self, Problems> {
        let mut artifact = Self {
            top,
            rules: Rule::parse_all(&filter.ignore, Path::new("")),
            filter: filter.clone(),
            absent_submodules: Vec::new(),
        };
        if filter.lacks_submodules {
            let text = artifact.text_of(Path::new(".gitmodules"))?;
            artifact.absent_submodules = submodule_paths(&text).map(from_top).collect();
        }
        Ok(artifact)
    }

    pub fn problem(&self, error: impl Display) -> Problems {
        Problems::one(self.top.name(), error)
    }

    pub fn root_at(&self, path: &Path) -> Result<Root, Problems> {
        self.top
            .at(&path.to_string_lossy())
            .map_err(|it| self.problem(it))
    }

    /// The real path, even if an ignore rule matches it. `None` if nothing is there.
    pub fn locate(&self, path: &Path) -> Result<Option<PathBuf>, Problems> {
        match self.top.locate(&self.top.start, path) {
            Err(PathError::Missing(_)) => Ok(None),
            found => found.map(Some).map_err(|it| self.problem(it)),
        }
    }

    pub fn read(&self, path: &Path) -> Result<File, Problems> {
        self.top
            .read(&self.top.start, path)
            .map_err(|it| self.problem(it))
    }

    /// It is empty if the file is absent.
    fn text_of(&self, path: &Path) -> Result<String, Problems> {
        Ok(match self.locate(path)? {
            Some(_) => String::from_utf8_lossy(&self.read(path)?.bytes).into(),
            None => String::new(),
        })
    }

    pub fn folder(&self, path: &Path) -> Result<Folder<'_>, Problems> {
        let above = Folder {
            artifact: self,
            path: PathBuf::new(),
            rules: Vec::new(),
        };
        let top = above.enter(Path::new(""))?;
        path.iter()
            .try_fold(top, |folder, name| folder.enter(name.as_ref()))
    }

    /// The file at this path, or all that are under it.
    pub fn files_at(&self, path: &Path) -> Result<Vec<PathBuf>, Problems> {
        let mut files = Vec::new();
        match self.locate(path)? {
            Some(real) if real.is_dir() => self.folder(path)?.add_files(&mut files)?,
            Some(_)
                if self
                    .folder(path.parent().unwrap_or(path))?
                    .keeps(path, false) =>
            {
                files.push(path.into())
            }
            _ => {}
        }
        Ok(files)
    }
}

impl<'a> Folder<'a> {
    fn enter(&self, name: &Path) -> Result<Self, Problems> {
        let (artifact, mut rules) = (self.artifact, self.rules.clone());
        let path = normalize(&self.path.join(name));
        if path.iter().count() > DEPTH {
            return Err(artifact.problem("its folders are nested too deeply; flatten them"));
        } else if !artifact.filter.skips_ignore_files {
            rules.extend(Rule::parse_all(
                &artifact.text_of(&path.join(ignore::FILE_NAME))?,
                &path,
            ));
        }
        Ok(Self {
            artifact,
            path,
            rules,
        })
    }

    fn keeps(&self, path: &Path, is_folder: bool) -> bool {
        let Artifact {
            filter,
            rules,
            absent_submodules,
            ..
        } = self.artifact;
        let is_checked_out = |it: &PathBuf| path.starts_with(it) || it.starts_with(path);
        (filter.sparse_checkout.is_empty() || filter.sparse_checkout.iter().any(is_checked_out))
            && !absent_submodules.iter().any(|it| path.starts_with(it))
            && !ignore::is_ignored(&self.rules, rules, path, is_folder)
    }

    /// Whether a rule ignores the folder. A later `!` rule may still keep files in it.
    pub fn is_ignored(&self) -> bool {
        !self.keeps(&self.path, true)
    }

    pub fn has_file(&self, name: &str) -> Result<bool, Problems> {
        let path = self.path.join(name);
        Ok(self.artifact.locate(&path)?.is_some_and(|it| it.is_file()) && self.keeps(&path, false))
    }

    /// The files that are kept, and all folders, by name.
    pub fn entries(&self) -> Result<Vec<Entry<'a>>, Problems> {
        let root = self.artifact.root_at(&self.path)?;
        let mut entries = Vec::new();
        for name in root
            .list(&root.start)
            .map_err(|it| self.artifact.problem(it))?
        {
            let (real, path) = (root.start.join(&name), self.path.join(&name));
            // Flux drops links. Those into `..data` are kept, since every file of a mounted ConfigMap is one.
            if fs::read_link(&real).is_ok_and(|target| !target.starts_with("..data")) {
                continue;
            } else if real.is_dir() {
                entries.push(Entry::Folder(self.enter(&name)?));
            } else if self.keeps(&path, false) {
                entries.push(Entry::File(path));
            }
        }
        Ok(entries)
    }

    fn add_files(&self, files: &mut Vec<PathBuf>) -> Result<(), Problems> {
        for entry in self.entries()? {
            match entry {
                Entry::File(path) => files.push(path),
                Entry::Folder(folder) => folder.add_files(files)?,
            }
        }
        Ok(())
    }
}
