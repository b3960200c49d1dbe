//! What there is to tell about a set or a platform, as a function of its records.

use itertools::Itertools;
use serde::Serialize;

use crate::{
    inventory::{History, HistoryEntry, PlatformRecord, Record, RevisionState},
    object::{Digest, Key},
    plan::{Hold, Outcome, Reason, Wording},
};

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, derive_more::Display)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    #[display("failed")]
    Failed,
    #[display("rolled back")]
    RolledBack,
    #[display("refused")]
    Refused,
    #[display("held")]
    Held,
    #[display("ready")]
    Ready,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    /// The name of a platform's set. `None` for a single set, and for a platform as a whole.
    pub member: Option<String>,
    pub revision: Option<u32>,
    /// The revision that a rollback has gone to.
    pub returned_to: Option<u32>,
    pub source: Option<String>,
    pub causes: Vec<String>,
    /// The same in every process, for as long as the event stands. Frozen: records store it.
    pub id: String,
}

/// The events that hold now, whether or not they have been sent.
#[derive(Debug, Default)]
pub struct CurrentEvents {
    pub events: Vec<Event>,
    /// Whether a release is under way, whose end belongs in the same message.
    pub is_releasing: bool,
    /// The platform's source. `None` for a single set.
    pub source: Option<String>,
}

impl Event {
    const CAUSES: usize = 10;
    /// Begins the id of a refusal or a hold. Unlike a verdict, those can end and come back.
    pub(super) const RECURRING: char = '+';

    fn new(kind: EventKind, member: Option<&str>, identity: &str) -> Self {
        let digest = Digest::of_bytes(format!("{kind} {} {identity}", member.unwrap_or_default()));
        let can_recur = matches!(kind, EventKind::Refused | EventKind::Held);
        let sign = String::from_iter(can_recur.then_some(Self::RECURRING));
        Self {
            kind,
            member: member.map(Into::into),
            revision: None,
            returned_to: None,
            source: None,
            causes: Vec::new(),
            id: sign + &digest.to_string()[..10],
        }
    }

    /// Words with a digit do not count for its id, because times, ports and request ids differ at each try.
    fn with_cause(kind: EventKind, member: Option<&str>, cause: &str) -> Self {
        let words = std::iter::once("").chain(cause.split_whitespace());
        let lasting = words.tuple_windows().filter(|(before, word)| {
            *before == "commit"
                || word.contains("sha256:")
                || !word.contains(|it: char| it.is_ascii_digit())
        });
        Self {
            causes: vec![cause.into()],
            ..Self::new(kind, member, &lasting.map(|(_, word)| word).join(" "))
        }
    }

    fn of_history(member: Option<&str>, history: &History) -> Option<Self> {
        let (current, newest) = (history.current()?, history.revisions.last()?);
        let returned_to = history.rollback.as_ref().map(|it| it.to);
        let kind = match (current.state, returned_to) {
            (RevisionState::Progressing, _) => return None,
            (RevisionState::Failed, _) => EventKind::Failed,
            (RevisionState::Ready, Some(_)) => EventKind::RolledBack,
            (RevisionState::Ready, None) => EventKind::Ready,
        };
        let attempt = |it: &HistoryEntry| format!("{} {} {}", it.revision, it.returns, it.hash);
        let causes = newest.causes.iter().chain(&current.causes).unique();
        let identity = format!("{} {}", attempt(newest), attempt(current));
        Some(Self {
            revision: Some(newest.revision),
            returned_to,
            source: Some(newest.source.clone()),
            causes: causes.cloned().collect(),
            ..Self::new(kind, member, &identity)
        })
    }
}

impl CurrentEvents {
    /// `will_roll_back` says that a failure is not the end of a release.
    pub fn add_release(&mut self, member: Option<&str>, record: &Record, will_roll_back: bool) {
        let history = &record.history;
        self.is_releasing |= history.current().is_some_and(|it| match it.state {
            RevisionState::Progressing => true,
            RevisionState::Failed => will_roll_back && history.rollback.is_none(),
            RevisionState::Ready => false,
        });
        self.events.extend(Event::of_history(member, history));
    }

    pub fn add_refusal(&mut self, member: Option<&str>, why: &str) {
        let event = Event::with_cause(EventKind::Refused, member, why);
        self.events.push(event);
    }

    pub fn add_source_error(&mut self, record: &Record) {
        if let Some(error) = &record.source_error {
            self.add_refusal(None, &error.message);
        }
    }

    /// The sets that cannot be loaded, and those that have left the list and cannot be removed.
    pub fn add_list(&mut self, platform: &PlatformRecord) {
        self.source = Some(platform.source.clone());
        for (name, set) in &platform.sets {
            let kind = set.left.map_or(EventKind::Refused, |_| EventKind::Held);
            self.events.extend(set.error.iter().map(|why| Event {
                source: Some(platform.source.clone()),
                ..Event::with_cause(kind, Some(name), why)
            }));
        }
    }

