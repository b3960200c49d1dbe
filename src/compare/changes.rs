//! Pairs the sets of two sides, and sums up what changes.

use std::collections::BTreeSet;

use itertools::{Itertools, chain};

use super::{
    encrypted,
    objects::Pair,
    side::{Side, SideSet},
};
use crate::{
    bundle::Problems,
    plan::Policy,
    report::{ComparedSet, Comparison, SetChange},
    set::InputError,
};

pub fn between(
    before: &Side,
    after: &Side,
    only: &[String],
    policy: &Policy,
) -> Result<Comparison, Problems> {
    check_only(before, after, only)?;
    let is_same = |old: &SideSet, new: &SideSet| {
        before.is_platform == after.is_platform && (!after.is_platform || old.name() == new.name())
    };
    let staying = after.sets.iter().map(|new| {
        let old = before.sets.iter().find(|old| is_same(old, new));
        (new.name(), old, Some(new))
    });
    let leaving = before.sets.iter();
    let leaving = leaving.filter(|old| !after.sets.iter().any(|new| is_same(old, new)));
    let pairs = chain(staying, leaving.map(|old| (old.name(), Some(old), None)));
    let chosen = pairs.filter(|(name, ..)| only.is_empty() || only.iter().any(|it| it == name));
    let sets = Vec::from_iter(chosen.map(|(name, old, new)| {
        let pair = Pair {
            before,
            after,
            old,
            new,
            policy,
        };
        compare_set(name, &pair)
    }));

    let mut notes = encrypted::hidden_changes(&before.locked, &after.locked);
    if let Some((old, new)) = before.owner.as_ref().zip(after.owner.as_ref())
        && old.id != new.id
    {
        notes.push(format!(
            "{old} becomes {new}, which has a record of its own, so nothing of {old} is pruned or taken over without flags"
        ));
    }
    let changed = !notes.is_empty() || sets.iter().any(|it| it.change.is_change());
    notes.extend(encrypted::note(&before.locked, &after.locked));
    Ok(Comparison {
        name: after.owner.iter().map(|it| &it.name).join(""),
        against: before.source.clone(),
        changed,
        notes,
        sets,
    })
}

fn check_only(before: &Side, after: &Side, only: &[String]) -> Result<(), Problems> {
    let known = BTreeSet::from_iter(chain(&before.sets, &after.sets).map(SideSet::name));
    match only.iter().find(|it| !known.contains(it.as_str())) {
        _ if !only.is_empty() && !after.is_platform => Err(InputError::NoSets.into_problems()),
        Some(name) => Err(Problems::one(
            "--only",
            format_args!(
                "neither side has a set {name}; the sets are: {}",
                known.iter().join(", ")
            ),
        )),
        None => Ok(()),
    }
}

fn compare_set(name: &str, pair: &Pair) -> ComparedSet {
    if pair.new.is_some_and(|it| it.is_suspended) {
        return ComparedSet::new(name, SetChange::Suspended, Vec::new(), Vec::new());
    }
    let mut found = pair.compare();
    if pair.new.is_some() && pair.old.is_some_and(|it| it.is_suspended) {
        found.has_changes = true;
        let note = "it is resumed, so all that changed while it was suspended is applied too; see that with --diff on the cluster";
        found.notes.push(note.into());
    }
    let change = match (pair.old, pair.new) {
        (None, _) => SetChange::Added,
        (_, None) => SetChange::Removed,
        _ if found.has_changes => SetChange::Changed,
        _ => SetChange::Unchanged,
    };
    ComparedSet::new(name, change, found.entries, found.notes)
}
