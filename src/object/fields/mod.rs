//! The server's account of who set which field: `metadata.managedFields`.
//!
//! A field that someone edits or deletes leaves our entry. Comparing that entry with a manifest
//! therefore shows drift without knowing how the server defaults or respells anything.

pub mod controller_fields;
pub mod entries;
pub mod env;
pub(super) mod list_keys;
pub mod path;
pub mod quantity;
pub(super) mod set;

use serde_json::{Value, json};

pub use self::set::FieldSet;
use self::{
    list_keys::{pair, position},
    path::{Location, PathStep},
};
use super::{json, pod::items};

/// Our field manager.
pub const MANAGER: &str = "sync";

/// Where [`ours`] notes a list item's index, beside the item's fields.
const INDEX: &str = "#";

/// One entry of `managedFields`.
#[derive(Clone, Copy)]
pub struct Manager<'a>(pub &'a Value);

impl<'a> Manager<'a> {
    pub fn all(object: &'a Value) -> impl Iterator<Item = Self> {
        items(&object["metadata"]["managedFields"]).map(Self)
    }

    /// The other managers that wrote the object itself, not a subresource.
    pub fn others(object: &'a Value) -> impl Iterator<Item = Self> {
        Self::all(object)
            .filter(|manager| manager.name() != MANAGER && manager.subresource().is_none())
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

    /// Whether it is kubectl, or another tool with which people edit objects. A browser's name is
    /// `Mozilla`, and that of Lens `node-fetch`.
    pub fn is_person(self) -> bool {
        let editors = [
            "oc",
            "k9s",
            "Mozilla",
            "node-fetch",
            "dashboard",
            "headlamp",
        ];
        self.is_kubectl() || editors.contains(&self.name())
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
    pub fn holds(self, object: &Value, location: &[PathStep]) -> bool {
        self.node(object, location).is_some()
    }

    fn node(self, object: &Value, location: &[PathStep]) -> Option<&'a Value> {
        let (mut value, mut node) = (object, self.fields());
        for step in location {
            (value, node) = match step {
                PathStep::Field(name) => (&value[name], node.get(format!("f:{name}"))?),
                PathStep::Index(index) => {
                    let nodes = pair(value.as_array()?, node.as_object()?);
                    (&value[index], (*nodes.get(*index)?)?)
                }
            };
        }
        Some(node)
    }

    /// The atomic value around `location` that this manager set, if there is one.
    pub fn atomic_around<'b>(
        self,
        object: &Value,
        location: &'b [PathStep],
    ) -> Option<&'b [PathStep]> {
        let mut places = (1..location.len()).map(|depth| &location[..depth]);
        places.find(|place| {
            self.node(object, place)
                .is_some_and(|node| *node == json!({}))
        })
    }
}

/// Whether our applies hold this place of `object`, or any part of it.
pub fn we_hold(object: &Value, place: &[PathStep]) -> bool {
    Manager::ours(object).is_some_and(|ours| ours.holds(object, place))
}

/// Whether our applies hold this place, and no other manager does. Managers of subresources do not count.
pub fn only_we_hold(object: &Value, place: &[PathStep]) -> bool {
    we_hold(object, place) && !Manager::others(object).any(|other| other.holds(object, place))
}

/// What one kubectl command alone has set on an object that existed.
#[derive(Clone, Debug)]
pub struct KubectlEdit {
    pub manager: Box<str>,
    /// A `fieldsV1`, as JSON text.
    fields: Box<str>,
}

impl KubectlEdit {
    pub fn all(object: &Value) -> Box<[Self]> {
        // The entry of a command that made the object holds all the server's defaults too.
        let creators = ["kubectl-create", "kubectl-run", "kubectl-expose"];
        let is_edit =
            |manager: &Manager| manager.is_kubectl() && !creators.contains(&manager.name());
        let edit = |manager: Manager| {
            let mut fields = FieldSet::read(manager.fields());
            fields.split_off_reserved();
            fields.split_off_keep_marks();
            for other in Manager::all(object).filter(|other| !other.is_kubectl()) {
                fields.subtract(&FieldSet::read(other.fields()));
            }
            (!fields.is_empty()).then(|| Self {
                manager: manager.name().into(),
                fields: fields.to_value().to_string().into(),
            })
        };
        Manager::others(object)
            .filter(is_edit)
            .filter_map(edit)
            .collect()
    }

    pub fn fields(&self) -> Value {
        serde_json::from_str(&self.fields).unwrap_or_default()
    }
}

