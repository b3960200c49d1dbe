//! Accepts the client certificates that a Go server accepts. webpki refuses two forms of them: version 1, which
//! MicroK8s issues, and one that is marked as a CA, as `openssl req -x509` marks it.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, UnixTime},
    server::{
        WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use crate::cluster::net::Certificate;

/// Each certificate that a client sends costs a check of its signature.
const MAX_INTERMEDIATES: usize = 6;

#[derive(Debug)]
pub struct ProxyVerifier {
    strict: Arc<dyn ClientCertVerifier>,
    roots: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ProxyVerifier {
    /// `None` if there is no usable root.
    pub fn new(roots: Vec<CertificateDer<'static>>, provider: Arc<CryptoProvider>) -> Option<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let algorithms = provider.signature_verification_algorithms;
        let strict = WebPkiClientVerifier::builder_with_provider(store.into(), provider);
        Some(Self {
            strict: strict.build().ok()?,
            roots,
            algorithms,
        })
    }

    /// Whether the chain, in the order in which it was sent, leads from its leaf to a root.
    fn is_trusted(&self, chain: &[&CertificateDer<'_>], now: UnixTime) -> bool {
        let usable = |der| Certificate::parse(der).filter(|it| it.is_valid_for_clients_at(now));
        let mut below: Option<Certificate> = None;
        for (depth, &der) in chain.iter().enumerate().take(1 + MAX_INTERMEDIATES) {
            let Some(certificate) = usable(der) else {
                return false;
            };
            if let Some(below) = &below {
                let may_issue = certificate.is_authority() && certificate.may_issue(depth - 1);
                if !(may_issue && below.is_signed_by(&certificate, self.algorithms.all)) {
                    return false;
                }
            }
            let has_issued = |root: Certificate| {
                root.may_issue(depth) && certificate.is_signed_by(&root, self.algorithms.all)
            };
            let is_anchored = self
                .roots
                .iter()
                .any(|root| root.as_ref() == der.as_ref() || usable(root).is_some_and(has_issued));
            if is_anchored {
                return true;
            }
            below = Some(certificate);
        }
        false
    }
}

impl ClientCertVerifier for ProxyVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.strict.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let chain = Vec::from_iter([leaf].into_iter().chain(intermediates));
        match self.strict.verify_client_cert(leaf, intermediates, now) {
            Err(_) if self.is_trusted(&chain, now) => Ok(ClientCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = Certificate::parse(leaf).ok_or(CertificateError::BadEncoding)?;
        let schemes = self.algorithms.mapping.iter();
        let is_valid = schemes
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| algorithms.iter())
            .any(|algorithm| leaf.has_signed(*algorithm, message, signed.signature()));
        match is_valid {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = Certificate::parse(leaf).ok_or(CertificateError::BadEncoding)?;
        let key = leaf.public_key().into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DnType,
        ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
        date_time_ymd,
    };

    use super::*;

    type Issued = CertifiedIssuer<'static, KeyPair>;
    type Edit = fn(&mut CertificateParams);

    /// Each is marked as a CA, so webpki refuses it as a leaf.
    fn issue(name: &str, issuer: Option<&Issued>, edit: Edit) -> Issued {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        edit(&mut params);
        let key = KeyPair::generate().unwrap();
        match issuer {
            Some(issuer) => CertifiedIssuer::signed_by(params, key, issuer).unwrap(),
            None => CertifiedIssuer::self_signed(params, key).unwrap(),
        }
    }

    fn accepts(root: &Issued, chain: &[&Issued]) -> bool {
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let verifier = ProxyVerifier::new(vec![root.der().clone()], provider.into()).unwrap();
        let chain = Vec::from_iter(chain.iter().map(|it| it.der().clone()));
        let verdict = verifier.verify_client_cert(&chain[0], &chain[1..], UnixTime::now());
        verdict.is_ok()
    }

    const PLAIN: Edit = |_| {};
    const EXPIRED: Edit = |it| it.not_after = date_time_ymd(2001, 1, 1);
    const FOR_SERVERS: Edit =
        |it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    const UNKNOWN_CRITICAL: Edit = |it| {
        let mut extension = CustomExtension::from_oid_content(&[1, 2, 3], vec![5, 0]);
        extension.set_criticality(true);
        it.custom_extensions.push(extension);
    };

    #[test]
    fn a_leaf_that_is_marked_as_a_ca_needs_what_any_other_needs() {
        let root = issue("root", None, PLAIN);
        let leaf = |edit| issue("proxy", Some(&root), edit);
        let for_clients: Edit =
            |it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        assert!(accepts(&root, &[&root]));
        for edit in [PLAIN, for_clients] {
            assert!(accepts(&root, &[&leaf(edit)]));
        }
        for edit in [EXPIRED, FOR_SERVERS, UNKNOWN_CRITICAL] {
            assert!(!accepts(&root, &[&leaf(edit)]));
        }

        let namesake = issue("root", None, PLAIN);
        let foreign = issue("proxy", Some(&namesake), PLAIN);
        for chain in [
            &[&namesake][..],
            &[&foreign],
            &[&foreign, &namesake],
            &[&foreign, &root],
        ] {
            assert!(!accepts(&root, chain));
        }
    }

    #[test]
    fn each_issuer_must_be_allowed_to_issue() {
        let is_accepted = |of_root: Edit, of_middle: Edit| {
            let root = issue("root", None, of_root);
            let middle = issue("middle", Some(&root), of_middle);
            accepts(&root, &[&issue("proxy", Some(&middle), PLAIN), &middle])
        };
        let only_leaves: Edit = |it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        assert!(is_accepted(PLAIN, only_leaves));
        assert!(!is_accepted(only_leaves, PLAIN));
        let refused: [Edit; 7] = [
            EXPIRED,
            FOR_SERVERS,
            UNKNOWN_CRITICAL,
            |it| it.is_ca = IsCa::NoCa,
            |it| it.is_ca = IsCa::ExplicitNoCa,
            |it| it.key_usages = vec![KeyUsagePurpose::DigitalSignature],
            |it| {
                it.name_constraints = Some(NameConstraints {
                    permitted_subtrees: vec![GeneralSubtree::DnsName("a.test".into())],
                    excluded_subtrees: Vec::new(),
                });
            },
        ];
        for (index, edit) in refused.into_iter().enumerate() {
            assert!(!is_accepted(PLAIN, edit), "middle {index}");
            assert!(!is_accepted(edit, PLAIN), "root {index}");
        }
    }
}
