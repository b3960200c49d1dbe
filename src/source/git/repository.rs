//! Asks a repository for a ref, and checks its commit out into a scratch folder.

use std::{collections::BTreeMap, ffi::OsStr, fs, path::Path, sync::Arc, time::Duration};

use super::{GitOptions, GitUrl, error::GitError};
use crate::{
    cluster::net::is_loopback,
    program::{ProgramError, Scratch},
    source::map::SourceMap,
};

const ALL_REFS: [&str; 2] = [
    "+refs/heads/*:refs/remotes/heads/*",
    "+refs/tags/*:refs/remotes/tags/*",
];

#[derive(Clone)]
pub struct Repository {
    pub url: GitUrl,
    /// `None` for the default branch.
    pub reference: Option<String>,
    pub options: GitOptions,
    /// Applied to the addresses of submodules.
    pub map: SourceMap,
    /// If `url` is a work tree, what it was cloned from. A submodule's relative address starts there.
    pub origin: Option<GitUrl>,
    pub plain_http: bool,
    /// For each run of git.
    pub timeout: Duration,
}

/// A checkout is never modified, so a load can read it while the next commit is fetched.
pub struct Checkout {
    pub commit: String,
    pub folder: Arc<Scratch>,
}

/// What to fetch.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Wanted {
    /// A ref, and the commit that it has now.
    Ref { name: String, commit: String },
    /// A commit, in full or abbreviated.
    Commit(String),
}

impl Wanted {
    pub(super) fn commit(&self) -> &str {
        let (Self::Ref { commit, .. } | Self::Commit(commit)) = self;
        commit
    }
}

impl Repository {
    pub fn name(&self) -> String {
        self.url.to_string()
    }

    /// Whether the files that the flags name can be read.
    pub fn check_files(&self) -> Result<(), GitError> {
        for (flag, path) in self.options.files() {
            fs::File::open(path).map_err(|error| GitError::BadFile(flag, error))?;
        }
        Ok(())
    }

    /// `None` if the ref still names the commit that the caller holds. This blocks.
    pub fn pull(&self, held: Option<&Checkout>) -> Result<Option<Checkout>, GitError> {
        self.check_files()?;
        let wanted = self.resolve()?;
        if held.is_some_and(|held| held.commit.starts_with(wanted.commit())) {
            return Ok(None);
        }
        let folder = Arc::new(Scratch::new()?);
        let earlier = held.map(|held| held.folder.path());
        let commit = self.check_out(folder.path(), &wanted, earlier)?;
        self.add_submodules(folder.path(), earlier, 0)?;
        let is_new = held.is_none_or(|held| held.commit != commit);
        Ok(is_new.then_some(Checkout { commit, folder }))
    }

    /// `None` if the server does not say. This blocks.
    pub fn default_branch(&self) -> Result<Option<String>, GitError> {
        self.check_files()?;
        let listed = self.remote(Path::new("/"), &["ls-remote", "--symref"], &["HEAD"])?;
        let mut lines = listed.lines();
        let name = lines.find_map(|it| it.strip_prefix("ref: refs/heads/")?.strip_suffix("\tHEAD"));
        Ok(name.map(Into::into))
    }

    pub(super) fn resolve(&self) -> Result<Wanted, GitError> {
        let reference = self.reference.as_deref();
        if let Some(commit) = reference.filter(|it| is_commit(it)) {
            return Ok(Wanted::Commit(commit.to_ascii_lowercase()));
        }
        let names = candidates(reference).into_iter();
        let patterns = Vec::from_iter(names.flat_map(|it| [format!("{it}^{{}}"), it]));
        let listed = self.remote(Path::new("/"), &["ls-remote"], &patterns)?;
        choose(reference, &listed)
    }

