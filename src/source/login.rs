//! The credentials that belong to one source, in place of those of the flags.

use std::{fs, path::PathBuf};

use base64::prelude::*;
use serde::Serialize;
use serde_json::json;
use url::Url;

use super::RemoteOptions;
use crate::{bundle::Problems, program::Scratch};

/// A field that is not set comes from the flags, unless the set is a tenant's.
#[derive(Clone, Default, PartialEq, Eq, Serialize)]
pub struct Login {
    /// The user and the password, for Git over HTTPS, a registry or a chart repository.
    pub password: Option<(String, String)>,
    pub ssh_key: Option<String>,
    pub known_hosts: Option<String>,
    /// Certificates in PEM.
    pub ca: Option<String>,
    /// The text of docker's `config.json`.
    pub docker_config: Option<String>,
    pub allows_plain_http: bool,
}

impl RemoteOptions {
    /// These options with `login` for the server of `url`. Programs take credentials as files, so they are written to
    /// a folder in memory.
    pub fn with_login(&self, url: &str, login: &Login) -> Result<Self, Problems> {
        let failed = |error: &dyn std::fmt::Display| Problems::one("the source's login", error);
        let mut options = Self {
            login_folder: None,
            ..self.clone()
        };
        options.registry.plain_http |= login.allows_plain_http;
        let mut write = |name: &str, text: Option<String>| -> Result<Option<PathBuf>, Problems> {
            let Some(text) = text else { return Ok(None) };
            let folder = match options.login_folder.take() {
                Some(folder) => folder,
                None => Scratch::in_memory().map_err(|it| failed(&it))?.into(),
            };
            let path = options.login_folder.insert(folder).path().join(name);
            fs::write(&path, text).map_err(|it| failed(&it))?;
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o600);
            fs::set_permissions(&path, private).map_err(|it| failed(&it))?;
            Ok(Some(path))
        };
        let web = Url::parse(&url.replacen("oci:", "https:", 1)).ok();
        let for_host = web.as_ref().zip(login.password.as_ref());
        let docker_config = login.docker_config.as_deref().map(without_helpers);
        let docker_config = docker_config.or(for_host.map(|(url, it)| docker_login(url, it)));
        let credentials = write("credentials", for_host.map(|(url, it)| git_login(url, it)))?;
        // ssh refuses a key whose last line has no end.
        let ssh_key = write(
            "key",
            login
                .ssh_key
                .as_ref()
                .map(|it| format!("{}\n", it.trim_end())),
        )?;
        let known_hosts = write("known_hosts", login.known_hosts.clone())?;
        let (ca, config) = (
            write("ca", login.ca.clone())?,
            write("config.json", docker_config)?,
        );
        let (git, registry) = (&mut options.git, &mut options.registry);
        git.credentials = credentials.or(git.credentials.take());
        git.ssh_key = ssh_key.or(git.ssh_key.take());
        git.known_hosts = known_hosts.or(git.known_hosts.take());
        git.ca = ca.clone().or(git.ca.take());
        registry.ca = ca.or(registry.ca.take());
        registry.config = config.or(registry.config.take());
        Ok(options)
    }
}

fn git_login(url: &Url, (user, password): &(String, String)) -> String {
    let encode =
        |text| percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC);
    format!(
        "{}://{}:{}@{}\n",
        url.scheme(),
        encode(user),
        encode(password),
        url.authority()
    )
}

fn docker_login(url: &Url, (user, password): &(String, String)) -> String {
    let auth = BASE64_STANDARD.encode(format!("{user}:{password}"));
    json!({"auths": {url.authority(): {"auth": auth}}}).to_string()
}

/// Keeps only `auths`. A credential helper that a Secret names would run with this machine's rights.
fn without_helpers(config: &str) -> String {
    let config = serde_json::from_str::<serde_json::Value>(config).unwrap_or_default();
    let mut auths = config["auths"].as_object().cloned().unwrap_or_default();
    // With no entry at all, Helm would ask the machine's default helper.
    auths.insert("invalid".into(), json!({}));
    json!({"auths": auths}).to_string()
}
