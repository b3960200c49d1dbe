//! Why an artifact cannot be pulled or pushed. No variant quotes an answer, a token or a URL's query.

use std::{path::PathBuf, time::Duration};

use http::StatusCode;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RegistryError {
    #[error("{flag} {} cannot be used: {cause}", path.display())]
    BadFile {
        flag: &'static str,
        path: PathBuf,
        cause: String,
    },
    #[error("the credentials cannot be read: {0}; log in again, or give --registry-config")]
    Credentials(String),
    #[error("{origin} cannot be reached: {cause}; check the name, --registry-ca and --plain-http")]
    Unreachable { origin: String, cause: String },
    #[error("the registry did not finish its answer within {}; try again", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("the download was cut off; try again")]
    CutOff,
    #[error("the registry asks for credentials; use docker login, or give --registry-config")]
    NoCredentials,
    #[error("the registry refuses these credentials for the repository; check them and its name")]
    Denied,
    #[error("the registry does not have it; check the name, or push it")]
    NotFound,
    #[error("the registry answered {0}; try again, or see its log")]
    Status(StatusCode),
    #[error("the registry points to {0}, which has no TLS; give --plain-http to allow that")]
    PlainHttp(String),
    #[error("the registry sent {0} that is not valid; check that this is an OCI registry")]
    Malformed(&'static str),
    #[error("{what} is larger than the limit of {} MiB; split the bundle", limit >> 20)]
    TooLarge { what: &'static str, limit: usize },
    #[error("what the registry sent does not have the digest {0}; push the artifact again")]
    WrongDigest(String),
    #[error("it is not a bundle; make it with sync push, flux push artifact or oras push")]
    NotABundle,
    #[error("{0} is not signed; sign it with cosign sign --key")]
    Unsigned(String),
    #[error("no signature is for {0} and by a key of --verify-key; sign it with cosign sign --key")]
    WrongSignature(String),
}

impl RegistryError {
    /// Whether a retry may succeed, because the fault may lie with the network or the registry.
    pub fn may_pass(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. } | Self::TimedOut(_) | Self::CutOff | Self::Status(_)
        )
    }

    pub(super) fn bad_file(
        flag: &'static str,
        path: &std::path::Path,
        cause: impl ToString,
    ) -> Self {
        Self::BadFile {
            flag,
            path: path.into(),
            cause: cause.to_string(),
        }
    }
}
