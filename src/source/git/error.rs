//! Why a commit cannot be fetched, and what to do about it.

use super::GitUrl;
use crate::program::{NoScratch, ProgramError};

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
    #[error(
        "the pinned commit {0:.7} is not on {1}; merge it, or roll out a commit that is, and for a tag give TAG^{{commit}} to git rev-parse"
    )]
    NotOnRef(String, String),
    #[error("it has no default branch; push one, or give ?ref=")]
    NoDefaultBranch,
    #[error("{0} is both a branch and a tag; write ?ref=refs/heads/{0} or ?ref=refs/tags/{0}")]
    Ambiguous(String),
    #[error("the submodule {0} cannot be fetched: {1}")]
    Submodule(String, Box<SubmoduleError>),
}

/// No variant quotes `.gitmodules`, which may hold a login.
#[derive(Debug, thiserror::Error)]
pub enum SubmoduleError {
    #[error(".gitmodules has no url for it; add one, or remove the submodule")]
    NoUrl,
    #[error("its url is not one for https or ssh; correct .gitmodules, or use --source-map")]
    BadUrl,
    #[error("its url names this machine's files, which are outside the source; use --source-map")]
    Local,
    #[error("its folder is a link, or lies too deep in other submodules; move it")]
    Place,
    #[error("{0} has no commit {1:.7}; push that commit")]
    NoCommit(GitUrl, String),
    #[error("{0}: {1}")]
    Git(GitUrl, GitError),
}

impl GitError {
    /// Whether a retry may succeed, because the fault may lie with the network, the server or this machine.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Program(_) | Self::Failed(_) | Self::Scratch(_) => true,
            Self::Submodule(_, error) => {
                matches!(&**error, SubmoduleError::Git(_, error) if error.may_pass())
            }
            _ => false,
        }
    }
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
    } else if says(&["ssh: not found", "ssh: command not found"]) {
        "install ssh, or use the image that has it"
    } else if says(&["Protocol \"http\"", "transport 'http'"]) {
        "use https, or give --plain-http"
    } else if says(&["certificate"]) {
        "check the server's certificate, or give --git-ca"
    } else {
        "check the address"
    }
}
