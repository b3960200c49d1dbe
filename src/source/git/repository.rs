//! Asks a repository for a ref, and checks its commit out into a scratch folder.

use std::{collections::BTreeMap, fs, path::Path, sync::Arc, time::Duration};

use super::{GitOptions, GitUrl};
use crate::{
    cluster::net::is_loopback,
    program::{NoScratch, Program, ProgramError, Scratch},
    source::map::{SourceMap, without_git_prefix},
};

#[derive(Clone)]
pub struct Repository {
    pub url: GitUrl,
    /// `None` for the default branch.
    pub reference: Option<String>,
    pub options: GitOptions,
    /// For submodules.
    pub map: SourceMap,
    pub plain_http: bool,
    /// For each run of git.
    pub timeout: Duration,
}

/// Nothing changes it, so a load can read it while the next commit is fetched.
pub struct Checkout {
    pub commit: String,
    pub folder: Arc<Scratch>,
}

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error(transparent)]
    Program(ProgramError),
    #[error("git failed: {0}; {advice}", advice = advice(.0))]
    Failed(String),
    #[error(transparent)]
    Scratch(#[from] NoScratch),
    #[error("{0} cannot be read: {1}")]
    BadFile(&'static str, std::io::Error),
    #[error("it has no TLS; use https, or give --plain-http")]
    PlainHttp,
    #[error("it has no branch, tag or commit {0}; check ?ref=")]
    NoRef(String),
    #[error("it has no default branch; push one, or give ?ref=")]
    NoDefaultBranch,
    #[error("{0} is both a branch and a tag; write ?ref=refs/heads/{0} or ?ref=refs/tags/{0}")]
    Ambiguous(String),
    #[error("a submodule cannot be fetched: {0}")]
    Submodule(Box<GitError>),
}

impl From<ProgramError> for GitError {
    fn from(error: ProgramError) -> Self {
        match error {
            ProgramError::Failed(_, errors) => {
                let lines = errors.lines().map(|it| it.trim_matches(['@', ' ']));
                let lines = Vec::from_iter(lines.filter(|it| !it.is_empty()).take(20));
                Self::Failed(lines.join(" ").trim_end_matches('.').into())
            }
            other => Self::Program(other),
        }
    }
}

fn advice(errors: &str) -> &'static str {
    let says = |words: &[&str]| words.iter().any(|it| errors.contains(it));
    if says(&["Host key verification failed"]) {
        "check the host key, and give the right one with --git-known-hosts"
    } else if says(&[
        "Authentication failed",
        "could not read Username",
        "Permission denied",
    ]) {
        "check git's credentials, or give --git-credentials or --git-ssh-key"
    } else if says(&["certificate"]) {
        "check the server's certificate, or give --git-ca"
    } else {
        "check the address"
    }
}

