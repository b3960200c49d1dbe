//! A diff as the comment on a pull request. All text that is not ours is in a code span or a fence,
//! where nothing is read as HTML, a mention or a link.

use std::fmt::Write;

use itertools::{Itertools, chain};

use super::{Comparison, Entry, PlatformReport, Report, SetChange, SetState, one_line};
use crate::plan::{Reason, State, Wording};

/// GitHub allows 65,536 characters in a comment. This limit is in bytes, which are never fewer than characters.
const LIMIT: usize = 60_000;
/// For the last line, which says what was left out.
const RESERVE: usize = 300;
const DELETIONS_BYTES: usize = 14_000;
/// For each of the summary's other lists.
const LIST_BYTES: usize = 3_500;
/// The least room for one set's `<details>` block. With less it would show next to nothing.
const FOLD_BYTES: usize = 1_500;
const SPAN_CHARS: usize = 400;
const LINE_CHARS: usize = 500;
/// Parsers bound the length of a fence, so a longer run of backticks is cut.
const MOST_BACKTICKS: usize = 32;

#[derive(Default)]
pub struct Comment<'a> {
    headline: String,
    errors: Vec<String>,
    notes: &'a [String],
    sets: Vec<Section<'a>>,
}

struct Section<'a> {
    name: &'a str,
    /// What becomes of the set as a whole, if that is news.
    remark: Option<String>,
    is_removed: bool,
    objects: &'a [Entry],
    errors: &'a [String],
    notes: &'a [String],
}

impl<'a> Section<'a> {
    fn of(name: &'a str, report: &'a Report) -> Self {
        Self {
            name,
            remark: None,
            is_removed: false,
            objects: &report.objects,
            errors: &report.errors,
            notes: &report.notes,
        }
    }
}

impl<'a> From<&'a Report> for Comment<'a> {
    fn from(report: &'a Report) -> Self {
        Self {
            headline: report.headline(),
            sets: vec![Section::of(&report.set, report)],
            ..Self::default()
        }
    }
}

impl<'a> From<&'a PlatformReport> for Comment<'a> {
    fn from(report: &'a PlatformReport) -> Self {
        let sets = report.sets.iter().map(|set| {
            let (status, reason) = (set.row.status, set.row.reason());
            let colon = if reason.is_empty() { "" } else { ": " };
            Section {
                remark: (status != SetState::Done).then(|| format!("{status}{colon}{reason}")),
                is_removed: status == SetState::Removed,
                ..Section::of(&set.row.name, &set.report)
            }
        });
        Self {
            headline: report.headline(),
            errors: report.errors.clone(),
            notes: &report.notes,
            sets: sets.collect(),
        }
    }
}

impl<'a> From<&'a Comparison> for Comment<'a> {
    fn from(comparison: &'a Comparison) -> Self {
        let sets = comparison.sets.iter().map(|set| Section {
            name: &set.name,
            remark: (!matches!(set.change, SetChange::Changed | SetChange::Unchanged))
                .then(|| set.change.to_string()),
            is_removed: set.change == SetChange::Removed,
            objects: &set.objects,
            errors: &[],
            notes: &set.notes,
        });
        Self {
            headline: comparison.headline(),
            notes: &comparison.notes,
            sets: sets.collect(),
            ..Self::default()
        }
    }
}

