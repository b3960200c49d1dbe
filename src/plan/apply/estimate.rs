//! What an apply would make of a live object, where the server may not be asked.

use serde_json::{Map, Value, json};

use crate::object::{
    fields::{Manager, only_we_hold, quantity::Quantity, we_hold},
    marks,
    path::{Location, PathStep},
};

/// The first of these that an item of a list has tells it from the others.
const ITEM_KEYS: [&str; 4] = ["mountPath", "containerPort", "name", "port"];
/// The server respells the quantities in and under these fields.
const QUANTITIES: [&str; 7] = [
    "resources",
    "limits",
    "hard",
    "capacity",
    "overhead",
    "sizeLimit",
    "divisor",
];

/// The live object with the values of `body`, and without the fields that only we had set and
/// `body` lacks. The server's defaults and spellings stay.
pub fn applied(live: &Value, body: &Value) -> Value {
    let digest = |it: &Value| it["metadata"]["annotations"][marks::DIGEST].clone();
    let merge = Merge {
        root: live,
        is_new_manifest: digest(live) != digest(body),
    };
    merge.values(live, body, &[])
}

struct Merge<'a> {
    root: &'a Value,
    is_new_manifest: bool,
}

impl Merge<'_> {
    fn values(&self, live: &Value, body: &Value, at: &[PathStep]) -> Value {
        match (live, body) {
            (Value::Object(live), Value::Object(body)) => self.maps(live, body, at).into(),
            (Value::Array(live), Value::Array(body)) => self.lists(live, body, at).into(),
            _ if body.is_null() || is_same_quantity(live, body, at) => live.clone(),
            _ => body.clone(),
        }
    }

    fn maps(
        &self,
        live: &Map<String, Value>,
        body: &Map<String, Value>,
        at: &[PathStep],
    ) -> Map<String, Value> {
        let place = |name: &String| below(at, PathStep::Field(name.clone()));
        // An empty map that we applied looks atomic, and the server fills it with defaults.
        let is_selector =
            matches!(at.last(), Some(PathStep::Field(name)) if name.ends_with("elector"));
        let is_left_to_server = body.is_empty() && !is_selector;
        let mut merged = Map::new();
        for (name, value) in live {
            let at = place(name);
            let kept = match body.get(name) {
                Some(wanted) => Some(self.values(value, wanted, &at)),
                None if !self.is_new_manifest => Some(value.clone()),
                None if self.is_in_atomic(&at) => {
                    (is_left_to_server || is_default(name, value)).then(|| value.clone())
                }
                None => self.without_ours(value, &at),
            };
            merged.extend(kept.map(|it| (name.clone(), it)));
        }
        for (name, value) in body.iter().filter(|(name, _)| !live.contains_key(*name)) {
            // The server does not store most zero values.
            let was_sent = we_hold(self.root, &place(name)) || self.is_in_atomic(&place(name));
            if !(value.is_null() || *value == json!([]) || (was_sent && is_zero(value))) {
                merged.insert(name.clone(), value.clone());
            }
        }
        merged
    }

    fn without_ours(&self, live: &Value, at: &[PathStep]) -> Option<Value> {
        match live {
            _ if only_we_hold(self.root, at) => None,
            Value::Object(map) if we_hold(self.root, at) => {
                Some(self.maps(map, &Map::new(), at).into())
            }
            Value::Array(items) if we_hold(self.root, at) => {
                Some(self.lists(items, &[], at).into())
            }
            _ => Some(live.clone()),
        }
    }

    fn lists(&self, live: &[Value], body: &[Value], at: &[PathStep]) -> Vec<Value> {
        let place = |index| below(at, PathStep::Index(index));
        let mut rest = Vec::from_iter(0..live.len());
        let mut merged = Vec::new();
        for wanted in body {
            let found = rest
                .iter()
                .position(|it| identity(&live[*it]) == identity(wanted));
            merged.push(match found.map(|it| rest.remove(it)) {
                Some(index) => self.values(&live[index], wanted, &place(index)),
                None => wanted.clone(),
            });
        }
        // Only the items of a list with keys can belong to others.
        let is_theirs = |index: &usize| {
            let mut others = Manager::others(self.root);
            others.any(|it| it.holds(self.root, &place(*index)))
                || !(we_hold(self.root, &place(*index)) || self.is_atomic_list(at))
        };
        // Another manager's item keeps its index, so that the diff does not show it as moved.
        for index in rest.into_iter().filter(is_theirs) {
            merged.insert(index.min(merged.len()), live[index].clone());
        }
        merged
    }

    /// Whether some manager has set the list as a whole.
    fn is_atomic_list(&self, at: &[PathStep]) -> bool {
        let item = below(at, PathStep::Index(0));
        Manager::all(self.root).any(|it| it.atomic_around(self.root, &item).is_some())
    }

    fn is_in_atomic(&self, at: &[PathStep]) -> bool {
        Manager::ours(self.root).is_some_and(|it| it.atomic_around(self.root, at).is_some())
    }
}

