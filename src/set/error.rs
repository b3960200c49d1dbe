//! Why a set's task ended without a report.

use std::fmt::Display;

#[derive(Debug, thiserror::Error)]
pub enum SetError {
    /// The spec, the bundle or the kubeconfig is wrong.
    #[error("{0}")]
    BadInput(String),
    #[error("{0}")]
    Failed(String),
}

pub fn bad_input(error: impl Display) -> SetError {
    SetError::BadInput(error.to_string())
}

pub fn failure(error: impl Display) -> SetError {
    SetError::Failed(error.to_string())
}
