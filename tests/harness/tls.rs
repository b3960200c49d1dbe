//! Throwaway certificate authorities.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, format!("test CA {}", fastrand::u32(..)));
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A serving certificate for loopback and these host names.
    pub fn issue(&self, hosts: &[&str]) -> (Certificate, KeyPair) {
        let names: Vec<_> = ["127.0.0.1", "localhost"]
            .iter()
            .chain(hosts)
            .map(ToString::to_string)
            .collect();
        let key = KeyPair::generate().unwrap();
        (
            CertificateParams::new(names)
                .unwrap()
                .signed_by(&key, &self.0)
                .unwrap(),
            key,
        )
    }

    pub fn server_config(&self, hosts: &[&str]) -> Arc<ServerConfig> {
        let (certificate, key) = self.issue(hosts);
        server_config(certificate.der().to_vec(), key.serialize_der())
    }
}

/// From a certificate and its PKCS #8 key, both in DER.
pub fn server_config(certificate: Vec<u8>, key: Vec<u8>) -> Arc<ServerConfig> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], PrivateKeyDer::Pkcs8(key.into()));
    Arc::new(config.unwrap())
}

/// A client for loopback servers that trusts this CA, if any, and no other.
pub fn http_client(ca_pem: Option<&str>) -> reqwest::Client {
    let roots = ca_pem.map(|pem| reqwest::Certificate::from_pem(pem.as_bytes()).unwrap());
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only(roots)
        .build()
        .unwrap()
}
