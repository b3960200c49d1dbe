//! The parts of a certificate. rustls shows few of them, and none of a version 1 certificate, which Go accepts and
//! MicroK8s issues.

use std::time::SystemTime;

use rustls::pki_types::SignatureVerificationAlgorithm;

const VERSION_TAG: u8 = 0xa0;
const EXTENSIONS_TAG: u8 = 0xa3;
const BOOLEAN_TAG: u8 = 0x01;
const INTEGER_TAG: u8 = 0x02;
const UTC_TIME_TAG: u8 = 0x17;
const COMMON_NAME_OID: [u8; 3] = [0x55, 4, 3];
const KEY_USAGE_OID: &[u8] = &[0x55, 29, 15];
const ALTERNATIVE_NAMES_OID: &[u8] = &[0x55, 29, 17];
const BASIC_CONSTRAINTS_OID: &[u8] = &[0x55, 29, 19];
const NAME_CONSTRAINTS_OID: &[u8] = &[0x55, 29, 30];
const EXTENDED_KEY_USAGE_OID: &[u8] = &[0x55, 29, 37];
const ANY_USAGE_OID: &[u8] = &[0x55, 29, 37, 0];
const CLIENT_USAGE_OID: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 3, 2];
/// `keyCertSign`, in the first byte of the key usage.
const SIGNS_CERTIFICATES: u8 = 0x04;

pub struct Certificate<'a> {
    /// `YYYYMMDDHHMMSSZ`, which sorts by time.
    not_before: String,
    not_after: String,
    subject: &'a [u8],
    /// The whole `SubjectPublicKeyInfo`, in DER.
    pub public_key: &'a [u8],
    issuer: &'a [u8],
    has_version: bool,
    extensions: Vec<Extension<'a>>,
    /// What the issuer has signed, with which algorithm, and its signature.
    signed: &'a [u8],
    algorithm: &'a [u8],
    signature: &'a [u8],
}

struct Extension<'a> {
    id: &'a [u8],
    is_critical: bool,
    /// The content of the one element that it wraps.
    value: &'a [u8],
}

