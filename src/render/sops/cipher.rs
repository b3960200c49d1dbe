//! The two layers of SOPS: age around a file's data key, and AES-GCM around each value.

use std::io::{self, Read};

use aes_gcm::{
    AesGcm, KeyInit,
    aead::{Aead, Payload, consts::U32},
    aes::Aes256,
};
use age::{Decryptor, Identity, IdentityFile, armor::ArmoredReader};

use crate::object::secret;

const DATA_KEY_BYTES: u64 = 32;

#[derive(Default)]
pub struct AgeKeys(Vec<Box<dyn Identity + Send + Sync>>);

impl AgeKeys {
    /// Adds the keys of a file as `age-keygen` writes it. Those of plugins are passed over.
    pub fn add(&mut self, text: &str) -> io::Result<()> {
        let lines = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'));
        let keys = lines.flat_map(str::split_whitespace).filter_map(|word| {
            IdentityFile::from_buffer(word.as_bytes())
                .ok()?
                .into_identities()
                .ok()
        });
        let before = self.0.len();
        self.0.extend(keys.flatten());
        match self.0.len() > before {
            true => Ok(()),
            false => Err(io::Error::other(
                "it holds no age key; give the file that age-keygen wrote",
            )),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The data key inside one recipient's armored message.
    pub(super) fn open(&self, armored: &str) -> Option<DataKey> {
        let message = Decryptor::new_buffered(ArmoredReader::new(armored.as_bytes())).ok()?;
        let keys = self.0.iter().map(|key| &**key as &dyn Identity);
        let mut plain = message.decrypt(keys).ok()?.take(DATA_KEY_BYTES + 1);
        let mut bytes = Vec::new();
        plain.read_to_end(&mut bytes).ok()?;
        AesGcm::new_from_slice(&bytes).ok().map(DataKey)
    }
}

/// SOPS uses nonces of 32 bytes, which AWS-LC refuses.
pub(super) struct DataKey(AesGcm<Aes256, U32>);

/// `ENC[AES256_GCM,data:…,iv:…,tag:…,type:…]`
pub(super) struct Ciphertext<'a> {
    data: &'a str,
    nonce: &'a str,
    tag: &'a str,
    pub type_name: &'a str,
}

impl<'a> Ciphertext<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let inner = text
            .strip_prefix("ENC[AES256_GCM,data:")?
            .strip_suffix(']')?;
        let (data, rest) = inner.split_once(",iv:")?;
        let (nonce, rest) = rest.split_once(",tag:")?;
        let (tag, type_name) = rest.split_once(",type:")?;
        Some(Self {
            data,
            nonce,
            tag,
            type_name,
        })
    }
}

impl DataKey {
    /// `context` is the additional data, which ties a value to its place.
    pub fn decrypt(&self, value: &Ciphertext, context: &str) -> Option<Vec<u8>> {
        let nonce = secret::decode(value.nonce)?;
        let sealed = [secret::decode(value.data)?, secret::decode(value.tag)?].concat();
        let payload = Payload {
            msg: &sealed,
            aad: context.as_bytes(),
        };
        self.0
            .decrypt(nonce.as_slice().try_into().ok()?, payload)
            .ok()
    }
}
