//! Compares two states of an object, without bookkeeping and without Secret values.

use serde_json::Value;
use similar::{Algorithm, udiff::unified_diff};

use crate::{
    bundle::{FOREIGN_ANNOTATIONS, to_yaml},
    object::{
        Key,
        fields::we_hold,
        json::remove,
        marks,
        path::{self, Location, PathStep},
        secret::{self, DecryptedFields, REDACTED},
    },
};

/// Whether the two differ in more than what the server changes on every write.
pub fn differs(before: &Value, after: &Value) -> bool {
    without_server_fields(before) != without_server_fields(after)
}

const CONTEXT_LINES: usize = 3;

/// A unified diff, in which null stands for an absent object; `None` if people would see no change.
pub fn unified(key: &Key, before: &Value, after: &Value) -> Option<Box<str>> {
    let mut decrypted = DecryptedFields::marked_on(before);
    decrypted.extend(DecryptedFields::marked_on(after));
    between(key, [("live", before), ("bundle", after)], &decrypted)
}

/// Like [`unified`], for two manifests. Unlike live objects, they carry no annotation that lists their `decrypted`
/// fields.
pub fn of_manifests(
    key: &Key,
    before: &Value,
    after: &Value,
    decrypted: &DecryptedFields,
) -> Option<Box<str>> {
    between(key, [("before", before), ("after", after)], decrypted)
}

fn between(key: &Key, sides: [(&str, &Value); 2], decrypted: &DecryptedFields) -> Option<Box<str>> {
    let [old_name, new_name] = sides.map(|(name, _)| format!("{name}/{key}"));
    let [mut before, mut after] = sides.map(|(_, side)| content(side));
    hide_values(key, decrypted, &mut before, &mut after);
    let [before, after] = [before, after].map(|side| match side {
        Value::Null => String::new(),
        side => to_yaml(&side),
    });
    let header = Some((old_name.as_str(), new_name.as_str()));
    (before != after)
        .then(|| unified_diff(Algorithm::Myers, &before, &after, CONTEXT_LINES, header).into())
}

/// The parts of `live` that `body` sets or that we applied. This leaves out the server's defaults, for a diff that
/// cannot use a dry run, as of an object that has to be recreated.
pub fn projection(live: &Value, body: &Value) -> Value {
    fn project(
        live: &Value,
        body: &Value,
        at: &[PathStep],
        is_ours: &impl Fn(&[PathStep]) -> bool,
    ) -> Value {
        match live {
            Value::Object(map) if body.is_object() => {
                let part = |(name, value): (&String, &Value)| {
                    let at = below(at, PathStep::Field(name.clone()));
                    let is_kept = body.get(name).is_some() || is_ours(&at);
                    is_kept.then(|| (name.clone(), project(value, &body[name], &at, is_ours)))
                };
                Value::Object(map.iter().filter_map(part).collect())
            }
            Value::Array(items) => {
                let part = |(index, item)| {
                    let at = below(at, PathStep::Index(index));
                    project(item, &body[index], &at, is_ours)
                };
                items.iter().enumerate().map(part).collect()
            }
            _ => live.clone(),
        }
    }
    project(live, body, &[], &|at| we_hold(live, at))
}

/// The fields under `spec` that `body` sets to something else than `live` has.
pub fn changed_in_spec(live: &Value, body: &Value) -> Vec<String> {
    fn find(live: &Value, body: &Value, at: Location) -> Vec<Location> {
        let has_same_shape = match (live, body) {
            (Value::Array(old), Value::Array(new)) => old.len() == new.len(),
            _ => live.is_object() && body.is_object(),
        };
        if !has_same_shape {
            return Vec::from_iter((!body.is_null() && live != body).then_some(at));
        }
        let in_child = |(step, new)| {
            let old = path::get(live, std::slice::from_ref(&step)).unwrap_or_default();
            find(old, new, below(&at, step))
        };
        path::children(body).flat_map(in_child).collect()
    }
    let at = vec![PathStep::Field("spec".into())];
    let changed = find(&live["spec"], &body["spec"], at);
    changed.iter().map(|at| path::describe(at)).collect()
}

fn below(at: &[PathStep], step: PathStep) -> Location {
    [at, &[step]].concat()
}

fn without_server_fields(object: &Value) -> Value {
    let mut object = object.clone();
    remove(&mut object, "", &["status"]);
    let bookkeeping = [
        "managedFields",
        "resourceVersion",
        "generation",
        "uid",
        "creationTimestamp",
    ];
    remove(&mut object, "/metadata", &bookkeeping);
    object
}

fn content(object: &Value) -> Value {
    let mut object = without_server_fields(object);
    remove(&mut object, "/metadata/labels", &marks::LABELS);
    for names in [&marks::ANNOTATIONS[..], &FOREIGN_ANNOTATIONS] {
        remove(&mut object, "/metadata/annotations", names);
    }
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|_, value| value.as_object().is_none_or(|map| !map.is_empty()));
    }
    object
}

/// Replaces what must not be printed, in a way that still shows which places change.
fn hide_values(key: &Key, decrypted: &DecryptedFields, before: &mut Value, after: &mut Value) {
    let replacements = |side: &Value, other: &Value, name: &str| {
        let places = match key.kind_str() {
            "Secret" => secret::hidden_in_secret(side),
            _ => secret::hidden(side),
        };
        let places = decrypted.places(side).into_iter().chain(places);
        Vec::from_iter(places.map(|place| {
            let text = match path::get(other, &place.location) {
                Some(other) if Some(other) != path::get(side, &place.location) => {
                    format!("{REDACTED} ({name})")
                }
                _ => REDACTED.into(),
            };
            (place, text)
        }))
    };
    let in_before = replacements(before, after, "before");
    let in_after = replacements(after, before, "after");
    for (side, places) in [(before, in_before), (after, in_after)] {
        for (place, text) in places {
            place.replace(side, &text);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_shows_which_keys_change_and_no_value() {
        let before =
            json!({"data": {"same": "c2FtZQ==", "changed": "b2xk", "dropped": "Z29uZQ=="}});
        let after = json!({"data": {"same": "c2FtZQ==", "changed": "bmV3"}});
        let diff = unified(&Key::parse("Secret/a/b").unwrap(), &before, &after).unwrap();
        let changed: Vec<_> = diff
            .lines()
            .skip(3)
            .filter(|line| !line.starts_with(' '))
            .filter_map(|line| line.split(':').next())
            .collect();
        assert_eq!(changed, ["-  changed", "-  dropped", "+  changed"]);
        assert!(
            ["c2FtZQ", "b2xk", "bmV3", "Z29uZQ"]
                .iter()
                .all(|value| !diff.contains(value)),
            "{diff}"
        );
    }

    #[test]
    fn our_marks_are_a_change_but_not_one_to_show() {
        let marked = json!({"metadata": {"name": "a", "annotations": {marks::DIGEST: "ab"}}});
        let bare = json!({"metadata": {"name": "a", "resourceVersion": "7"}});
        assert!(differs(&bare, &marked));
        assert_eq!(
            unified(&Key::parse("Namespace/a").unwrap(), &bare, &marked),
            None
        );
    }
}
