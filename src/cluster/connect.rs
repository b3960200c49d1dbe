//! Finds the cluster and our credentials, in kubectl's order.

use std::{
    io,
    path::{Path, PathBuf},
};

use http::Uri;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    client::ConfigExt,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use tower::{BoxError, ServiceBuilder};

use super::error::{chain, host_and_port};

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use {file}: {problem}; check --kubeconfig, --context and KUBECONFIG")]
    Kubeconfig { file: String, problem: String },
    #[error("cannot use the pod's service account: {0}; mount its token, or give --kubeconfig")]
    InCluster(String),
    #[error("cannot make a client from the credentials: {0}")]
    Client(String),
}

pub fn in_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty())
}

/// kube's own stack leaves Nagle's algorithm on, which holds the first request of each connection
/// back until the server's delayed ACK, 40 ms later. Only for a proxy do we keep that stack.
pub(super) fn client(config: &kube::Config) -> Result<kube::Client, kube::Error> {
    if config.proxy_url.is_some() {
        return config.clone().try_into();
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let tls = config.rustls_https_connector_with_connector(tcp)?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(
            Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .build(tls),
        );
    Ok(kube::Client::new(service, &config.default_namespace))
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

/// The server's URL without its user, password and query, any of which may be a credential.
pub(super) fn display_url(server: &Uri) -> String {
    let scheme = server.scheme_str().unwrap_or("https");
    let path = server.path().trim_end_matches('/');
    format!("{scheme}://{}{path}", host_and_port(server))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_displayed_url_has_no_credentials() {
        for (url, shown) in [
            ("https://a.test:6443", "https://a.test:6443"),
            ("https://me:secret@a.test/", "https://a.test"),
            (
                "https://[::1]:1/k8s/c-1?token=secret",
                "https://[::1]:1/k8s/c-1",
            ),
        ] {
            assert_eq!(display_url(&url.parse().unwrap()), shown);
        }
    }
}
