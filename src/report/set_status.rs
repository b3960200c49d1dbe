//! What `sync status` says of one set.

use std::io::{self, Write};

use serde::Serialize;

use super::{Cause, ReleaseView, one_line};
use crate::inventory::RevisionState;

#[derive(Clone, Debug, Default, Serialize)]
pub struct SetStatus {
    pub set: String,
    pub namespace: String,
    pub ready: bool,
    /// Whether the current revision is ready, be it the expected one or not.
    #[serde(skip)]
    pub is_healthy: bool,
    pub hash: Option<String>,
    #[serde(flatten)]
    pub release: ReleaseView,
    pub causes: Vec<Cause>,
    pub notes: Vec<String>,
}

impl SetStatus {
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let release = &self.release;
        let subject = match release.revision {
            Some(revision) => format!("revision {revision}"),
            None => "the set".into(),
        };
        let state = match release.state {
            _ if self.ready => "is ready",
            _ if self.is_healthy => "is not the expected one",
            Some(RevisionState::Progressing) => "is progressing",
            Some(RevisionState::Failed) => "has failed",
            Some(RevisionState::Ready) | None => "is not ready",
        };
        writeln!(out, "{}/{}: {subject} {state}", self.namespace, self.set)?;
        for (name, value) in [
            ("hash", &self.hash),
            ("source", &release.source),
            ("rejected", &release.rejected_hash),
        ] {
            if let Some(value) = value {
                writeln!(out, "  {name:9}{}", one_line(value))?;
            }
        }
        self.write_causes(out)
    }

    pub(super) fn write_causes(&self, out: &mut dyn Write) -> io::Result<()> {
        for cause in &self.causes {
            writeln!(out, "{}", one_line(&cause.to_string()))?;
            cause.write_log(out)?;
        }
        let mut notes = self.notes.iter();
        notes.try_for_each(|note| writeln!(out, "note {}", one_line(note)))
    }
}