/// What to fetch.
#[derive(Debug, PartialEq, Eq)]
enum Wanted {
    /// A ref, and the commit that it has now.
    Ref { name: String, commit: String },
    /// A commit, in full or abbreviated.
    Commit(String),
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
        let is_plain = |url: url::Url| url.scheme() == "http" && !is_loopback(&url);
        if self.url.web().is_some_and(is_plain) && !self.plain_http {
            return Err(GitError::PlainHttp);
        }
        let wanted = self.resolve()?;
        let (Wanted::Ref { commit, .. } | Wanted::Commit(commit)) = &wanted;
        if held.is_some_and(|held| held.commit.starts_with(commit)) {
            return Ok(None);
        }
        let folder = Arc::new(Scratch::new()?);
        let path = folder.path();
        let format = if commit.len() == 64 { "sha256" } else { "sha1" };
        let format = format!("--object-format={format}");
        self.local(path, &["init", "--quiet", "--template=", &format])?;
        self.local(path, &["remote", "add", "origin", self.url.for_git()])?;
        if let Some(held) = held {
            // With the objects of the last commit, the server sends only what has changed.
            let last = held.folder.path().to_string_lossy();
            let _ = self.local(
                path,
                &["fetch", "--quiet", "--depth=1", &last, "HEAD:refs/held"],
            );
        }
        let commit = self.fetch(path, &wanted)?;
        self.local(
            path,
            &["checkout", "--quiet", "--force", "--detach", &commit],
        )?;
        self.fetch_submodules(path)
            .map_err(|error| GitError::Submodule(error.into()))?;
        Ok(Some(Checkout { commit, folder }))
    }

    fn resolve(&self) -> Result<Wanted, GitError> {
        let reference = self.reference.as_deref();
        if let Some(commit) = reference.filter(|it| is_commit(it)) {
            return Ok(Wanted::Commit(commit.to_ascii_lowercase()));
        }
        let names = candidates(reference);
        let patterns = names
            .iter()
            .flat_map(|it| [it.clone(), format!("{it}^{{}}")]);
        let mut git = self.remote(Path::new("/"), self.url.is_ssh())?;
        git.args(["ls-remote", "--", self.url.for_git()])
            .args(patterns);
        choose(reference, &String::from_utf8_lossy(&git.run()?))
    }

    /// Returns the commit. A ref may have moved since it was resolved.
    fn fetch(&self, folder: &Path, wanted: &Wanted) -> Result<String, GitError> {
        let fetch = |args: &[&str]| {
            let mut git = self.remote(folder, self.url.is_ssh())?;
            git.args(["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"]);
            git.args(args).run().map(drop)
        };
        let revision = match wanted {
            Wanted::Ref { name, .. } => {
                match fetch(&["--depth=1", "origin", name]) {
                    Err(ProgramError::Failed(_, why)) if why.contains("shallow") => {
                        fetch(&["origin", name])?
                    }
                    fetched => fetched?,
                }
                "FETCH_HEAD"
            }
            Wanted::Commit(commit) => {
                // A server need not give a commit by its name, and none knows an abbreviation.
                match fetch(&["--depth=1", "origin", commit]) {
                    Err(ProgramError::Failed(..)) => fetch(&[
                        "origin",
                        "+refs/heads/*:refs/remotes/origin/*",
                        "+refs/tags/*:refs/remotes/tags/*",
                    ])?,
                    fetched => fetched?,
                }
                commit
            }
        };
        let commit = format!("{revision}^{{commit}}");
        let commit = self.local(folder, &["rev-parse", "--verify", "--quiet", &commit]);
        let missing = |_| GitError::NoRef(self.reference.clone().unwrap_or("HEAD".into()));
        Ok(commit.map_err(missing)?.trim().into())
    }

    /// One that `.gitmodules` lacks or switches off would be an empty folder, so the index decides.
    fn fetch_submodules(&self, folder: &Path) -> Result<(), GitError> {
        let index = self.local(folder, &["ls-files", "--stage"])?;
        if !index.lines().any(|entry| entry.starts_with("160000 ")) {
            return Ok(());
        }
        let mut git = self.remote(folder, true)?;
        if self.url.is_local() {
            git.args(["-c", "protocol.file.allow=always"]);
        }
        for mapping in &self.map.0 {
            let to = without_git_prefix(&mapping.to);
            let to = GitUrl::parse(to).map_or(to.into(), |it| it.for_git().to_owned());
            let to = match mapping.to.ends_with('/') || mapping.from.ends_with('/') {
                true => format!("{}/", to.trim_end_matches('/')),
                false => to.trim_end_matches('/').into(),
            };
            git.args(["-c", &format!("url.{to}.insteadOf={}", mapping.from)]);
        }
        git.args(["-c", "submodule.active=.", "submodule", "--quiet", "update"]);
        git.args(["--init", "--recursive", "--checkout"]).run()?;
        Ok(())
    }

    fn local(&self, folder: &Path, args: &[&str]) -> Result<String, ProgramError> {
        let output = GitOptions::local(folder, self.timeout)?.args(args).run()?;
        Ok(String::from_utf8_lossy(&output).into())
    }

    fn remote(&self, folder: &Path, may_use_ssh: bool) -> Result<Program, ProgramError> {
        self.options
            .remote(&self.url, may_use_ssh, folder, self.timeout)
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
        name => vec![format!("refs/heads/{name}"), format!("refs/tags/{name}")],
    }
}

/// From the output of `ls-remote`, whose patterns also match the ends of longer names.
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
