//! Recognises the addresses of the repository that `-f` is in, so that its files are not fetched a second time.

use std::{path::Path, sync::Arc, time::Duration};

use super::{
    address::{Address, Location},
    git::{GitOptions, host_and_path, short_ref},
    remote::{Remote, Server},
};

#[derive(Default)]
pub struct OwnRepository {
    /// As [`host_and_path`] gives them.
    urls: Vec<String>,
    /// The refs that `-f` is at. `None` is the default branch.
    references: Vec<Option<String>>,
}

impl OwnRepository {
    /// `top` is the top folder of a local source. This blocks.
    pub fn of(remotes: &[Arc<Remote>], top: Option<&Path>, timeout: Duration) -> Self {
        match (remotes, top) {
            ([remote], _) => match &remote.server {
                Server::Git(git) => Self {
                    urls: vec![host_and_path(git.url.for_git())],
                    references: vec![
                        git.reference.clone(),
                        remote.commit().or(git.reference.clone()),
                    ],
                },
                _ => Self::default(),
            },
            ([], Some(top)) if top.join(".git").exists() => Self::of_work_tree(top, timeout),
            _ => Self::default(),
        }
    }

    fn of_work_tree(top: &Path, timeout: Duration) -> Self {
        let git = |args: &[&str]| {
            let printed = GitOptions::local(top, timeout)
                .ok()?
                .args(args)
                .run()
                .ok()?;
            Some(String::from_utf8_lossy(&printed).trim().to_owned())
        };
        let branch = git(&["symbolic-ref", "--short", "HEAD"]);
        let default = git(&["symbolic-ref", "--short", "refs/remotes/origin/HEAD"]);
        let default = default.as_deref().and_then(|it| it.strip_prefix("origin/"));
        let mut references = Vec::from_iter(branch.clone().map(Some));
        references.extend((default.is_none() || default == branch.as_deref()).then_some(None));
        let url = git(&["config", "--get", "remote.origin.url"]);
        Self {
            urls: Vec::from_iter(url.as_deref().map(host_and_path)),
            references,
        }
    }

    /// A work tree that is compared with a branch stands for that branch too.
    pub fn also_at(mut self, references: &[Option<String>]) -> Self {
        self.references.extend_from_slice(references);
        self
    }

    /// Whether the address names this repository at the same ref. Another ref has other files.
    pub fn is(&self, address: &Address) -> bool {
        let Location::Git { url, reference } = &address.location else {
            return false;
        };
        self.urls.contains(&host_and_path(url.for_git()))
            && self
                .references
                .iter()
                .any(|it| short_ref(it) == short_ref(reference))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_the_own_repository_only_at_its_ref() {
        let own = OwnRepository {
            urls: vec![host_and_path("git@Host.test:team/fleet.git")],
            references: vec![Some("main".into())],
        };
        for (address, is_own) in [
            ("git+https://host.test/team/fleet?ref=main", true),
            (
                "ssh://git@host.test:22/team/fleet.git/?ref=refs/heads/main",
                true,
            ),
            ("git+https://host.test/team/fleet?ref=v1", false),
            ("git+https://host.test/team/fleet", false),
            ("git+https://host.test/team/other?ref=main", false),
            ("git+https://host.test:8443/team/fleet?ref=main", false),
        ] {
            assert_eq!(own.is(&address.parse().unwrap()), is_own, "{address}");
        }
    }
}
