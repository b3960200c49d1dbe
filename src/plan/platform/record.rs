//! The edit that makes a platform's record say what its source has now.

use std::collections::BTreeSet;

use crate::inventory::{ListedSet, PlatformRecord};

/// `wanted` has only staying sets. `strays` are sets that have a record of their own, and may be missing from
/// `old`, as after it was lost. With `only`, no other set's entry changes, and the record's source is cleared once
/// the sets no longer all come from it.
pub fn next(
    old: &PlatformRecord,
    wanted: &PlatformRecord,
    strays: &BTreeSet<String>,
    only: Option<&BTreeSet<String>>,
) -> PlatformRecord {
    let is_chosen = |name: &String| only.is_none_or(|only| only.contains(name));
    let mut next = old.clone();
    if only.is_none() {
        next.source.clone_from(&wanted.source);
        next.source_ids.clone_from(&wanted.source_ids);
    } else if old.source_ids != wanted.source_ids && differs(old, wanted, only) {
        (next.source, next.source_ids) = Default::default();
    }
    for name in strays {
        next.sets.entry(name.clone()).or_default();
    }
    let size = next.size();
    for (name, set) in &mut next.sets {
        if is_chosen(name) && !wanted.sets.contains_key(name) {
            // When a set first leaves, its load error is dropped. Any later error is about its removal.
            set.error.take_if(|_| set.left.is_none());
            set.left.get_or_insert(size);
        }
    }
    for (name, set) in wanted.sets.iter().filter(|(name, _)| is_chosen(name)) {
        let before = next.sets.remove(name).unwrap_or_default();
        let is_leaving =
            |need: &String| !wanted.sets.contains_key(need) && old.sets.contains_key(need);
        let mut needs = set.needs.clone();
        needs.extend(before.needs.into_iter().filter(is_leaving));
        let (objects, restricts_sets) = match set.hash {
            Some(_) => (set.objects, set.restricts_sets),
            None => (before.objects, before.restricts_sets),
        };
        let listed = ListedSet {
            needs,
            objects,
            restricts_sets,
            ..set.clone()
        };
        next.sets.insert(name.clone(), listed);
    }
    next
}

/// Whether the record asks for other bundles than `wanted`, among the chosen sets.
pub fn differs(
    found: &PlatformRecord,
    wanted: &PlatformRecord,
    only: Option<&BTreeSet<String>>,
) -> bool {
    let hashes = |record: &PlatformRecord| {
        let chosen = record.staying();
        let chosen = chosen.filter(|(name, _)| only.is_none_or(|only| only.contains(*name)));
        Vec::from_iter(chosen.map(|(name, set)| (name.clone(), set.hash.clone())))
    };
    hashes(found) != hashes(wanted)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::platform::testing::{record, shown};

    #[test]
    fn a_set_is_listed_until_it_is_gone_and_so_is_the_need_for_it() {
        for (old, wanted, strays, only, expected) in [
            ("", "a; b: a", "", "", "a; b: a"),
            ("a; b: a", "b", "", "", "-a; b: a"),
            ("a; b: a", "a; b", "", "", "a; b"),
            ("-a; b: a", "a; b", "", "", "a; b"),
            ("", "a", "a z", "", "a; -z"),
            ("a; b", "b: c; c", "", "c", "a; b; c"),
            ("a; b", "b", "", "a", "-a; b"),
        ] {
            let names = |text: &str| BTreeSet::from_iter(text.split_whitespace().map(String::from));
            let only = Some(names(only)).filter(|it| !it.is_empty());
            let found = next(&record(old), &record(wanted), &names(strays), only.as_ref());
            assert_eq!(shown(&found), expected, "{old} to {wanted}");
        }
    }

    #[test]
    fn the_sets_of_a_wrong_source_do_not_dilute_those_that_left() {
        let (none, wrong) = (BTreeSet::new(), record("x; y; z"));
        let first = next(&record("a; b"), &wrong, &none, None);
        let second = next(&first, &wrong, &none, None);
        assert_eq!(second.sets["a"].left.unwrap().sets, 2);
        assert_eq!(first, second);
    }

    #[test]
    fn a_platform_is_on_no_commit_once_one_set_is_on_another() {
        let at = |commit: &str, hash: &str| {
            let mut at = record("a; b");
            at.source_ids = vec![commit.into()];
            at.sets.get_mut("a").unwrap().hash = Some(hash.into());
            at
        };
        for (only, expected) in [("a", vec![]), ("b", vec!["first"])] {
            let only = BTreeSet::from([only.to_owned()]);
            let found = next(
                &at("first", "1"),
                &at("second", "2"),
                &BTreeSet::new(),
                Some(&only),
            );
            assert_eq!(found.source_ids, expected);
        }
    }
}
