//! A set's row, as a function of what is wanted of it, its record and its health.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    inventory::{ListedSet, PlatformRecord, Record, RevisionState},
    plan::platform::SetOrder,
    release::status::{FAILURE_GRACE, grace_of},
    report::SetState,
};

/// The health of the revision that the set is on, which may not be the wanted one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SetHealth {
    Ready,
    NotReady(Chance),
    /// Its record or its objects could not be read.
    Unknown(Chance, String),
}

/// Whether a wait can still end well. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chance {
    None,
    /// Only if what has failed passes within this time.
    Within(Duration),
    Open,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Verdict {
    pub state: SetState,
    pub chance: Chance,
    /// If it is empty, the set's first cause says it.
    pub message: String,
}

/// Every set, each after those that it follows. Runs with `--only` can record a cycle, whose sets come last.
pub fn in_order(listed: &PlatformRecord) -> Vec<&str> {
    let order = SetOrder::recorded(&listed.sets);
    let mut rest = BTreeSet::from_iter(listed.sets.keys().map(String::as_str));
    let sorted = order.levels().into_iter().flatten();
    let mut names = Vec::from_iter(sorted.filter_map(|name| rest.take(name.as_str())));
    names.extend(rest);
    names
}

/// The hash of the revision that the set should be on.
pub fn current_hash(record: &Record) -> Option<&str> {
    let current = record.history.current().map(|it| it.hash.as_str());
    current.or(record.applied_hash.as_deref())
}

/// A single set is not `listed`, and is wanted on its newest revision.
pub fn decide(listed: Option<&ListedSet>, record: Option<&Record>, health: &SetHealth) -> Verdict {
    let verdict = |state, chance, message: &str| Verdict {
        state,
        chance,
        message: message.into(),
    };
    let source_error = record.and_then(|it| it.source_error.as_ref());
    let mended = Chance::Within(source_error.map_or(FAILURE_GRACE, grace_of));
    let wanted = match listed {
        Some(ListedSet {
            left: Some(_),
            error: Some(why),
            ..
        }) => return verdict(SetState::Held, Chance::Open, why),
        Some(ListedSet { left: Some(_), .. }) => {
            return verdict(SetState::Leaving, Chance::Open, "it has left the list");
        }
        Some(set) if set.is_suspended => return verdict(SetState::Suspended, Chance::Open, ""),
        Some(set) if set.hash.is_none() || set.error.is_some() => {
            let error = set.error.as_deref().unwrap_or("it could not be loaded");
            return verdict(SetState::Failed, mended, error);
        }
        Some(set) => set.hash.as_deref(),
        None => None,
    };
    let chance = match health {
        SetHealth::Unknown(chance @ Chance::Open, why) => {
            return verdict(SetState::Progressing, *chance, why);
        }
        SetHealth::Unknown(chance, why) => return verdict(SetState::Failed, *chance, why),
        SetHealth::NotReady(chance) => Some(*chance),
        SetHealth::Ready => None,
    };
    let is_wanted = |hash: &str| wanted.is_none_or(|wanted| wanted == hash);
    let rejected = record.and_then(|it| it.history.rejected());
    if let Some(error) = source_error {
        return verdict(SetState::Failed, mended, &error.message);
    } else if let Some(entry) = rejected.filter(|it| is_wanted(&it.hash)) {
        let mut words = format!("revision {} was rolled back", entry.revision);
        words.extend(entry.causes.first().map(|cause| format!(": {cause}")));
        return verdict(SetState::RolledBack, Chance::None, &words);
    } else if wanted.is_some() && record.and_then(current_hash) != wanted {
        return verdict(
            SetState::Waiting,
            Chance::Open,
            "its revision has not begun",
        );
    }
    let current = record.and_then(|it| it.history.current());
    match chance {
        None => verdict(SetState::Ready, Chance::Open, ""),
        Some(_) if current.is_some_and(|it| it.state == RevisionState::Failed) => {
            verdict(SetState::Failed, Chance::None, "")
        }
        Some(Chance::Open) => verdict(SetState::Progressing, Chance::Open, ""),
        Some(chance) => verdict(SetState::Failed, chance, ""),
    }
}

#[cfg(test)]
mod tests {
    use RevisionState as Revision;
    use SetState::*;

    use super::*;
    use crate::inventory::{HistoryEntry, PlatformSize, SourceError};

    fn wants(hash: &str) -> Option<ListedSet> {
        Some(ListedSet {
            hash: Some(hash.into()),
            ..ListedSet::default()
        })
    }

