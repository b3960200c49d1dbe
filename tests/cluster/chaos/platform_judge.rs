//! Replays every version that the server stored of a platform's objects and records, against its commits.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::chaos::VALUE;
use crate::chaos::platform_commits::{Commit, Set};
use crate::chaos::releases::is_done;
use crate::harness::*;

/// What the judge knows of a live object.
struct Stored {
    set: String,
    value: u32,
    is_ready: bool,
    /// The first commit that can have created it. No earlier one is a reason to delete it.
    born: usize,
}

/// What the judge knows of a set that has a record.
#[derive(Default)]
struct Recorded {
    hash: String,
    /// The commits whose content the set was free to start on when it recorded a revision.
    begun: BTreeSet<usize>,
}

#[derive(Default)]
pub struct Judge {
    platform: String,
    commits: Vec<Commit>,
    /// The first commit that a process may still take for the newest.
    oldest: usize,
    /// The commit that the cluster last equalled.
    settled: usize,
    live: BTreeMap<String, Stored>,
    records: BTreeMap<String, Recorded>,
    /// The sets that have been ready with what a commit gives them, since it was made.
    ready: BTreeSet<(usize, String)>,
    pub moves: usize,
    pub deletions: usize,
    /// The revisions that were recorded by sets which follow others.
    pub ordered_starts: usize,
}

impl Judge {
    pub fn of(platform: &str) -> Self {
        Self {
            platform: platform.into(),
            ..Self::default()
        }
    }

    pub fn newest(&self) -> Option<&Commit> {
        self.commits.last()
    }

    pub fn note_commit(&mut self, commit: Commit) {
        self.commits.push(commit);
        self.note_readiness();
    }

    /// No process is left that has read an earlier commit.
    pub fn forget_earlier_commits(&mut self) {
        self.oldest = self.commits.len() - 1;
    }

    /// Fails until the cluster equals the newest commit, with no object or record to spare.
    pub fn settle(&mut self) -> Result<(), String> {
        let newest = self.commits.len() - 1;
        let commit = &self.commits[newest];
        if let Some((name, _)) = (commit.sets.iter()).find(|(name, set)| !self.is_ready(name, set))
        {
            return Err(format!("the set {name} is not ready with its objects"));
        } else if let Some(name) = self.live.keys().find(|name| !commit.wants(name)) {
            return Err(format!("{name} is left over"));
        } else if !self.records.keys().eq(commit.sets.keys()) {
            return Err(format!("the records are of {:?}", self.records.keys()));
        }
        (self.oldest, self.settled) = (newest, newest);
        for record in self.records.values_mut() {
            record.begun = [newest].into();
        }
        Ok(())
    }

    /// Takes the next watch event, and fails if it breaks an invariant.
    pub fn replay(&mut self, event: &str, object: &Value) -> Result<(), String> {
        let is_gone = event == "DELETED" || !object["metadata"]["deletionTimestamp"].is_null();
        let name = object.name();
        let record_of = name.strip_prefix(&format!("sync-{}.", self.platform));
        match (record_of, object.annotation(VALUE).parse(), is_gone) {
            (Some(set), _, true) => self.record_deleted(set)?,
            (Some(set), _, false) => self.record_written(set, object)?,
            (None, _, true) => self.object_deleted(name)?,
            (None, Ok(value), false) => self.object_written(object, value)?,
            (None, Err(_), false) => _ = self.live.get_mut(name).map(|it| it.is_ready = false),
        }
        self.note_readiness();
        Ok(())
    }

    /// The commits since the cluster last equalled one, for the message of a failure.
    pub fn story(&self) -> String {
        let commits = self.commits.iter().enumerate().skip(self.settled);
        let sets = commits.flat_map(|(number, commit)| {
            let sets = commit.sets.iter();
            sets.map(move |(name, set)| format!("commit {number}: {name} {set:?}\n"))
        });
        sets.collect()
    }

    fn current(&self) -> Range<usize> {
        self.oldest..self.commits.len()
    }

