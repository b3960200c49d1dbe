//! Says what people added to an object with kubectl. No apply removes it, so nothing else shows it.

use serde_json::Value;

use crate::object::{
    Live, Object,
    fields::item_index,
    marks,
    path::{self, Location, PathStep},
};
use crate::plan::short_list::some_fields;

#[derive(Debug, PartialEq, Eq, derive_more::Display)]
#[display("{} added {}, which the manifest does not have; that stays unless --exclusive is given", managers.join(", "), some_fields(fields))]
pub struct Additions {
    fields: Vec<String>,
    managers: Vec<String>,
}

impl Additions {
    /// What kubectl alone has set, and the manifest neither has nor ignores.
    pub fn of(object: &Object, live: &Live) -> Option<Self> {
        if live.kubectl_edits.is_empty() {
            return None;
        }
        let manifest = object.value();
        let ignored = object.directives.ignore.iter();
        let ignored = ignored.flat_map(|path| path.locate_for_writing(&manifest));
        let mut search = AdditionSearch {
            manifest: &manifest,
            ignored: ignored.collect(),
            found: Vec::new(),
        };
        let mut managers = Vec::new();
        for edit in &live.kubectl_edits {
            let before = search.found.len();
            search.descend(&edit.fields(), &[]);
            if search.found.len() > before {
                managers.push(edit.manager.to_string());
            }
        }
        let fields = search.found;
        (!fields.is_empty()).then_some(Self { fields, managers })
    }
}

struct AdditionSearch<'a> {
    manifest: &'a Value,
    ignored: Vec<Location>,
    found: Vec<String>,
}

impl AdditionSearch<'_> {
    /// `node` is the part of a `fieldsV1` that stands for the place `at` of the manifest.
    fn descend(&mut self, node: &Value, at: &[PathStep]) {
        let here = path::get(self.manifest, at).unwrap_or(&Value::Null);
        let children = node.as_object().into_iter().flatten();
        for (key, child) in children.filter(|(key, _)| *key != ".") {
            let step = match key.strip_prefix("f:") {
                Some(name) if is_bookkeeping(name) => continue,
                Some(name) => Some(PathStep::Field(name.into())),
                None => item_index(here, key).map(PathStep::Index),
            };
            let Some(step) = step else {
                let item = format!("{}[{}]", path::describe(at), describe_item(key));
                self.found.push(item);
                continue;
            };
            let below = [at, &[step]].concat();
            let is_leaf = child.as_object().is_none_or(|keys| keys.is_empty());
            if self.ignored.contains(&below) {
                continue;
            } else if !is_leaf {
                self.descend(child, &below);
            } else if path::get(self.manifest, &below).is_none_or(Value::is_null) {
                self.found.push(path::describe(&below));
            }
        }
    }
}

fn is_bookkeeping(name: &str) -> bool {
    let prefixes = [
        "syncpod.dev/",
        "deployment.kubernetes.io/",
        marks::LAST_APPLIED,
    ];
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// `name=A` for the key `k:{"name":"A"}`.
fn describe_item(key: &str) -> String {
    let text = key.get(2..).unwrap_or(key);
    text.replace("\":", "=").replace(['{', '}', '"'], "")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_exclusive_would_remove_is_an_addition() {
        let annotations = json!({"syncpod.dev/ignore": "$.spec.ignored"});
        let manifest = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "annotations": annotations},
            "spec": {"containers": [{"name": "app", "image": "a"}]},
        });
        let variable = json!({r#"k:{"name":"OLD"}"#: {".": {}, "f:name": {}}, ".": {}});
        let container = json!({r#"k:{"name":"app"}"#: {"f:image": {}, "f:env": variable}});
        let restart = json!({"f:annotations": {"f:kubectl.kubernetes.io/restartedAt": {}}});
        let entries = [
            ("kubectl", json!({"f:spec": {"f:containers": container}})),
            (
                "kubectl-edit",
                json!({"f:spec": {"f:ignored": {}, "f:shared": {}}}),
            ),
            (
                "kubectl-rollout",
                json!({"f:spec": {"f:template": restart}}),
            ),
            ("kubectl-create", json!({"f:spec": {"f:defaulted": {}}})),
            (
                "operator",
                json!({"f:spec": {"f:shared": {}, "f:theirs": {}}}),
            ),
        ]
        .map(|(manager, fields)| json!({"manager": manager, "fieldsV1": fields}));
        let live = Live::new(
            &"Pod".into(),
            &json!({"metadata": {"managedFields": entries}}),
        );
        let expected = Additions {
            fields: vec!["spec.containers[0].env[name=OLD]".into()],
            managers: vec!["kubectl".into()],
        };
        let object = Object::new(&manifest, None).unwrap();
        assert_eq!(Additions::of(&object, &live), Some(expected));
    }
}
