//! Finds a registry's credentials in docker's config, in the order of docker and oras.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    env, io,
    path::{Path, PathBuf},
};

use base64::prelude::*;
use docker_credential::{CredentialRetrievalError as Failure, DockerCredential};
use serde::Deserialize;
use serde_json::json;

use super::{Reference, error::RegistryError};
use crate::cluster::key_files;

/// What `docker login` calls Docker Hub.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";
const INVALID: &str = "it is not a valid docker config";

#[derive(Clone, PartialEq, Eq)]
pub enum RegistryLogin {
    Password(String, String),
    /// The token service takes it in place of a password.
    IdentityToken(String),
    /// The registry takes it as it is.
    RegistryToken(String),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DockerConfig {
    auths: Option<BTreeMap<String, Option<AuthEntry>>>,
    creds_store: Option<String>,
    cred_helpers: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct AuthEntry {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
    identitytoken: Option<String>,
    registrytoken: Option<String>,
}

/// `None` if there is none for the registry. This may run a credential helper.
pub fn login(
    config: Option<&Path>,
    reference: &Reference,
) -> Result<Option<RegistryLogin>, RegistryError> {
    let Some(path) = config.map(PathBuf::from).or_else(default_path) else {
        return Ok(None);
    };
    let text = match key_files::read(&path) {
        Err(error) if config.is_none() && error.kind() == io::ErrorKind::NotFound => {
            return Ok(None);
        }
        // The path is not quoted, in case the content was given in its place.
        read => {
            read.map_err(|error| RegistryError::Credentials(format!("docker's config: {error}")))?
        }
    };
    let parsed = serde_json::from_slice::<DockerConfig>(&text).map_err(|_| INVALID.to_owned());
    parsed
        .and_then(|config| config.login(reference))
        .map_err(|cause| RegistryError::Credentials(format!("{}: {cause}", path.display())))
}

fn default_path() -> Option<PathBuf> {
    let chosen = env::var_os("DOCKER_CONFIG").filter(|it| !it.is_empty());
    let folder = chosen
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".docker")));
    Some(folder?.join("config.json"))
}

impl DockerConfig {
    /// A credential helper comes first. `auths` is used if the helper has no login or is not installed, as when a
    /// laptop's config is mounted in a pod.
    fn login(&self, reference: &Reference) -> Result<Option<RegistryLogin>, String> {
        let is_docker_hub = split(&reference.registry).0 == split(DOCKER_HUB).0;
        let names = [
            Some(&*reference.registry),
            is_docker_hub.then_some(DOCKER_HUB),
        ];
        let mut answers = names.into_iter().flatten().filter_map(|name| {
            let own = self.cred_helpers.as_ref().and_then(|all| all.get(name));
            let mut helpers = own.into_iter().chain(&self.creds_store);
            ask_helper(helpers.find(|it| !it.is_empty())?, name).transpose()
        });
        match answers.next() {
            Some(Ok(login)) => Ok(Some(login)),
            failure => self.stored(reference).or(failure).transpose(),
        }
    }

    /// The registry's own key, else the one with the longest part of the repository, else any for the host.
    fn stored(&self, reference: &Reference) -> Option<Result<RegistryLogin, String>> {
        let host = split(&reference.registry).0;
        let repository = format!("{}/", reference.repository);
        let entries = self.auths.iter().flatten();
        let entries = entries.filter(|(key, _)| split(key).0 == host);
        let logins = entries.filter_map(|(key, entry)| Some((key, entry.as_ref()?.login()?)));
        let best = logins.min_by_key(|(key, _)| {
            let path = split(key).1;
            let fits = path.is_empty() || repository.starts_with(&format!("{path}/"));
            (**key != reference.registry, !fits, Reverse(path.len()))
        });
        best.map(|(_, login)| login)
    }
}

/// A key's host, in one spelling, and its path.
fn split(key: &str) -> (String, &str) {
    let rest = key.split_once("://").map_or(key, |(_, rest)| rest);
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    let host = match host.strip_suffix(":443").unwrap_or(host) {
        "index.docker.io" | "registry-1.docker.io" => "docker.io",
        host => host,
    };
    (host.to_ascii_lowercase(), path.trim_end_matches('/'))
}

impl AuthEntry {
    /// `None` for the empty entry that `docker login` leaves beside a helper.
    fn login(&self) -> Option<Result<RegistryLogin, String>> {
        let set = |field: &Option<String>| field.clone().filter(|text| !text.is_empty());
        let decode = |auth: String| {
            let bytes = BASE64_STANDARD_NO_PAD.decode(auth.trim().trim_end_matches('='));
            let text = String::from_utf8(bytes.ok()?).ok()?;
            let (user, password) = text.split_once(':')?;
            Some(RegistryLogin::Password(user.into(), password.into()))
        };
        let token = set(&self.registrytoken).map(RegistryLogin::RegistryToken);
        let token = token.or_else(|| set(&self.identitytoken).map(RegistryLogin::IdentityToken));
        match (token, set(&self.auth)) {
            (Some(token), _) => Some(Ok(token)),
            (None, Some(auth)) => Some(decode(auth).ok_or_else(|| INVALID.into())),
            (None, None) => Some(Ok(RegistryLogin::Password(
                set(&self.username)?,
                self.password.clone()?,
            ))),
        }
    }
}

/// A helper's output is not quoted, since it may hold the password.
fn ask_helper(helper: &str, registry: &str) -> Result<Option<RegistryLogin>, String> {
    // The crate runs a helper only by way of a config.
    let config = json!({"credsStore": helper}).to_string();
    match docker_credential::get_credential_from_reader(config.as_bytes(), registry) {
        Ok(DockerCredential::UsernamePassword(_, password)) if password.is_empty() => Ok(None),
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Ok(Some(RegistryLogin::Password(user, password)))
        }
        Ok(DockerCredential::IdentityToken(token)) => Ok(Some(RegistryLogin::IdentityToken(token))),
        Err(Failure::HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => {
            Ok(None)
        }
        Err(Failure::HelperFailure { helper, .. }) => Err(format!("{helper} failed")),
        Err(Failure::HelperCommunicationError) => Err("its credential helper cannot be run".into()),
        Err(_) => Err("its credential helper gave no valid answer".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn the_key_that_fits_best_is_used_and_never_that_of_another_host() {
        for (reference, keys, expected) in [
            (
                "r.test/a/b",
                "r.test/a r.test https://r.test",
                Some("r.test"),
            ),
            (
                "r.test/a/b",
                "r.test/a r.test/a/b r.test/a/bc",
                Some("r.test/a/b"),
            ),
            (
                "r.test/ab",
                "r.test/a https://r.test/",
                Some("https://r.test/"),
            ),
            ("r.test/a", "http://R.test/v2/", Some("http://R.test/v2/")),
            ("r.test:443/a", "r.test", Some("r.test")),
            ("docker.io/a", DOCKER_HUB, Some(DOCKER_HUB)),
            ("r.test/a", "r.test:5000 r.test.other other/r.test", None),
        ] {
            let entry = |key| (key, json!({"username": key, "password": "p"}));
            let auths = Value::from_iter(keys.split(' ').map(entry));
            let config = DockerConfig::deserialize(json!({"auths": auths})).unwrap();
            let login = config.login(&format!("oci://{reference}:1").parse().unwrap());
            let expected = expected.map(|user| RegistryLogin::Password(user.into(), "p".into()));
            assert!(login == Ok(expected), "{reference} among {keys}");
        }
    }
}
