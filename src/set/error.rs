//! Why a set's task, or a command, ended without a report.

use std::fmt::Display;

#[derive(Debug, thiserror::Error)]
pub enum Fatal {
    /// The spec, the bundle or the kubeconfig is wrong.
    #[error("{0}")]
    BadInput(String),
    #[error("{0}")]
    Failed(String),
}

pub fn bad_input(error: impl Display) -> Fatal {
    Fatal::BadInput(error.to_string())
}

pub fn failure(error: impl Display) -> Fatal {
    Fatal::Failed(error.to_string())
}
