//! The fields that controllers fill or extend in objects that others apply.
//!
//! One table decides which of these fields are sent, which count as drift, and which hold data that deleting an adopted
//! object would lose.

mod table;

use std::fmt;

use serde_json::{Value, json};

use self::table::{ANY_ITEM, ANY_KEY, FieldRow, rows};
pub use self::table::{API_SERVICE, CRD, FieldRule};
use super::{MANAGER, Manager};
use crate::object::{
    Tool,
    json::entries,
    path::{self, Location, PathStep},
    pod::items,
};

impl FieldRow {
    /// The steps before the wildcard and the wildcard, if there is one.
    fn wildcard(&self) -> Option<(&'static [&'static str], &'static str)> {
        let path = self.path;
        let is_wildcard = |step: &&str| [ANY_KEY, ANY_ITEM].contains(step);
        let at = path.iter().position(is_wildcard)?;
        Some((&path[..at], path[at]))
    }

    /// The fields that `object` has or could have.
    fn fields_in(&'static self, object: &Value) -> Vec<Field> {
        let Some((before, wildcard)) = self.wildcard() else {
            return vec![self.field("")];
        };
        let parent = before.iter().fold(object, |parent, key| &parent[*key]);
        if wildcard == ANY_KEY {
            return entries(parent).map(|(name, _)| self.field(name)).collect();
        }
        let names = items(parent).filter_map(|item| item["name"].as_str());
        names.map(|name| self.field(name)).collect()
    }

    /// The fields that a manager holds.
    fn fields_of(&'static self, manager: Manager) -> Vec<Field> {
        let mut fields = match self.wildcard() {
            None => vec![self.field("")],
            Some((before, _)) => {
                let parent = before
                    .iter()
                    .fold(manager.fields(), |node, key| &node[format!("f:{key}")]);
                let named = |(key, _): (&String, _)| match key.split_at_checked(2)? {
                    ("f:", name) => Some(self.field(name)),
                    (_, item) => {
                        let item: Value = serde_json::from_str(item).ok()?;
                        Some(self.field(item["name"].as_str()?))
                    }
                };
                entries(parent).filter_map(named).collect()
            }
        };
        fields.retain(|field| field.is_held_by(manager));
        fields
    }

    fn field(&'static self, name: &str) -> Field {
        Field {
            row: self,
            name: name.into(),
        }
    }
}

/// `Cg==`, a lone newline, is kubebuilder's way to write an empty CA.
fn is_blank_ca(value: &Value) -> bool {
    value.is_null() || value == "" || value == "Cg=="
}

/// One field that a row stands for.
#[derive(Clone, Debug)]
pub struct Field {
    row: &'static FieldRow,
    /// The key or item in the place of the row's wildcard.
    name: Box<str>,
}

/// Who set a field's live value. Of several, the first in this order counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    Us,
    Controller,
    /// Helm, Argo CD or Flux, which write what another manifest says.
    Tool,
    /// kubectl, or another tool with which people edit objects.
    Kubectl,
    Nobody,
}

impl Holder {
    fn of(manager: Manager) -> Self {
        let is_tool = |name| Tool::ALL.iter().any(|tool| tool.managers().contains(&name));
        match manager.name() {
            MANAGER => Self::Us,
            name if is_tool(name) => Self::Tool,
            _ if manager.is_person() => Self::Kubectl,
            _ => Self::Controller,
        }
    }
}

impl Field {
    /// The table's fields that a manifest has, or has the place for.
    pub fn all(kind: &str, manifest: &Value) -> Vec<Self> {
        let rows = rows(kind).filter(|row| (row.applies)(manifest));
        rows.flat_map(|row| row.fields_in(manifest)).collect()
    }

    pub fn rule(&self) -> FieldRule {
        self.row.rule
    }

    pub fn applies_to(&self, manifest: &Value) -> bool {
        (self.row.applies)(manifest)
    }

