//! Finds the cluster and our credentials, in kubectl's order.

pub(super) mod document;
pub(super) mod error;
pub(super) mod follow;
pub(super) mod kubeconfig;
pub(super) mod pem;
pub(super) mod select;

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use serde_json::json;

use self::{
    error::KubeconfigError,
    follow::Follower,
    kubeconfig::Kubeconfig,
    select::{ConnectError, KubeconfigOrigin, RestConfig},
};

const ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// What [`find_config`] found.
pub struct FoundConfig {
    pub(super) config: RestConfig,
    pub(super) follower: Follower,
}

pub fn in_pod() -> bool {
    env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty())
}

/// Tries `path`, then `KUBECONFIG`, then `~/.kube/config`, then the pod's service account.
///
/// client-go also falls back to the service account when a kubeconfig that was named selects no
/// cluster. Here that is an error, so that a typo cannot send writes to the pod's own cluster.
pub fn find_config(
    path: Option<&Path>,
    context: Option<&str>,
) -> Result<FoundConfig, ConnectError> {
    let is_named = path.is_some() || listed_files().is_some() || context.is_some();
    let (name, files, merged) = read_files(path)?;
    let selects_nothing = merged
        .as_ref()
        .is_none_or(|merged| merged.config.current_context.is_none());
    let (kubeconfig, files, origin) = if !is_named && selects_nothing && in_pod() {
        let variable = |name: &str| env::var(name).ok();
        let account = service_account(Path::new(ACCOUNT_FOLDER), variable);
        let account = account.map_err(|error| KubeconfigOrigin::Pod.error(error))?;
        (account, Vec::new(), KubeconfigOrigin::Pod)
    } else {
        let origin = KubeconfigOrigin::Files(name);
        let merged = merged.ok_or_else(|| origin.error("there is no such file"))?;
        (merged, files, origin)
    };
    let config = RestConfig::select(&kubeconfig, context, origin)?;
    let follower = Follower::new(&config, files, kubeconfig, context);
    Ok(FoundConfig { config, follower })
}

fn listed_files() -> Option<OsString> {
    env::var_os("KUBECONFIG").filter(|list| !list.is_empty())
}

/// Returns the name for the files in errors, their paths, and their merged content if any of them exists.
fn read_files(
    path: Option<&Path>,
) -> Result<(String, Vec<PathBuf>, Option<Kubeconfig>), ConnectError> {
    let (name, files) = match (path, listed_files()) {
        (Some(path), _) => (path.display().to_string(), vec![path.to_owned()]),
        (None, Some(list)) => (
            list.display().to_string(),
            env::split_paths(&list).collect(),
        ),
        (None, None) => (
            "~/.kube/config".to_owned(),
            Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
        ),
    };
    let merged = Kubeconfig::read_merged(&files).map_err(|(file, error)| match files.len() {
        1 => KubeconfigOrigin::Files(name.clone()).error(error),
        _ => KubeconfigOrigin::Files(file.display().to_string()).error(error),
    })?;
    Ok((name, files, merged))
}

/// The files of [`find_config`], read once for a command that uses many of their contexts.
pub struct KubeconfigContexts {
    kubeconfig: Kubeconfig,
    files: Vec<PathBuf>,
    origin: KubeconfigOrigin,
}

impl KubeconfigContexts {
    pub fn read(path: Option<&Path>) -> Result<Self, ConnectError> {
        let (name, files, merged) = read_files(path)?;
        let origin = KubeconfigOrigin::Files(name);
        Ok(Self {
            kubeconfig: merged.ok_or_else(|| origin.error("there is no such file"))?,
            files,
            origin,
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.kubeconfig.config.contexts.iter().map(|it| &*it.name)
    }

    pub fn select(&self, context: &str) -> Result<FoundConfig, ConnectError> {
        let kubeconfig = self.kubeconfig.only(context);
        let config = RestConfig::select(&kubeconfig, Some(context), self.origin.clone())?;
        let follower = Follower::new(&config, self.files.clone(), kubeconfig, Some(context));
        Ok(FoundConfig { config, follower })
    }
}

/// The kubeconfig that a pod's environment amounts to. The kubelet replaces the token in its file.
fn service_account(
    folder: &Path,
    env: impl Fn(&str) -> Option<String>,
) -> Result<Kubeconfig, KubeconfigError> {
    let variable = |name: &'static str| {
        env(name)
            .filter(|value| !value.is_empty())
            .ok_or(KubeconfigError::Unset(name))
    };
    let host = variable("KUBERNETES_SERVICE_HOST")?;
    let port = variable("KUBERNETES_SERVICE_PORT")?;
    let server = match host.contains(':') {
        true => format!("https://[{host}]:{port}"),
        false => format!("https://{host}:{port}"),
    };
    let file = |name: &str| folder.join(name).display().to_string();
    Kubeconfig::from_value(json!({
        "current-context": "pod",
        "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod"}}],
        "clusters": [{"name": "pod", "cluster": {"server": server, "certificate-authority": file("ca.crt")}}],
        "users": [{"name": "pod", "user": {"tokenFile": file("token")}}],
    }))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::cluster::auth::Authenticator;

    #[tokio::test]
    async fn a_pods_account_has_an_address_of_either_family_and_a_token_that_rotates() {
        let folder = tempfile::tempdir().unwrap();
        let authority = rcgen::generate_simple_self_signed([]).unwrap();
        fs::write(folder.path().join("ca.crt"), authority.cert.pem()).unwrap();
        for (host, server) in [("127.0.0.1", "127.0.0.1:443"), ("::1", "[::1]:443")] {
            fs::write(folder.path().join("token"), "first").unwrap();
            let account = service_account(folder.path(), |name| {
                Some(if name.ends_with("HOST") { host } else { "443" }.into())
            });
            let config =
                RestConfig::select(&account.unwrap(), None, KubeconfigOrigin::Pod).unwrap();
            assert_eq!(config.endpoint.url.to_string(), format!("https://{server}"));

            let authenticator = Authenticator::start(config.source).await.unwrap();
            fs::write(folder.path().join("token"), "second\n").unwrap();
            authenticator.note_refused(&authenticator.credentials().await.unwrap());

            let renewed = authenticator.credentials().await.unwrap();
            assert_eq!(renewed.authorization.as_ref().unwrap(), "Bearer second");
        }
    }
}