fn below(at: &[PathStep], step: PathStep) -> Location {
    [at, &[step]].concat()
}

/// Maps without a key are paired in their order.
fn identity(item: &Value) -> Option<&Value> {
    match item {
        Value::Object(map) => ITEM_KEYS.iter().find_map(|key| map.get(*key)),
        scalar => Some(scalar),
    }
}

fn is_zero(value: &Value) -> bool {
    [
        json!(null),
        json!(""),
        json!(false),
        json!(0),
        json!([]),
        json!({}),
    ]
    .contains(value)
}

/// Inside an atomic value, the managed fields do not tell a default from a field that we set.
fn is_default(name: &str, value: &Value) -> bool {
    match (name, value.as_str()) {
        ("status", _)
        | ("protocol", Some("TCP"))
        | ("apiVersion", Some("v1"))
        | ("kind", Some("PersistentVolumeClaim"))
        | ("volumeMode", Some("Filesystem"))
        | ("apiGroup", Some("rbac.authorization.k8s.io"))
        | ("scope", Some("*"))
        | ("divisor", Some("0")) => true,
        _ => value.is_null() || *value == json!({}),
    }
}

fn is_same_quantity(live: &Value, body: &Value, at: &[PathStep]) -> bool {
    let is_quantity = |step: &PathStep| matches!(step, PathStep::Field(name) if QUANTITIES.contains(&name.as_str()));
    at.iter().any(is_quantity)
        && Quantity::read(live).is_some_and(|it| Some(it) == Quantity::read(body))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::fields::MANAGER;

    #[test]
    fn defaults_stay_and_our_fields_follow_the_manifest() {
        let (named, leaf) = (r#"k:{"name":"a"}"#, json!({}));
        // The live spec, our fields in it, the new manifest's spec, and the result.
        let rows = [
            (
                json!({"a": 1, "default": 2}),
                json!({"f:a": leaf}),
                json!({"a": 3}),
                json!({"a": 3, "default": 2}),
            ),
            (
                json!({"a": 1, "b": 2}),
                json!({"f:a": leaf, "f:b": leaf}),
                json!({"a": 1}),
                json!({"a": 1}),
            ),
            (
                json!({"a": 1}),
                json!({"f:a": leaf, "f:off": leaf}),
                json!({"a": 1, "off": false, "n": 0}),
                json!({"a": 1, "n": 0}),
            ),
            (
                json!({"limits": {"cpu": "500m"}, "text": "500m"}),
                json!({"f:text": leaf}),
                json!({"limits": {"cpu": 0.5}, "text": "0.5"}),
                json!({"limits": {"cpu": "500m"}, "text": "0.5"}),
            ),
            (
                json!({"ports": [{"port": 1, "protocol": "TCP", "endPort": 2}, {"port": 3}]}),
                json!({"f:ports": leaf}),
                json!({"ports": [{"port": 1}]}),
                json!({"ports": [{"port": 1, "protocol": "TCP"}]}),
            ),
            (
                json!({"items": [{"name": "injected"}, {"name": "a", "default": 1}]}),
                json!({"f:items": {named: {".": leaf, "f:name": leaf}}}),
                json!({"items": [{"name": "a", "new": 2}]}),
                json!({"items": [{"name": "injected"}, {"name": "a", "default": 1, "new": 2}]}),
            ),
        ];
        for (spec, fields, wanted, expected) in rows {
            let ours =
                json!({"manager": MANAGER, "operation": "Apply", "fieldsV1": {"f:spec": fields}});
            let live = json!({"metadata": {"managedFields": [ours]}, "spec": spec});
            let body = json!({"metadata": {"annotations": {marks::DIGEST: "new"}}, "spec": wanted});
            assert_eq!(applied(&live, &body)["spec"], expected);
        }
    }
}
