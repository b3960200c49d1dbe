//! How far the sets of a platform have got in a one-off run, in words.

use std::collections::BTreeMap;

use crate::report::{SetRow, SetState, one_line};

#[derive(Default)]
pub struct SetProgress {
    states: BTreeMap<String, SetState>,
    /// What each set that is under way did last, the latest at the end.
    activities: Vec<(String, String)>,
}

impl SetProgress {
    /// Gives the rows whose state is new.
    pub fn update<'a>(&mut self, rows: &'a [SetRow]) -> Vec<&'a SetRow> {
        let mut is_new =
            |row: &SetRow| self.states.insert(row.name.clone(), row.status) != Some(row.status);
        let changed = rows.iter().filter(|row| is_new(row)).collect();
        let states = &self.states;
        self.activities
            .retain(|(set, _)| states.get(set).is_some_and(is_under_way));
        changed
    }

    pub fn note(&mut self, set: &str, activity: String) {
        self.activities.retain(|(other, _)| other != set);
        self.activities.push((set.into(), activity));
    }

    /// The sets that have ended, well or not, and all sets.
    pub fn counts(&self) -> (usize, usize) {
        let has_ended = |state: &&SetState| !is_under_way(state) && **state != SetState::Waiting;
        (
            self.states.values().filter(has_ended).count(),
            self.states.len(),
        )
    }

    /// Such as `3/5 sets, 1 failed; shop: pre-upgrade hook Job.batch/shop/migrate`.
    pub fn line(&self) -> String {
        let (ended, all) = self.counts();
        let mut line = format!("{ended}/{all} sets");
        for state in [SetState::Failed, SetState::RolledBack, SetState::Held] {
            let count = self.states.values().filter(|it| **it == state).count();
            line.extend((count > 0).then(|| format!(", {count} {state}")));
        }
        if let Some((set, activity)) = self.activities.last() {
            line += &format!("; {set}: {}", one_line(activity));
        } else if let Some((set, _)) = self.states.iter().find(|(_, it)| is_under_way(it)) {
            line += &format!("; {set}");
        }
        line
    }
}

fn is_under_way(state: &SetState) -> bool {
    matches!(state, SetState::Progressing | SetState::Leaving)
}

/// For the log, which names the set itself.
pub fn state_line(row: &SetRow) -> String {
    match (row.status, row.reason()) {
        (state, reason) if reason.is_empty() => state.to_string(),
        (SetState::Waiting, reason) => reason,
        (state, reason) => format!("{state}: {reason}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_follows_the_sets_that_are_under_way() {
        use SetState::{Failed, Progressing, Ready, Waiting};
        let mut progress = SetProgress::default();
        for (states, note, changes, line) in [
            ([Progressing, Waiting], None, 2, "0/2 sets; db"),
            (
                [Progressing, Waiting],
                Some("db"),
                0,
                "0/2 sets; db: wave 1",
            ),
            (
                [Progressing, Progressing],
                Some("web"),
                1,
                "0/2 sets; web: wave 1",
            ),
            (
                [Progressing, Failed],
                None,
                1,
                "1/2 sets, 1 failed; db: wave 1",
            ),
            ([Ready, Failed], None, 1, "2/2 sets, 1 failed"),
        ] {
            let rows = [("db", states[0]), ("web", states[1])].map(|(name, status)| SetRow {
                name: name.into(),
                status,
                depends_on: Vec::new(),
                waits_for: Vec::new(),
                message: String::new(),
            });
            assert_eq!(progress.update(&rows).len(), changes, "{line}");
            if let Some(set) = note {
                progress.note(set, "wave 1".into());
            }
            assert_eq!(progress.line(), line);
        }
    }
}
