//! The report of `--diff --against`.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use anstyle::Style;
use itertools::chain;
use serde::Serialize;

use super::{
    Entry, one_line,
    text::{counted, write_entries, write_notes},
};
use crate::{
    object::Key,
    plan::{Reason, State},
};

#[derive(Debug, Serialize)]
pub struct Comparison {
    /// The name of the single set or the platform.
    pub name: String,
    pub against: String,
    pub changed: bool,
    pub notes: Vec<String>,
    /// The sets in the order in which they are applied, and then the removed ones.
    pub sets: Vec<ComparedSet>,
}

#[derive(Debug, Serialize)]
pub struct ComparedSet {
    pub name: String,
    pub change: SetChange,
    pub summary: BTreeMap<State, usize>,
    pub restarts: Vec<Key>,
    pub hooks: Vec<Key>,
    pub notes: Vec<String>,
    /// Sorted by key.
    pub objects: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum SetChange {
    Added,
    Removed,
    Changed,
    Unchanged,
    /// Nothing of it would be applied, so it is not compared.
    Suspended,
}

impl SetChange {
    pub fn is_change(self) -> bool {
        matches!(self, Self::Added | Self::Removed | Self::Changed)
    }
}

impl ComparedSet {
    pub fn new(name: &str, change: SetChange, objects: Vec<Entry>, notes: Vec<String>) -> Self {
        let keys = |is_wanted: fn(&Reason) -> bool| {
            let entries = objects.iter().filter(|it| it.has_reason(is_wanted));
            entries.map(|it| it.key.clone()).collect()
        };
        Self {
            name: name.into(),
            change,
            summary: Entry::count(&objects),
            restarts: keys(|it| *it == Reason::Restarts),
            hooks: keys(Reason::is_hook_run),
            notes,
            objects,
        }
    }
}

impl Comparison {
    pub fn summarize_diffs(&mut self) {
        let entries = self.sets.iter_mut().flat_map(|it| &mut it.objects);
        entries.for_each(Entry::summarize_diff);
    }

    /// Such as `prod against main (52dd127): 2 created, 40 unchanged`.
    pub fn headline(&self) -> String {
        let counts = counted(&Entry::count(self.sets.iter().flat_map(|it| &it.objects)));
        let counts = counts.unwrap_or_else(|| "no objects".into());
        one_line(&format!("{} against {}: {counts}", self.name, self.against))
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let bold = Style::new().bold();
        for set in self
            .sets
            .iter()
            .filter(|it| it.change != SetChange::Unchanged)
        {
            write_entries(&set.objects, out)?;
            write_notes(&set.notes, out)?;
            if self.sets.len() > 1 || set.name != self.name {
                let counts = counted(&set.summary).map(|it| format!(": {it}"));
                let line =
                    String::from_iter(chain([format!("{} set {}", set.change, set.name)], counts));
                writeln!(out, "{bold}{line}{bold:#}")?;
            }
        }
        write_notes(&self.notes, out)?;
        writeln!(out, "{bold}{}{bold:#}", self.headline())
    }
}