impl<'a> Extension<'a> {
    fn parse(extension: Element<'a>) -> Option<Self> {
        let parts = Vec::from_iter(elements(extension.content));
        let value = elements(parts.last()?.content).next();
        Some(Self {
            id: parts.first()?.content,
            is_critical: parts.iter().any(Element::is_true),
            value: value.map_or(&[], |value| value.content),
        })
    }
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let mut parts = elements(elements(der).next()?.content);
        let (signed, signature) = (parts.next()?, parts.nth(1)?);
        let mut fields = elements(signed.content).skip_while(|field| field.tag == VERSION_TAG);
        // The serial number comes first.
        let (algorithm, issuer) = (fields.nth(1)?.content, fields.next()?.content);
        let mut validity = elements(fields.next()?.content).map(|time| {
            let digits = String::from_utf8_lossy(time.content);
            match time.tag {
                UTC_TIME_TAG if *digits < *"50" => format!("20{digits}"),
                UTC_TIME_TAG => format!("19{digits}"),
                _ => digits.into_owned(),
            }
        });
        Some(Self {
            not_before: validity.next()?,
            not_after: validity.next()?,
            subject: fields.next()?.content,
            public_key: fields.next()?.whole,
            issuer,
            has_version: signed.content.first() == Some(&VERSION_TAG),
            extensions: match fields.find(|field| field.tag == EXTENSIONS_TAG) {
                Some(field) => elements(elements(field.content).next()?.content)
                    .map(Extension::parse)
                    .collect::<Option<_>>()?,
                None => Vec::new(),
            },
            signed: signed.whole,
            algorithm,
            signature: signature.content.strip_prefix(&[0])?,
        })
    }

    fn extension(&self, id: &[u8]) -> Option<&'a [u8]> {
        let found = self.extensions.iter().find(|it| it.id == id);
        found.map(|extension| extension.value)
    }

    /// Whether it may stand in a client's chain. One with a constraint that is not checked here may not.
    pub fn is_valid_for_clients_at(&self, time: SystemTime) -> bool {
        let is_understood = |extension: &Extension| match extension.id {
            KEY_USAGE_OID
            | ALTERNATIVE_NAMES_OID
            | BASIC_CONSTRAINTS_OID
            | EXTENDED_KEY_USAGE_OID => true,
            NAME_CONSTRAINTS_OID => false,
            _ => !extension.is_critical,
        };
        let is_for_clients = self.extension(EXTENDED_KEY_USAGE_OID).is_none_or(|usages| {
            elements(usages).any(|usage| matches!(usage.content, CLIENT_USAGE_OID | ANY_USAGE_OID))
        });
        self.is_valid_at(time) && is_for_clients && self.extensions.iter().all(is_understood)
    }

    /// Whether it is marked `CA:TRUE`.
    pub fn is_authority(&self) -> bool {
        let constraints = self.extension(BASIC_CONSTRAINTS_OID).unwrap_or_default();
        elements(constraints).any(|field| field.is_true())
    }

    /// Whether it may head a chain with this many intermediates below it. Version 1 has no way to say.
    pub fn may_issue(&self, intermediates: usize) -> bool {
        let constraints = self.extension(BASIC_CONSTRAINTS_OID).unwrap_or_default();
        let limit = elements(constraints).find(|field| field.tag == INTEGER_TAG);
        let is_too_long =
            |limit: Element| matches!(limit.content, &[most] if intermediates > most.into());
        let usage = self.extension(KEY_USAGE_OID);
        (self.is_authority() || !self.has_version)
            && !limit.is_some_and(is_too_long)
            && usage.is_none_or(|bits| {
                bits.get(1)
                    .is_some_and(|bits| bits & SIGNS_CERTIFICATES != 0)
            })
    }

    pub fn is_signed_by(
        &self,
        issuer: &Self,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
    ) -> bool {
        self.issuer == issuer.subject
            && algorithms.iter().any(|&algorithm| {
                *algorithm.signature_alg_id() == *self.algorithm
                    && issuer.has_signed(algorithm, self.signed, self.signature)
            })
    }

    /// Whether the signature is from this certificate's key.
    pub fn has_signed(
        &self,
        algorithm: &dyn SignatureVerificationAlgorithm,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        let mut parts = elements(self.public_key).flat_map(|info| elements(info.content));
        let (Some(kind), Some(key)) = (parts.next(), parts.next()) else {
            return false;
        };
        let is_valid = |key| algorithm.verify_signature(key, message, signature).is_ok();
        *algorithm.public_key_alg_id() == *kind.content
            && key.content.strip_prefix(&[0]).is_some_and(is_valid)
    }

    /// Of several, Go takes the last.
    pub fn common_name(&self) -> Option<&'a [u8]> {
        let attributes = elements(self.subject).flat_map(|set| elements(set.content));
        let name = |attribute: Element<'a>| {
            let mut parts = elements(attribute.content);
            (parts.next()?.content == COMMON_NAME_OID).then_some(parts.next()?.content)
        };
        attributes.filter_map(name).last()
    }

    pub fn is_valid_at(&self, time: SystemTime) -> bool {
        let time = humantime::format_rfc3339_seconds(time)
            .to_string()
            .replace(['-', 'T', ':'], "");
        self.not_before <= time && time <= self.not_after
    }
}

struct Element<'a> {
    tag: u8,
    content: &'a [u8],
    whole: &'a [u8],
}

impl Element<'_> {
    fn is_true(&self) -> bool {
        self.tag == BOOLEAN_TAG && self.content == [0xff]
    }
}

/// The DER elements that follow each other in `bytes`, up to the first that is cut short.
fn elements(mut bytes: &[u8]) -> impl Iterator<Item = Element<'_>> {
    std::iter::from_fn(move || {
        let (&[tag, first], rest) = bytes.split_first_chunk::<2>()?;
        let (length, rest) = match first {
            0..=0x7f => (usize::from(first), rest),
            0x81..=0x83 => {
                let (digits, rest) = rest.split_at_checked(usize::from(first - 0x80))?;
                let add = |length: usize, digit: &u8| (length << 8) | usize::from(*digit);
                (digits.iter().fold(0, add), rest)
            }
            _ => return None,
        };
        let (content, rest) = rest.split_at_checked(length)?;
        let whole = &bytes[..bytes.len() - rest.len()];
        bytes = rest;
        Some(Element {
            tag,
            content,
            whole,
        })
    })
}

#[cfg(test)]
mod tests {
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

        assert_eq!(certificate.public_key, key.subject_public_key_info());
        assert_eq!(
            certificate.common_name(),
            Some(&b"rcgen self signed cert"[..])
        );
        for (year, expected) in [(1998, false), (2000, true), (2050, true), (2052, false)] {
            let time = humantime::parse_rfc3339(&format!("{year}-01-01T00:00:00Z")).unwrap();
            assert_eq!(certificate.is_valid_at(time), expected, "{year}");
        }
        assert!((0..der.len()).all(|length| Certificate::parse(&der[..length]).is_none()));
    }
}
