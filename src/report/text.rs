//! The report for a terminal. The caller's stream drops the colours where they do not belong.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::{Entry, Problem, Report, Role, one_line};
use crate::plan::{State, Wording};

impl Report {
    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let is_news = |entry: &&Entry| {
            entry.outcome.state != State::Unchanged || entry.outcome.reason.is_some()
        };
        let mut entries: Vec<_> = self.objects.iter().filter(is_news).collect();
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
        let warning = colour(State::Held);
        let error = colour(State::Failed);
        for note in &self.notes {
            writeln!(out, "{warning}note{warning:#} {}", one_line(note))?;
        }
        // An object that failed has had its line above, and a release that stopped is among the errors.
        let is_said = |problem: &&Problem| match problem {
            Problem::FailedToApply { .. } => true,
            Problem::Releasing(stall) => stall.as_ref().is_some_and(|stall| stall.halt.is_some()),
            _ => false,
        };
        let problems = self.problems.iter().filter(|problem| !is_said(problem));
        let problems = problems.map(ToString::to_string);
        for line in self.errors.iter().cloned().chain(problems) {
            writeln!(out, "{error}error{error:#} {}", one_line(&line))?;
        }
        let bold = Style::new().bold();
        for cause in self.causes.iter().filter(|cause| !cause.log.is_empty()) {
            if let Some(key) = &cause.key {
                writeln!(out, "{bold}log{bold:#} {key}")?;
            }
            cause.write_log(out)?;
        }
        writeln!(out, "{bold}{}{bold:#}", self.headline())
    }

    /// Such as `platform: 2 created, 40 unchanged`.
    pub fn headline(&self) -> String {
        let count = |(state, count)| format!("{count} {state}");
        let counts = match self.summary.is_empty() {
            true => "no objects".into(),
            false => Vec::from_iter(self.summary.iter().map(count)).join(", "),
        };
        let caveat = match self.role {
            Role::Paused => " (paused; nothing was written)",
            _ if self.dry_run => " (dry run; nothing was written)",
            _ => "",
        };
        let unready = self.objects.iter().filter(|it| it.not_ready.is_some());
        match unready.count() {
            0 => format!("{}: {counts}{caveat}", self.set),
            unready => format!("{}: {counts}; {unready} not ready{caveat}", self.set),
        }
    }
}

fn write_entry(entry: &Entry, out: &mut impl Write) -> io::Result<()> {
    let state = entry.outcome.state;
    let style = colour(state);
    write!(out, "{style}{state}{style:#} {}", entry.key)?;
    if let Some(lines) = entry.lines {
        write!(out, " (+{} -{})", lines.added, lines.removed)?;
    }
    if let Some(explanation) = entry.outcome.explanation(Wording::Flags) {
        write!(out, ": {}", one_line(&explanation))?;
    }
    if let Some(origin) = entry.origin.as_ref().filter(|_| state.is_failure()) {
        write!(out, " [{origin}]")?;
    }
    writeln!(out)?;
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

fn colour(state: State) -> Style {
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
