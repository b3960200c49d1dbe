//! A Git repository of a test's own. `git_server` serves it over HTTPS and SSH.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub use super::git_server::{GitServer, GitSshServer};
use super::{process, run, temp_dir};

/// A work tree on the branch `main`. Servers read its `.git`, so a commit is published as soon as it is made.
pub struct GitRepository(TempDir);

impl GitRepository {
    pub fn new() -> Self {
        let repository = Self(temp_dir());
        repository.git(&["init", "--quiet", "--template=", "--initial-branch=main"]);
        repository
    }

    /// One commit that holds these files.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let repository = Self::new();
        for (path, content) in files {
            repository.write(path, content);
        }
        repository.commit();
        repository
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// `git+file://…`
    pub fn url(&self) -> String {
        format!("git+file://{}", self.path().display())
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.place_for(path), content).unwrap();
        self
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) -> &Self {
        std::os::unix::fs::symlink(target, self.place_for(path)).unwrap();
        self
    }

    pub fn remove(&self, path: &str) -> &Self {
        let path = self.path().join(path);
        let removed = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        removed.unwrap();
        self
    }

    /// Commits the whole work tree, even if nothing changed, and returns the commit's full name.
    pub fn commit(&self) -> String {
        self.commit_with(&[])
    }

    /// The same in place of the last commit.
    pub fn force_push(&self) -> String {
        self.commit_with(&["--amend"])
    }

    pub fn head(&self) -> String {
        self.git(&["rev-parse", "HEAD"])
    }

    /// An annotated tag of the last commit.
    pub fn tag(&self, name: &str) -> &Self {
        self.git(&["tag", "--force", "--message=release", name]);
        self
    }

    /// Stages the last commit of `other` as a submodule, which clients will fetch from `url`.
    pub fn submodule(&self, path: &str, other: &Self, url: &str) -> &Self {
        let url = url.trim_start_matches("git+");
        for (key, value) in [("path", path), ("url", url)] {
            let key = format!("submodule.{path}.{key}");
            self.git(&["config", "--file=.gitmodules", &key, value]);
        }
        fs::create_dir_all(self.path().join(path)).unwrap();
        let entry = format!("160000,{},{path}", other.head());
        self.git(&["update-index", "--add", "--cacheinfo", &entry]);
        self
    }

    /// Runs git in the work tree, and returns its trimmed output.
    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        let ran = run(git().current_dir(self.path()).args(args)).exits(0);
        ran.stdout.trim().to_owned()
    }

    fn commit_with(&self, flags: &[&str]) -> String {
        self.git(&["add", "--all"]);
        let message = format!("--message=change {}", fastrand::u64(..));
        self.git(&[&["commit", "--quiet", "--allow-empty", &message], flags].concat());
        self.head()
    }

    fn place_for(&self, path: &str) -> PathBuf {
        let path = self.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}

/// A git without the user's settings.
pub(super) fn git() -> Command {
    let mut git = process::isolated("git");
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        git.env_remove(name);
    }
    git.env("GIT_CONFIG_NOSYSTEM", "1");
    git.args(["-c", "user.name=Test", "-c", "user.email=test@example.test"]);
    git.args(["-c", "maintenance.auto=false", "-c", "core.fsync=none"]);
    git
}
