//! Starts git with the user's own credentials, or those of the flags. No credential is put on the command line.

use std::{
    env, fs,
    path::{self, Path, PathBuf},
    time::Duration,
};

use base64::prelude::*;

use super::GitUrl;
use crate::program::{Program, ProgramError};

#[derive(Clone, Default)]
pub struct GitOptions {
    /// In the format of git's `store` helper.
    pub credentials: Option<PathBuf>,
    pub ssh_key: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
    pub ca: Option<PathBuf>,
    pub logins: Logins,
}

/// Which repositories git may read with our credentials, be they those of the flags or the user's own.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Logins {
    #[default]
    All,
    /// Only the repository that was named, and none of its submodules.
    Named,
    None,
}

/// Where git finds the user's credentials, or settings that may hold some.
const USER_CREDENTIAL_VARIABLES: [&str; 7] = [
    "GIT_ASKPASS",
    "SSH_ASKPASS",
    "GIT_CONFIG_COUNT",
    "GIT_CONFIG_PARAMETERS",
    "GIT_SSH",
    "GIT_SSL_CERT",
    "XDG_CONFIG_HOME",
];

/// When `sync` runs in a Git hook, these would point git at the hook's repository.
const REPOSITORY_VARIABLES: [&str; 8] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_QUARANTINE_PATH",
];
/// The user's settings must not change the files, run anything, or leave a process behind.
const SETTINGS: [&str; 10] = [
    "core.attributesFile=/dev/null",
    "core.sparseCheckout=false",
    "core.autocrlf=false",
    "core.symlinks=true",
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.fsync=none",
    "gc.auto=0",
    "maintenance.auto=false",
    "advice.detachedHead=false",
];
/// What a credential helper runs when it is asked for a login. Git tries one after the other until it has a password.
const USER_FROM_URL: &str = r#"printf 'username=%s\n' "$SYNC_GIT_USER""#;
const PASSWORD_FROM_URL: &str = r#"printf 'password=%s\n' "$SYNC_GIT_PASSWORD""#;
const FROM_FILE: &str = r#"git credential-store --file "$SYNC_GIT_CREDENTIALS" get"#;
const FROM_USERS_HELPERS: &str = "GIT_CONFIG_PARAMETERS= git credential fill 2>/dev/null";
/// The user's command for SSH, as the shell finds it in git's order.
const USERS_SSH: &str =
    r#"${SYNC_GIT_SSH_COMMAND:-$(git config core.sshCommand || echo '"${GIT_SSH:-ssh}"')}"#;
/// A user name at least this long may be a token, and is masked.
const TOKEN_LENGTH: usize = 12;

