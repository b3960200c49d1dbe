//! What can be said of the files that neither side had a key for.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::render::Locked;

const FILES_SHOWN: usize = 10;

pub fn note(before: &Locked, after: &Locked) -> Option<String> {
    let files = if after.files.is_empty() {
        before
    } else {
        after
    };
    let (count, files) = (files.files.len(), files.files.iter());
    let more = if count > FILES_SHOWN { ", …" } else { "" };
    (count > 0).then(|| {
        format!(
            "compared as ciphertext, for lack of a key, so a value that was only encrypted again shows as changed: {}{more}",
            files.take(FILES_SHOWN).join(", ")
        )
    })
}

/// A note for each file with a change that may show in no object.
pub fn hidden_changes(before: &Locked, after: &Locked) -> Vec<String> {
    let only_in = |one: &Locked, other: &Locked| {
        let parts = one.opaque.iter();
        let parts = parts.filter(|(digest, _)| !other.opaque.contains_key(digest));
        BTreeSet::from_iter(parts.map(|(_, file)| file.clone()))
    };
    let mut files = only_in(after, before);
    // The two sides' paths differ, so a file that has changed is known by its last part.
    let base_name = |path: &str| path.rsplit('/').next().map(str::to_owned);
    let named = BTreeSet::from_iter(files.iter().map(|it| base_name(it)));
    let others = only_in(before, after).into_iter();
    files.extend(others.filter(|it| !named.contains(&base_name(it))));
    let note = |file| {
        format!("{file} differs in ciphertext, and only the key can show all that this changes")
    };
    files.iter().map(note).collect()
}
