//! Arithmetic on the fields of `managedFields` entries.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::list_keys::position;
use crate::object::{
    json::entries,
    keep, marks,
    path::{self, Location, PathStep},
};

/// A set of fields as paths, for moving them from one manager to another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSet(BTreeSet<Vec<String>>);

impl FieldSet {
    pub fn read(fields: &Value) -> Self {
        fn collect(node: &Value, path: &mut Vec<String>, into: &mut BTreeSet<Vec<String>>) {
            for (key, child) in entries(node).filter(|(key, _)| *key != ".") {
                path.push(key.clone());
                if entries(child).next().is_none() || child.get(".").is_some() {
                    into.insert(path.clone());
                }
                collect(child, path, into);
                path.pop();
            }
        }
        let mut set = BTreeSet::new();
        collect(fields, &mut Vec::new(), &mut set);
        Self(set)
    }

    pub fn to_value(&self) -> Value {
        let mut root = json!({});
        // Children are added first: a path that has children is marked with `.`, and a leaf is `{}`.
        for path in self.0.iter().rev() {
            match path.iter().fold(&mut root, |node, key| &mut node[key]) {
                Value::Object(children) => drop(children.insert(".".into(), json!({}))),
                leaf => *leaf = json!({}),
            }
        }
        root
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Gives these fields to an entry of `managedFields`, besides those that it has.
    pub fn add_to(mut self, entry: &mut Value) {
        self.extend(Self::read(&entry["fieldsV1"]));
        entry["fieldsV1"] = self.to_value();
    }

    /// Removes the fields of `other`, and those that only enclose them.
    pub fn subtract(&mut self, other: &Self) {
        self.0.retain(|path| {
            let next = other.0.range(path.clone()..).next();
            !next.is_some_and(|next| next.starts_with(path))
        });
    }

    /// Splits off the fields at these places of `object`.
    pub fn split_off_at(&mut self, object: &Value, places: &[Location]) -> Self {
        let is_there =
            |keys: &Vec<String>| locate(object, keys).is_some_and(|at| places.contains(&at));
        self.extract(|keys| !places.is_empty() && is_there(keys))
    }

    /// Whether `is_chosen` is true of each field inside this place of `object`.
    pub fn all_inside(
        &self,
        object: &Value,
        place: &[PathStep],
        is_chosen: impl Fn(&[String]) -> bool,
    ) -> bool {
        let is_inside = |keys: &&Vec<String>| {
            keys.len() > place.len()
                && locate(object, &keys[..place.len()]).is_some_and(|at| at == place)
        };
        self.0.iter().filter(is_inside).all(|keys| is_chosen(keys))
    }

    /// Splits off the fields that we leave with whoever set them, whatever flags were given:
    /// finalizers, owners, restarts, and the protect, prune and allow-delete marks.
    pub fn split_off_reserved(&mut self) -> Self {
        self.split_off(|path| {
            let names = Vec::from_iter(path.iter().map(|it| it.strip_prefix("f:").unwrap_or(it)));
            match names[..] {
                ["status", ..] | ["metadata", "finalizers" | "ownerReferences", ..] => true,
                ["metadata", _, key] => [marks::PROTECT, marks::PRUNE, marks::ALLOW_DELETE]
                    .iter()
                    .any(|mark| mark.0.contains(&key)),
                [.., "annotations", key] => key == "kubectl.kubernetes.io/restartedAt",
                _ => false,
            }
        })
    }

    /// Splits off the marks against deletion. One that a person added is not an edit to undo.
    pub fn split_off_keep_marks(&mut self) -> Self {
        self.split_off(|path| match path {
            [top, _, key] if top == "f:metadata" => keep::is_mark(key.trim_start_matches("f:")),
            _ => false,
        })
    }

    /// Splits off the chosen fields with the maps above them.
    fn split_off(&mut self, is_reserved: impl Fn(&[String]) -> bool) -> Self {
        let reserved = Vec::from_iter(self.0.iter().filter(|path| is_reserved(path)).cloned());
        self.extract(|path| reserved.iter().any(|kept| kept.starts_with(path)))
    }

    fn extract(&mut self, is_chosen: impl Fn(&Vec<String>) -> bool) -> Self {
        Self(self.0.extract_if(.., is_chosen).collect())
    }

    /// Whether this set has a value outside `metadata` and `status` that `other` has not, and that is
    /// not `is_injected`.
    pub fn has_content_beyond(
        &self,
        other: &Self,
        is_injected: impl Fn(&[String]) -> bool,
    ) -> bool {
        // Whoever first fills a map keeps the map itself, even after all its keys have passed to others.
        let is_leaf = |path: &Vec<String>| {
            let has_child = |set: &Self| {
                set.0
                    .range(path.clone()..)
                    .take(2)
                    .any(|next| next != path && next.starts_with(path))
            };
            !has_child(self) && !has_child(other)
        };
        // The server gives every Namespace a finalizer in its spec.
        let is_bookkeeping = |path: &[String]| {
            matches!(path[0].as_str(), "f:metadata" | "f:status")
                || path == ["f:spec", "f:finalizers"]
        };
        self.0
            .difference(&other.0)
            .any(|path| !is_bookkeeping(path) && !is_injected(path) && is_leaf(path))
    }

    /// Removes from `object` the fields of this set that `kept` has no part of.
    pub fn remove_from(&self, object: &mut Value, kept: &Self) {
        fn prune(value: &mut Value, doomed: &Value, kept: &Value) {
            for (key, child) in entries(doomed) {
                let step = match (&*value, key.strip_prefix("f:")) {
                    (Value::Array(list), None) => position(list, key).map(PathStep::Index),
                    (_, name) => name.map(|name| PathStep::Field(name.into())),
                };
                let Some(step) = step else { continue };
                let place = vec![step];
                match (kept.get(key), path::get_mut(value, &place)) {
                    (Some(kept), Some(value)) => prune(value, child, kept),
                    _ => path::remove_all(value, vec![place]),
                }
            }
        }
        prune(object, &self.to_value(), &kept.to_value());
    }
}

/// The place of `object` that a path of `fieldsV1` stands for.
fn locate(object: &Value, keys: &[String]) -> Option<Location> {
    let mut location = Location::new();
    for key in keys {
        let step = match key.strip_prefix("f:") {
            Some(name) => PathStep::Field(name.into()),
            None => PathStep::Index(position(path::get(object, &location)?.as_array()?, key)?),
        };
        location.push(step);
    }
    Some(location)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_set_reads_back_what_it_writes() {
        let fields = json!({"f:a": {".": {}, "f:b": {}}, "f:c": {"f:d": {}}});
        assert_eq!(FieldSet::read(&fields).to_value(), fields);
    }

    #[test]
    fn restarts_finalizers_and_protection_are_reserved() {
        let reserved = json!({
            "f:metadata": {"f:finalizers": {r#"v:"a/b""#: {}}, "f:labels": {"f:syncpod.dev/prune": {}}},
            "f:spec": {"f:annotations": {".": {}, "f:kubectl.kubernetes.io/restartedAt": {}}},
        });
        let mut set = FieldSet::read(&reserved);
        set.extend(FieldSet::read(&json!({"f:data": {"f:x": {}}})));
        assert_eq!(set.split_off_reserved().to_value(), reserved);
        assert_eq!(set.to_value(), json!({"f:data": {"f:x": {}}}));
    }
}
