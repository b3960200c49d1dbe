//! A failed request, as far as decisions and reports need to know it.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct RequestFailure {
    pub message: String,
    /// Whether the cause lay with the server or the network rather than with the object.
    pub transient: bool,
    /// Whether RBAC refused the request.
    pub denied: bool,
    /// Whether an admission webhook gave no answer, as when its server is still starting.
    pub webhook_unreachable: bool,
}
