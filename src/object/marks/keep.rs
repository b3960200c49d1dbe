//! The marks that stand in the way of a delete.

use serde_json::Value;

use super::tool_marks::{self, Meaning, ToolMarks};
use crate::object::marks;

/// Another tool's mark against deletion, with the name of its label or annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KeepMark {
    Keep(&'static str),
    /// A person has to confirm the delete.
    Confirm(&'static str),
}

impl KeepMark {
    /// The marks against deletion among `marks`, with `Keep` before `Confirm`.
    pub fn all(marks: &ToolMarks) -> Box<[Self]> {
        let keeping = marks.all(Meaning::Keep).map(Self::Keep);
        let confirming = marks.all(Meaning::Confirm).map(Self::Confirm);
        keeping.chain(confirming).collect()
    }

    /// Whether a manager with this `fieldsV1` set it.
    pub fn is_in(self, fields: &Value) -> bool {
        let (Self::Keep(name) | Self::Confirm(name)) = self;
        tool_marks::is_in(name, fields)
    }
}

/// Whether a label or annotation of this name can keep an object.
pub fn is_mark(name: &str) -> bool {
    marks::PRUNE.0.contains(&name) || name == marks::HELM_POLICY || tool_marks::can_keep(name)
}

pub fn is_kept_by_helm(metadata: &Value) -> bool {
    let policy = metadata["annotations"][marks::HELM_POLICY].as_str();
    policy.is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
}

/// As for kustomize, any value but `false` counts.
pub fn is_local_config(metadata: &Value) -> bool {
    let value = metadata["annotations"][marks::LOCAL_CONFIG].as_str();
    value.is_some_and(|value| marks::boolean(value) != Some(false))
}
