//! The fields of an object whose values were decrypted. They are as secret as a Secret's.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Hidden, values::is_distinctive};
use crate::object::{
    marks,
    path::{self, Location, PathStep},
};

/// A longer mark is replaced by one that stands for every field.
const MARK_BYTES: usize = 8 << 10;

/// Each field is the keys that lead to it. List indexes are left out, because a server may add items.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DecryptedFields(BTreeSet<Vec<String>>);

impl DecryptedFields {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, keys: Vec<String>) {
        self.0.insert(keys);
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn remove_under(&mut self, keys: &[&str]) {
        self.0
            .retain(|field| field.first().is_none_or(|it| !keys.contains(&it.as_str())));
    }

    /// Whether a field lies at, inside or around the one that these keys lead to.
    pub fn overlaps(&self, keys: &[impl AsRef<str>]) -> bool {
        let agrees = |field: &Vec<String>| field.iter().zip(keys).all(|(a, b)| a == b.as_ref());
        self.0.iter().any(agrees)
    }

    /// Removes the decrypted values from `map`, which lies at `keys`. A list that holds one is removed whole.
    pub fn remove_from(&self, map: &mut serde_json::Map<String, Value>, keys: &[&str]) {
        map.retain(|name, value| {
            let keys = [keys, &[name]].concat();
            let has_plain_part = |inner: &mut serde_json::Map<_, _>| {
                self.remove_from(inner, &keys);
                !inner.is_empty()
            };
            !self.overlaps(&keys) || value.as_object_mut().is_some_and(has_plain_part)
        });
    }

    /// The fields under one key, as seen from there.
    pub fn under(&self, key: &str) -> Self {
        let inner = self.0.iter().filter_map(|field| field.split_first());
        let inner = inner.filter(|(first, _)| *first == key);
        Self(inner.map(|(_, rest)| rest.to_vec()).collect())
    }

    /// The reverse of [`Self::under`].
    pub fn inside(&self, key: &str) -> Self {
        Self(
            self.0
                .iter()
                .map(|field| [&[key.into()], &field[..]].concat())
                .collect(),
        )
    }

    /// The fields among these that `object` has.
    pub fn within(&self, object: &Value) -> Self {
        let has = |field: &&Vec<String>| has_field(object, field);
        Self(self.0.iter().filter(has).cloned().collect())
    }

    /// Reads the fields from a live object's annotation, which still lists them once the manifest is gone.
    pub fn marked_on(object: &Value) -> Self {
        marks::read_json(&object["metadata"], marks::DECRYPTED).unwrap_or_default()
    }

    pub fn to_mark(&self) -> Option<String> {
        let mark = serde_json::to_string(self).ok();
        let mark = mark.filter(|mark| mark.len() <= MARK_BYTES);
        (!self.is_empty()).then(|| mark.unwrap_or_else(|| "[[]]".into()))
    }

    /// The scalars in these fields, and their copies elsewhere in the object. Its kind, name and Namespace are never
    /// among them.
    pub fn places(&self, object: &Value) -> Vec<Hidden> {
        if self.is_empty() {
            return Vec::new();
        }
        let is_covered = |location: &Location| {
            let keys = path::keys(location);
            (0..=keys.len()).any(|length| self.0.contains(&keys[..length]))
        };
        let (mut covered, others): (Vec<_>, Vec<_>) = scalars(object)
            .into_iter()
            .partition(|(location, _)| is_covered(location));
        let texts = covered.iter().filter_map(|(_, value)| value.as_str());
        let texts = BTreeSet::from_iter(texts.filter(|text| is_distinctive(text)));
        let is_copy = |value: &Value| value.as_str().is_some_and(|text| texts.contains(text));
        covered.extend(others.into_iter().filter(|(_, value)| is_copy(value)));
        covered.into_iter().map(|(at, _)| Hidden::at(at)).collect()
    }
}

/// Every scalar of the object with its place, apart from those that identify the object, such as its kind and name.
pub(super) fn scalars(object: &Value) -> Vec<(Location, &Value)> {
    let mut scalars = Vec::new();
    path::walk(object, &mut Vec::new(), &mut |location, value| {
        let is_scalar = !(value.is_object() || value.is_array() || value.is_null());
        if is_scalar && !is_identity(location) {
            scalars.push((location.clone(), value));
        }
        true
    });
    scalars
}

fn has_field(value: &Value, keys: &[String]) -> bool {
    match (value, keys) {
        (_, []) => true,
        (Value::Array(items), _) => items.iter().any(|item| has_field(item, keys)),
        (_, [key, rest @ ..]) => value.get(key).is_some_and(|child| has_field(child, rest)),
    }
}

fn is_identity(location: &[PathStep]) -> bool {
    match location {
        [PathStep::Field(top)] => matches!(top.as_str(), "apiVersion" | "kind"),
        [PathStep::Field(top), PathStep::Field(field), ..] if top == "metadata" => {
            matches!(
                field.as_str(),
                "name" | "generateName" | "namespace" | "uid" | "resourceVersion" | "managedFields"
            )
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_hides_its_values_in_every_item_and_their_copies() {
        let object = json!({
            "kind": "Thing",
            "metadata": {"name": "long-name", "labels": {"a": "hunter22"}},
            "spec": {"env": [{"name": "A", "value": "hunter22"}, {"value": 1}], "size": 1},
        });
        for (mark, expected) in [
            ("[]", ""),
            (r#"[["kind"],["metadata","name"]]"#, ""),
            (r#"[["spec","size"]]"#, "spec.size"),
            (
                r#"[["spec","env","value"]]"#,
                "spec.env[0].value spec.env[1].value metadata.labels.a",
            ),
            (
                "[[]]",
                "metadata.labels.a spec.env[0].name spec.env[0].value spec.env[1].value spec.size",
            ),
        ] {
            let fields: DecryptedFields = serde_json::from_str(mark).unwrap();
            let places = fields.places(&object).into_iter();
            let places = Vec::from_iter(places.map(|place| path::describe(&place.location)));
            assert_eq!(places.join(" "), expected, "{mark}");
        }
    }

    #[test]
    fn a_mark_that_would_be_long_stands_for_every_field() {
        let mut fields = DecryptedFields::default();
        assert_eq!(fields.to_mark(), None);
        fields.insert(vec!["data".into(), "a".into()]);
        assert_eq!(fields.to_mark().unwrap(), r#"[["data","a"]]"#);
        fields.insert(vec!["x".repeat(MARK_BYTES)]);
        assert_eq!(fields.to_mark().unwrap(), "[[]]");
    }

    #[test]
    fn only_plain_values_are_left() {
        let all =
            serde_json::json!({"db": {"host": "h", "password": "p"}, "keys": ["k"], "zone": "z"});
        for (field, expected) in [
            (
                &["db", "password"][..],
                r#"{"db":{"host":"h"},"keys":["k"],"zone":"z"}"#,
            ),
            (&["db"], r#"{"keys":["k"],"zone":"z"}"#),
            (
                &["keys"],
                r#"{"db":{"host":"h","password":"p"},"zone":"z"}"#,
            ),
            (&[], "{}"),
        ] {
            let (mut fields, mut map) =
                (DecryptedFields::default(), all.as_object().unwrap().clone());
            fields.insert(field.iter().map(|it| it.to_string()).collect());
            fields.remove_from(&mut map, &[]);
            assert_eq!(Value::from(map).to_string(), expected);
        }
    }
}
