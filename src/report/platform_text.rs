//! The report of a platform for a terminal.

use std::{
    cmp::Reverse,
    io::{self, Write},
};

use anstyle::Style;
use itertools::{Itertools, chain};

use super::{
    PlatformReport, Role, SetReport, SetState,
    text::{caveat, colour, counted, write_errors, write_notes},
};
use crate::plan::State;

impl PlatformReport {
    /// What needs attention comes last, next to the prompt.
    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let (settled, mut unsettled): (Vec<_>, Vec<_>) =
            self.sets.iter().partition(|it| it.row.status.is_settled());
        unsettled.sort_by_key(|set| Reverse(set.row.status));
        for set in chain(&settled, &unsettled) {
            self.write_set(set, out)?;
        }
        write_notes(&self.notes, out)?;
        for SetReport { row, .. } in unsettled {
            let style = colour(match row.status {
                SetState::Failed | SetState::RolledBack => State::Failed,
                _ => State::Held,
            });
            write!(out, "{style}{}{style:#} set {}", row.status, row.name)?;
            match row.reason().as_str() {
                "" => writeln!(out)?,
                reason => writeln!(out, ": {reason}")?,
            }
        }
        write_errors(self.errors.iter().cloned(), out)?;
        let bold = Style::new().bold();
        writeln!(out, "{bold}{}{bold:#}", self.headline())
    }

    /// Writes a set's changes, notes and errors as for a single set, and then a line with its name and counts.
    fn write_set(
        &self,
        SetReport { row, report }: &SetReport,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let mut news = Vec::new();
        report.write_news(&mut news)?;
        let only_repeats_its_row = report.summary.is_empty()
            && report.notes.is_empty()
            && report.errors.iter().all(|it| row.message.contains(it));
        // An unsettled set gets a line of its own at the end of the report.
        if !row.status.is_settled() && (news.is_empty() || only_repeats_its_row) {
            return Ok(());
        }
        let style = match news.is_empty() {
            true => colour(State::Unchanged),
            false => Style::new().bold(),
        };
        let remark = match (row.status, report.role) {
            (SetState::Removed, _) => " (removed)",
            (_, Role::Paused) if self.role != Role::Paused => caveat(Role::Paused, false),
            _ => "",
        };
        out.write_all(&news)?;
        writeln!(
            out,
            "{style}{}: {}{remark}{style:#}",
            row.name,
            report.tally()
        )
    }

    /// Such as `prod: 5 sets (1 failed, 4 ready); 2 created, 40 unchanged`.
    pub fn headline(&self) -> String {
        let mut sets = match self.sets.len() {
            1 => "1 set".into(),
            count => format!("{count} sets"),
        };
        let mut states = self.sets_by_state();
        if states.len() == 1 {
            states.remove(&SetState::Done);
        }
        sets.extend(counted(&states).map(|states| format!(" ({states})")));
        let counts = chain([sets], counted(&self.objects_by_state())).join("; ");
        let caveat = caveat(self.role, self.dry_run);
        format!("{}: {counts}{caveat}", self.platform)
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        object::Key,
        plan::State,
        report::{
            Entry,
            examples::{fail, platform},
        },
    };

    #[test]
    fn news_come_by_set_and_trouble_comes_last() {
        let mut report = platform("db web:db dns shop");
        fail(&mut report, "db", "no such\nchart");
        for (set, state) in report.sets[2..]
            .iter_mut()
            .zip([State::Unchanged, State::Created])
        {
            let key = Key::parse("ConfigMap/a/b").unwrap();
            set.report.set_objects(vec![Entry::new(key, state.into())]);
        }
        let mut out = anstream::StripStream::new(Vec::new());
        report.write_text(&mut out).unwrap();
        let text = String::from_utf8(out.into_inner()).unwrap();
        let lines = [
            "dns: 1 unchanged",
            "created ConfigMap/a/b",
            "shop: 1 created",
            "waiting set web: waits for db",
            "failed set db: no such chart",
            "prod: 4 sets (1 failed, 1 waiting, 2 ready); 1 created, 1 unchanged",
        ];
        assert_eq!(Vec::from_iter(text.lines()), lines);
    }
}