    /// Where it is or would be. `None` if the object lacks its list item.
    pub fn locate(&self, object: &Value) -> Option<Location> {
        let mut location = Location::new();
        for step in self.row.path {
            let step = match *step {
                ANY_KEY => PathStep::Field(self.name.to_string()),
                ANY_ITEM => {
                    let mut list = items(path::get(object, &location)?);
                    PathStep::Index(list.position(|item| item["name"] == *self.name)?)
                }
                key => PathStep::Field(key.into()),
            };
            location.push(step);
        }
        Some(location)
    }

    /// Null if the object lacks it.
    pub fn value<'a>(&self, object: &'a Value) -> &'a Value {
        let found = self.locate(object).and_then(|at| path::get(object, &at));
        found.unwrap_or(&Value::Null)
    }

    pub fn has_parent_in(&self, object: &Value) -> bool {
        let location = self.locate(object).unwrap_or_default();
        let parent = location
            .split_last()
            .and_then(|(_, at)| path::get(object, at));
        parent.is_some_and(Value::is_object)
    }

    pub fn holder(&self, live: &Value) -> Holder {
        // An apply of `stringData` changes `data` without taking it from us.
        let is_data = self.row.path == ["data", ANY_KEY];
        let key = format!("f:{}", self.name);
        let through_string_data = Manager::others(live)
            .filter(|manager| is_data && manager.fields()["f:stringData"].get(&key).is_some());
        let directly = Manager::all(live).filter(|manager| self.is_held_by(*manager));
        let holder = through_string_data.map(Holder::of).min();
        let holder = holder.or_else(|| directly.map(Holder::of).min());
        holder.unwrap_or(Holder::Nobody)
    }

    pub fn is_held_by(&self, manager: Manager) -> bool {
        let mut keys = self.row.path.iter().map(|step| match *step {
            ANY_KEY => format!("f:{}", self.name),
            ANY_ITEM => format!("k:{}", json!({"name": self.name})),
            key => format!("f:{key}"),
        });
        keys.try_fold(manager.fields(), Value::get).is_some()
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.row.path.iter().map(|step| match *step {
            ANY_KEY | ANY_ITEM => &*self.name,
            key => key,
        });
        f.write_str(&Vec::from_iter(steps).join("/"))
    }
}

/// A field of the table that has passed to another manager. It is kept with an object's metadata, so
/// that the object need not be read to see that it is current.
#[derive(Clone, Debug)]
pub struct Contribution {
    pub field: Field,
    pub holder: Holder,
    /// The live value, if the rule needs it and the whole object was fetched; otherwise null. It is never a Secret's
    /// value.
    pub value: Value,
}

impl Contribution {
    pub fn all(kind: &str, live: &Value) -> Box<[Self]> {
        let mut found = Vec::new();
        for manager in Manager::others(live) {
            for field in rows(kind).flat_map(|row| row.fields_of(manager)) {
                let value = match field.rule() {
                    FieldRule::Computed | FieldRule::Injected => continue,
                    FieldRule::FillsEmpty { .. } | FieldRule::Replaces(_) => Value::Null,
                    FieldRule::Extends(_) | FieldRule::Grows => field.value(live).clone(),
                };
                let holder = field.holder(live);
                found.extend((holder != Holder::Us).then_some(Self {
                    field,
                    holder,
                    value,
                }));
            }
        }
        found.into()
    }
}

/// The places of a manifest that are never sent, because that would wipe what a controller wrote.
pub fn slots(kind: &str, manifest: &Value) -> Vec<Location> {
    let is_computed = |row: &FieldRow| matches!(row.rule, FieldRule::Computed);
    rows(kind)
        .filter(|row| is_computed(row) || row.path.ends_with(&["caBundle"]))
        .filter(|row| (row.applies)(manifest))
        .flat_map(|row| row.fields_in(manifest))
        .filter(|field| is_computed(field.row) || is_blank_ca(field.value(manifest)))
        .filter_map(|field| field.locate(manifest))
        .collect()
}

