//! The credentials that this process took from its surroundings, and that a pod must be given.

use std::{env, path};

use itertools::Itertools;

use super::flags::PodFlags;
use crate::{
    cli::exit::{Fatal, bad_input},
    program::{self, Program, ProgramError, Scratch},
    render::SopsOptions,
    source::{Remote, Server, git::Repository},
};

/// Proxy variables say how to reach a server and are not its login, so the anonymous request keeps them.
const PROXIES: [&str; 8] = [
    "https_proxy",
    "HTTPS_PROXY",
    "http_proxy",
    "HTTP_PROXY",
    "all_proxy",
    "ALL_PROXY",
    "no_proxy",
    "NO_PROXY",
];

impl PodFlags {
    /// A value in capitals is a placeholder for a file that the user has to name. This may run git, and blocks.
    pub fn add_credentials<'a>(
        &mut self,
        remotes: impl Iterator<Item = &'a Remote>,
    ) -> Result<(), Fatal> {
        for remote in remotes.unique_by(|it| it.name()) {
            match &remote.server {
                Server::Registry(it) if it.has_sent_credentials() => {
                    self.add_default("registry-config", "DOCKER_CONFIG_FILE")
                }
                Server::Git(it) if it.name().starts_with("git+file:") => tracing::warn!(
                    "a pod cannot read {}, which is on this machine; name a server that it can reach",
                    it.name()
                ),
                Server::Git(it) if it.url.is_ssh() => check_ssh(it)?,
                Server::Git(it) => self.add_git_login(it),
                _ => {}
            }
        }
        Ok(())
    }

    pub fn add_age_keys(&mut self, sops: &SopsOptions) {
        let may_have_age_keys = sops.awaits_command() || env::var_os("SOPS_AGE_KEY").is_some();
        match sops.key_file() {
            Some(path) => self.add_default("age-key-file", &path.to_string_lossy()),
            None if !may_have_age_keys && program::used().contains("sops") => tracing::warn!(
                "sops has used a key that is not age's; give the pod access to it, as by its ServiceAccount"
            ),
            None => self.add_default("age-key-file", "KEY_FILE"),
        }
    }

    fn add_git_login(&mut self, repository: &Repository) {
        let Err(ProgramError::Failed(_, errors)) = ask_anonymously(repository) else {
            return;
        };
        let (name, options) = (repository.name(), &repository.options);
        let says = |words: &[&str]| words.iter().any(|it| errors.contains(it));
        if says(&["certificate", "SSL"]) && options.ca.is_none() {
            tracing::warn!(
                "git trusts {name} only by this machine's settings; the pod needs --git-ca, and --git-credentials if the server asks for a login"
            );
        } else if options.credentials.is_none() {
            tracing::warn!(
                "git reads {name} only with this machine's own credentials, so the pod gets --git-credentials; write https://USER:TOKEN@HOST into GIT_CREDENTIALS_FILE"
            );
            self.add_default("git-credentials", "GIT_CREDENTIALS_FILE");
        }
    }
}

fn check_ssh(repository: &Repository) -> Result<(), Fatal> {
    let options = &repository.options;
    match options.ssh_key.is_some() && options.known_hosts.is_some() {
        true => Ok(()),
        false => Err(bad_input(format!(
            "{}: a pod has neither this machine's SSH keys nor its known hosts; give --git-ssh-key and --git-known-hosts",
            repository.name()
        ))),
    }
}

/// Tests whether the repository needs a login. git finds logins in many places, so it gets none
/// of the user's settings, files or variables.
fn ask_anonymously(repository: &Repository) -> Result<Vec<u8>, ProgramError> {
    let home = Scratch::new().map_err(|it| ProgramError::Io("git", std::io::Error::other(it)))?;
    let mut git = Program::isolated("git", home.path(), repository.timeout)?;
    git.inherit(PROXIES)
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env("GIT_DIR", "/dev/null")
        .env("GIT_TERMINAL_PROMPT", "0");
    if let Some(Ok(ca)) = repository.options.ca.as_ref().map(path::absolute) {
        git.env("GIT_SSL_CAINFO", ca);
    }
    git.args(["ls-remote", "--", repository.url.for_git(), "HEAD"]);
    git.run()
}
