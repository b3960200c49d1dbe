//! Places inside an object: JSONPath queries, and the concrete locations that they select.

use std::{collections::HashSet, ptr};

use jsonpath_rust::{
    parser::{
        model::{JpQuery, Segment, Selector},
        parse_json_path,
    },
    query::js_path_process,
};
use serde_json::Value;

use crate::object::{json::entries, pod::items};

/// One step from a value to a child.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathStep {
    Field(String),
    Index(usize),
}

pub type Location = Vec<PathStep>;

/// An RFC 9535 query, displayed as it was written.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("{text}")]
pub struct JsonPath {
    text: Box<str>,
    query: JpQuery,
}

#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error("{0:?} is not a JSONPath, which starts with $")]
    NoRoot(String),
    #[error("{0:?} is not a JSONPath (a key with - . or / goes in brackets: $.data['a-b'])")]
    Syntax(String),
    #[error("a JSONPath is longer than the limit of 1024 bytes")]
    TooLong,
    #[error("{0:?} passes the limit of 5 nested brackets, one descent (..) and 8 commas")]
    TooComplex(String),
}

impl JsonPath {
    pub fn parse(text: &str) -> Result<Self, PathError> {
        check_cost(text)?;
        match parse_json_path(text) {
            Ok(query) => Ok(Self {
                text: text.into(),
                query,
            }),
            Err(_) if !text.starts_with('$') => Err(PathError::NoRoot(text.into())),
            Err(_) => Err(PathError::Syntax(text.into())),
        }
    }

    /// The places in `root` that the query selects, in document order.
    pub fn locate(&self, root: &Value) -> Vec<Location> {
        locate(&self.query, root)
    }

    /// Like [`Self::locate`], but a last key need not exist as long as its map does, or is null.
    pub fn locate_for_writing(&self, root: &Value) -> Vec<Location> {
        let Some((Segment::Selector(Selector::Name(key)), parent)) =
            self.query.segments.split_last()
        else {
            return self.locate(root);
        };
        let mut places = locate(&JpQuery::new(parent.to_vec()), root);
        places.retain(|place| matches!(get(root, place), Some(Value::Object(_) | Value::Null)));
        for place in &mut places {
            place.push(PathStep::Field(key.clone()));
        }
        places
    }

    /// Like [`Self::locate`], but any of the keys that the query ends in may be missing.
    pub fn locate_for_creating(&self, root: &Value) -> Vec<Location> {
        let mut segments = self.query.segments.clone();
        let mut keys = Vec::new();
        while let Some(Segment::Selector(Selector::Name(key))) = segments.last() {
            keys.insert(0, PathStep::Field(key.clone()));
            segments.pop();
        }
        let mut places = locate(&JpQuery::new(segments), root);
        places.retain_mut(|place| {
            keys.iter().all(|key| {
                let can_hold = get(root, place).is_none_or(|it| it.is_object() || it.is_null());
                place.push(key.clone());
                can_hold
            })
        });
        places
    }
}

/// Nested filters, descents and unions each multiply the work of parsing or running a query.
fn check_cost(text: &str) -> Result<(), PathError> {
    if text.len() > 1024 {
        return Err(PathError::TooLong);
    }
    let mut depth = 0;
    let mut deepest = 0;
    let mut descents = 0;
    let mut commas = 0;
    let mut quote = None;
    let mut chars = text.chars().peekable();
    while let Some(char) = chars.next() {
        match (quote, char) {
            (Some(_), '\\') => drop(chars.next()),
            (Some(open), _) if char == open => quote = None,
            (None, '\'' | '"') => quote = Some(char),
            (None, '[' | '(') => depth += 1,
            (None, ']' | ')') => depth -= 1,
            (None, '.') if chars.peek() == Some(&'.') => descents += 1,
            (None, ',') => commas += 1,
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    if deepest > 5 || descents > 1 || commas > 8 {
        return Err(PathError::TooComplex(text.into()));
    }
    Ok(())
}

/// The library gives locations only as text, so matches are recognised by their address instead.
fn locate(query: &JpQuery, root: &Value) -> Vec<Location> {
    let matches = js_path_process(query, root).unwrap_or_default();
    let mut wanted: HashSet<_> = matches.iter().map(|it| ptr::from_ref(it.val)).collect();
    let mut found = Vec::new();
    walk(root, &mut Vec::new(), &mut |here, value| {
        if wanted.remove(&ptr::from_ref(value)) {
            found.push(here.clone());
        }
        !wanted.is_empty()
    });
    found
}

/// Visits `value` and all inside it in document order, for as long as `visit` returns true.
pub fn walk<'a>(
    value: &'a Value,
    here: &mut Location,
    visit: &mut impl FnMut(&Location, &'a Value) -> bool,
) -> bool {
    visit(here, value)
        && children(value).all(|(step, child)| {
            here.push(step);
            let goes_on = walk(child, here, visit);
            here.pop();
            goes_on
        })
}

/// The place of the first scalar that `is_wanted`. A child for which `is_searched` is false is skipped whole.
pub fn find_scalar(
    root: &Value,
    is_searched: fn(&Value) -> bool,
    is_wanted: fn(&Value) -> bool,
) -> Option<Location> {
    let search =
        |child: &Value| is_searched(child).then(|| find_scalar(child, is_searched, is_wanted))?;
    let (step, mut location) = match root {
        Value::Object(map) => map.iter().find_map(|(name, child)| {
            search(child).map(|location| (PathStep::Field(name.clone()), location))
        })?,
        Value::Array(items) => items.iter().enumerate().find_map(|(index, child)| {
            search(child).map(|location| (PathStep::Index(index), location))
        })?,
        scalar => return is_wanted(scalar).then(Location::new),
    };
    location.insert(0, step);
    Some(location)
}

pub fn children(value: &Value) -> impl Iterator<Item = (PathStep, &Value)> {
    let fields = entries(value).map(|(name, child)| (PathStep::Field(name.clone()), child));
    fields.chain((0..).map(PathStep::Index).zip(items(value)))
}

/// The place that these keys lead to.
pub fn of_keys(keys: &[impl AsRef<str>]) -> Location {
    Vec::from_iter(keys.iter().map(|key| PathStep::Field(key.as_ref().into())))
}

/// Puts `value` at a place, adding its last key if need be. Does nothing if the place has no parent.
pub fn set(root: &mut Value, location: &[PathStep], value: Value) {
    let (parent, last) = location.split_at(location.len().saturating_sub(1));
    if let Some(parent) = get_mut(root, parent) {
        create(parent, last, value);
    }
}

/// Like [`set`], but it also adds the maps that lead to the place. Says whether the place could be made.
pub fn create(root: &mut Value, location: &[PathStep], value: Value) -> bool {
    entry(root, location).map(|place| *place = value).is_some()
}

/// The value at a place. Missing keys on the way are added, the last with null.
pub fn entry<'a>(root: &'a mut Value, location: &[PathStep]) -> Option<&'a mut Value> {
    location.iter().try_fold(root, |parent, step| match step {
        PathStep::Field(name) if parent.is_object() || parent.is_null() => Some(&mut parent[name]),
        PathStep::Field(_) => None,
        PathStep::Index(index) => parent.get_mut(index),
    })
}

