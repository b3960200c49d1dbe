//! Builds the HTTP client for a cluster.

use http::Uri;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::ConfigExt;
use tower::{BoxError, ServiceBuilder};

use super::error::host_and_port;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use {file}: {problem}; check --kubeconfig, --context and KUBECONFIG")]
    Kubeconfig { file: String, problem: String },
    #[error("cannot use the pod's service account: {0}; mount its token, or give --kubeconfig")]
    InCluster(String),
    #[error("cannot make a client from the credentials: {0}")]
    Client(String),
}

/// kube's own stack leaves Nagle's algorithm on, which holds the first request of each connection
/// back until the server's delayed ACK, 40 ms later. That stack is used only with a proxy.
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
