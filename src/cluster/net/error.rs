//! Why a request got no answer.

use std::error::Error;

use crate::cluster::error::root_cause;

#[derive(Clone, Debug, thiserror::Error)]
pub enum NetError {
    /// The server did not act on the request, so it can be sent again at once.
    #[error("{0}")]
    Unprocessed(String),
    /// The peer ended this one HTTP/2 stream. The connection is intact.
    #[error("{0}")]
    StreamReset(String),
    #[error("the connection stopped answering pings")]
    Silent,
    #[error("connecting took too long")]
    DialTimeout,
    #[error("the rest of the answer did not arrive")]
    Stalled,
    #[error("the answer is larger than the limit")]
    TooLarge,
    #[error("through the proxy at {address}: {cause}")]
    Proxy { address: String, cause: String },
    #[error("{0}")]
    Failed(String),
}

impl NetError {
    pub(super) fn failed(error: impl Error) -> Self {
        Self::Failed(root_cause(&error))
    }
}

/// Leaves out the URL, whose query may hold a credential.
impl From<reqwest::Error> for NetError {
    fn from(error: reqwest::Error) -> Self {
        Self::failed(error.without_url())
    }
}