impl Comment<'_> {
    /// For a diff that has ended without a report.
    pub fn of_error(error: &str) -> Self {
        Self {
            headline: "the diff has failed, so nothing was compared".into(),
            errors: error.lines().map(Into::into).collect(),
            ..Self::default()
        }
    }

    pub fn to_markdown(&self) -> String {
        let mut text = format!("### {}\n", span(&self.headline));
        let mut left_out = 0;
        for (index, (title, items)) in self.lists().into_iter().enumerate() {
            let room = if index == 0 {
                DELETIONS_BYTES
            } else {
                LIST_BYTES
            };
            left_out += write_list(&mut text, title, &items, room);
        }
        let folds = self
            .sets
            .iter()
            .map(|set| (set.name, diff_lines(set.objects)));
        let folds = Vec::from_iter(folds.filter(|(_, lines)| !lines.is_empty()));
        let (mut written, mut cut_sets, mut cut_lines) = (vec![String::new(); folds.len()], 0, 0);
        let mut room = (LIMIT - RESERVE).saturating_sub(text.len());
        // The smallest diffs are written first, and leave their unused share of the room to the larger ones.
        let by_size = folds.iter().enumerate();
        let by_size = by_size
            .sorted_by_cached_key(|(_, (_, lines))| lines.iter().map(String::len).sum::<usize>());
        for (done, (index, (name, lines))) in by_size.enumerate() {
            let share = (room / (folds.len() - done)).max(FOLD_BYTES).min(room);
            let (fold, shown) = fold(name, lines, share);
            room -= fold.len();
            written[index] = fold;
            cut_sets += usize::from(shown < lines.len());
            cut_lines += lines.len() - shown;
        }
        text.extend(written);
        if left_out + cut_lines > 0 {
            let _ = writeln!(
                text,
                "\n**Left out to fit a comment:** {left_out} items of the summary, and {cut_lines} lines in the diffs of {cut_sets} of the sets. `-o text` shows all."
            );
        }
        text
    }

    /// The summary, with the deletions first.
    fn lists(&self) -> [(&'static str, Vec<String>); 7] {
        let has_many = self.sets.len() > 1;
        let item = |set: &Section, text: String| match has_many {
            true => format!("{}: {text}", span(set.name)),
            false => text,
        };
        let objects = |is_listed: fn(&Entry) -> bool| {
            Vec::from_iter(self.sets.iter().flat_map(|set| {
                let entries = set.objects.iter().filter(move |it| is_listed(it));
                entries.map(move |it| item(set, describe(it)))
            }))
        };
        let (mut errors, mut notes) = (spans(&self.errors), spans(self.notes));
        let (mut deletions, mut remarks) = (Vec::new(), Vec::new());
        for set in &self.sets {
            errors.extend(spans(set.errors).into_iter().map(|it| item(set, it)));
            notes.extend(spans(set.notes).into_iter().map(|it| item(set, it)));
            match &set.remark {
                _ if set.is_removed => deletions.push(format!("the set {}", span(set.name))),
                Some(remark) => remarks.push(format!("{}: {}", span(set.name), span(remark))),
                None => {}
            }
        }
        deletions.extend(objects(|it| {
            matches!(it.outcome.state, State::Deleted | State::Recreated)
        }));
        errors.extend(objects(|it| it.outcome.state.is_failure()));
        let is_left = |it: &Entry| {
            matches!(
                it.outcome.state,
                State::Held | State::Released | State::Protected
            ) || it.has_reason(|it| matches!(it, Reason::MovesTo(_) | Reason::NotReadable))
        };
        [
            ("Deleted", deletions),
            ("Errors", errors),
            ("Left as it is", objects(is_left)),
            ("Sets", remarks),
            (
                "Restarts",
                objects(|it| it.has_reason(|it| *it == Reason::Restarts)),
            ),
            ("Hooks", objects(|it| it.has_reason(Reason::is_hook_run))),
            ("Notes", notes),
        ]
    }
}

fn describe(entry: &Entry) -> String {
    let why = entry.outcome.explanation(Wording::Flags);
    let why = why.filter(|_| !entry.has_reason(|it| *it == Reason::Restarts));
    chain([span(entry.key.as_str())], why.as_deref().map(span)).join(": ")
}

/// Returns how many items did not fit.
fn write_list(text: &mut String, title: &str, items: &[String], room: usize) -> usize {
    if items.is_empty() {
        return 0;
    }
    let _ = writeln!(text, "\n**{title} ({})**\n", items.len());
    let shown = fitting(items, "- \n".len(), room);
    for item in &items[..shown] {
        let _ = writeln!(text, "- {item}");
    }
    if shown < items.len() {
        let _ = writeln!(text, "- and {} more", items.len() - shown);
    }
    items.len() - shown
}

/// How many of the first lines fit, each with `extra` bytes.
fn fitting(lines: &[String], extra: usize, room: usize) -> usize {
    let mut size = 0;
    let fits = |line: &&String| {
        size += line.len() + extra;
        size <= room
    };
    lines.iter().take_while(fits).count()
}

/// Changes come first, as the summary has named the deletions and a new object's diff is all of it.
fn diff_lines(objects: &[Entry]) -> Vec<String> {
    let news = objects.iter().filter(|it| it.is_news());
    let news = news.sorted_by_key(|it| match it.outcome.state {
        State::Created => 1,
        State::Deleted => 2,
        _ => 0,
    });
    let mut lines = Vec::new();
    for entry in news {
        lines.push(fenced(&format!(
            "# {}{}",
            entry.outcome.state,
            entry.details()
        )));
        let diff = entry.outcome.diff.as_deref().unwrap_or_default();
        // The first two lines name the sides.
        lines.extend(diff.split_terminator('\n').skip(2).map(fenced));
    }
    lines
}

