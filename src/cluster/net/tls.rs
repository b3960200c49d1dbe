//! Which servers we trust and which certificate we present, with the leniency of Go's `crypto/tls`.

use std::{
    env,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::x509;
use crate::cluster::key_files::KeyFiles;

/// Where the system's authorities are stored differs by OS, so they are reloaded this often instead of being watched.
const RELOAD_SYSTEM_ROOTS: Duration = Duration::from_secs(60);

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(crypto::aws_lc_rs::default_provider()));

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TlsError {
    #[error("the certificate authority holds no PEM certificate")]
    NoAuthority,
    #[error("no certificate authority is given, and the system's cannot be loaded: {0}")]
    NoSystemRoots(String),
    #[error("the client certificate is not a PEM certificate")]
    BadCertificate,
    #[error(
        "the client key is not an unencrypted PEM key for ECDSA, Ed25519, or RSA with 2048 bits or more"
    )]
    BadKey,
    #[error("the client key does not belong to the client certificate")]
    KeyMismatch,
}

/// Decides whether a server's certificate is accepted.
#[derive(Clone)]
pub struct Trust(Arc<dyn ServerCertVerifier>);

impl Trust {
    /// The system's authorities. Loading them takes milliseconds, so they are cached.
    pub fn system() -> Result<Self, TlsError> {
        static FILE: LazyLock<Mutex<KeyFiles>> = LazyLock::new(|| {
            let path = env::var_os("SSL_CERT_FILE").map(Into::into);
            Mutex::new(KeyFiles::at(Vec::from_iter(path)))
        });
        static LOADED: Mutex<Option<(Trust, Instant)>> = Mutex::new(None);
        let mut loaded = LOADED.lock();
        if FILE.lock().have_changed() {
            *loaded = None;
        }
        if let Some((trust, at)) = &*loaded
            && at.elapsed() < RELOAD_SYSTEM_ROOTS
        {
            return Ok(trust.clone());
        }
        let verifier = rustls_platform_verifier::Verifier::new(PROVIDER.clone())
            .map_err(|error| TlsError::NoSystemRoots(error.to_string()))?;
        let trust = Self(Arc::new(verifier));
        *loaded = Some((trust.clone(), Instant::now()));
        Ok(trust)
    }

    pub fn authority(pem: &[u8]) -> Result<Self, TlsError> {
        let certificates = certificates(pem);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        if roots.is_empty() {
            return Err(TlsError::NoAuthority);
        }
        Ok(Self(Arc::new(ServerVerifier::Authority(
            roots,
            certificates,
        ))))
    }

    pub fn any_server() -> Self {
        Self(Arc::new(ServerVerifier::Insecure))
    }

    /// Loads the system's authorities at the first handshake, so that a machine without any can still use plain HTTP.
    pub(super) fn system_on_first_use() -> Self {
        Self(Arc::new(ServerVerifier::System))
    }

    pub(super) fn client_config(&self, certificate: Option<&ClientCertificate>) -> ClientConfig {
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .expect("the default provider has the default versions")
            .dangerous()
            .with_custom_certificate_verifier(self.0.clone());
        match certificate {
            Some(ClientCertificate(key)) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone())))
            }
            None => builder.with_no_client_auth(),
        }
    }
}

#[derive(Clone)]
pub struct ClientCertificate(Arc<CertifiedKey>);

impl ClientCertificate {
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, TlsError> {
        let chain = certificates(chain);
        let certified_key = chain
            .first()
            .and_then(|leaf| Some(x509::Certificate::parse(leaf)?.public_key()))
            .ok_or(TlsError::BadCertificate)?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| TlsError::BadKey)?;
        // Go tries each encoding, whatever the PEM label says.
        let der = || key.secret_der().to_vec();
        let encodings = [
            PrivateKeyDer::Pkcs8(der().into()),
            PrivateKeyDer::Pkcs1(der().into()),
            PrivateKeyDer::Sec1(der().into()),
        ];
        let key = encodings
            .into_iter()
            .find_map(|key| PROVIDER.key_provider.load_private_key(key).ok())
            .ok_or(TlsError::BadKey)?;
        if key
            .public_key()
            .is_some_and(|public| public.as_ref() != certified_key)
        {
            return Err(TlsError::KeyMismatch);
        }
        Ok(Self(Arc::new(CertifiedKey::new(chain, key))))
    }
}

