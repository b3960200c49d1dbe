//! The credentials that a request is sent with, and the errors of obtaining them.

use std::{
    io,
    process::ExitStatus,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use http::{HeaderValue, StatusCode};

use crate::cluster::{
    config::error::KubeconfigError,
    net::{ClientCertificate, NetError},
};

#[derive(Default, PartialEq)]
pub struct Credentials {
    pub authorization: Option<HeaderValue>,
    pub certificate: Option<ClientCertificate>,
    pub expires: Option<SystemTime>,
}

/// No message quotes a token, or anything that a plugin or an issuer answered.
#[derive(Debug, thiserror::Error)]
pub enum AuthError {
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error("the exec plugin {0} {1}")]
    Plugin(String, PluginError),
    #[error("cannot refresh the OIDC token: {0}")]
    Oidc(#[from] OidcError),
    #[error("sync failed while renewing the credentials; see the log")]
    Panicked,
}

#[derive(Debug, thiserror::Error)]
pub enum PluginError {
    #[error("cannot be started: {error}{}", hint.as_ref().map(|hint| format!(" ({hint})")).unwrap_or_default())]
    NotStarted {
        error: io::Error,
        hint: Option<String>,
    },
    #[error("needs a terminal, because its interactiveMode is Always")]
    NoTerminal,
    #[error("did not end within {}s", .0.as_secs())]
    TimedOut(Duration),
    #[error("failed ({0}); run it by hand to see its output")]
    Failed(ExitStatus),
    #[error("printed no ExecCredential of the apiVersion that the kubeconfig names")]
    NoCredential,
    #[error("printed an unusable ExecCredential: {0}")]
    Unusable(#[from] KubeconfigError),
}

#[derive(Debug, thiserror::Error)]
pub enum OidcError {
    #[error("there is no refresh-token; log in again")]
    NoRefreshToken,
    #[error("cannot reach the issuer: {0}")]
    Unreachable(#[from] NetError),
    #[error(
        "{0} has no TLS, so no token is sent there; give the issuer and its token_endpoint https URLs"
    )]
    NoTls(String),
    #[error("the issuer did not answer in time")]
    TimedOut,
    #[error("the issuer answered {0}; log in again")]
    Refused(StatusCode),
    #[error("the issuer's answer has no valid {0}")]
    Missing(&'static str),
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
}

pub(super) fn bearer(field: &'static str, token: &str) -> Result<HeaderValue, KubeconfigError> {
    // HTTP/2 forbids a header that ends in a space, and HTTP/1.1 ignores the space.
    let token = token.trim_matches([' ', '\t']);
    HeaderValue::try_from(format!("Bearer {token}"))
        .map_err(|_| KubeconfigError::Invalid(field, "one line, with no newline at its end"))
}

/// A time before 1970 becomes 1970, which has expired just the same.
pub(super) fn unix_time(seconds: f64) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds.max(0.0)).ok()?)
}