/// One set's diff as a `<details>` block of at most `room` bytes, and how many of the lines it shows.
fn fold(name: &str, lines: &[String], room: usize) -> (String, usize) {
    let runs = lines.iter().flat_map(|it| it.split(|it| it != '`'));
    let fence = "`".repeat(runs.map(str::len).max().unwrap_or_default().max(2) + 1);
    let start = format!(
        "\n<details><summary><code>{}</code></summary>\n\n{fence}diff\n",
        html(name)
    );
    let end = |left_out: usize| {
        let cut = (left_out > 0).then(|| format!("# {left_out} more lines are left out\n"));
        format!("{}{fence}\n\n</details>\n", cut.unwrap_or_default())
    };
    let room = room.saturating_sub(start.len() + end(lines.len()).len());
    match fitting(lines, 1, room) {
        0 => (String::new(), 0),
        shown => {
            let body = lines[..shown].join("\n");
            (
                format!("{start}{body}\n{}", end(lines.len() - shown)),
                shown,
            )
        }
    }
}

fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}… ({} more bytes)", &text[..end], text.len() - end),
        None => text.into(),
    }
}

/// Makes a line safe inside a code fence. Control characters are replaced, since a carriage return would start a new
/// line.
fn fenced(line: &str) -> String {
    let line =
        shortened(line, LINE_CHARS).replace(|it: char| it.is_control() && it != '\t', "\u{fffd}");
    line.replace(&"`".repeat(MOST_BACKTICKS), "`…")
}

/// The text as a code span. Backticks and line breaks are replaced, since only those can end one.
fn span(text: &str) -> String {
    match shortened(&one_line(text), SPAN_CHARS).replace('`', "'") {
        text if text.is_empty() => "` `".into(),
        text => format!("`{text}`"),
    }
}

fn spans(texts: &[String]) -> Vec<String> {
    texts.iter().map(|it| span(it)).collect()
}

fn html(text: &str) -> String {
    let escape = |it: char| match it.is_ascii_alphanumeric() || it == '-' {
        true => it.to_string(),
        false => format!("&#{};", u32::from(it)),
    };
    shortened(&one_line(text), SPAN_CHARS)
        .chars()
        .map(escape)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{object::Key, plan::Outcome, report::ComparedSet};

    fn comment(sets: usize, objects: usize, state: State, line: &str) -> String {
        let entry = |index| {
            let outcome = Outcome {
                diff: Some(format!("--- a\n+++ b\n{line}\n").into()),
                ..state.into()
            };
            let name = format!("n{index}");
            Entry::new(Key::new(&"ConfigMap".into(), Some("a"), &name), outcome)
        };
        let set = |index| {
            let objects = (0..objects).map(entry).collect();
            ComparedSet::new(
                &format!("s{index}"),
                SetChange::Changed,
                objects,
                vec![line.into()],
            )
        };
        let comparison = Comparison {
            name: "prod".into(),
            against: "main".into(),
            changed: true,
            notes: Vec::new(),
            sets: (0..sets).map(set).collect(),
        };
        Comment::from(&comparison).to_markdown()
    }

    #[test]
    fn a_comment_fits_and_says_what_it_left_out() {
        let long = "é".repeat(100_000);
        for (sets, objects, line) in [(1, 20_000, "-a"), (1_000, 3, "-a"), (3, 100, &*long)] {
            let text = comment(sets, objects, State::Deleted, line);
            assert!(text.len() < LIMIT, "{}", text.len());
            assert!(text.contains("Left out to fit"));
            assert_eq!(
                text.matches("<details>").count(),
                text.matches("</details>").count()
            );
        }
        assert!(!comment(2, 2, State::Deleted, "-a").contains("eft out"));
    }

    #[test]
    fn no_line_ends_its_fence() {
        for line in [
            " ```",
            " `````",
            "+a\r```\r@team",
            &format!(" {}", "`".repeat(400)),
        ] {
            let text = comment(1, 1, State::Changed, line);
            let lines = Vec::from_iter(text.split(['\n', '\r']));
            let fence = lines.iter().find_map(|it| it.strip_suffix("diff")).unwrap();
            assert!(fence.len() < 80);
            assert_eq!(
                lines.iter().filter(|it| it.contains(fence)).count(),
                2,
                "{text}"
            );
        }
    }

    #[test]
    fn other_text_stays_text() {
        assert_eq!(span("a` @b\n\n<i>"), "`a' @b <i>`");
        assert_eq!(html("</code>@a"), "&#60;&#47;code&#62;&#64;a");
    }
}