    /// Fills an empty folder, and returns the commit. `earlier` may be a checkout of the same repository.
    pub(super) fn check_out(
        &self,
        folder: &Path,
        wanted: &Wanted,
        earlier: Option<&Path>,
    ) -> Result<String, GitError> {
        let held = self.init(folder, wanted, earlier)?;
        let commit = match held.filter(|it| it == wanted.commit()) {
            Some(commit) => commit,
            None => self.fetch(folder, wanted)?,
        };
        self.switch_to(folder, &commit)?;
        Ok(commit)
    }

    /// Makes a repository in an empty folder, and returns the commit that it has taken from `earlier`.
    pub(super) fn init(
        &self,
        folder: &Path,
        wanted: &Wanted,
        earlier: Option<&Path>,
    ) -> Result<Option<String>, GitError> {
        let format = match wanted.commit().len() {
            64 => "--object-format=sha256",
            _ => "--object-format=sha1",
        };
        self.local(folder, &["init", "--quiet", "--template=", format])?;
        // With the objects of the last commit, the server sends only what has changed.
        let earlier = earlier.map(|it| it.join(".git")).filter(|it| it.is_dir());
        Ok(earlier.and_then(|earlier| {
            let earlier = earlier.to_str()?;
            let copy = ["fetch", "--quiet", "--depth=1", earlier, "HEAD:refs/held"];
            self.local(folder, &copy).ok()?;
            self.commit_of(folder, "refs/held").ok()
        }))
    }

    pub(super) fn switch_to(&self, folder: &Path, commit: &str) -> Result<(), GitError> {
        let check_out = ["checkout", "--quiet", "--force", "--detach", commit];
        self.local(folder, &check_out).map(drop)
    }

    fn fetch_refs(
        &self,
        folder: &Path,
        depth: Option<&str>,
        refs: &[&str],
    ) -> Result<String, GitError> {
        let mut command = vec!["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"];
        command.extend(depth);
        self.remote(folder, &command, refs)
    }

    /// Returns whether the whole history was fetched, because the server (dumb HTTP) has no shallow fetch.
    pub(super) fn fetch_ref(
        &self,
        folder: &Path,
        name: &str,
        depth: &str,
    ) -> Result<bool, GitError> {
        match self.fetch_refs(folder, Some(depth), &[name]) {
            Err(GitError::Failed(why)) if why.contains("shallow") => {
                self.fetch_refs(folder, None, &[name]).map(|_| true)
            }
            fetched => fetched.map(|_| false),
        }
    }

    /// Returns the commit. A ref may have moved since it was resolved.
    pub(super) fn fetch(&self, folder: &Path, wanted: &Wanted) -> Result<String, GitError> {
        let fetch = |depth: Option<&str>, refs: &[&str]| self.fetch_refs(folder, depth, refs);
        let last = "--depth=1";
        let whole = folder
            .join(".git/shallow")
            .exists()
            .then_some("--unshallow");
        match wanted {
            Wanted::Ref { name, .. } => {
                self.fetch_ref(folder, name, last)?;
                self.commit_of(folder, "FETCH_HEAD")
            }
            Wanted::Commit(commit) => {
                // A server may refuse a fetch by commit id, and none accepts an abbreviated id. Then fetch all refs.
                match fetch(Some(last), &[commit]) {
                    Err(GitError::Failed(_)) => fetch(whole, &ALL_REFS)?,
                    fetched => fetched?,
                };
                self.commit_of(folder, commit)
            }
        }
    }

    pub(super) fn commit_of(&self, folder: &Path, revision: &str) -> Result<String, GitError> {
        let commit = format!("{revision}^{{commit}}");
        let name = || self.reference.clone().unwrap_or("HEAD".into());
        match self.local(folder, &["rev-parse", "--verify", "--quiet", &commit]) {
            Err(GitError::Failed(_)) => Err(GitError::NoRef(name())),
            commit => Ok(commit?.trim().into()),
        }
    }

    pub(super) fn local(&self, folder: &Path, args: &[&str]) -> Result<String, GitError> {
        let output = GitOptions::local(folder, self.timeout)?.args(args).run()?;
        Ok(String::from_utf8_lossy(&output).into())
    }

