//! Which events one receiver has had, and when the others are due.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use itertools::Itertools;
use tokio::time::Instant;

use super::event::Event;

/// The id of each event that was sent, and when it was last seen to stand.
#[derive(Default)]
pub struct Ledger(BTreeMap<String, Instant>);

impl Ledger {
    /// About 24 KiB of the record's annotations.
    const STORED_IDS: usize = 2048;
    const ID_BYTES: usize = 11;

    pub fn parse(text: &str, now: Instant) -> Self {
        let ids = text.split(',');
        let ids = ids.filter(|id| (1..=Self::ID_BYTES).contains(&id.len()));
        Self(ids.map(|id| (id.into(), now)).collect())
    }

    /// The events that were seen last come first.
    pub fn to_text(&self) -> String {
        let ids = self.0.iter().sorted_by_key(|(_, seen)| Reverse(**seen));
        ids.take(Self::STORED_IDS).map(|(id, _)| id).join(",")
    }

    pub fn has(&self, event: &Event) -> bool {
        self.0.contains_key(&event.id)
    }

    pub fn add<'a>(&mut self, events: impl IntoIterator<Item = &'a Event>, now: Instant) {
        let ids = events.into_iter().map(|it| (it.id.clone(), now));
        self.0.extend(ids);
    }

    /// Those of the current events that have not been sent.
    pub fn news(&mut self, current: &[Event], now: Instant) -> Vec<Event> {
        let mut news = Vec::new();
        for event in current {
            match self.0.get_mut(&event.id) {
                Some(seen) => *seen = now,
                None => news.push(event.clone()),
            }
        }
        news
    }

    /// Forgets the events that have not stood for longer than `age`. Returns whether one of them can come back.
    pub fn forget(&mut self, age: Duration, now: Instant) -> bool {
        let ended = self.0.extract_if(.., |_, seen| now - *seen > age);
        let recurring = ended.filter(|(id, _)| id.starts_with(Event::RECURRING));
        recurring.count() > 0
    }
}

/// Holds events back until their commit has run its course, so that they make one message.
#[derive(Default)]
pub struct Batch {
    ids: Vec<String>,
    /// When the first event came, and when anything last moved.
    times: Option<(Instant, Instant)>,
}

impl Batch {
    /// It spans the gap between one set's end and the next one's turn. Slack takes one message a second.
    const QUIET: Duration = Duration::from_secs(2);
    const LONGEST_WAIT: Duration = Duration::from_secs(300);

    pub fn is_due(&mut self, news: &[Event], is_releasing: bool, now: Instant) -> bool {
        let ids = Vec::from_iter(news.iter().map(|it| it.id.clone()));
        let (first, moved) = self.times.unwrap_or((now, now));
        let has_moved = is_releasing || ids != self.ids;
        let moved = if has_moved { now } else { moved };
        let is_due = now - moved >= Self::QUIET || now - first >= Self::LONGEST_WAIT;
        self.times = (!is_due && !ids.is_empty()).then_some((first, moved));
        self.ids = ids;
        is_due && !news.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::notify::event::CurrentEvents;

    fn events(count: usize) -> Vec<Event> {
        let mut current = CurrentEvents::default();
        for number in 0..count {
            current.add_refusal(Some(&number.to_string()), "bad");
        }
        current.events
    }

    #[test]
    fn an_event_is_news_again_only_after_it_has_been_over_for_a_while() {
        let (now, minute, events) = (Instant::now(), Duration::from_secs(60), events(2));
        let mut first = Ledger::default();
        first.add(&events, now);
        let mut ledger = Ledger::parse(&first.to_text(), now);
        assert!(!ledger.forget(minute, now + minute));

        let later = now + minute * 2;
        assert!(ledger.news(&events[..1], later).is_empty());
        assert!(ledger.forget(minute, later));
        assert_eq!(ledger.news(&events, later), events[1..]);
    }

    #[test]
    fn the_stored_text_is_bounded_and_keeps_the_latest() {
        let (now, events) = (Instant::now(), events(5000));
        let mut ledger = Ledger::default();
        ledger.add(&events, now);
        ledger.news(&events[4999..], now + Duration::from_secs(1));
        let text = ledger.to_text();
        assert!(text.len() <= 24 * 1024 && text.starts_with(&events[4999].id));
    }

    #[test]
    fn events_are_due_once_nothing_moves_or_they_have_waited_too_long() {
        let (start, mut batch) = (Instant::now(), Batch::default());
        for (second, count, is_releasing, is_due) in [
            (0, 0, false, false),
            (10, 1, true, false),
            (20, 1, true, false),
            (21, 2, false, false),
            (22, 2, false, false),
            (23, 2, false, true),
            (24, 1, true, false),
            (324, 1, true, true),
        ] {
            let now = start + Duration::from_secs(second);
            let found = batch.is_due(&events(count), is_releasing, now);
            assert_eq!(found, is_due, "{second}");
        }
    }
}
