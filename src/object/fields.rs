//! The server's account of who set which field: `metadata.managedFields`.
//!
//! A field that someone edits or deletes leaves our entry. Comparing that entry with a manifest
//! therefore shows drift without knowing how the server defaults or respells anything.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{
    marks,
    path::{Location, Step},
    pod::items,
};

/// Our field manager.
pub const MANAGER: &str = "sync";

/// One entry of `managedFields`.
#[derive(Clone, Copy)]
pub struct Manager<'a>(pub &'a Value);

impl<'a> Manager<'a> {
    pub fn all(object: &'a Value) -> impl Iterator<Item = Self> {
        items(&object["metadata"]["managedFields"]).map(Self)
    }

    /// Those who wrote the object itself rather than a subresource, we aside.
    pub fn others(object: &'a Value) -> impl Iterator<Item = Self> {
        Self::all(object).filter(|manager| manager.name() != MANAGER && manager.subresource().is_none())
    }

    pub fn ours(object: &'a Value) -> Option<Self> {
        Self::all(object).find(|manager| manager.is_ours())
    }

    pub fn is_ours(self) -> bool {
        self.name() == MANAGER && self.0["operation"] == "Apply" && self.subresource().is_none()
    }

    pub fn is_kubectl(self) -> bool {
        self.name().starts_with("kubectl")
    }

    pub fn name(self) -> &'a str {
        self.0["manager"].as_str().unwrap_or_default()
    }

    pub fn subresource(self) -> Option<&'a str> {
        self.0["subresource"].as_str()
    }

    pub fn fields(self) -> &'a Value {
        &self.0["fieldsV1"]
    }

    /// Whether this manager set the field of `object` at `location`, or any part of it.
    pub fn holds(self, object: &Value, location: &[Step]) -> bool {
        let found = location.iter().try_fold((object, self.fields()), |(value, node), step| match step {
            Step::Field(name) => Some((&value[name], node.get(format!("f:{name}"))?)),
            Step::Index(index) => Some((&value[index], (*pair(value.as_array()?, node.as_object()?).get(*index)?)?)),
        });
        found.is_some()
    }
}

/// The places in `body` that `fields` does not account for.
pub fn gaps(body: &Value, fields: &Value) -> Vec<Location> {
    let mut gaps = Vec::new();
    for (name, value) in body.as_object().into_iter().flatten() {
        match (name.as_str(), value) {
            // The server tracks no part of an object's identity.
            ("apiVersion" | "kind" | "status", _) => {}
            ("metadata", Value::Object(metadata)) => {
                for (name, value) in metadata.iter().filter(|(name, _)| !matches!(name.as_str(), "name" | "namespace"))
                {
                    let mut at = vec![Step::Field("metadata".into()), Step::Field(name.clone())];
                    find_gaps(value, fields["f:metadata"].get(format!("f:{name}")), &mut at, &mut gaps);
                }
            }
            _ => find_gaps(value, fields.get(format!("f:{name}")), &mut vec![Step::Field(name.clone())], &mut gaps),
        }
    }
    gaps
}

fn find_gaps(value: &Value, node: Option<&Value>, at: &mut Location, gaps: &mut Vec<Location>) {
    let mut descend = |step, value, node| {
        at.push(step);
        find_gaps(value, node, at, gaps);
        at.pop();
    };
    match (value, node.and_then(Value::as_object)) {
        (Value::Null, _) => {}
        // A node without children stands for the whole value.
        (_, Some(node)) if node.is_empty() => {}
        (Value::Object(map), node) if !map.is_empty() => {
            for (name, value) in map {
                descend(Step::Field(name.clone()), value, node.and_then(|node| node.get(&format!("f:{name}"))));
            }
        }
        (Value::Array(list), Some(node)) => {
            for (index, (item, node)) in list.iter().zip(pair(list, node)).enumerate() {
                descend(Step::Index(index), item, node);
            }
        }
        (_, Some(_)) => {}
        (_, None) => gaps.push(at.clone()),
    }
}

/// For each item of a list, the child of `node` that stands for it.
fn pair<'a>(list: &[Value], node: &'a Map<String, Value>) -> Vec<Option<&'a Value>> {
    let mut unpaired: Vec<(bool, Value, &Value)> = node
        .iter()
        .filter_map(|(key, child)| Some((key.starts_with("k:"), serde_json::from_str(key.get(2..)?).ok()?, child)))
        .collect();
    let mut pairs = vec![None; list.len()];
    // A manifest may leave a key to its default, as with a port's protocol. Exact matches go first,
    // so that such an item cannot take the place of its sibling.
    for allow_defaults in [false, true] {
        for (item, slot) in list.iter().zip(&mut pairs).filter(|(_, slot)| slot.is_none()) {
            let found = unpaired.iter().position(|(keyed, id, _)| match id.as_object() {
                Some(id) if *keyed => {
                    id.iter().all(|(name, key)| item.get(name).map_or(allow_defaults, |own| own == key))
                }
                _ => id == item,
            });
            *slot = found.map(|index| unpaired.swap_remove(index).2);
        }
    }
    pairs
}