    /// `git COMMAND -- URL REFS`
    fn remote(
        &self,
        folder: &Path,
        command: &[&str],
        refs: &[impl AsRef<OsStr>],
    ) -> Result<String, GitError> {
        let plain = self.url.web().filter(|url| url.scheme() == "http");
        if plain.as_ref().is_some_and(|url| !is_loopback(url)) && !self.plain_http {
            return Err(GitError::PlainHttp);
        }
        let mut git = self.options.remote(&self.url, folder, self.timeout)?;
        if plain.is_none() && !self.plain_http {
            // A redirect would otherwise drop TLS.
            git.args(["-c", "protocol.http.allow=never"]);
        }
        git.args(command).args(["--", self.url.for_git()]);
        match git.args(refs).run() {
            Ok(output) => Ok(String::from_utf8_lossy(&output).into()),
            Err(ProgramError::Failed(name, errors)) => {
                Err(ProgramError::Failed(name, self.options.mask(&self.url, &errors)).into())
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// Whether this is a commit's full name.
pub fn is_commit(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && is_hex(text)
}

fn is_hex(text: &str) -> bool {
    text.chars().all(|it| it.is_ascii_hexdigit())
}

/// The refs that `?ref=` may mean.
fn candidates(reference: Option<&str>) -> Vec<String> {
    match reference.unwrap_or("HEAD") {
        full if full == "HEAD" || full.starts_with("refs/") => vec![full.into()],
        name => Vec::from(["refs/heads", "refs/tags", "refs"].map(|it| format!("{it}/{name}"))),
    }
}

/// Picks the ref from the output of `ls-remote`, which also lists longer names that end in the pattern.
fn choose(reference: Option<&str>, listed: &str) -> Result<Wanted, GitError> {
    let lines = listed.lines().filter_map(|line| line.split_once('\t'));
    let commits = BTreeMap::from_iter(lines.map(|(commit, name)| (name, commit)));
    let mut found = candidates(reference).into_iter().filter_map(|name| {
        // An annotated tag is listed a second time, with the commit that it names.
        let peeled = commits.get(&*format!("{name}^{{}}"));
        let commit = peeled.or(commits.get(&*name))?.to_string();
        Some(Wanted::Ref { name, commit })
    });
    match (found.next(), found.next(), reference) {
        (Some(only), None, _) => Ok(only),
        (_, _, None) => Err(GitError::NoDefaultBranch),
        (Some(_), _, Some(name)) => Err(GitError::Ambiguous(name.into())),
        (_, _, Some(name)) if name.len() >= 7 && is_hex(name) => {
            Ok(Wanted::Commit(name.to_ascii_lowercase()))
        }
        (_, _, Some(name)) => Err(GitError::NoRef(name.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ref_means_exactly_one_branch_tag_or_commit() {
        let listed = "1\tHEAD\n2\trefs/heads/main\n3\trefs/heads/x/refs/heads/gone\n4\trefs/tags/v1\n\
                      5\trefs/tags/v1^{}\n6\trefs/heads/both\n7\trefs/tags/both\n8\trefs/heads/cafe123\n";
        for (reference, expected) in [
            (None, "HEAD 1"),
            (Some("main"), "refs/heads/main 2"),
            (Some("v1"), "refs/tags/v1 5"),
            (Some("refs/tags/both"), "refs/tags/both 7"),
            (Some("heads/both"), "refs/heads/both 6"),
            (Some("cafe123"), "refs/heads/cafe123 8"),
            (Some("ABCDEF0"), "abcdef0"),
            (Some("both"), "both is both a branch and a tag"),
            (Some("gone"), "it has no branch, tag or commit gone"),
        ] {
            let chosen = match choose(reference, listed) {
                Ok(Wanted::Ref { name, commit }) => format!("{name} {commit}"),
                Ok(Wanted::Commit(commit)) => commit,
                Err(error) => error.to_string(),
            };
            assert_eq!(chosen.split(';').next(), Some(expected), "{reference:?}");
        }
    }
}
