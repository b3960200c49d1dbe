//! The rule for who may write a set: only a process whose goal is the one that was recorded last.

use super::Record;

/// What a process is doing to a set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Goal {
    /// It applies the bundle with this hash.
    Apply(String),
    /// It returns to the stored revision with this hash.
    RollBack(String),
    Uninstall,
}

/// What another process has recorded in place of a goal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Replacement {
    #[error("revision {revision}, with the hash {hash:.12} from {origin}")]
    Revision {
        revision: u32,
        hash: String,
        origin: String,
    },
    #[error("a rollback to revision {0}")]
    Rollback(u32),
    #[error("a retry of revision {0}")]
    Retry(u32),
    #[error("an uninstall")]
    Uninstall,
    #[error("an uninstall, or another deletion of the set's record")]
    RecordDeleted,
}

impl Goal {
    /// `None` if the record asks for this goal, or lists no revision.
    pub fn replaced_by(&self, record: &Record) -> Option<Replacement> {
        let history = &record.history;
        let is_wanted = match self {
            Self::Uninstall => record.is_uninstalling,
            _ if record.is_uninstalling => return Some(Replacement::Uninstall),
            Self::Apply(hash) => history.current_with(hash).is_some() && !history.rejects(hash),
            Self::RollBack(hash) => history.admits(hash, true),
        };
        let current = history.current().filter(|_| !is_wanted)?;
        Some(match &history.rollback {
            Some(_) => Replacement::Rollback(current.revision),
            None if current.returns > 0 => Replacement::Retry(current.revision),
            None => Replacement::Revision {
                revision: current.revision,
                hash: current.hash.clone(),
                origin: current.source.clone(),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Goal::*, *};
    use crate::inventory::played;

    #[test]
    fn what_was_recorded_last_replaces_every_other_goal() {
        let (a, b) = (|| String::from("a"), || String::from("b"));
        for (steps, is_uninstalling, goal, expected) in [
            ("a", false, Apply(a()), ""),
            ("a b", false, Apply(a()), "revision 2"),
            ("a b a", false, Apply(a()), ""),
            ("a retry", false, Apply(a()), ""),
            ("a b <1", false, Apply(b()), "a rollback to revision 1"),
            ("a b <1", false, Apply(a()), ""),
            ("a b <1", false, RollBack(a()), ""),
            (
                "a b <1 retry",
                false,
                RollBack(a()),
                "a retry of revision 2",
            ),
            ("a b <1 c", false, RollBack(a()), "revision 3"),
            (
                "a b c <2 <1",
                false,
                RollBack(b()),
                "a rollback to revision 1",
            ),
            ("a", true, Apply(a()), "an uninstall"),
            ("a b <1", true, RollBack(a()), "an uninstall"),
            ("a", true, Uninstall, ""),
            ("a", false, Uninstall, "revision 1"),
        ] {
            let record = Record {
                is_uninstalling,
                ..played(steps, 10)
            };
            let words = goal.replaced_by(&record).map(|it| it.to_string());
            let words = words.unwrap_or_default();
            assert_eq!(words.split(',').next(), Some(expected), "{steps}: {goal:?}");
        }
    }
}
