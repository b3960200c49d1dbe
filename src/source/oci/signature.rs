//! cosign's two formats for a signature that was made with a key.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, ParsedPublicKey};
use base64::prelude::*;
use rustls::pki_types::{SubjectPublicKeyInfoDer, pem::PemObject};
use serde_json::Value;

use super::{manifest::Descriptor, reference::ContentDigest};

const ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";
/// Tells a signature from an attestation, which has the same envelope and key but does not approve a deployment.
const SIGNATURE_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

#[derive(Default)]
pub struct PublicKeys(Vec<ParsedPublicKey>);

impl PublicKeys {
    pub fn add(&mut self, pem: &[u8]) -> Result<(), &'static str> {
        let keys = SubjectPublicKeyInfoDer::pem_slice_iter(pem)
            .map(|der| ParsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, der.ok()?).ok());
        let keys = keys
            .collect::<Option<Vec<_>>>()
            .filter(|keys| !keys.is_empty());
        self.0
            .extend(keys.ok_or("it is not an ECDSA P-256 public key; give cosign.pub")?);
        Ok(())
    }

    /// Whether this layer, with this content, is a signature of `artifact` by one of the keys.
    pub fn accept(&self, layer: &Descriptor, content: &[u8], artifact: ContentDigest) -> bool {
        match layer.annotations.get(ANNOTATION) {
            Some(signature) => {
                self.have_signed(content, signature) && payload_names(content, artifact)
            }
            None => self
                .signed_statement(content)
                .is_some_and(|it| statement_names(&it, artifact)),
        }
    }

    /// The content of a sigstore bundle's DSSE envelope.
    fn signed_statement(&self, bundle: &[u8]) -> Option<Vec<u8>> {
        let envelope = &json(bundle)["dsseEnvelope"];
        let statement = BASE64_STANDARD.decode(envelope["payload"].as_str()?).ok()?;
        let header = format!(
            "DSSEv1 {} {STATEMENT_TYPE} {} ",
            STATEMENT_TYPE.len(),
            statement.len()
        );
        let message = [header.as_bytes(), &statement].concat();
        let signatures = envelope["signatures"].as_array()?.iter();
        let mut signatures = signatures.filter_map(|it| it["sig"].as_str()).take(16);
        signatures
            .any(|it| self.have_signed(&message, it))
            .then_some(statement)
    }

    fn have_signed(&self, message: &[u8], signature: &str) -> bool {
        let signature = BASE64_STANDARD.decode(signature).unwrap_or_default();
        self.0
            .iter()
            .any(|key| key.verify_sig(message, &signature).is_ok())
    }
}

pub fn is_signature(layer: &Descriptor) -> bool {
    layer.annotations.contains_key(ANNOTATION) || layer.media_type.starts_with(BUNDLE_TYPE)
}

fn payload_names(payload: &[u8], artifact: ContentDigest) -> bool {
    let critical = &json(payload)["critical"];
    critical["type"] == "cosign container image signature"
        && critical["image"]["docker-manifest-digest"] == artifact.to_string()
}

fn statement_names(statement: &[u8], artifact: ContentDigest) -> bool {
    let statement = json(statement);
    let mut subjects = statement["subject"].as_array().into_iter().flatten();
    statement["predicateType"] == SIGNATURE_PREDICATE
        && subjects.any(|subject| subject["digest"]["sha256"] == artifact.0.to_string())
}

fn json(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_default()
}
