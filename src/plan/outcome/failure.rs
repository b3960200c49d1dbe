//! A failed request, as far as decisions and reports need to know it.

use crate::object::Key;

#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct RequestFailure {
    pub message: String,
    /// Whether the cause lay with the server or the network rather than with the object.
    pub transient: bool,
    /// Whether RBAC refused the request.
    pub denied: bool,
    /// Whether an admission webhook gave no answer, as when its server is still starting.
    pub webhook_unreachable: bool,
    /// Set if the API server itself refused a write, and no policy, quota or webhook.
    pub refused_by: Option<RefusedBy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusedBy {
    Validation,
    Rbac,
    MissingNamespace,
}

impl RequestFailure {
    /// For a write that is not sent, because the server would skip the webhook behind this Service.
    pub fn webhook_down(service: &Key) -> Self {
        Self {
            message: format!(
                "it must pass the webhook behind {service}, which has no ready endpoint"
            ),
            webhook_unreachable: true,
            ..Self::default()
        }
    }
}