/// Whether only the value of some field shows if an object of this kind is current.
pub fn needs_values(kind: &str) -> bool {
    rows(kind).any(|row| matches!(row.rule, FieldRule::Extends(_) | FieldRule::Grows))
}

/// The sizes that stay with whoever raised them, even under `--exclusive`.
pub fn sizes(kind: &str) -> Vec<Location> {
    let rows = rows(kind).filter(|row| matches!(row.rule, FieldRule::Grows));
    rows.filter_map(|row| row.field("").locate(&Value::Null))
        .collect()
}

/// Whether this path of `fieldsV1` lies in a field that a controller would set again.
pub fn is_injected(kind: &str, live: &Value, keys: &[String]) -> bool {
    let is_step = |(step, key): (&&str, &String)| {
        [ANY_KEY, ANY_ITEM].contains(step) || key.strip_prefix("f:") == Some(*step)
    };
    rows(kind).any(|row| {
        let is_inside = keys.len() >= row.path.len() && row.path.iter().zip(keys).all(is_step);
        is_inside && !row.is_data && (row.applies)(live)
    })
}

/// A value of `live` that may exist nowhere else, and that `replacement` leaves empty.
pub fn filled_data(kind: &str, live: &Value, replacement: &Value) -> Option<Field> {
    Field::all(kind, replacement).into_iter().find(|field| {
        let is_filled = field.value(live).as_str().is_some_and(|it| !it.is_empty());
        let is_left_empty = field.row.is_data && field.value(replacement) == "";
        is_left_empty && is_filled && field.holder(live) != Holder::Us
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MUTATING: &str = "MutatingWebhookConfiguration.admissionregistration.k8s.io";

    #[test]
    fn only_what_a_controller_would_set_again_is_injected() {
        let token = json!({"type": "kubernetes.io/service-account-token"});
        let asking = json!({"metadata": {"annotations": {"service.beta.openshift.io/inject-cabundle": "true"}}});
        let aggregated = json!({"aggregationRule": {}});
        let plain = json!({});
        let role = "ClusterRole.rbac.authorization.k8s.io";
        for (kind, object, path, expected) in [
            (
                MUTATING,
                &plain,
                "f:webhooks k:a f:clientConfig f:caBundle",
                true,
            ),
            (MUTATING, &plain, "f:webhooks k:a f:namespaceSelector", true),
            (MUTATING, &plain, "f:webhooks k:a f:name", false),
            (
                MUTATING,
                &plain,
                "f:webhooks k:a f:clientConfig f:url",
                false,
            ),
            (API_SERVICE, &plain, "f:spec f:caBundle", true),
            ("Thing.x.test", &plain, "f:spec f:caBundle", false),
            ("ServiceAccount", &plain, "f:secrets k:a", true),
            ("Secret", &token, "f:data f:token", true),
            ("Secret", &plain, "f:data f:token", false),
            ("ConfigMap", &asking, "f:data f:service-ca.crt", true),
            ("ConfigMap", &asking, "f:data f:other", false),
            ("ConfigMap", &plain, "f:data f:service-ca.crt", false),
            (role, &aggregated, "f:rules", true),
            (role, &plain, "f:rules", false),
        ] {
            let keys = Vec::from_iter(path.split(' ').map(String::from));
            assert_eq!(is_injected(kind, object, &keys), expected, "{kind} {path}");
        }
    }

    #[test]
    fn a_contribution_keeps_no_value_of_a_secret() {
        let entry = json!({"manager": "operator", "fieldsV1": {"f:data": {".": {}, "f:key": {}}}});
        let secret = json!({"metadata": {"managedFields": [entry]}, "data": {"key": "c2VjcmV0"}});
        let found = Contribution::all("Secret", &secret);
        assert_eq!(found.len(), 1);
        assert_eq!(found[0].field.to_string(), "data/key");
        assert_eq!(found[0].value, Value::Null);
    }
}
