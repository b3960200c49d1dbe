//! The certificates, keys and tokens that a kubeconfig holds inline, or names by path.

use std::path::{Path, PathBuf};

use base64::prelude::*;

use super::error::KubeconfigError;
use crate::cluster::key_files;

/// A certificate or a key.
pub(in crate::cluster) enum Pem {
    Inline(Vec<u8>),
    /// The field that names it, and its path.
    File(&'static str, PathBuf),
}

impl Pem {
    /// The path in `field`, or the base64 in the field of that name with `-data`.
    pub fn of(
        field: &'static str,
        path: Option<&str>,
        data: Option<&str>,
    ) -> Result<Option<Self>, KubeconfigError> {
        match (path, data) {
            (Some(_), Some(_)) => Err(KubeconfigError::PathAndData(field)),
            (Some(path), None) => Ok(Some(Self::File(field, path.into()))),
            (None, Some(text)) => BASE64_STANDARD
                .decode(text.replace(['\r', '\n'], ""))
                .map(|bytes| Some(Self::Inline(bytes)))
                .map_err(|_| KubeconfigError::NotBase64(field)),
            (None, None) => Ok(None),
        }
    }

    pub fn read(&self) -> Result<Vec<u8>, KubeconfigError> {
        match self {
            Self::Inline(bytes) => Ok(bytes.clone()),
            Self::File(field, path) => read_field(field, path),
        }
    }
}

pub(in crate::cluster) fn read_field(
    field: &'static str,
    path: &Path,
) -> Result<Vec<u8>, KubeconfigError> {
    key_files::read(path).map_err(|error| KubeconfigError::UnreadableField {
        field,
        path: path.into(),
        error,
    })
}
