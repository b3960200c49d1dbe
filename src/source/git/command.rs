//! Starts git with the user's own credentials, or those of the flags. None is in an argument.

use std::{
    env,
    path::{self, Path, PathBuf},
    sync::OnceLock,
    time::Duration,
};

use super::GitUrl;
use crate::program::{Program, ProgramError};

#[derive(Clone, Default)]
pub struct GitOptions {
    /// In the format of git's `store` helper.
    pub credentials: Option<PathBuf>,
    pub ssh_key: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
    pub ca: Option<PathBuf>,
}

/// In a hook, these point git at the caller's repository.
const OF_CALLER: [&str; 8] = [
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
const SETTINGS: [&str; 8] = [
    "core.autocrlf=false",
    "core.symlinks=true",
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.fsync=none",
    "gc.auto=0",
    "maintenance.auto=false",
    "advice.detachedHead=false",
];
/// Both only answer. The `store` helper would otherwise rewrite the file, and drop a login that was refused.
const FROM_FILE: &str =
    r#"!f() { test "$1" != get || git credential-store --file "$SYNC_GIT_CREDENTIALS" get; }; f"#;
const FROM_URL: &str = r#"!f() { test "$1" != get || printf 'username=%s\npassword=%s\n' "$SYNC_GIT_USER" "$SYNC_GIT_PASSWORD"; }; f"#;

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

    /// A git that works in `folder`, and has nothing to ask a server.
    pub fn local(folder: &Path, timeout: Duration) -> Result<Program, ProgramError> {
        let mut git = Program::new("git", timeout)?;
        for name in OF_CALLER {
            git.unset(name);
        }
        git.folder(folder).env("LC_ALL", "C");
        git.args(SETTINGS.into_iter().flat_map(|it| ["-c", it]));
        Ok(git)
    }

    /// The same with credentials for `url`. With `may_use_ssh`, also for any host over SSH.
    pub(super) fn remote(
        &self,
        url: &GitUrl,
        may_use_ssh: bool,
        folder: &Path,
        timeout: Duration,
    ) -> Result<Program, ProgramError> {
        let mut git = Self::local(folder, timeout)?;
        git.env("GIT_TERMINAL_PROMPT", "0");
        if may_use_ssh {
            let ssh = self.ssh_command(timeout);
            git.env("GIT_SSH_COMMAND", ssh)
                .env("GIT_SSH_VARIANT", "ssh");
        }
        if let Some(ca) = &self.ca {
            git.env("GIT_SSL_CAINFO", absolute(ca));
        }
        let login = url.login.as_ref().zip(url.web());
        // The user's helpers would store what ours give.
        if self.credentials.is_some() || login.is_some_and(|((_, it), _)| !it.is_empty()) {
            git.args(["-c", "credential.helper="]);
        }
        if let Some(((user, password), url)) = url.login.as_ref().zip(url.web()) {
            let origin = url.origin().ascii_serialization();
            git.env("SYNC_GIT_USER", user)
                .env("SYNC_GIT_PASSWORD", password);
            git.args(["-c", &format!("credential.{origin}.helper={FROM_URL}")]);
        }
        if let Some(file) = &self.credentials {
            git.env("SYNC_GIT_CREDENTIALS", absolute(file));
            git.args(["-c", &format!("credential.helper={FROM_FILE}")]);
        }
        Ok(git)
    }

    /// ssh takes the first value that it gets for an option, so ours go before the user's.
    fn ssh_command(&self, timeout: Duration) -> String {
        let quote = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
        let option = |name: &str, path: &Path| {
            let path = absolute(path).to_string_lossy().replace('%', "%%");
            format!(" -o {}", quote(&format!("{name}=\"{path}\"")))
        };
        let mut options = String::from(
            " -o StrictHostKeyChecking=yes -o NoHostAuthenticationForLocalhost=no -o UpdateHostKeys=no -o BatchMode=yes",
        );
        if let Some(key) = &self.ssh_key {
            options += &option("IdentityFile", key);
            options += " -o IdentitiesOnly=yes";
        }
        if let Some(hosts) = &self.known_hosts {
            options += &option("UserKnownHostsFile", hosts);
            options += " -o GlobalKnownHostsFile=/dev/null";
        }
        // The shell splits the user's command, and the function puts our options after its first word.
        let users = users_ssh_command(timeout);
        format!(r#"f() {{ ssh=$1; shift; "$ssh"{options} "$@"; }}; f {users}"#)
    }
}

/// In git's order.
fn users_ssh_command(timeout: Duration) -> &'static str {
    static COMMAND: OnceLock<String> = OnceLock::new();
    let configured = || {
        let mut git = GitOptions::local(Path::new("/"), timeout).ok()?;
        let output = git.args(["config", "core.sshCommand"]).run().ok()?;
        Some(String::from_utf8_lossy(&output).trim().to_owned())
    };
    let program = || Some(shlex::try_quote(&env::var("GIT_SSH").ok()?).ok()?.into());
    COMMAND.get_or_init(|| {
        let command = env::var("GIT_SSH_COMMAND").ok();
        let command = command.or_else(configured).or_else(program);
        command.filter(|it| !it.is_empty()).unwrap_or("ssh".into())
    })
}

/// git works in another folder than ours.
fn absolute(path: &Path) -> PathBuf {
    path::absolute(path).unwrap_or_else(|_| path.into())
}