pub fn get<'a>(root: &'a Value, location: &[PathStep]) -> Option<&'a Value> {
    location.iter().try_fold(root, |value, step| match step {
        PathStep::Field(name) => value.get(name),
        PathStep::Index(index) => value.get(index),
    })
}

pub fn get_mut<'a>(root: &'a mut Value, location: &[PathStep]) -> Option<&'a mut Value> {
    location.iter().try_fold(root, |value, step| match step {
        PathStep::Field(name) => value.get_mut(name),
        PathStep::Index(index) => value.get_mut(index),
    })
}

/// Removes what is at these places, the last first so that list indexes stay right.
pub fn remove_all(root: &mut Value, mut locations: Vec<Location>) {
    locations.sort();
    locations.dedup();
    for (last, parent) in locations.iter().rev().filter_map(|it| it.split_last()) {
        match (get_mut(root, parent), last) {
            (Some(Value::Object(map)), PathStep::Field(name)) => drop(map.remove(name)),
            (Some(Value::Array(items)), PathStep::Index(index)) if *index < items.len() => {
                drop(items.remove(*index))
            }
            _ => {}
        }
    }
}

/// The keys of a location, without its list indexes.
pub fn keys(location: &[PathStep]) -> Vec<String> {
    let key = |step: &PathStep| match step {
        PathStep::Field(name) => Some(name.clone()),
        PathStep::Index(_) => None,
    };
    location.iter().filter_map(key).collect()
}

/// A location as people write it, such as `spec.containers[0].image`.
pub fn describe(location: &[PathStep]) -> String {
    let mut text = String::new();
    for step in location {
        match step {
            PathStep::Field(name) if text.is_empty() => text.push_str(name),
            PathStep::Field(name) => text.push_str(&format!(".{name}")),
            PathStep::Index(index) => text.push_str(&format!("[{index}]")),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn described(locations: Vec<Location>) -> Vec<String> {
        locations
            .iter()
            .map(|location| describe(location))
            .collect()
    }

    #[test]
    fn any_key_is_located() {
        for key in [
            "a.b",
            "a/b~c",
            "it's",
            "\"q\"",
            "'q'",
            "a[0]",
            "a\\b",
            "ключ 😀",
            " a ",
            "",
            "0",
            "a\nb",
            "..,",
        ] {
            let root = json!({"data": {key: 1}, "other": 2});
            for query in [
                format!("$.data[{}]", json!(key)),
                "$.data.*".into(),
                "$..[?@ == 1]".into(),
            ] {
                let expected = vec![PathStep::Field("data".into()), PathStep::Field(key.into())];
                assert_eq!(
                    JsonPath::parse(&query).unwrap().locate(&root),
                    [expected],
                    "{query}"
                );
            }
        }
    }

    #[test]
    fn places_come_once_each_in_document_order() {
        let path = JsonPath::parse("$.a[-1, 0, 0]").unwrap();
        assert_eq!(
            described(path.locate(&json!({"a": [7, 7, 7]}))),
            ["a[0]", "a[2]"]
        );
    }

    #[test]
    fn only_a_last_key_may_be_missing_when_writing() {
        let root = json!({"list": [{}, 1, {"x": 1}], "empty": null});
        for (query, expected) in [
            ("$.list[*].x", &["list[0].x", "list[2].x"][..]),
            ("$.empty.x", &["empty.x"]),
            ("$..x", &["list[2].x"]),
            ("$.missing.x", &[]),
            ("$.list[3]", &[]),
        ] {
            assert_eq!(
                described(JsonPath::parse(query).unwrap().locate_for_writing(&root)),
                expected,
                "{query}"
            );
        }
    }

    #[test]
    fn a_bad_query_is_quoted_with_its_cause() {
        for (query, cause) in [
            ("spec.x", "starts with $"),
            ("$.a-b", "brackets"),
            ("$..a..b", "limit"),
        ] {
            let error = JsonPath::parse(query).unwrap_err().to_string();
            assert!(error.contains(query) && error.contains(cause), "{error}");
        }
    }
}
