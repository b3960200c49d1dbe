//! Why a tree gave no bundle.

use std::fmt::Display;

use itertools::Itertools;

use crate::{bundle::Problems, object::secret::KnownSecrets, program::ProgramError};

/// The most that is shown of a program's message.
const MESSAGE_BYTES: usize = 4000;

#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error(transparent)]
    Input(#[from] Problems),
    /// The cluster could not be read, so a retry with the same input may succeed.
    #[error("the chart cannot be rendered for this cluster: {0}")]
    Cluster(String),
    #[error("its sync.yaml has `sets`")]
    HasSets,
    /// See [`super::RenderOptions::only_lists`].
    #[error("its chart is not rendered in this mode")]
    Skipped,
}

pub(super) fn cluster_error(error: impl Display) -> RenderError {
    RenderError::Cluster(error.to_string())
}

/// Passes a program's message on under the unit's name. `reword` turns paths of the private copy into the source's.
pub(super) fn program_failed(
    unit: &str,
    error: ProgramError,
    secrets: &KnownSecrets,
    reword: impl Fn(String) -> String,
) -> Problems {
    let ProgramError::Failed(program, errors) = error else {
        return Problems::one(unit, error);
    };
    let is_noise = |line: &str| {
        [
            "level=ERROR",
            "level=WARN",
            "level=INFO",
            "# Warning",
            "Use --debug",
        ]
        .iter()
        .any(|start| line.starts_with(start))
    };
    let errors = secrets.scrub(&reword(errors));
    let lines = errors.lines().map(str::trim);
    let mut message = lines.filter(|it| !it.is_empty() && !is_noise(it)).join(" ");
    message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
    let message = message.trim_start_matches("Error: ");
    Problems::one(unit, format_args!("{program} failed: {message}"))
}