impl PartialEq for ClientCertificate {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.cert == other.0.cert
    }
}

/// As in Go, a damaged block does not hide those after it.
fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    const BEGIN: &str = "-----BEGIN ";
    let parse = |block| CertificateDer::from_pem_slice(format!("{BEGIN}{block}").as_bytes()).ok();
    let text = String::from_utf8_lossy(pem);
    // A block that is commented out does not start its line.
    let text = format!("\n{text}");
    text.split(&format!("\n{BEGIN}"))
        .skip(1)
        .filter_map(parse)
        .collect()
}

#[derive(Debug)]
enum ServerVerifier {
    /// The same certificates, as trust anchors and as they were given.
    Authority(RootCertStore, Vec<CertificateDer<'static>>),
    System,
    Insecure,
}

impl ServerVerifier {
    fn unless_insecure(
        &self,
        verify: impl FnOnce(&WebPkiSupportedAlgorithms) -> Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Self::Insecure => Ok(HandshakeSignatureValid::assertion()),
            _ => verify(&PROVIDER.signature_verification_algorithms),
        }
    }
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (roots, given) = match self {
            Self::Authority(roots, given) => (roots, given),
            Self::System => {
                let Trust(system) = Trust::system().map_err(|it| Error::General(it.to_string()))?;
                return system.verify_server_cert(leaf, intermediates, name, ocsp, now);
            }
            Self::Insecure => return Ok(ServerCertVerified::assertion()),
        };
        let parsed = ParsedCertificate::try_from(leaf)?;
        // Go needs no chain for a certificate that is itself trusted. webpki would refuse it if
        // it is marked as a CA, as `openssl req -x509` marks it, or if its issuer is not given.
        if given.iter().any(|root| root.as_ref() == leaf.as_ref()) {
            if !x509::Certificate::parse(leaf).is_some_and(|leaf| leaf.is_valid_at(now)) {
                return Err(CertificateError::Expired.into());
            }
        } else {
            let algorithms = PROVIDER.signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.unless_insecure(|all| crypto::verify_tls12_signature(message, leaf, signature, all))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.unless_insecure(|all| crypto::verify_tls13_signature(message, leaf, signature, all))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER
            .signature_verification_algorithms
            .supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed(last_year: i32) -> rcgen::Certificate {
        let mut params = CertificateParams::new(["api.test".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(last_year, 1, 1);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap()
    }

    #[test]
    fn a_damaged_or_commented_block_is_skipped() {
        let (first, last) = (self_signed(3000), self_signed(3000));
        let pem = first.pem();
        for unusable in [
            pem.replacen("MI", "!", 1),
            format!("{}\n", &pem[..100]),
            format!("#{pem}"),
        ] {
            let found = certificates(format!("{pem}{unusable}{}", last.pem()).as_bytes());
            assert_eq!(found, [first.der().clone(), last.der().clone()]);
        }
    }

    #[test]
    fn a_servers_own_certificate_is_trusted_only_for_its_names_and_its_term() {
        let (current, other, expired) = (self_signed(3000), self_signed(3000), self_signed(2001));
        for (case, trusted, served, name, expected) in [
            ("the same", &current, &current, "api.test", true),
            ("another name", &current, &current, "other.test", false),
            ("another key", &current, &other, "api.test", false),
            ("expired", &expired, &expired, "api.test", false),
        ] {
            let Trust(verifier) = Trust::authority(trusted.pem().as_bytes()).unwrap();
            let name = ServerName::try_from(name).unwrap();
            let verdict =
                verifier.verify_server_cert(served.der(), &[], &name, &[], UnixTime::now());
            assert_eq!(verdict.is_ok(), expected, "{case}");
        }
    }
}