    fn record_deleted(&mut self, set: &str) -> Result<(), String> {
        self.records.remove(set);
        let is_listed = |number: usize| self.commits[number].sets.contains_key(set);
        match self.current().all(is_listed) {
            true => Err(format!("the record of the listed set {set} was deleted")),
            false => Ok(()),
        }
    }

    fn record_written(&mut self, set: &str, record: &Value) -> Result<(), String> {
        let history = yaml(record.text("/data/history"));
        let newest = history["revisions"].as_array().and_then(|it| it.last());
        let hash = newest.map_or("", |it| it.text("/hash"));
        let free = Vec::from_iter(self.current().filter(|&it| self.may_start(it, set)));
        let follows_others = |&it: &usize| !self.commits[it].sets[set].depends_on.is_empty();
        let recorded = self.records.entry(set.into()).or_default();
        if std::mem::replace(&mut recorded.hash, hash.into()) == hash || hash.is_empty() {
            return Ok(());
        } else if free.is_empty() {
            return Err(format!("{set} got a revision ahead of what it follows"));
        }
        self.ordered_starts += usize::from(free.iter().any(follows_others));
        recorded.begun.extend(free);
        Ok(())
    }

    fn object_deleted(&mut self, name: &str) -> Result<(), String> {
        let Some(stored) = self.live.remove(name) else {
            return Ok(());
        };
        self.deletions += 1;
        let mut later = self.current().filter(|&it| it >= stored.born);
        match later.all(|it| self.commits[it].wants(name)) {
            true => Err(format!("{name} was deleted, though a set wants it")),
            false => Ok(()),
        }
    }

    fn object_written(&mut self, object: &Value, value: u32) -> Result<(), String> {
        let (name, set) = (object.name(), self.owner_of(object));
        let before = self.live.get(name);
        let born = match before {
            Some(before) if (&*before.set, before.value) == (set, value) => before.born,
            _ => {
                let begun = self.records.get(set).into_iter().flat_map(|it| &it.begun);
                // A set whose record the server refuses is applied without a revision.
                let free = self.current().filter(|&it| self.may_start(it, set));
                let has_it =
                    |it: &usize| self.commits[*it].sets[set].objects.get(name) == Some(&value);
                let commit = begun.copied().chain(free).find(has_it).ok_or_else(|| {
                    format!(
                        "the set {set:?} wrote {name} = {value} before it was free to start on that"
                    )
                })?;
                before.map_or(commit, |it| it.born)
            }
        };
        self.moves += usize::from(before.is_some_and(|it| it.set != set));
        let stored = Stored {
            set: set.into(),
            value,
            is_ready: is_done(object),
            born,
        };
        self.live.insert(name.into(), stored);
        Ok(())
    }

    /// The mark is `NAMESPACE/PLATFORM.SET:KEY`.
    fn owner_of<'a>(&self, object: &'a Value) -> &'a str {
        let mark = object.annotation("syncpod.dev/owner");
        let owner = mark.split(['/', ':']).nth(1).unwrap_or_default();
        let set = owner.strip_prefix(&format!("{}.", self.platform));
        set.unwrap_or_default()
    }

    fn may_start(&self, number: usize, set: &str) -> bool {
        let commit = &self.commits[number];
        let was_ready = |need: &String| self.ready.contains(&(number, need.clone()));
        commit.sets.get(set).is_some_and(|it| !it.is_broken)
            && commit.all_needs(set).into_iter().all(was_ready)
    }

    fn is_ready(&self, name: &str, set: &Set) -> bool {
        let is_in_place = |(object, value): (&String, &u32)| {
            let stored = self.live.get(object);
            stored.is_some_and(|it| it.is_ready && it.set == name && it.value == *value)
        };
        !set.is_broken && set.objects.iter().all(is_in_place)
    }

    fn note_readiness(&mut self) {
        for number in self.current() {
            for (name, set) in &self.commits[number].sets {
                if self.is_ready(name, set) {
                    self.ready.insert((number, name.clone()));
                }
            }
        }
    }
}
