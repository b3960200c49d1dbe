//! What a failed request means for the object that it was about.

use crate::{
    cluster::{ApiError, Cause},
    plan::{Outcome, State},
};

impl From<ApiError> for Outcome {
    fn from(error: ApiError) -> Self {
        let state = if error.cause == Cause::Fenced {
            State::Pending
        } else {
            State::Failed
        };
        Self {
            transient: error.is_transient(),
            ..state.because(error)
        }
    }
}
