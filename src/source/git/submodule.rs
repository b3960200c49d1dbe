//! Submodules. Each is fetched as a source is, with the same checks, credentials and `--source-map`.
//!
//! `git submodule update` succeeds although it has skipped one that `.gitmodules` lacks, so the index decides.

use std::{fs, path::Path};

use super::{
    GitUrl, Repository,
    error::{GitError, SubmoduleError},
    repository::Wanted,
};

/// How deeply submodules may nest. They cannot form a circle, so no real repository reaches this.
const DEPTH: usize = 10;

pub const NOT_CHECKED_OUT: &str = "is a submodule without its files, so its objects would be pruned; run git submodule update --init --recursive, or give the repository's address";

impl Repository {
    /// `folder` is a checkout of this repository, and `earlier` may be one of another commit.
    pub(super) fn add_submodules(
        &self,
        folder: &Path,
        earlier: Option<&Path>,
        depth: usize,
    ) -> Result<(), GitError> {
        let index = self.local(folder, &["ls-files", "--stage", "-z"])?;
        let links = Vec::from_iter(links_in(&index));
        let settings = match !links.is_empty() && folder.join(".gitmodules").is_file() {
            true => self.local(folder, &["config", "--file=.gitmodules", "--list", "-z"])?,
            false => String::new(),
        };
        for (path, commit) in links {
            let add = || {
                let module = self.submodule_at(url_of(path, &settings), commit)?;
                let earlier = earlier.map(|it| it.join(path));
                let fill = |from: &Self| {
                    from.fill(&folder.join(path), commit, earlier.as_deref(), depth + 1)
                };
                match self.checked_out(path, &module).map(|it| fill(&it)) {
                    Some(Ok(())) => Ok(()),
                    _ => fill(&module),
                }
            };
            add().map_err(|error| GitError::Submodule(path.into(), error))?;
        }
        Ok(())
    }

    /// The submodule as the local work tree has checked it out. Fetching from there needs no server, but the commit
    /// may be missing.
    fn checked_out(&self, path: &str, module: &Self) -> Option<Self> {
        self.origin.as_ref()?;
        Some(Self {
            url: GitUrl::parse(&self.url.resolve(&format!("./{path}")))?,
            origin: Some(module.url.clone()),
            ..module.clone()
        })
    }

    fn submodule_at(&self, url: Option<&str>, commit: &str) -> Result<Self, Box<SubmoduleError>> {
        let parent = self.origin.as_ref().unwrap_or(&self.url);
        let written = parent.resolve(url.ok_or(SubmoduleError::NoUrl)?);
        let parsed = GitUrl::of_config(&written);
        let mapped = self
            .map
            .replace(parsed.as_ref().map_or(&written, GitUrl::for_git));
        let url = match (mapped, parsed) {
            (Some(mapped), _) => GitUrl::of_mirror(&mapped),
            (None, Some(url)) if url.is_local() && !self.url.is_local() => {
                return Err(SubmoduleError::Local.into());
            }
            (None, url) => url,
        };
        Ok(Self {
            url: url.ok_or(SubmoduleError::BadUrl)?.with_login_of(parent),
            origin: None,
            reference: Some(commit.into()),
            options: self.options.for_submodule(),
            ..self.clone()
        })
    }

    fn fill(
        &self,
        folder: &Path,
        commit: &str,
        earlier: Option<&Path>,
        depth: usize,
    ) -> Result<(), Box<SubmoduleError>> {
        let has_no_links = |path: &&Path| fs::canonicalize(path).is_ok_and(|real| real == *path);
        if depth > DEPTH || !has_no_links(&folder) {
            return Err(SubmoduleError::Place.into());
        }
        let earlier = earlier.filter(has_no_links);
        let filled = self.check_out(folder, &Wanted::Commit(commit.into()), earlier);
        let filled = filled.and_then(|_| self.add_submodules(folder, earlier, depth));
        filled.map_err(|error| match error {
            GitError::NoRef(commit) => SubmoduleError::NoCommit(self.url.clone(), commit).into(),
            error => SubmoduleError::Git(self.url.clone(), error).into(),
        })
    }
}

/// The path and the commit of each submodule, from `git ls-files --stage -z`.
fn links_in(index: &str) -> impl Iterator<Item = (&str, &str)> {
    index.split('\0').filter_map(|entry| {
        let (head, path) = entry.strip_prefix("160000 ")?.split_once('\t')?;
        Some((path, head.split(' ').next()?))
    })
}

/// From `git config --list -z`, in which the last value of a key counts.
fn url_of<'a>(path: &str, settings: &'a str) -> Option<&'a str> {
    let entries = || settings.rsplit('\0').filter_map(|it| it.split_once('\n'));
    let named = entries().filter(|(_, value)| value.trim_end_matches('/') == path);
    let mut sections = named.filter_map(|(key, _)| key.strip_suffix(".path"));
    let wanted = format!("{}.url", sections.find(|it| it.starts_with("submodule."))?);
    entries().find_map(|(key, url)| (key == wanted).then_some(url))
}

/// The folders that a `.gitmodules` names. A plain bundle needs no git, so this reads the form that git writes.
pub fn submodule_paths(gitmodules: &str) -> impl Iterator<Item = &str> {
    let entries = gitmodules.lines().filter_map(|line| line.split_once('='));
    let paths = entries.filter(|(key, _)| key.trim() == "path");
    paths.map(|(_, path)| path.trim().trim_matches('"'))
}

/// Whether a `.gitmodules` above this local folder names it.
pub fn is_submodule(folder: &Path) -> bool {
    folder.ancestors().skip(1).any(|above| {
        let file = Some(above.join(".gitmodules")).filter(|it| it.is_file());
        let text = file.and_then(|it| fs::read_to_string(it).ok());
        submodule_paths(&text.unwrap_or_default()).any(|path| above.join(path) == folder)
    })
}
