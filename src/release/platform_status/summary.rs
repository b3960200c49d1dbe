//! Whether a platform as a whole is ready, given its record and the looks at its sets.

use std::collections::BTreeSet;

use super::{
    look::{SetLook, SetsLook},
    state::Chance,
};
use crate::{
    inventory::{Owner, PlatformRecord, Record, has_id, platform_hash},
    release::status::{Expected, grace_of},
    report::PlatformSummary,
};

/// What is asked about a platform.
pub struct Choice<'a> {
    /// All sets, if it is empty.
    pub only: &'a BTreeSet<String>,
    pub expected: &'a Expected,
}

impl Choice<'_> {
    pub(super) fn has(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.contains(name)
    }

    fn hash(&self, listed: &PlatformRecord) -> Option<String> {
        let chosen = listed.staying().filter(|(name, _)| self.has(name));
        let chosen = chosen.filter(|(_, set)| !set.is_suspended || set.hash.is_some());
        let hashes = chosen.map(|(name, set)| Some((name.as_str(), set.hash.as_deref()?)));
        match (&hashes.collect::<Option<Vec<_>>>()?[..], self.only.len()) {
            ([(_, hash)], 1) => Some((*hash).into()),
            (_, 1) => None,
            (hashes, _) => Some(platform_hash(hashes.iter().copied()).to_string()),
        }
    }

    /// What the platform is not on, in words. `own_ids` are of the sets with a source of their own.
    fn missed(&self, summary: &PlatformSummary, own_ids: &[String]) -> Option<String> {
        let hash = self.expected.hash.map(|it| it.to_string());
        if let Some(hash) = hash.filter(|it| Some(it) != summary.hash.as_ref()) {
            return Some(format!("hash {hash}"));
        }
        let source = self.expected.source.as_deref()?;
        let is_found = has_id(&summary.source_ids, source) || has_id(own_ids, source);
        (!is_found).then(|| format!("source {source}"))
    }
}

/// The commits and digests of the wanted revision, if the set has a source of its own and has begun it.
fn own_ids(set: &SetLook, listed: &PlatformRecord) -> Option<Vec<String>> {
    let wanted = listed.sets.get(&set.row.name)?.hash.as_ref()?;
    let of_record = |record: &Record| {
        let newest = record.history.revisions.last();
        let newest = newest.filter(|it| it.hash == *wanted)?;
        (record.member.as_ref()?.has_own_source).then(|| newest.source_ids.clone())
    };
    set.reader.engine.record(of_record)?
}

/// `sets` are the chosen ones.
pub fn summarize(
    owner: &Owner,
    record: Option<&Record>,
    choice: &Choice,
    sets: Vec<SetLook>,
) -> SetsLook {
    let mut look = SetsLook::of(sets);
    let mut summary = PlatformSummary {
        platform: owner.name.clone(),
        namespace: owner.namespace.clone(),
        ..PlatformSummary::default()
    };
    let Some((record, listed)) = record.and_then(|it| Some((it, it.platform.as_ref()?))) else {
        summary.errors.push(match record {
            Some(_) => format!("{owner} is still a single set"),
            None => format!(
                "there is no platform {} in the Namespace {}",
                owner.name, owner.namespace
            ),
        });
        look.misses_expected = choice.expected.is_given();
        look.platforms.push(summary);
        return look;
    };
    summary.hash = choice.hash(listed);
    summary.source.clone_from(&listed.source);
    summary.source_ids.clone_from(&listed.source_ids);
    if record.paused {
        summary.notes.push("the platform is paused".into());
    }
    if record.is_uninstalling {
        let words = "an uninstall has begun; run it again, or apply the source";
        summary.errors.push(words.into());
    }
    // A set that is asked for by name is not ready while it is missing, or on its way out.
    for name in choice.only {
        if !listed.staying().any(|(other, _)| other == name) {
            let words = format!("the platform's record does not want the set {name}");
            summary.errors.push(words);
        }
    }
    let own_ids = look.sets.iter().filter_map(|set| own_ids(set, listed));
    if let Some(what) = choice.missed(&summary, &Vec::from_iter(own_ids.flatten())) {
        let words = format!("the platform is not on the expected {what}");
        summary.errors.push(words);
        look.misses_expected = true;
        // The expected source may mend what has failed.
        look.chance = Chance::Open;
    }
    match &record.source_error {
        Some(error) if choice.expected.is_given() && !look.misses_expected => {
            summary.notes.push(error.message.clone());
        }
        Some(error) => {
            summary.errors.push(error.message.clone());
            look.chance = look.chance.min(Chance::Within(grace_of(error)));
        }
        None => {}
    }
    summary.ready = summary.errors.is_empty() && look.sets.iter().all(SetLook::is_settled);
    look.platforms.push(summary);
    look
}
