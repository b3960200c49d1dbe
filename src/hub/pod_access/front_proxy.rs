//! The gateway's TLS: a certificate of its own, and trust in the API server's proxy certificate alone.

use std::sync::Arc;

use http::HeaderMap;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::proxy_verifier::ProxyVerifier;
use crate::cluster::{ApiError, net::Certificate};

/// In `kube-system`. The API server publishes there how to recognise it.
pub const CONFIG_MAP: &str = "extension-apiserver-authentication";

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(
        "the hub's API server has no aggregation layer; start it with the --requestheader-* and --proxy-client-* flags"
    )]
    NoAuthority,
    #[error("kube-system/{CONFIG_MAP} cannot be read: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Certificate(#[from] rcgen::Error),
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// Each leader generates its own certificate, so the key is never stored.
pub type ServingCertificate = rcgen::CertifiedKey<rcgen::KeyPair>;

pub struct FrontProxy {
    acceptor: TlsAcceptor,
    /// If empty, the API server itself trusts every name from that authority.
    allowed_names: Vec<String>,
    user_headers: Vec<String>,
}

impl FrontProxy {
    pub fn new(config_map: &Value, ours: &ServingCertificate) -> Result<Self, SetupError> {
        let text = |key: &str| config_map["data"][key].as_str();
        let list = |key| {
            serde_json::from_str::<Option<Vec<String>>>(text(key).unwrap_or("[]"))
                .map(Option::unwrap_or_default)
        };
        let pem = text("requestheader-client-ca-file").unwrap_or_default();
        let roots = Vec::from_iter(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier =
            ProxyVerifier::new(roots, provider.clone()).ok_or(SetupError::NoAuthority)?;
        let key = PrivateKeyDer::Pkcs8(ours.signing_key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(verifier))
            .with_single_cert(vec![ours.cert.der().clone()], key)?;
        Ok(Self {
            acceptor: Arc::new(config).into(),
            allowed_names: list("requestheader-allowed-names")?,
            user_headers: list("requestheader-username-headers")?,
        })
    }

    /// `None` for any client but the API server.
    pub async fn accept(&self, socket: TcpStream) -> Option<TlsStream<TcpStream>> {
        let stream = self.acceptor.accept(socket).await.ok()?;
        let leaf = stream.get_ref().1.peer_certificates()?.first()?;
        let name = Certificate::parse(leaf)?.common_name().map(Vec::from);
        let is_named = self
            .allowed_names
            .iter()
            .any(|allowed| Some(allowed.as_bytes()) == name.as_deref());
        (is_named || self.allowed_names.is_empty()).then_some(stream)
    }

    /// The user that the API server has authenticated and authorized for this request.
    pub fn user(&self, headers: &HeaderMap) -> String {
        let user = self.user_headers.iter().find_map(|name| headers.get(name));
        user.map(|it| String::from_utf8_lossy(it.as_bytes()).into())
            .unwrap_or_default()
    }
}
