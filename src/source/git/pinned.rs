//! Checks out a pinned commit, if it is in the history of the ref that is followed.

use std::{path::Path, sync::Arc};

use parking_lot::Mutex;

use super::{
    error::GitError,
    repository::{Checkout, Repository, Wanted},
};
use crate::program::Scratch;

/// Most pins are among the last commits, so the whole history is fetched last.
const DEPTHS: [&str; 3] = ["--depth=32", "--depth=1024", "--unshallow"];

/// The last pinned commit that was refused, and the ref's commit at that time. The history is not fetched again until
/// either changes.
#[derive(Clone, Default)]
pub struct LastRefusal(Arc<Mutex<Option<(String, String)>>>);

impl Repository {
    /// `None`, without a request, if the caller holds that commit. This blocks.
    pub fn pull_pinned(
        &self,
        commit: &str,
        held: Option<&Checkout>,
        last_refusal: &LastRefusal,
    ) -> Result<Option<Checkout>, GitError> {
        if held.is_some_and(|held| held.commit == commit) {
            return Ok(None);
        }
        self.check_files()?;
        let wanted = self.resolve()?;
        let refusal = || {
            let reference = self.reference.as_deref().unwrap_or("the default branch");
            GitError::NotOnRef(commit.into(), reference.into())
        };
        let asked = Some((commit.to_owned(), wanted.commit().to_owned()));
        if *last_refusal.0.lock() == asked {
            return Err(refusal());
        }
        let folder = Arc::new(Scratch::new()?);
        let earlier = held.map(|held| held.folder.path());
        self.init(folder.path(), &wanted, earlier)?;
        if !self.fetch_until(folder.path(), &wanted, commit)? {
            *last_refusal.0.lock() = asked;
            return Err(refusal());
        }
        self.switch_to(folder.path(), commit)?;
        self.add_submodules(folder.path(), earlier, 0)?;
        let commit = commit.into();
        Ok(Some(Checkout { commit, folder }))
    }

    /// Fetches ever more of the ref's history, and returns whether it has the commit. The server is never asked for
    /// the commit itself, since it would also give one of another branch, or of a fork's pull request.
    fn fetch_until(&self, folder: &Path, wanted: &Wanted, commit: &str) -> Result<bool, GitError> {
        if commit.starts_with(wanted.commit()) && self.fetch(folder, wanted)? == commit {
            return Ok(true);
        }
        let Wanted::Ref { name, .. } = wanted else {
            return Ok(false);
        };
        for depth in DEPTHS {
            let has_all = self.fetch_ref(folder, name, depth)?;
            if self.leads_to(folder, commit)? {
                return Ok(true);
            } else if has_all || !folder.join(".git/shallow").exists() {
                break;
            }
        }
        Ok(false)
    }

    /// Whether the commit is an ancestor of `FETCH_HEAD`. The id of an annotated tag does not count as a commit.
    fn leads_to(&self, folder: &Path, commit: &str) -> Result<bool, GitError> {
        match self.commit_of(folder, commit) {
            Ok(found) if found == commit => {}
            Ok(_) | Err(GitError::NoRef(_)) => return Ok(false),
            Err(error) => return Err(error),
        }
        let tip = self.commit_of(folder, "FETCH_HEAD")?;
        match self.local(folder, &["merge-base", "--is-ancestor", commit, &tip]) {
            Err(GitError::Failed(_)) => Ok(false),
            answer => answer.map(|_| true),
        }
    }
}
