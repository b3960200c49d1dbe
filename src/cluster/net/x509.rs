//! The parts of a certificate. rustls shows few of them, and none of a version 1 certificate, which Go accepts and
//! MicroK8s issues.

use rustls::pki_types::{SignatureVerificationAlgorithm, UnixTime};
use x509_parser::{
    asn1_rs::{Any, BitString, FromDer, Oid},
    certificate::X509Certificate,
    extensions::{ParsedExtension, X509Extension},
    oid_registry::{OID_X509_EXT_NAME_CONSTRAINTS, OID_X509_EXT_SUBJECT_ALT_NAME},
    x509::{AlgorithmIdentifier, X509Version},
};

pub struct Certificate<'a>(X509Certificate<'a>);

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        Some(Self(X509Certificate::from_der(der).ok()?.1))
    }

    /// The whole `SubjectPublicKeyInfo`, in DER.
    pub fn public_key(&self) -> &'a [u8] {
        self.0.subject_pki.raw
    }

    /// Whether the certificate may be part of a client's chain. One with a constraint that we do not check may not.
    pub fn is_valid_for_clients_at(&self, time: UnixTime) -> bool {
        let is_understood = |extension: &X509Extension| match extension.parsed_extension() {
            ParsedExtension::KeyUsage(_)
            | ParsedExtension::BasicConstraints(_)
            | ParsedExtension::ExtendedKeyUsage(_) => true,
            _ if extension.oid == OID_X509_EXT_SUBJECT_ALT_NAME => true,
            _ => !extension.critical && extension.oid != OID_X509_EXT_NAME_CONSTRAINTS,
        };
        let usage = self.0.extended_key_usage();
        self.is_valid_at(time)
            && usage.is_ok_and(|usage| usage.is_none_or(|it| it.value.client_auth || it.value.any))
            && self.0.iter_extensions().all(is_understood)
    }

    /// Whether it is marked `CA:TRUE`.
    pub fn is_authority(&self) -> bool {
        self.0.is_ca()
    }

    /// Whether the certificate may issue a chain with this many intermediates below it. Version 1 has no CA
    /// flag, and always may.
    pub fn may_issue(&self, intermediates: usize) -> bool {
        let (Ok(constraints), Ok(usage)) = (self.0.basic_constraints(), self.0.key_usage()) else {
            return false;
        };
        let limit = constraints.and_then(|it| it.value.path_len_constraint);
        (self.is_authority() || self.0.version == X509Version::V1)
            && limit.is_none_or(|most| intermediates <= most as usize)
            && usage.is_none_or(|it| it.value.key_cert_sign())
    }

    pub fn is_signed_by(
        &self,
        issuer: &Self,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
    ) -> bool {
        let signed = &self.0.tbs_certificate;
        let is_valid = |&algorithm: &&dyn SignatureVerificationAlgorithm| {
            is_algorithm(&signed.signature, &algorithm.signature_alg_id())
                && whole_bytes(&self.0.signature_value).is_some_and(|signature| {
                    issuer.has_signed(algorithm, signed.as_ref(), signature)
                })
        };
        signed.issuer.as_raw() == issuer.0.subject.as_raw() && algorithms.iter().any(is_valid)
    }

    /// Whether the signature is from this certificate's key.
    pub fn has_signed(
        &self,
        algorithm: &dyn SignatureVerificationAlgorithm,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        let key = self.0.public_key();
        let is_valid = |key| algorithm.verify_signature(key, message, signature).is_ok();
        is_algorithm(&key.algorithm, &algorithm.public_key_alg_id())
            && whole_bytes(&key.subject_public_key).is_some_and(is_valid)
    }

    /// If the subject has several common names, the last, as in Go.
    pub fn common_name(&self) -> Option<&[u8]> {
        Some(self.0.subject.iter_common_name().last()?.as_slice())
    }

    pub fn is_valid_at(&self, time: UnixTime) -> bool {
        let validity = self.0.validity();
        let term = validity.not_before.timestamp()..=validity.not_after.timestamp();
        term.contains(&time.as_secs().cast_signed())
    }
}

/// rustls names an algorithm by the DER of its OID, followed by that of any parameters.
fn is_algorithm(found: &AlgorithmIdentifier, wanted: &[u8]) -> bool {
    Oid::from_der(wanted).is_ok_and(|(rest, oid)| {
        let parameters = Any::from_der(rest).ok().map(|(_, parameters)| parameters);
        found.algorithm == oid && found.parameters == parameters
    })
}

fn whole_bytes<'b>(bits: &'b BitString) -> Option<&'b [u8]> {
    (bits.unused_bits == 0).then_some(&bits.data)
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use rcgen::{CertificateParams, KeyPair, PublicKeyData, date_time_ymd};

    use super::*;

    #[test]
    fn the_key_and_both_forms_of_time_are_read_and_a_truncated_certificate_is_not() {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::default();
        params.not_before = date_time_ymd(1999, 1, 1);
        params.not_after = date_time_ymd(2051, 1, 1);
        let der = params.self_signed(&key).unwrap().der().to_vec();

        let certificate = Certificate::parse(&der).unwrap();

        assert_eq!(certificate.public_key(), key.subject_public_key_info());
        assert_eq!(
            certificate.common_name(),
            Some(&b"rcgen self signed cert"[..])
        );
        for (year, expected) in [(1998, false), (2000, true), (2050, true), (2052, false)] {
            let time = humantime::parse_rfc3339(&format!("{year}-01-01T00:00:00Z")).unwrap();
            let time = UnixTime::since_unix_epoch(time.duration_since(UNIX_EPOCH).unwrap());
            assert_eq!(certificate.is_valid_at(time), expected, "{year}");
        }
        assert!((0..der.len()).all(|length| Certificate::parse(&der[..length]).is_none()));
    }
}
