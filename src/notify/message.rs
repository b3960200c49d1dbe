//! The JSON that a receiver gets, and its text for Slack and Mattermost.

use itertools::Itertools;
use serde::Serialize;

use super::event::{Event, EventKind};
use crate::report::one_line;

const CAUSES: usize = 10;
const CAUSES_SHOWN: usize = 3;
const FIELD_BYTES: usize = 500;
/// No line begins after this many bytes, which keeps a text within one post of Mattermost.
const TEXT_BYTES: usize = 3000;
const ZERO_WIDTH_SPACE: char = '\u{200b}';

#[derive(Debug, Serialize)]
pub struct Message {
    text: String,
    event: EventKind,
    cluster: String,
    set: Option<String>,
    revision: Option<u32>,
    source: Option<String>,
    causes: Vec<String>,
}

/// What a message is about.
#[derive(Clone, Copy)]
pub struct Heading<'a> {
    pub cluster: &'a str,
    /// The set or platform. `None` if only the source that was refused names it.
    pub name: Option<&'a str>,
    /// The platform's source. `None` for a single set.
    pub source: Option<&'a str>,
}

impl Message {
    /// `None` without events.
    pub fn new(heading: Heading, events: &[Event]) -> Option<Self> {
        let events = Vec::from_iter(events.iter().sorted_by_key(|it| it.kind));
        let worst = *events.first()?;
        let is_one_set = events.iter().all(|it| it.member == worst.member);
        let set = heading.name.map(|name| match &worst.member {
            Some(member) if is_one_set => format!("{name}.{member}"),
            _ => name.into(),
        });
        let source = match is_one_set {
            true => worst.source.as_deref(),
            false => heading.source,
        };
        let causes = events.iter().flat_map(|event| {
            event.causes.iter().map(move |cause| match &event.member {
                Some(member) if !is_one_set => short(&format!("{member}: {cause}")),
                _ => short(cause),
            })
        });
        Some(Self {
            text: text(heading, source, &events),
            event: worst.kind,
            cluster: heading.cluster.into(),
            set,
            revision: worst.revision.filter(|_| is_one_set),
            source: source.map(Into::into),
            causes: causes.take(CAUSES).collect(),
        })
    }
}

fn text(heading: Heading, source: Option<&str>, events: &[&Event]) -> String {
    let name = heading.name.map_or("sync".into(), quoted);
    let mut text = format!("{name} on {}: ", quoted(heading.cluster));
    let mut lines = Vec::from_iter(source.map(|it| format!("source: {}", quoted(it))));
    if let [event] = events {
        text += &sentence(event);
    } else {
        let counts = events.iter().map(|it| it.kind).dedup_with_count();
        text += &counts.map(|(n, kind)| format!("{n} {kind}")).join(", ");
    }
    for event in events {
        lines.extend((events.len() > 1).then(|| sentence(event)));
        let causes = event.causes.iter().take(CAUSES_SHOWN);
        lines.extend(causes.map(|it| format!("• {}", quoted(it))));
    }
    for (shown, line) in lines.iter().enumerate() {
        if text.len() > TEXT_BYTES {
            return format!("{text}\nand {} more lines", lines.len() - shown);
        }
        text = format!("{text}\n{line}");
    }
    text
}

fn sentence(event: &Event) -> String {
    let revision = event.revision.unwrap_or_default();
    let words = match (event.kind, event.returned_to) {
        (EventKind::Refused, _) => "the source cannot be used".into(),
        (EventKind::Held, _) => "a deletion is held".into(),
        (EventKind::Ready, _) => format!("revision {revision} is ready"),
        (EventKind::Failed, Some(to)) => {
            format!("revision {revision} was rolled back to revision {to}, which has failed")
        }
        (_, Some(to)) => format!("revision {revision} was rolled back to revision {to}"),
        (_, None) => format!("revision {revision} has failed"),
    };
    match &event.member {
        Some(member) => format!("{}: {words}", quoted(member)),
        None => words,
    }
}

fn short(text: &str) -> String {
    let mut line = one_line(text);
    line.truncate(line.floor_char_boundary(FIELD_BYTES));
    line
}

/// As a code span, in which Mattermost neither links nor mentions. Slack reads `<…>` and finds
/// addresses there too, so the first is escaped and the second are broken by an invisible space.
fn quoted(text: &str) -> String {
    let line = short(text);
    let mut quoted = String::from('`');
    for (it, next) in line.chars().chain([' ']).tuple_windows() {
        match it {
            '&' => quoted += "&amp;",
            '<' => quoted += "&lt;",
            '>' => quoted += "&gt;",
            '`' => quoted.push('\''),
            // These change the direction of the text.
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {}
            _ => quoted.push(it),
        }
        let joins = match it {
            '@' | '#' | ':' => next != ' ',
            '.' => next != ' ' && !next.is_ascii_digit(),
            _ => false,
        };
        quoted.extend(joins.then_some(ZERO_WIDTH_SPACE));
    }
    // An empty span would pair its backticks with those of the next.
    quoted.extend((quoted.len() == 1).then_some('-'));
    quoted + "`"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::notify::event::CurrentEvents;

    #[test]
    fn quoted_text_cannot_mention_link_or_leave_its_span() {
        for (text, expected) in [
            (
                "<!channel> & <@U1>",
                "`&lt;!channel&gt; &amp; &lt;@|U1&gt;`",
            ),
            ("@here #general", "`@|here #|general`"),
            ("[a](https://a.test/b)", "`[a](https:|//a.|test/b)`"),
            ("www.a.test v1.2", "`www.|a.|test v1.2`"),
            ("a`\n# b\u{202e}", "`a' # b`"),
            ("", "`-`"),
        ] {
            assert_eq!(quoted(text).replace(ZERO_WIDTH_SPACE, "|"), expected);
        }
    }

    #[test]
    fn many_sets_make_one_message_of_bounded_size() {
        let mut current = CurrentEvents::default();
        for number in 0..1000 {
            current.add_refusal(Some(&format!("set-{number}")), &"&".repeat(5000));
        }
        let heading = Heading {
            cluster: "east",
            name: Some("prod"),
            source: Some("abc"),
        };
        let all = Message::new(heading, &current.events).unwrap();
        assert!(all.text.starts_with("`prod` on `east`: 1000 refused\n"));
        assert!(all.text.len() < 8000 && all.text.ends_with("more lines"));
        assert_eq!((all.set.as_deref(), all.causes.len()), (Some("prod"), 10));

        let one = Message::new(heading, &current.events[..1]).unwrap();
        assert_eq!(one.set.as_deref(), Some("prod.set-0"));
    }
}
