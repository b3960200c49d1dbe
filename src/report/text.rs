//! The report for a terminal. The caller's stream drops the colours where they do not belong.

use std::{
    collections::BTreeMap,
    fmt::Display,
    io::{self, Write},
};

use anstyle::{AnsiColor, Style};
use itertools::Itertools;

use super::{Entry, Problem, Report, Role, one_line};
use crate::plan::{State, Wording};

impl Report {
    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        self.write_news(out)?;
        let bold = Style::new().bold();
        writeln!(out, "{bold}{}{bold:#}", self.headline())
    }

    /// All but the headline.
    pub(super) fn write_news(&self, out: &mut impl Write) -> io::Result<()> {
        write_entries(&self.objects, out)?;
        write_notes(&self.notes, out)?;
        // An object that failed has had its line above, and a release that stopped is among the errors.
        let is_said = |problem: &&Problem| match problem {
            Problem::FailedToApply { .. } => true,
            Problem::Releasing(stall) => stall.as_ref().is_some_and(|stall| stall.halt.is_some()),
            _ => false,
        };
        let problems = self.problems.iter().filter(|problem| !is_said(problem));
        let problems = problems.map(ToString::to_string);
        write_errors(self.errors.iter().cloned().chain(problems), out)?;
        let bold = Style::new().bold();
        for cause in self.causes.iter().filter(|cause| !cause.log.is_empty()) {
            if let Some(key) = &cause.key {
                writeln!(out, "{bold}log{bold:#} {key}")?;
            }
            cause.write_log(out)?;
        }
        Ok(())
    }

    /// Such as `platform: 2 created, 40 unchanged`.
    pub fn headline(&self) -> String {
        let caveat = caveat(self.role, self.dry_run);
        format!("{}: {}{caveat}", self.set, self.tally())
    }

    pub(super) fn tally(&self) -> String {
        let counts = counted(&self.summary).unwrap_or_else(|| "no objects".into());
        let unready = self.objects.iter().filter(|it| it.not_ready.is_some());
        match unready.count() {
            0 => counts,
            unready => format!("{counts}; {unready} not ready"),
        }
    }
}

/// Such as `2 created, 40 unchanged`.
pub(super) fn counted(counts: &BTreeMap<impl Display, usize>) -> Option<String> {
    let mut parts = counts.iter().map(|(what, count)| format!("{count} {what}"));
    (!counts.is_empty()).then(|| parts.join(", "))
}

pub(super) fn caveat(role: Role, dry_run: bool) -> &'static str {
    match role {
        Role::Paused => " (paused; nothing was written)",
        _ if dry_run => " (dry run; nothing was written)",
        _ => "",
    }
}

pub(super) fn write_notes(notes: &[String], out: &mut impl Write) -> io::Result<()> {
    let style = colour(State::Held);
    let mut lines = notes.iter().map(|note| one_line(note));
    lines.try_for_each(|line| writeln!(out, "{style}note{style:#} {line}"))
}

pub(super) fn write_errors(
    errors: impl Iterator<Item = String>,
    out: &mut impl Write,
) -> io::Result<()> {
    let style = colour(State::Failed);
    let mut lines = errors.map(|error| one_line(&error));
    lines.try_for_each(|line| writeln!(out, "{style}error{style:#} {line}"))
}

pub(super) fn write_entries(objects: &[Entry], out: &mut impl Write) -> io::Result<()> {
    let mut entries = Vec::from_iter(objects.iter().filter(|it| it.is_news()));
    // What needs attention comes last, next to the prompt.
    entries.sort_by_key(|entry| {
        let state = entry.outcome.state;
        let group = if state.is_applied() {
            State::Finished
        } else {
            state
        };
        (state.urgency(), group, entry.phase)
    });
    for entry in entries {
        write_entry(entry, out)?;
    }
    Ok(())
}

impl Entry {
    /// What follows the state on its line.
    pub(super) fn details(&self) -> String {
        let mut text = format!(" {}", self.key);
        text.extend(
            self.lines
                .map(|it| format!(" (+{} -{})", it.added, it.removed)),
        );
        let explanation = self.outcome.explanation(Wording::Flags);
        text.extend(explanation.map(|it| format!(": {}", one_line(&it))));
        let origin = self
            .origin
            .as_ref()
            .filter(|_| self.outcome.state.is_failure());
        text.extend(origin.map(|it| format!(" [{it}]")));
        text
    }
}

fn write_entry(entry: &Entry, out: &mut impl Write) -> io::Result<()> {
    let state = entry.outcome.state;
    let style = colour(state);
    writeln!(out, "{style}{state}{style:#}{}", entry.details())?;
    for line in entry.outcome.diff.as_deref().unwrap_or_default().lines() {
        let style = match line.as_bytes() {
            [b'-', b'-', b'-', b' ', ..] | [b'+', b'+', b'+', b' ', ..] => Style::new().bold(),
            [b'@', ..] => AnsiColor::Cyan.on_default(),
            [b'+', ..] => AnsiColor::Green.on_default(),
            [b'-', ..] => AnsiColor::Red.on_default(),
            _ => Style::new(),
        };
        writeln!(out, "{style}{line}{style:#}")?;
    }
    Ok(())
}

pub(super) fn colour(state: State) -> Style {
    match state {
        State::Created => AnsiColor::Green.on_default(),
        State::Changed | State::Adopted | State::Recreated => AnsiColor::Cyan.on_default(),
        State::Deleted | State::Deleting | State::Released => AnsiColor::Magenta.on_default(),
        State::Protected | State::Held | State::Pending | State::Contested => {
            AnsiColor::Yellow.on_default()
        }
        State::Conflict | State::Failed => AnsiColor::Red.on_default().bold(),
        State::Unchanged | State::Finished | State::Skipped => Style::new().dimmed(),
    }
}