/// The index of the item of `list` that a key of `fieldsV1` stands for.
pub fn item_index(list: &Value, key: &str) -> Option<usize> {
    position(list.as_array()?, key)
}

/// The places in `body` that `fields` does not account for, and the lists that are out of order.
pub fn gaps(body: &Value, fields: &Value) -> Vec<Location> {
    let mut gaps = Vec::new();
    let mut search = |keys: &[&str], value| {
        let node = keys
            .iter()
            .try_fold(fields, |node, key| node.get(format!("f:{key}")));
        find_gaps(value, node, &mut path::of_keys(keys), &mut gaps);
    };
    for (name, value) in json::entries(body) {
        match (name.as_str(), value) {
            // The server tracks no part of an object's identity.
            ("apiVersion" | "kind" | "status", _) => {}
            ("metadata", Value::Object(metadata)) => {
                for (name, value) in metadata {
                    if name != "name" && name != "namespace" {
                        search(&["metadata", name], value);
                    }
                }
            }
            _ => search(&[name], value),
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
                let child = node.and_then(|node| node.get(&format!("f:{name}")));
                descend(PathStep::Field(name.clone()), value, child);
            }
        }
        (Value::Array(list), Some(node)) => {
            let nodes = pair(list, node);
            for (index, (item, node)) in list.iter().zip(&nodes).enumerate() {
                descend(PathStep::Index(index), item, *node);
            }
            let live_index = |node: &&Value| node[INDEX].as_u64();
            if !nodes.iter().flatten().filter_map(live_index).is_sorted() {
                gaps.push(at.clone());
            }
        }
        (_, Some(_)) => {}
        (_, None) => gaps.push(at.clone()),
    }
}

/// Our entry's `fieldsV1`, with two facts added from the object that `fieldsV1` cannot express.
///
/// A free-form map of a custom resource stays in our entry after all its keys have left, and then
/// looks like an atomic value that is still ours. Such a map is empty or has keys that are another
/// manager's; it gets an explicit `.` here. And reordering a list takes no field from anyone, so
/// its items get their index.
pub fn ours(object: &Value) -> Option<Value> {
    fn disambiguate(node: &mut Value, value: &Value, others: &[&Value]) {
        match (node, value) {
            (Value::Object(children), Value::Array(list)) => {
                for (key, child) in children {
                    if let Some(index) = position(list, key) {
                        disambiguate(child, &list[index], &below(others, key));
                        if list.len() > 1 && child.get(".").is_some() {
                            child[INDEX] = index.into();
                        }
                    }
                }
            }
            (Value::Object(children), Value::Object(map)) => {
                let is_divided = |other: &&Value| json::entries(other).next().is_some();
                let is_granular_map = || map.is_empty() || others.iter().any(is_divided);
                if children.is_empty() && is_granular_map() {
                    children.insert(".".into(), json!({}));
                }
                for (key, child) in children {
                    if let Some(value) = key.strip_prefix("f:").and_then(|name| map.get(name)) {
                        disambiguate(child, value, &below(others, key));
                    }
                }
            }
            _ => {}
        }
    }
    fn below<'a>(nodes: &[&'a Value], key: &str) -> Vec<&'a Value> {
        nodes.iter().filter_map(|node| node.get(key)).collect()
    }
    let mut fields = Manager::ours(object)?.fields().clone();
    let others = Vec::from_iter(Manager::others(object).map(Manager::fields));
    disambiguate(&mut fields, object, &others);
    Some(fields)
}

#[cfg(test)]
mod tests {
    use super::{path::describe, *};

    fn missing(body: Value, fields: Value) -> Vec<String> {
        gaps(&body, &fields)
            .iter()
            .map(|gap| describe(gap))
            .collect()
    }

    #[test]
    fn a_field_that_left_our_entry_is_a_gap() {
        let body = json!({"kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"x": "1", "y": "2", "z": null}});
        assert_eq!(
            missing(body.clone(), json!({"f:data": {"f:x": {}, "f:y": {}}})),
            [""; 0]
        );
        assert_eq!(
            missing(body.clone(), json!({"f:data": {"f:x": {}}})),
            ["data.y"]
        );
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
        assert_eq!(
            missing(body.clone(), ours(&live(json!({}))).unwrap()),
            ["spec.size"]
        );
        assert_eq!(
            missing(body, ours(&live(json!({"size": 1}))).unwrap()),
            [""; 0]
        );
    }
}