    /// Each letter is the hash of a revision, and `state` is that of the last.
    fn on(hashes: &str, state: RevisionState) -> Record {
        let mut record = Record::default();
        for hash in hashes.chars() {
            let entry = HistoryEntry {
                hash: hash.into(),
                state,
                ..HistoryEntry::default()
            };
            record.begin_revision(entry, 10);
        }
        record
    }

    #[test]
    fn a_set_is_ready_only_if_it_is_healthy_on_the_wanted_hash() {
        let ready = |hashes| Some(on(hashes, Revision::Ready));
        let failed = |hashes| Some(on(hashes, Revision::Failed));
        let back = |hashes| {
            let mut record = on(hashes, Revision::Failed);
            record.roll_back(1);
            Some(record)
        };
        let unfetched = Some(Record {
            source_error: Some(SourceError {
                message: "no such ref".into(),
                retry_seconds: 5,
            }),
            ..on("a", Revision::Ready)
        });
        let unloaded = Some(ListedSet::default());
        let left = Some(ListedSet {
            left: Some(PlatformSize::default()),
            ..ListedSet::default()
        });
        let (open, none) = (Chance::Open, Chance::None);
        let soon = Chance::Within(FAILURE_GRACE);
        let later = Chance::Within(FAILURE_GRACE + Duration::from_secs(5));
        let (healthy, sick) = (SetHealth::Ready, SetHealth::NotReady);
        let unknown = |chance| SetHealth::Unknown(chance, "no answer".into());
        for (case, listed, record, health, state, chance) in [
            (
                "healthy",
                wants("a"),
                ready("a"),
                healthy.clone(),
                Ready,
                open,
            ),
            (
                "recovered",
                wants("a"),
                failed("a"),
                healthy.clone(),
                Ready,
                open,
            ),
            (
                "rolling out",
                wants("a"),
                ready("a"),
                sick(open),
                Progressing,
                open,
            ),
            (
                "an object failed",
                wants("a"),
                ready("a"),
                sick(soon),
                Failed,
                soon,
            ),
            ("failed", wants("a"), failed("a"), sick(open), Failed, none),
            (
                "earlier health",
                wants("b"),
                ready("a"),
                healthy.clone(),
                Waiting,
                open,
            ),
            (
                "earlier failure",
                wants("b"),
                failed("a"),
                sick(none),
                Waiting,
                open,
            ),
            ("no record", wants("a"), None, sick(open), Waiting, open),
            (
                "rolled back",
                wants("b"),
                back("ab"),
                healthy.clone(),
                RolledBack,
                none,
            ),
            (
                "a fix has come",
                wants("c"),
                back("ab"),
                healthy.clone(),
                Waiting,
                open,
            ),
            (
                "reverted",
                wants("a"),
                back("ab"),
                healthy.clone(),
                Ready,
                open,
            ),
            (
                "back to the same",
                wants("a"),
                back("aba"),
                healthy.clone(),
                Ready,
                open,
            ),
            (
                "not loaded",
                unloaded,
                ready("a"),
                healthy.clone(),
                Failed,
                soon,
            ),
            (
                "not fetched",
                wants("a"),
                unfetched,
                healthy.clone(),
                Failed,
                later,
            ),
            (
                "held",
                left.clone().map(|it| ListedSet {
                    error: Some("many".into()),
                    ..it
                }),
                ready("a"),
                healthy.clone(),
                Held,
                open,
            ),
            ("left", left, ready("a"), healthy.clone(), Leaving, open),
            ("damaged", wants("a"), None, unknown(none), Failed, none),
            (
                "busy server",
                wants("a"),
                ready("a"),
                unknown(open),
                Progressing,
                open,
            ),
            ("single", None, ready("a"), healthy.clone(), Ready, open),
            (
                "single, back",
                None,
                back("ab"),
                healthy.clone(),
                RolledBack,
                none,
            ),
        ] {
            let verdict = decide(listed.as_ref(), record.as_ref(), &health);
            assert_eq!((verdict.state, verdict.chance), (state, chance), "{case}");
        }
    }

    #[test]
    fn the_sets_of_a_recorded_cycle_are_not_lost() {
        let set = |(name, need): (&str, &str)| {
            let needs = need.chars().map(String::from).collect();
            let set = ListedSet {
                needs,
                ..ListedSet::default()
            };
            (name.to_owned(), set)
        };
        let listed = PlatformRecord {
            sets: [("a", "b"), ("b", "a"), ("c", "d"), ("d", "")]
                .map(set)
                .into(),
            ..PlatformRecord::default()
        };
        assert_eq!(in_order(&listed), ["d", "c", "a", "b"]);
    }
}
