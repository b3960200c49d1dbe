//! What an apply cannot do by itself: remove fields that are not ours.

use serde_json::{Value, json};

use super::body::{Body, counterpart, in_spec};
use crate::{
    inventory::{Claim, Ownership},
    object::{
        Key, Kind, Tool,
        controller_fields::{self, API_SERVICE, CRD},
        fields::{self, FieldSet, MANAGER, Manager},
        json::remove,
        marks,
        path::{self, Location, PathStep},
        pod::items,
        share,
    },
    plan::webhooks,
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
    /// Webhooks that have left the manifest, and that a controller's fields would keep in part.
    dropped_webhooks: Vec<Value>,
}

impl PreApplyPatch {
    pub fn new(
        key: &Key,
        live: &Value,
        body: &Body,
        ownership: &Ownership,
        exclusive: bool,
    ) -> Self {
        // A ceded field stays with its manager, since our apply would remove it once it was ours. Under
        // `exclusive`, kubectl keeps only sizes: any other ceded field that it holds also belongs to a controller.
        let ceded = Vec::from_iter(body.ceded.iter().map(|field| field.in_live.clone()));
        let kept = |manager: Manager| match exclusive && manager.is_kubectl() {
            true => controller_fields::sizes(key.kind_str()),
            false => ceded.clone(),
        };
        let body = &body.value;
        let mut edited = live.clone();
        let taken_from_tool = matches!(ownership, Ownership::Other(Claim::Tool(_)));
        let tools = || Tool::ALL.into_iter().filter(move |_| taken_from_tool);
        let is_new_to_us = !matches!(ownership, Ownership::Ours | Ownership::Alias);
        let set_id = body["metadata"]["labels"][marks::PART_OF].as_str();
        // We wrote under this name while another set owned the object.
        let as_sharer = share::manager(set_id.unwrap_or_default());
        let absorbed = take_over_managers(&mut edited, &body["apiVersion"], kept, |manager| {
            // An earlier pre-apply patch leaves an entry of its own, apart from our applies.
            let is_our_patch = manager.name() == MANAGER || manager.name() == as_sharer;
            let is_adopted = is_new_to_us && manager.name() == "kubectl-client-side-apply";
            let is_unwanted_edit = exclusive && manager.is_kubectl();
            let is_former_tool = tools().any(|tool| tool.managers().contains(&manager.name()));
            is_our_patch || is_adopted || is_unwanted_edit || is_former_tool
        });
        for tool in tools() {
            remove(&mut edited, "/metadata/labels", tool.marks());
            remove(&mut edited, "/metadata/annotations", tool.marks());
        }
        let mut patch = Self {
            edited,
            absorbed,
            replaced: Vec::new(),
            dropped_webhooks: Vec::new(),
        };
        for field in excluded_by_manifest(key, body, &patch.edited) {
            patch.replace(&in_spec(field), body);
        }
        if webhooks::is_configuration(key) {
            patch.drop_webhooks(key, body);
        }
        patch
    }

    /// Removes the webhooks that have left the manifest. A controller that injects a CA by server-side apply also
    /// owns the webhook's name, so our apply alone would leave an invalid remnant.
    fn drop_webhooks(&mut self, key: &Key, body: &Value) {
        let live = &self.edited;
        let is_injected = |keys: &[String]| {
            keys[2..] == ["f:name"] || controller_fields::is_injected(key.kind_str(), live, keys)
        };
        for (index, webhook) in items(&live["webhooks"]).enumerate() {
            let place = [PathStep::Field("webhooks".into()), PathStep::Index(index)];
            let was_ours = fields::we_hold(live, &place);
            if !was_ours || counterpart(&place, live, body).is_some() {
                continue;
            }
            let others = || Manager::others(live).filter(|other| other.holds(live, &place));
            let only_injects = |other: Manager| {
                FieldSet::read(other.fields()).all_inside(live, &place, is_injected)
            };
            if others().next().is_some() && others().all(only_injects) {
                self.dropped_webhooks.push(webhook.clone());
            }
        }
        remove_webhooks(&mut self.edited, &self.dropped_webhooks);
    }

    pub(in crate::plan) fn replace(&mut self, place: &[PathStep], body: &Value) {
        put(&mut self.edited, place, body, body);
        self.replaced.push(place.to_vec());
    }

    /// The patched object to store. It has no digest, so that the apply is still due if we stop before it.
    pub fn without_digest(&self) -> Value {
        let mut edited = self.edited.clone();
        remove(&mut edited, "/metadata/annotations", &[marks::DIGEST]);
        edited
    }