impl GitOptions {
    /// Each file, with the flag that names it.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        let files = [
            ("--git-credentials", &self.credentials),
            ("--git-ssh-key", &self.ssh_key),
            ("--git-known-hosts", &self.known_hosts),
            ("--git-ca", &self.ca),
        ];
        let files = files.into_iter();
        files.filter_map(|(flag, path)| Some((flag, path.as_deref()?)))
    }

    /// The options for an address that a tenant's source names, which must not get our credentials.
    pub fn without_logins(&self) -> Self {
        Self {
            credentials: None,
            ssh_key: None,
            logins: Logins::None,
            ..self.clone()
        }
    }

    pub(super) fn for_submodule(&self) -> Self {
        match self.logins {
            Logins::All => self.clone(),
            Logins::Named | Logins::None => self.without_logins(),
        }
    }

    /// A git that works in `folder`, and has nothing to ask a server.
    pub fn local(folder: &Path, timeout: Duration) -> Result<Program, ProgramError> {
        let mut git = Program::new("git", timeout)?;
        for name in REPOSITORY_VARIABLES {
            git.unset(name);
        }
        git.folder(folder).env("LC_ALL", "C");
        // A commit gives the same files on a machine that has git-lfs as on one that lacks it.
        git.env("GIT_LFS_SKIP_SMUDGE", "1");
        git.args(SETTINGS.into_iter().flat_map(|it| ["-c", it]));
        Ok(git)
    }

    /// As [`Self::local`], with credentials for `url`. SSH is always set up, since the user's `insteadOf` may rewrite
    /// any address to SSH.
    pub(super) fn remote(
        &self,
        url: &GitUrl,
        folder: &Path,
        timeout: Duration,
    ) -> Result<Program, ProgramError> {
        let mut git = Self::local(folder, timeout)?;
        git.env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_SSH_COMMAND", self.ssh_command())
            .env("GIT_SSH_VARIANT", "ssh");
        let users = env::var_os("GIT_SSH_COMMAND").unwrap_or_default();
        git.env("SYNC_GIT_SSH_COMMAND", users);
        if self.logins == Logins::None {
            USER_CREDENTIAL_VARIABLES
                .iter()
                .for_each(|name| _ = git.unset(name));
            git.env("HOME", "/dev/null")
                .env("GIT_CONFIG_GLOBAL", "/dev/null")
                .env("GIT_CONFIG_NOSYSTEM", "1")
                .env("SYNC_GIT_SSH_COMMAND", "ssh");
        }
        if let Some(ca) = &self.ca {
            git.env("GIT_SSL_CAINFO", absolute(ca));
        }
        if let Some(file) = &self.credentials {
            git.env("SYNC_GIT_CREDENTIALS", absolute(file));
        }
        if let Some((user, password)) = &url.login {
            git.env("SYNC_GIT_USER", user)
                .env("SYNC_GIT_PASSWORD", password);
        }
        for setting in self.helpers(url) {
            git.args(["-c", &setting]);
        }
        Ok(git)
    }

    /// Credential helpers that replace the user's. They answer only `get`, so that git stores and erases no login.
    fn helpers(&self, url: &GitUrl) -> Vec<String> {
        let helper = |scope: &str, answer: &str| {
            format!(r#"credential.{scope}helper=!f() {{ test "$1" != get || {answer}; }}; f"#)
        };
        let reset = String::from("credential.helper=");
        let file = self.credentials.as_ref().map(|_| helper("", FROM_FILE));
        let Some(((_, password), url)) = url.login.as_ref().zip(url.web()) else {
            return file.map(|file| vec![reset, file]).unwrap_or_default();
        };
        let scope = format!("{}.", url.origin().ascii_serialization());
        let [user, last] = [USER_FROM_URL, PASSWORD_FROM_URL].map(|it| helper(&scope, it));
        // A user without a password either has one in a credential store, or is a token.
        let kept = file.unwrap_or_else(|| helper(&scope, FROM_USERS_HELPERS));
        match password.is_empty() {
            true => vec![reset, user, kept, last],
            false => vec![reset, user, last, kept],
        }
    }

    /// Masks logins in git's error output. Git passes on the server's message, which may repeat one.
    pub(super) fn mask(&self, url: &GitUrl, text: &str) -> String {
        // The shell begins its own errors with the whole command.
        let mut text = text.replace(&self.ssh_command(), "sh");
        let file = self.credentials.as_ref();
        let file = file.and_then(|it| fs::read_to_string(it).ok());
        let stored = file.iter().flat_map(|it| it.lines());
        let stored = stored.filter_map(|line| GitUrl::parse(line.trim())?.login);
        for (user, password) in stored.chain(url.login.clone()) {
            let header = BASE64_STANDARD.encode(format!("{user}:{password}"));
            let token = Some(user).filter(|it| it.len() >= TOKEN_LENGTH);
            let secrets = [header, password].into_iter().chain(token);
            for secret in secrets.filter(|it| !it.is_empty()) {
                text = text.replace(&secret, "***");
            }
        }
        text
    }

    /// ssh takes the first value that it gets for an option, so ours go before the user's.
    fn ssh_command(&self) -> String {
        let quote = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
        let option = |name: &str, path: &Path| {
            let path = absolute(path).to_string_lossy().replace('%', "%%");
            format!(" -o {}", quote(&format!("{name}=\"{path}\"")))
        };
        let mut options = String::from(
            " -o StrictHostKeyChecking=yes -o NoHostAuthenticationForLocalhost=no -o UpdateHostKeys=no -o BatchMode=yes",
        );
        // A shared connection that the user has open did not go through these host key checks.
        options += " -o ControlPath=none";
        if self.logins == Logins::None && self.ssh_key.is_none() {
            options += " -o PreferredAuthentications=none";
        }
        if let Some(key) = &self.ssh_key {
            options += &option("IdentityFile", key);
            options += " -o IdentitiesOnly=yes";
        }
        if let Some(hosts) = &self.known_hosts {
            options += &option("UserKnownHostsFile", hosts);
            options += " -o GlobalKnownHostsFile=/dev/null -o VerifyHostKeyDNS=no";
        }
        // The shell splits the user's command, and the function puts our options after its first word.
        let with_options = format!(r#"f() {{ ssh=$1; shift; "$ssh"{options} "$@"; }}"#);
        format!(r#"{with_options}; g() {{ eval "f {USERS_SSH}" '"$@"'; }}; g"#)
    }
}

/// git works in another folder than ours.
fn absolute(path: &Path) -> PathBuf {
    path::absolute(path).unwrap_or_else(|_| path.into())
}