/// Our entry's fields, with one ambiguity removed.
///
/// A free-form map of a custom resource stays in our entry after all its keys have left, and then
/// looks like an atomic value that is still ours. Such a map is empty or has keys that are another
/// manager's; it gets an explicit `.` here.
pub fn ours(object: &Value) -> Option<Value> {
    fn disambiguate(node: &mut Value, value: &Value, others: &[&Value]) {
        let (Some(children), Some(map)) = (node.as_object_mut(), value.as_object()) else {
            if let (Some(children), Some(list)) = (node.as_object_mut(), value.as_array()) {
                for (key, child) in children {
                    let only = Map::from_iter([(key.clone(), Value::Null)]);
                    if let Some(index) = pair(list, &only).iter().position(Option::is_some) {
                        disambiguate(child, &list[index], &below(others, key));
                    }
                }
            }
            return;
        };
        let divided = || others.iter().any(|other| other.as_object().is_some_and(|keys| !keys.is_empty()));
        if children.is_empty() && (map.is_empty() || divided()) {
            children.insert(".".into(), json!({}));
        }
        for (key, child) in children {
            if let Some(value) = key.strip_prefix("f:").and_then(|name| map.get(name)) {
                disambiguate(child, value, &below(others, key));
            }
        }
    }
    fn below<'a>(nodes: &[&'a Value], key: &str) -> Vec<&'a Value> {
        nodes.iter().filter_map(|node| node.get(key)).collect()
    }
    let mut fields = Manager::ours(object)?.fields().clone();
    disambiguate(&mut fields, object, &Manager::others(object).map(Manager::fields).collect::<Vec<_>>());
    Some(fields)
}

/// A set of fields as paths, for moving them from one manager to another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSet(BTreeSet<Vec<String>>);

impl FieldSet {
    pub fn read(fields: &Value) -> Self {
        fn collect(node: &Value, path: &mut Vec<String>, into: &mut BTreeSet<Vec<String>>) {
            for (key, child) in node.as_object().into_iter().flatten().filter(|(key, _)| *key != ".") {
                path.push(key.clone());
                if child.as_object().is_none_or(|children| children.is_empty() || children.contains_key(".")) {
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
        // Children first, so that a member knows whether it needs its `.`.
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

    /// Splits off the fields that we leave with whoever set them, whatever flags were given:
    /// finalizers, owners, restarts, and the marks that keep an object from us.
    pub fn split_off_reserved(&mut self) -> Self {
        let is_reserved = |path: &[String]| {
            let names: Vec<_> = path.iter().map(|key| key.strip_prefix("f:").unwrap_or(key)).collect();
            match names[..] {
                ["status", ..] | ["metadata", "finalizers" | "ownerReferences", ..] => true,
                ["metadata", _, key] => marks::PROTECT.0.contains(&key) || marks::PRUNE.0.contains(&key),
                [.., "annotations", key] => key == "kubectl.kubernetes.io/restartedAt",
                _ => false,
            }
        };
        let reserved: Vec<_> = self.0.iter().filter(|path| is_reserved(path)).cloned().collect();
        Self(self.0.extract_if(.., |path| reserved.iter().any(|kept| kept.starts_with(path))).collect())
    }

    /// Whether this set has a value outside `metadata` and `status` that `other` has not.
    pub fn has_content_beyond(&self, other: &Self) -> bool {
        let is_leaf =
            |path: &Vec<String>| self.0.range(path.clone()..).nth(1).is_none_or(|next| !next.starts_with(path));
        self.0.difference(&other.0).any(|path| !matches!(path[0].as_str(), "f:metadata" | "f:status") && is_leaf(path))
    }

    /// Removes from `object` the fields of this set that `kept` has no part of.
    pub fn remove_from(&self, object: &mut Value, kept: &Self) {
        fn prune(value: &mut Value, doomed: &Value, kept: &Value) {
            for (key, child) in doomed.as_object().into_iter().flatten() {
                let only = Map::from_iter([(key.clone(), Value::Null)]);
                let step = match (&*value, key.strip_prefix("f:")) {
                    (Value::Array(list), None) => pair(list, &only).iter().position(Option::is_some).map(Step::Index),
                    (_, name) => name.map(|name| Step::Field(name.into())),
                };
                let Some(step) = step else { continue };
                match (kept.get(key), super::path::get_mut(value, std::slice::from_ref(&step))) {
                    (Some(kept), Some(value)) => prune(value, child, kept),
                    _ => super::path::remove_all(value, vec![vec![step]]),
                }
            }
        }
        prune(object, &self.to_value(), &kept.to_value());
    }
}

#[cfg(test)]
mod tests {
    use super::{super::path::describe, *};

    fn missing(body: Value, fields: Value) -> Vec<String> {
        gaps(&body, &fields).iter().map(|gap| describe(gap)).collect()
    }

    #[test]
    fn a_field_that_left_our_entry_is_a_gap() {
        let body = json!({"kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"x": "1", "y": "2", "z": null}});
        assert_eq!(missing(body.clone(), json!({"f:data": {"f:x": {}, "f:y": {}}})), [""; 0]);
        assert_eq!(missing(body.clone(), json!({"f:data": {"f:x": {}}})), ["data.y"]);
        assert_eq!(missing(body, json!({})), ["data.x", "data.y"]);
    }

    #[test]
    fn a_port_with_a_default_protocol_does_not_pair_with_its_sibling() {
        let body = json!({"ports": [{"port": 53}, {"port": 53, "protocol": "UDP"}]});
        let udp = json!({"f:ports": {r#"k:{"port":53,"protocol":"UDP"}"#: {".": {}, "f:port": {}, "f:protocol": {}}}});
        assert_eq!(missing(body, udp), ["ports[0].port"]);
    }

    #[test]
    fn an_emptied_free_form_map_is_not_taken_for_an_atomic_one() {
        let entry = json!({"manager": MANAGER, "operation": "Apply", "fieldsV1": {"f:spec": {}}});
        let live = |spec| json!({"metadata": {"managedFields": [entry]}, "spec": spec});
        let body = json!({"spec": {"size": 1}});
        assert_eq!(missing(body.clone(), ours(&live(json!({}))).unwrap()), ["spec.size"]);
        assert_eq!(missing(body, ours(&live(json!({"size": 1}))).unwrap()), [""; 0]);
    }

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
