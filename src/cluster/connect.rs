//! Finds the cluster and our credentials, in kubectl's order.

use std::path::{Path, PathBuf};

use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    client::ConfigExt,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use tower::{BoxError, ServiceBuilder};

use super::error::chain;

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

pub async fn kubeconfig(
    path: Option<&Path>,
    context: Option<&str>,
) -> Result<kube::Config, ConnectError> {
    let from_env = std::env::var_os("KUBECONFIG")
        .filter(|paths| !paths.is_empty())
        .map(PathBuf::from);
    if path.is_none() && from_env.is_none() && context.is_none() && in_pod() {
        return kube::Config::incluster().map_err(|error| ConnectError::InCluster(chain(&error)));
    }
    let file = path
        .or(from_env.as_deref())
        .map_or("~/.kube/config".into(), |path| path.display().to_string());
    let failed = |error: KubeconfigError| {
        let problem = match error {
            // The parser would quote the file, credentials and all.
            KubeconfigError::Parse(_) => "it is not a valid kubeconfig".into(),
            other => chain(&other),
        };
        ConnectError::Kubeconfig {
            file: file.clone(),
            problem,
        }
    };
    let config = path
        .map_or_else(Kubeconfig::read, Kubeconfig::read_from)
        .map_err(failed)?;
    let options = KubeConfigOptions {
        context: context.map(Into::into),
        ..Default::default()
    };
    kube::Config::from_custom_kubeconfig(config, &options)
        .await
        .map_err(failed)
}
