//! Throwaway certificate authorities.

use std::sync::Arc;

use base64::prelude::*;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
    SigningKey,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;

const BIT_STRING: u8 = 0x03;
const SEQUENCE: u8 = 0x30;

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

    /// A client certificate in PEM. Version 1 has no extensions, and is what MicroK8s issues.
    pub fn issue_to_user(&self, user: &str, key: &KeyPair, version: u8) -> String {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, user);
        let certificate = params.signed_by(key, &self.0).unwrap();
        if version == 3 {
            return certificate.pem();
        }
        let parts = der_children(certificate.der());
        // What lies between the version and the extensions.
        let signed = der(SEQUENCE, &der_children(parts[0])[1..7].concat());
        let signature = [vec![0], self.0.key().sign(&signed).unwrap()].concat();
        let parts = [&signed[..], parts[1], &der(BIT_STRING, &signature)];
        pem("CERTIFICATE", &der(SEQUENCE, &parts.concat()))
    }

    /// A client certificate in PEM that is marked `CA:TRUE`, as `openssl req -x509` marks it.
    pub fn issue_to_user_as_ca(&self, user: &str, key: &KeyPair) -> String {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, user);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.signed_by(key, &self.0).unwrap().pem()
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
    http_client_builder(ca_pem).build().unwrap()
}

pub fn http_client_builder(ca_pem: Option<&str>) -> reqwest::ClientBuilder {
    let roots = ca_pem.map(|pem| reqwest::Certificate::from_pem(pem.as_bytes()).unwrap());
    reqwest::Client::builder().no_proxy().tls_certs_only(roots)
}

/// An RSA key in PKCS #1 or a P-256 key in SEC 1, as kubeadm and k3s write them.
pub fn traditional_pem(key: &KeyPair) -> String {
    let fields = der_children(key.serialized_der());
    let inner = der_split(fields[2]).0;
    if key.algorithm() != &rcgen::PKCS_ECDSA_P256_SHA256 {
        return pem("RSA PRIVATE KEY", inner);
    }
    let curve = der_children(fields[1])[1];
    let (mut parts, parameters) = (der_children(inner), der(0xa0, curve));
    parts.retain(|part| part[0] != 0xa0);
    parts.insert(2, &parameters);
    pem("EC PARAMETERS", curve) + &pem("EC PRIVATE KEY", &der(SEQUENCE, &parts.concat()))
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines = Vec::from_iter(der.chunks(48).map(|line| BASE64_STANDARD.encode(line)));
    format!(
        "-----BEGIN {label}-----\n{}\n-----END {label}-----\n",
        lines.join("\n")
    )
}

fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let head = match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, length @ 0..=0x7f] => vec![tag, length],
        [0, length] => vec![tag, 0x81, length],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [&head[..], content].concat()
}

/// The content of the first element, and what follows that element.
fn der_split(bytes: &[u8]) -> (&[u8], &[u8]) {
    let (start, length) = match bytes[1] {
        0x81 => (3, bytes[2].into()),
        0x82 => (4, u16::from_be_bytes([bytes[2], bytes[3]])),
        length => (2, length.into()),
    };
    bytes[start..].split_at(length.into())
}

fn der_children(element: &[u8]) -> Vec<&[u8]> {
    let (mut rest, mut children) = (der_split(element).0, Vec::new());
    while !rest.is_empty() {
        let (child, after) = rest.split_at(rest.len() - der_split(rest).1.len());
        children.push(child);
        rest = after;
    }
    children
}
