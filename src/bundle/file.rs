//! A file's bytes, and the text that they stand for.

use std::{borrow::Cow, sync::Arc};

use super::problem::{Fault, LineFault};
use crate::object::secret::{DecryptedFields, SecretFinder};

#[derive(Clone, Default)]
pub struct File {
    /// As messages show it.
    pub name: Arc<str>,
    pub bytes: Cow<'static, [u8]>,
    /// The file's folder from the root of the bundle, such as `argocd/crds/`. Empty for a file that `-f` names
    /// directly.
    pub folder: String,
    pub decrypted: DecryptedFields,
    /// For a program's output: finds the secret values that the program was given.
    pub secrets: Option<Arc<SecretFinder>>,
    /// A long file is read in parts. This is the number of lines before this part, for line numbers in messages.
    pub lines_before: usize,
    /// Whether it stands in for objects whose names could not be decrypted.
    pub hides_objects: bool,
}

impl File {
    pub fn new(name: impl Into<Arc<str>>, bytes: Vec<u8>) -> Self {
        Self {
            name: name.into(),
            bytes: bytes.into(),
            ..Self::default()
        }
    }

    pub fn base_name(&self) -> &str {
        self.name
            .rsplit(std::path::is_separator)
            .next()
            .unwrap_or_default()
    }

    pub fn is_lfs_pointer(&self) -> bool {
        self.bytes
            .starts_with(b"version https://git-lfs.github.com/spec/")
    }

    /// Decodes UTF-8, or UTF-16 that starts with a byte order mark.
    pub fn text(&self) -> Result<Cow<'_, str>, LineFault> {
        let (text, encoding, is_broken) = encoding_rs::UTF_8.decode(&self.bytes);
        if is_broken {
            let valid = text.split(char::REPLACEMENT_CHARACTER).next();
            let message = format!("this is not {}; save the file as UTF-8", encoding.name());
            return Err(fault_after(valid.unwrap_or_default().as_bytes(), &message));
        }
        let bytes = text.as_bytes();
        match bytes
            .iter()
            .position(|byte| *byte < b' ' && !matches!(byte, b'\t' | b'\n' | b'\r'))
        {
            None => Ok(text),
            Some(at) if bytes[at] == 0 => Err(fault_after(
                &bytes[..at],
                "found a NUL byte; save the file as UTF-8 text",
            )),
            Some(at) => Err(fault_after(
                &bytes[..at],
                "found a control character; remove it, or escape it in double quotes",
            )),
        }
    }
}

fn fault_after(read: &[u8], message: &str) -> LineFault {
    Fault::from(message).at(1 + read.iter().filter(|byte| **byte == b'\n').count())
}
