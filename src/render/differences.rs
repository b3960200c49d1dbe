//! The fields in which two renders differ. It names fields, and never their values.

use std::collections::{BTreeMap, BTreeSet};

use itertools::{EitherOrBoth, Itertools};
use serde_json::Value;

use crate::{
    bundle::Bundle,
    object::{
        Key, Object,
        path::{self, Location},
    },
};

const FIELDS_SHOWN: usize = 8;

/// The differing fields of each object. An object that only one render has gets an empty set.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Differences(BTreeMap<Key, BTreeSet<String>>);

impl Differences {
    pub fn between(a: &Bundle, b: &Bundle) -> Self {
        let pairs = a.objects.iter();
        let pairs = pairs.merge_join_by(&b.objects, |a, b| a.key.cmp(&b.key));
        let differing = pairs.filter_map(|pair| match pair {
            EitherOrBoth::Both(a, b) if a.digest == b.digest => None,
            EitherOrBoth::Both(a, b) => Some((a.key.clone(), fields_between(a, b))),
            EitherOrBoth::Left(only) | EitherOrBoth::Right(only) => {
                Some((only.key.clone(), BTreeSet::new()))
            }
        });
        Self(differing.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The differences that remain without `unstable`, which has the fields that differ between any two renders.
    pub fn beyond(mut self, unstable: &Self) -> Self {
        // An object with a random name has another key in each render, so it is matched by its kind.
        let has_random_names = |key: &Key| {
            let mut others = unstable.0.iter();
            others.any(|(other, fields)| fields.is_empty() && other.kind() == key.kind())
        };
        self.0.retain(|key, fields| match unstable.0.get(key) {
            _ if fields.is_empty() => !has_random_names(key),
            Some(unstable) => !fields.is_subset(unstable),
            None => true,
        });
        for (key, fields) in &mut self.0 {
            fields.retain(|field| unstable.0.get(key).is_none_or(|it| !it.contains(field)));
        }
        self
    }

    /// Whether all differences are in checksum annotations. A chart's checksum of its own objects changes once
    /// `lookup` finds them.
    pub fn are_in_checksums(&self) -> bool {
        let is_checksum = |field: &String| {
            let name = field
                .split_once("metadata.annotations.")
                .map(|(_, it)| it.to_lowercase());
            name.is_some_and(|it| {
                ["checksum", "hash", "sha"]
                    .iter()
                    .any(|word| it.contains(word))
            })
        };
        let mut objects = self.0.values();
        objects.all(|fields| !fields.is_empty() && fields.iter().all(is_checksum))
    }

    /// For each object, its differing fields as text.
    pub fn lines(&self) -> impl Iterator<Item = (&Key, String)> {
        self.0.iter().map(|(key, fields)| {
            let shown = fields.iter().take(FIELDS_SHOWN).join(", ");
            let words = match fields.len() {
                0 => "metadata.name".into(),
                1..=FIELDS_SHOWN => shown,
                count => format!("{shown} and {} more", count - FIELDS_SHOWN),
            };
            (key, words)
        })
    }
}

fn fields_between(a: &Object, b: &Object) -> BTreeSet<String> {
    let mut fields = BTreeSet::new();
    compare(&a.value(), &b.value(), &mut Vec::new(), &mut fields);
    fields
}

fn compare(a: &Value, b: &Value, here: &mut Location, fields: &mut BTreeSet<String>) {
    let steps = |value| Vec::from_iter(path::children(value).map(|(step, _)| step));
    if a == b {
        return;
    } else if steps(a).is_empty() || steps(a) != steps(b) {
        fields.insert(path::describe(here));
        return;
    }
    for ((step, a), (_, b)) in path::children(a).zip(path::children(b)) {
        here.push(step);
        compare(a, b, here, fields);
        here.pop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bundle::{File, Input};

    /// Each word is `name:data`.
    fn bundle(objects: &str) -> Bundle {
        let manifest = |word: &str| {
            let (name, data) = word.split_once(':').unwrap();
            let [name, data] = [name, data].map(|it| it.replace('=', ": "));
            format!(
                "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{{data}}}}}\n"
            )
        };
        let text = objects.split(' ').map(manifest).join("---\n");
        let files = vec![File::new("a.yaml", text.into())];
        let input = Input {
            files,
            ..Input::default()
        };
        Bundle::build(input).unwrap()
    }

    #[test]
    fn a_difference_counts_only_if_two_equal_renders_lack_it() {
        for (first, again, changed, expected) in [
            ("a:k=x", "a:k=x", "a:k=x", ""),
            ("a:k=x", "a:k=x", "a:k=z", "a data.k"),
            ("a:k=x,r=p", "a:k=x,r=q", "a:k=x,r=s", ""),
            ("a:k=x,r=p", "a:k=x,r=q", "a:k=z,r=s", "a data.k"),
            ("a:r=p", "a:r=q", "a:r=s,new=x", "a data"),
            ("a:r=p", "a:r=q", "a:r=s b:k=x", "b metadata.name"),
            ("a:k=x r1:k=x", "a:k=x r2:k=x", "a:k=x r3:k=x", ""),
        ] {
            let unstable = Differences::between(&bundle(first), &bundle(again));
            let found = Differences::between(&bundle(first), &bundle(changed)).beyond(&unstable);
            let mut lines = found
                .lines()
                .map(|(key, it)| format!("{} {it}", key.name()));
            assert_eq!(lines.join("; "), expected, "{changed}");
        }
    }

    #[test]
    fn only_an_annotation_that_is_named_as_a_checksum_counts_as_one() {
        let annotated =
            |name: &str, value: &str| bundle(&format!("a,annotations={{{name}={value}}}:k=x"));
        for (name, expected) in [
            ("checksum/config", true),
            ("example.com/secret-hash", true),
            ("example.com/owner", false),
        ] {
            let found = Differences::between(&annotated(name, "p"), &annotated(name, "q"));
            assert_eq!(found.are_in_checksums(), expected, "{name}");
        }
        assert!(!Differences::between(&bundle("a:hash=p"), &bundle("a:hash=q")).are_in_checksums());
    }
}
