//! Why a kubeconfig cannot be used. No error quotes a value from one, apart from names and paths.

use std::{io, path::PathBuf};

use crate::cluster::net::{BadProxy, TlsError};

#[derive(Debug, thiserror::Error)]
pub enum KubeconfigError {
    #[error("{0}")]
    Unreadable(io::Error),
    #[error("it is not a valid kubeconfig")]
    Malformed,
    #[error("it has the {0} {1:?} twice")]
    Duplicate(&'static str, String),
    #[error("it sets no current-context")]
    NoContext,
    #[error("it has no {0} {1:?}")]
    NoEntry(&'static str, String),
    #[error("{0} {1:?}: {2}")]
    InEntry(&'static str, String, Box<Self>),
    #[error("{0} is not set")]
    Unset(&'static str),
    #[error("{0} must be {1}")]
    Invalid(&'static str, &'static str),
    #[error("{0} must be {1}")]
    WrongType(String, String),
    #[error("{0} and {1} cannot both be set")]
    Both(&'static str, &'static str),
    #[error("{0} and {0}-data cannot both be set")]
    PathAndData(&'static str),
    #[error("{0}-data must be base64")]
    NotBase64(&'static str),
    #[error("{field} {path}: {error}")]
    UnreadableField {
        field: &'static str,
        path: PathBuf,
        error: io::Error,
    },
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Proxy(#[from] BadProxy),
}

pub(in crate::cluster) fn required<T>(
    field: &'static str,
    value: Option<T>,
) -> Result<T, KubeconfigError> {
    value.ok_or(KubeconfigError::Unset(field))
}