    /// The body less what the server would refuse without this patch.
    pub fn without_dependents(&self, body: &Value, live: &Value) -> Value {
        let mut independent = body.clone();
        self.replaced
            .iter()
            .for_each(|place| put(&mut independent, place, body, live));
        if !self.dropped_webhooks.is_empty() {
            let all = items(&body["webhooks"]).chain(&self.dropped_webhooks);
            independent["webhooks"] = all.cloned().collect();
        }
        independent
    }

    /// A dry run stores nothing, so an apply cannot be previewed on top of its patch. This adds
    /// the patch to the result of applying [`Self::without_dependents`], for the server to check.
    pub fn simulate(&self, applied: &mut Value, body: &Value) {
        let mut kept = FieldSet::default();
        let others = Manager::all(&self.edited).filter(|manager| !manager.is_ours());
        for manager in others.chain(Manager::ours(applied)) {
            kept.extend(FieldSet::read(manager.fields()));
        }
        self.absorbed.remove_from(applied, &kept);
        self.replaced
            .iter()
            .for_each(|place| put(applied, place, body, body));
        remove_webhooks(applied, &self.dropped_webhooks);
    }
}

/// The fields of `spec` in which the server or a controller has set something that no apply of ours
/// removes, and that the manifest now excludes.
fn excluded_by_manifest(key: &Key, body: &Value, live: &Value) -> Vec<&'static str> {
    let (wanted, actual) = (&body["spec"], &live["spec"]);
    match key.kind_str() {
        // The server defaulted `rollingUpdate`, which forbids any other type.
        _ if key.kind().group() == "apps" => {
            let is_excluded = |strategy: &&str| {
                let kind = &wanted[strategy]["type"];
                (kind == "Recreate" || kind == "OnDelete") && *kind != actual[strategy]["type"]
            };
            ["strategy", "updateStrategy"]
                .into_iter()
                .filter(is_excluded)
                .collect()
        }
        // An injected CA is valid only with a conversion webhook.
        CRD if actual["conversion"]["strategy"] == "Webhook" => {
            let place = path::of_keys(&["spec", "conversion", "strategy"]);
            let is_dropped = match wanted["conversion"]["strategy"].as_str() {
                Some(strategy) => strategy != "Webhook",
                None => fields::only_we_hold(live, &place),
            };
            Vec::from_iter(is_dropped.then_some("conversion"))
        }
        // An injected CA is valid only with a Service whose certificate is checked.
        API_SERVICE if !actual["caBundle"].is_null() && wanted["caBundle"].is_null() => {
            let is_local =
                wanted["service"].is_null() && fields::only_we_hold(live, &in_spec("service"));
            match is_local || wanted["insecureSkipTLSVerify"] == true {
                true => vec!["caBundle", "service", "insecureSkipTLSVerify"],
                false => Vec::new(),
            }
        }
        _ => Vec::new(),
    }
}

fn remove_webhooks(object: &mut Value, dropped: &[Value]) {
    if let Some(list) = object.get_mut("webhooks").and_then(Value::as_array_mut) {
        list.retain(|webhook| !dropped.iter().any(|it| it["name"] == webhook["name"]));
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

/// A server that shows another group's objects, as OpenShift does with RBAC's, keeps that group's
/// entries and stores none of its own. Fields cannot be moved between the two.
fn is_same_group(manager: Manager, api_version: &Value) -> bool {
    let kind = |version: &Value| version.as_str().map(|version| Kind::of(version, ""));
    let theirs = kind(&manager.0["apiVersion"]);
    theirs.is_none() || theirs == kind(api_version)
}

/// Moves the fields of the chosen managers into our entry, and returns them. Each manager is left
/// its `kept` places.
fn take_over_managers(
    object: &mut Value,
    api_version: &Value,
    kept: impl Fn(Manager) -> Vec<Location>,
    chosen: impl Fn(Manager) -> bool,
) -> FieldSet {
    let mut absorbed = FieldSet::default();
    let mut entries = Vec::new();
    for manager in Manager::all(object).filter(|manager| !manager.is_ours()) {
        let mut entry = manager.0.clone();
        if manager.subresource().is_none() && is_same_group(manager, api_version) && chosen(manager)
        {
            let mut fields = FieldSet::read(manager.fields());
            let mut reserved = fields.split_off_reserved();
            reserved.extend(fields.split_off_at(object, &kept(manager)));
            if manager.is_kubectl() && manager.name() != "kubectl-client-side-apply" {
                reserved.extend(fields.split_off_keep_marks());
            }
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
        absorbed.clone().add_to(&mut ours);
        entries.push(ours);
        object["metadata"]["managedFields"] = entries.into();
    }
    absorbed
}
