//! The choice of revision, as functions of the record.
//!
//! ```text
//! new hash ──▶ progressing ──▶ ready
//!               ▲     │          ▲
//!         retry │     ▼          │ it recovers
//!               └── failed ──────┘
//!                     └──▶ rollback: an earlier revision is progressing, and this one is rejected
//! ```

use crate::{
    inventory::{History, HistoryEntry, Record, RevisionState},
    object::Key,
    reconcile::Condition,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AutoRollback {
    /// Unless an upgrade hook or a new Job has succeeded
    UnlessMigrated,
    /// Even after an upgrade hook or a new Job has succeeded
    Force,
}

/// The revision that a pod keeps in place of its source, whose bundle has this hash.
pub fn kept_instead<'a>(history: &'a History, source: &str) -> Option<&'a HistoryEntry> {
    history.current().filter(|_| history.rejects(source))
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Stay,
    Become(RevisionState),
    RollBack(u32),
    Decline(NoRollback),
}

/// Why a failed revision is not rolled back by itself.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoRollback {
    #[error("it is itself what a rollback went to")]
    AlreadyRolledBack,
    #[error("there is no earlier revision that was good")]
    NoEarlier,
    #[error(
        "the migration {0} has run or is running, and cannot be undone; use sync rollback, or --rollback-on-failure=force"
    )]
    Migrated(Key),
}

/// What follows for the current revision, from how the set is doing.
pub fn next(record: &Record, condition: Condition, auto: Option<AutoRollback>) -> Next {
    let Some(current) = record.history.current() else {
        return Next::Stay;
    };
    match (current.state, condition, auto) {
        (RevisionState::Ready, ..) | (_, Condition::Unknown, _) => Next::Stay,
        (_, Condition::Ready, _) if current.applied => Next::Become(RevisionState::Ready),
        (RevisionState::Progressing, Condition::Failed, _) => Next::Become(RevisionState::Failed),
        (RevisionState::Failed, Condition::Failed, Some(auto)) => {
            automatic_target(record, auto).map_or_else(Next::Decline, Next::RollBack)
        }
        _ => Next::Stay,
    }
}

fn automatic_target(record: &Record, auto: AutoRollback) -> Result<u32, NoRollback> {
    if record.history.rollback.is_some() {
        return Err(NoRollback::AlreadyRolledBack);
    }
    let previous = record.history.previous();
    let target = previous.filter(|it| it.was_ready || it.state != RevisionState::Failed);
    let target = target.ok_or(NoRollback::NoEarlier)?;
    match record.upgrade_hook_since(target) {
        Some(hook) if auto != AutoRollback::Force => Err(NoRollback::Migrated(hook.clone())),
        _ => Ok(target.revision),
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoTarget {
    #[error("the history has no revision {0}; sync history lists those that it has")]
    Unknown(u32),
    #[error(
        "revision {0} was refused or stopped at its first hooks, so the set never had it; use sync retry, or apply its bundle"
    )]
    NeverStarted(u32),
    #[error("the history has no earlier revision; apply an earlier bundle instead")]
    NoEarlier,
}

/// Where `sync rollback` goes. Without a number it finishes a rollback that was cut short, rather
/// than going further back.
pub fn rollback_target(history: &History, asked: Option<u32>) -> Result<&HistoryEntry, NoTarget> {
    if let Some(revision) = asked {
        let entry = history.entry(revision).ok_or(NoTarget::Unknown(revision))?;
        let started = entry.has_started().then_some(entry);
        return started.ok_or(NoTarget::NeverStarted(revision));
    }
    let unfinished = history.current().filter(|current| {
        history.rollback.is_some() && !current.applied && current.state != RevisionState::Failed
    });
    unfinished.or(history.previous()).ok_or(NoTarget::NoEarlier)
}

#[cfg(test)]
mod tests {
    use super::{AutoRollback::*, Next::*, NoRollback::*, *};
    use crate::{inventory::played, reconcile::Condition::*};

    #[test]
    fn a_revision_becomes_ready_or_failed_and_is_rolled_back_once() {
        let migrated = || Decline(Migrated(Key::parse("Job.batch/a/migrate").unwrap()));
        let auto = Some(UnlessMigrated);
        for (steps, condition, auto, expected) in [
            ("a", Ready, None, Stay),
            ("a applied", Ready, None, Become(RevisionState::Ready)),
            ("a applied", Progressing, auto, Stay),
            (
                "a applied failed",
                Ready,
                auto,
                Become(RevisionState::Ready),
            ),
            ("a ready b", Failed, auto, Become(RevisionState::Failed)),
            ("a ready b ready", Failed, auto, Stay),
            ("a ready b failed", Failed, None, Stay),
            ("a ready b failed", Unknown, auto, Stay),
            ("a ready b failed", Gated, auto, Stay),
            ("a ready b failed", Failed, auto, RollBack(1)),
            ("a b failed", Failed, auto, RollBack(1)),
            ("a ready b failed c failed", Failed, auto, RollBack(1)),
            ("a failed", Failed, Some(Force), Decline(NoEarlier)),
            ("a failed b failed", Failed, auto, Decline(NoEarlier)),
            (
                "a ready b ready c <2 failed",
                Failed,
                auto,
                Decline(AlreadyRolledBack),
            ),
            ("a ready b <1 retry failed", Failed, auto, RollBack(1)),
            ("a ready b hook failed", Failed, auto, migrated()),
            ("a ready b hook failed c failed", Failed, auto, migrated()),
            ("a ready b hook failed", Failed, Some(Force), RollBack(1)),
            ("a ready b hook ready c failed", Failed, auto, RollBack(2)),
            (
                "a ready b hook <1 ready c failed",
                Failed,
                auto,
                RollBack(1),
            ),
        ] {
            let next = next(&played(steps, 10), condition, auto);
            assert_eq!(next, expected, "{steps}, {condition:?}");
        }
    }

    #[test]
    fn a_pod_keeps_the_older_revision_until_its_source_changes() {
        for (steps, source, expected) in [
            ("a b", "b", None),
            ("a b <1", "b", Some(1)),
            ("a b <1", "a", None),
            ("a b <1", "c", None),
            ("a b <1 retry", "b", None),
        ] {
            let history = played(steps, 10).history;
            let kept = kept_instead(&history, source).map(|entry| entry.revision);
            assert_eq!(kept, expected, "{steps}: {source}");
        }
    }

    #[test]
    fn a_rollback_that_was_cut_short_is_finished_first() {
        for (steps, asked, expected) in [
            ("a", None, Err(NoTarget::NoEarlier)),
            ("a b", Some(3), Err(NoTarget::Unknown(3))),
            ("a ready b c", Some(2), Ok(2)),
            ("a ready b ready c <2", None, Ok(2)),
            ("a ready b ready c <2 applied", None, Ok(1)),
            ("a ready b ready c <2 failed", None, Ok(1)),
        ] {
            let history = played(steps, 10).history;
            let target = rollback_target(&history, asked).map(|entry| entry.revision);
            assert_eq!(target, expected, "{steps}");
        }
    }
}