    pub fn add_holds<'a>(
        &mut self,
        member: Option<&str>,
        outcomes: impl IntoIterator<Item = (&'a Key, &'a Outcome)>,
    ) {
        let held = outcomes.into_iter().filter(|(_, it)| needs_a_person(it));
        let held = Vec::from_iter(held.sorted_by_key(|(key, _)| *key));
        if held.is_empty() {
            return;
        }
        let causes = held.iter().take(Event::CAUSES).map(|(key, outcome)| {
            let why = outcome.explanation(Wording::Flags).unwrap_or_default();
            format!("{key}: {why}")
        });
        let keys = held.iter().map(|(key, _)| key).join(" ");
        self.events.push(Event {
            causes: causes.collect(),
            ..Event::new(EventKind::Held, member, &keys)
        });
    }
}

/// Whether a guard holds a deletion. Other holds were asked for, end by themselves, or follow from a failure.
pub fn needs_a_person(outcome: &Outcome) -> bool {
    matches!(
        outcome.reason.as_deref(),
        Some(Reason::Held(
            Hold::Many { .. }
                | Hold::Data(_)
                | Hold::Vital(_)
                | Hold::EmptyPipe(_)
                | Hold::EmptyFile(_)
                | Hold::NeedsConfirmation(_)
                | Hold::NeededBy(_)
                | Hold::ServesWebhook(_)
        ))
    )
}

#[cfg(test)]
mod tests {
    use super::{EventKind::*, *};
    use crate::{inventory::RevisionState as Verdict, object::apis, plan::State};

    /// Revision 1 is ready. With `back`, the set has returned to it, with that verdict.
    fn record(second: Verdict, back: Option<Verdict>) -> Record {
        let mut record = Record::default();
        for (hash, state) in [("a", Verdict::Ready), ("b", second)] {
            let entry = HistoryEntry {
                hash: hash.into(),
                state,
                ..HistoryEntry::default()
            };
            record.begin_revision(entry, 10);
        }
        if let Some(state) = back {
            record.roll_back(1);
            record.history.current_mut().unwrap().state = state;
        }
        record
    }

    fn current_events(record: &Record, will_roll_back: bool) -> CurrentEvents {
        let mut current = CurrentEvents::default();
        current.add_release(None, record, will_roll_back);
        current
    }

    #[test]
    fn a_release_has_one_event_and_is_not_over_before_its_rollback() {
        let (going, good, bad) = (Verdict::Progressing, Verdict::Ready, Verdict::Failed);
        for (second, back, will_roll_back, kind, is_releasing) in [
            (going, None, false, None, true),
            (good, None, true, Some(Ready), false),
            (bad, None, false, Some(Failed), false),
            (bad, None, true, Some(Failed), true),
            (bad, Some(going), true, None, true),
            (bad, Some(good), true, Some(RolledBack), false),
            (bad, Some(bad), true, Some(Failed), false),
        ] {
            let found = current_events(&record(second, back), will_roll_back);
            assert_eq!(
                (found.events.first().map(|it| it.kind), found.is_releasing),
                (kind, is_releasing),
                "{second} {back:?} {will_roll_back}"
            );
        }
    }

    #[test]
    fn a_retry_that_fails_is_a_new_event() {
        let mut record = record(Verdict::Failed, None);
        let first = current_events(&record, false).events;
        record.retry();
        record.history.current_mut().unwrap().state = Verdict::Failed;
        assert_ne!(current_events(&record, false).events[0].id, first[0].id);
    }

    #[test]
    fn a_refusal_is_new_for_another_commit_but_not_for_another_port() {
        let id = |why| Event::with_cause(Refused, None, why).id;
        assert_eq!(id("reset by 10.0.0.1:4001"), id("reset by 10.0.0.1:4002"));
        assert_ne!(id("commit a1: bad"), id("commit a2: bad"));
        assert_ne!(id("x@sha256:1 is unsigned"), id("x@sha256:2 is unsigned"));
    }

    #[test]
    fn only_a_guards_hold_is_an_event() {
        let key = apis::config_maps().key(Some("a"), "b");
        for (hold, count) in [
            (Hold::Many { count: 9, size: 10 }, 1),
            (Hold::NoPrune, 0),
            (Hold::Unsettled, 0),
            (Hold::RevisionNotReady, 0),
        ] {
            let mut current = CurrentEvents::default();
            current.add_holds(None, [(&key, &State::Held.because(Reason::Held(hold)))]);
            assert_eq!(current.events.len(), count);
        }
    }
}
