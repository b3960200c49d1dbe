//! What an apply cannot do by itself: remove fields that are not ours.

use serde_json::{Value, json};

use super::body::counterpart;
use crate::{
    inventory::{Claim, Ownership},
    object::{
        Key, Tool,
        fields::{FieldSet, MANAGER, Manager},
        marks,
        path::{self, Location, PathStep},
    },
};

/// An edit of the live object that has to come before the apply. As a rule it changes nothing.
#[derive(Clone)]
pub struct PreApplyPatch {
    pub edited: Value,
    /// Fields that pass from other managers to us, so that the apply removes those that the
    /// manifest does not have.
    absorbed: FieldSet,
    /// Places of the body that are made to equal it outright.
    replaced: Vec<Location>,
}

impl PreApplyPatch {
    pub fn new(
        key: &Key,
        live: &Value,
        body: &Value,
        ownership: &Ownership,
        exclusive: bool,
    ) -> Self {
        let mut edited = live.clone();
        let taken_from_tool = matches!(ownership, Ownership::Other(Claim::Tool(_)));
        let tools = || Tool::ALL.into_iter().filter(move |_| taken_from_tool);
        let is_new_to_us = !matches!(ownership, Ownership::Ours | Ownership::Alias);
        let absorbed = take_over_managers(&mut edited, &body["apiVersion"], |manager| {
            // An earlier pre-apply patch leaves an entry of its own, apart from our applies.
            let is_our_patch = manager.name() == MANAGER;
            let is_adopted = is_new_to_us && manager.name() == "kubectl-client-side-apply";
            let is_unwanted_edit = exclusive && manager.is_kubectl();
            let is_former_tool = tools().any(|tool| tool.managers().contains(&manager.name()));
            is_our_patch || is_adopted || is_unwanted_edit || is_former_tool
        });
        for map in ["labels", "annotations"] {
            if let Some(map) = edited["metadata"]
                .get_mut(map)
                .and_then(Value::as_object_mut)
            {
                map.retain(|name, _| !tools().any(|tool| tool.marks().contains(&name.as_str())));
            }
        }
        let mut patch = Self {
            edited,
            absorbed,
            replaced: Vec::new(),
        };
        // The server defaulted `rollingUpdate`, so no apply removes it, and it forbids any other type.
        for strategy in ["strategy", "updateStrategy"] {
            let wanted = &body["spec"][strategy]["type"];
            if key.kind().group() == "apps"
                && (wanted == "Recreate" || wanted == "OnDelete")
                && *wanted != live["spec"][strategy]["type"]
            {
                patch.replace(
                    &[
                        PathStep::Field("spec".into()),
                        PathStep::Field(strategy.into()),
                    ],
                    body,
                );
            }
        }
        patch
    }

    pub(super) fn replace(&mut self, place: &[PathStep], body: &Value) {
        put(&mut self.edited, place, body, body);
        self.replaced.push(place.to_vec());
    }

    /// The patched object to store. It has no digest, so that the apply is still due if we stop before it.
    pub fn without_digest(&self) -> Value {
        let mut edited = self.edited.clone();
        if let Some(annotations) = edited
            .pointer_mut("/metadata/annotations")
            .and_then(Value::as_object_mut)
        {
            annotations.remove(marks::DIGEST);
        }
        edited
    }

    /// The body less what the server would refuse without this patch.
    pub fn without_dependents(&self, body: &Value, live: &Value) -> Value {
        let mut independent = body.clone();
        self.replaced
            .iter()
            .for_each(|place| put(&mut independent, place, body, live));
        independent
    }

    /// A dry run stores nothing, so an apply cannot be previewed on top of its patch. This adds
    /// the patch to the result of applying [`Self::without_dependents`], for the server to check.
    pub fn simulate(&self, applied: &mut Value, body: &Value) {
        let mut kept = FieldSet::default();
        for manager in Manager::all(&self.edited)
            .filter(|manager| !manager.is_ours())
            .chain(Manager::ours(applied))
        {
            kept.extend(FieldSet::read(manager.fields()));
        }
        self.absorbed.remove_from(applied, &kept);
        self.replaced
            .iter()
            .for_each(|place| put(applied, place, body, body));
    }
}

/// Gives `target` what `source` has, or lacks, at this place of `body`.
fn put(target: &mut Value, place: &[PathStep], body: &Value, source: &Value) {
    let Some(there) = counterpart(place, body, target) else {
        return;
    };
    match counterpart(place, body, source).and_then(|place| path::get(source, &place)) {
        Some(value) => path::set(target, &there, value.clone()),
        None => path::remove_all(target, vec![there]),
    }
}

/// Moves the fields of the chosen managers into our entry, and returns them.
fn take_over_managers(
    object: &mut Value,
    api_version: &Value,
    chosen: impl Fn(Manager) -> bool,
) -> FieldSet {
    let mut absorbed = FieldSet::default();
    let mut entries = Vec::new();
    for manager in Manager::all(object).filter(|manager| !manager.is_ours()) {
        let mut entry = manager.0.clone();
        if manager.subresource().is_none() && chosen(manager) {
            let mut fields = FieldSet::read(manager.fields());
            let reserved = fields.split_off_reserved();
            absorbed.extend(fields);
            if reserved.is_empty() {
                continue;
            }
            entry["fieldsV1"] = reserved.to_value();
        }
        entries.push(entry);
    }
    if !absorbed.is_empty() {
        let first = || json!({"manager": MANAGER, "operation": "Apply", "apiVersion": api_version, "fieldsType": "FieldsV1"});
        let mut ours = Manager::ours(object).map_or_else(first, |ours| ours.0.clone());
        let mut fields = FieldSet::read(&ours["fieldsV1"]);
        fields.extend(absorbed.clone());
        ours["fieldsV1"] = fields.to_value();
        entries.push(ours);
        object["metadata"]["managedFields"] = entries.into();
    }
    absorbed
}
