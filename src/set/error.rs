//! Why a set's task, or a command, ended without a report.

use std::fmt::Display;

#[derive(Debug, thiserror::Error)]
pub enum Fatal {
    /// The spec, the bundle or the kubeconfig is wrong.
    #[error("{0}")]
    BadInput(String),
    #[error("{0}")]
    Failed(String),
    /// The bundle, or the record of the set to uninstall, is a platform's.
    #[error("this is a platform of several sets; name one with --only")]
    HasSets,
}

pub fn bad_input(error: impl Display) -> Fatal {
    Fatal::BadInput(error.to_string())
}

pub fn failure(error: impl Display) -> Fatal {
    Fatal::Failed(error.to_string())
}
