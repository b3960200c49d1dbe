//! Finds the cluster and our credentials, in kubectl's order.

use std::{
    io,
    path::{Path, PathBuf},
};

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::{connect::ConnectError, error::chain};

pub fn in_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty())
}

/// Tries `path`, then `KUBECONFIG`, then `~/.kube/config`, then the pod's service account.
///
/// client-go also falls back to the service account when a kubeconfig that was named selects no
/// cluster. Here that is an error, so that a typo cannot send writes to the pod's own cluster.
pub async fn kubeconfig(
    path: Option<&Path>,
    context: Option<&str>,
) -> Result<kube::Config, ConnectError> {
    let from_env = std::env::var_os("KUBECONFIG")
        .filter(|paths| !paths.is_empty())
        .map(PathBuf::from);
    let named = path.or(from_env.as_deref());
    let loaded = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    if named.is_none() && context.is_none() && in_pod() && selects_no_cluster(&loaded) {
        return kube::Config::incluster().map_err(|error| ConnectError::InCluster(chain(&error)));
    }
    let failed = |error: KubeconfigError| ConnectError::Kubeconfig {
        file: named.map_or("~/.kube/config".into(), |path| path.display().to_string()),
        problem: match error {
            // The parser's message quotes the file, including its credentials.
            KubeconfigError::Parse(_) => "it is not a valid kubeconfig".into(),
            other => chain(&other),
        },
    };
    let options = KubeConfigOptions {
        context: context.map(Into::into),
        ..Default::default()
    };
    kube::Config::from_custom_kubeconfig(loaded.map_err(failed)?, &options)
        .await
        .map_err(failed)
}

/// client-go's "empty config": there is no file, or it has no current context. A broken file is not empty.
fn selects_no_cluster(loaded: &Result<Kubeconfig, KubeconfigError>) -> bool {
    match loaded {
        Ok(config) => config.current_context.as_deref().is_none_or(str::is_empty),
        Err(KubeconfigError::FindPath) => true,
        Err(KubeconfigError::ReadConfig(error, _)) => error.kind() == io::ErrorKind::NotFound,
        Err(_) => false,
    }
}
