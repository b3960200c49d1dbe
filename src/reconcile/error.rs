//! What a failure means for a pass, and for one object.

use crate::{
    cluster::{ApiError, Cause, LeaseError},
    inventory::{LostUnit, RecordError, Replacement},
    object::{Key, Kind, marks::unit::ActiveUnits},
    plan::{Duplicate, Outcome, Reason, RefusedBy, RequestFailure, State, Wording},
};

/// What ends a pass early. The failure of one object does not.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PassError {
    #[error("could not {operation}: {error}")]
    Api {
        operation: &'static str,
        error: ApiError,
    },
    #[error("could not delete the hook {key}: {}", outcome.explanation(Wording::Flags).unwrap_or_default())]
    HookCleanup { key: Key, outcome: Outcome },
    #[error(
        "{0} cannot be listed, so objects of the set may be left and its record stays; run this again once it can"
    )]
    Unlisted(Kind),
    #[error("replaced by {0}; this process writes nothing more")]
    Replaced(Replacement),
    #[error(
        "another run has released revision {0} while this one rendered its chart, whose passwords may now be the wrong ones; run this again"
    )]
    StaleRender(u32),
    #[error(
        "{0} is a platform, and this bundle has no `sets`; give the platform's source, with --expand if it had that, or list this folder in it as a set with `path`"
    )]
    IsPlatform(String),
    #[error("nothing is taken over: {0}")]
    StillReconciled(ActiveUnits),
    #[error(transparent)]
    LostUnit(#[from] LostUnit),
    #[error(transparent)]
    Lease(#[from] LeaseError),
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(transparent)]
    Duplicate(#[from] Duplicate),
}

impl PassError {
    pub(super) fn during(operation: &'static str) -> impl Fn(ApiError) -> Self {
        move |error| Self::Api { operation, error }
    }

    pub(super) fn api_error(&self) -> Option<&ApiError> {
        match self {
            Self::Api { error, .. } => Some(error),
            _ => None,
        }
    }

    /// Whether the same write may succeed later, be it once the Lease has been renewed.
    pub(super) fn may_succeed_later(&self) -> bool {
        self.is_transient() || self.api_error().is_some_and(|it| it.cause == Cause::Fenced)
    }

    pub fn is_transient(&self) -> bool {
        match self {
            Self::HookCleanup { outcome, .. } => outcome.is_transient(),
            _ => self.api_error().is_some_and(ApiError::is_transient),
        }
    }
}

impl From<ApiError> for RequestFailure {
    fn from(error: ApiError) -> Self {
        let is_denied = error.is_rbac_denial() || error.is_escalation();
        let refused_by = error.fails_validation().then_some(RefusedBy::Validation);
        Self {
            refused_by: refused_by.or(is_denied.then_some(RefusedBy::Rbac)).or(error
                .lacks_namespace()
                .then_some(RefusedBy::MissingNamespace)),
            transient: error.is_transient(),
            denied: error.is_rbac_denial(),
            webhook_unreachable: error.is_webhook_unreachable(),
            message: error.message,
        }
    }
}

impl From<ApiError> for Outcome {
    fn from(error: ApiError) -> Self {
        let state = match error.cause {
            Cause::Fenced => State::Pending,
            _ => State::Failed,
        };
        state.because(Reason::RequestFailed(error.into()))
    }
}

impl From<PassError> for Outcome {
    fn from(error: PassError) -> Self {
        State::Failed.because(Reason::RequestFailed(RequestFailure {
            message: error.to_string(),
            transient: error.is_transient(),
            denied: error.api_error().is_some_and(ApiError::is_rbac_denial),
            ..RequestFailure::default()
        }))
    }
}
