//! Decides whether an existing object needs a write, and what that write is.

use serde_json::{Value, json};

use super::{Body, Drift, Outcome, Policy, State, body};
use crate::{
    inventory::{Claim, Owner, Ownership},
    object::{
        Key, Live, Object, Tool,
        fields::{self, FieldSet, MANAGER, Manager},
        marks,
        path::{self, Location, Step},
    },
};

/// One desired object, and what is known about it besides its live state.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub key: &'a Key,
    pub object: &'a Object,
    pub owner: &'a Owner,
    pub policy: &'a Policy,
    /// Checksums whose config is not what is live.
    pub withheld: &'a [String],
}

/// What an object's metadata alone says.
#[derive(Debug, PartialEq, Eq)]
pub enum Glance {
    Current,
    /// Current, provided that an autoscaler is why its replica count is no longer ours.
    Scaled,
    NeedsReading,
}

pub enum Decision {
    Leave(Outcome),
    Write(Update),
}

pub struct Update {
    pub body: Value,
    pub outcome: Outcome,
    /// Only the server can tell whether this changes anything.
    pub doubtful: bool,
    /// What an apply cannot do by itself.
    pub prelude: Option<Prelude>,
}

/// An edit of the live object that has to come before the apply.
pub struct Prelude {
    pub edited: Value,
    /// Fields that pass from other managers to us, so that the apply removes those that the
    /// manifest does not have.
    absorbed: FieldSet,
    /// Where the update strategy is, if it is being switched.
    strategy: Option<&'static str>,
}

/// Facts that take a read of their own.
#[derive(Clone, Copy, Default)]
pub struct Surroundings {
    pub autoscaled: bool,
    pub protected_by_namespace: bool,
}

impl Subject<'_> {
    pub fn creation(self) -> Value {
        let mut body = Body::new(self.key, self.object, self.withheld, &Value::Null);
        body.mark(self.owner, self.key, false);
        body.value
    }

    pub fn glance(self, live: &Live) -> Glance {
        let plainly_ours = self.owner.owns(live) && live.digest == Some(self.object.digest) && !live.terminating;
        if !plainly_ours
            || !self.withheld.is_empty()
            || live.has_string_data
            || self.policy.exclusive && live.hand_edited
        {
            return Glance::NeedsReading;
        }
        let mut body = Body::new(self.key, self.object, &[], &Value::Null);
        body.mark(self.owner, self.key, live.adopted);
        let ignored: Vec<_> = self.object.directives.ignore.iter().flat_map(|path| path.locate(&body.value)).collect();
        let mut gaps = fields::gaps(&body.value, &live.our_fields());
        gaps.retain(|gap| !ignored.iter().any(|place| gap.starts_with(place)));
        match &gaps[..] {
            [] => Glance::Current,
            [only] if *only == body::replicas() => Glance::Scaled,
            _ => Glance::NeedsReading,
        }
    }

    /// Whether applying could move the replica count, so that an autoscaler would matter.
    pub fn could_rescale(self, live: &Value) -> bool {
        let (wanted, actual) = (&self.object.value()["spec"]["replicas"], &live["spec"]["replicas"]);
        let is_ours = Manager::ours(live).is_some_and(|ours| ours.holds(live, &body::replicas()));
        !(wanted.is_null() && actual.is_null() || wanted == actual && is_ours)
    }

    pub fn decide(self, value: &Value, live: &Live, around: Surroundings) -> Decision {
        let ownership = self.owner.ownership(live);
        let protected = self.object.directives.protectable && (live.protected || around.protected_by_namespace);
        let state = match &ownership {
            Ownership::Ours | Ownership::Alias => State::Changed,
            Ownership::Other(claim) if !self.policy.take.iter().any(|name| claim.is_named(name)) => {
                let conflict = State::Conflict.because(format!("it belongs to {claim}"));
                return Decision::Leave(match self.policy.never_adopt {
                    true => conflict,
                    false => conflict.until(format!("--take-ownership {}", claim.name())),
                });
            }
            Ownership::Nobody if self.policy.never_adopt => {
                return Decision::Leave(State::Conflict.because("an object of that name exists and is not ours"));
            }
            _ => State::Adopted,
        };
        if live.terminating {
            return Decision::Leave(
                State::Failed.because("it is terminating; it will be created again once it is gone"),
            );
        }

        let mut body = Body::new(self.key, self.object, self.withheld, value);
        body.leave_alone(self.object, around.autoscaled, value);
        body.mark(self.owner, self.key, live.adopted || ownership == Ownership::Nobody);
        let prelude = self.prelude(value, &body.value, &ownership);

        let (mut outcome, mut doubtful) = (Outcome::from(state), false);
        if let Ownership::Other(claim) = &ownership {
            outcome = state.because(format!("taken from {claim}"));
        } else if ownership == Ownership::Ours && live.digest == Some(body.digest) {
            let (changed, unsure) = changes(&body, value, live);
            let added = self.policy.exclusive && live.hand_edited;
            if changed.is_empty() && unsure.is_empty() && !added {
                return Decision::Leave(self.noting_withheld(State::Unchanged.into()));
            }
            doubtful = changed.is_empty() && !added;
            outcome = outcome.undoing(drift(value, &body.value, if doubtful { &unsure } else { &changed }));
        }
        if protected {
            return Decision::Leave(protection(live.protected));
        }
        Decision::Write(Update { body: body.value, outcome: self.noting_withheld(outcome), doubtful, prelude })
    }

    pub fn noting_withheld(self, outcome: Outcome) -> Outcome {
        match self.withheld {
            [] => outcome,
            names => {
                let reason = format!("{} not updated, because that config is not what is live", names.join(", "));
                Outcome { reason: Some(reason.into()), ..outcome }
            }
        }
    }

    fn prelude(self, live: &Value, body: &Value, ownership: &Ownership) -> Option<Prelude> {
        let mut edited = live.clone();
        let taken_from_tool = matches!(ownership, Ownership::Other(Claim::Tool(_)));
        let tools = || Tool::ALL.into_iter().filter(move |_| taken_from_tool);
        let is_new_to_us = !matches!(ownership, Ownership::Ours | Ownership::Alias);
        let absorbed = absorb(&mut edited, &body["apiVersion"], |manager| {
            // Our own patches below leave an entry apart from our applies.
            manager.name() == MANAGER
                || is_new_to_us && manager.name() == "kubectl-client-side-apply"
                || self.policy.exclusive && manager.is_kubectl()
                || tools().any(|tool| tool.managers().contains(&manager.name()))
        });
        for map in ["labels", "annotations"] {
            if let Some(map) = edited["metadata"].get_mut(map).and_then(Value::as_object_mut) {
                map.retain(|name, _| !tools().any(|tool| tool.marks().contains(&name.as_str())));
            }
        }
        // The server defaulted `rollingUpdate`, so no apply removes it, and it forbids any other type.
        let mut strategy = None;
        for pointer in ["/spec/strategy", "/spec/updateStrategy"] {
            if let (Some(wanted), Some(actual)) = (body.pointer(pointer), edited.pointer_mut(pointer))
                && self.key.kind().group() == "apps"
                && (wanted["type"] == "Recreate" || wanted["type"] == "OnDelete")
                && wanted["type"] != actual["type"]
            {
                *actual = json!({"type": wanted["type"]});
                strategy = Some(pointer);
            }
        }
        (edited != *live).then_some(Prelude { edited, absorbed, strategy })
    }
}

/// A dry run stores nothing, so an apply cannot be previewed on top of its prelude. These work
/// out the combined result, for the server to check as a single edit.
impl Prelude {
    /// The body less what the server would refuse without this prelude.
    pub fn without_dependents(&self, body: &Value) -> Value {
        let mut body = body.clone();
        if let Some(strategy) = self.strategy.and_then(|pointer| body.pointer_mut(pointer)) {
            *strategy = json!({});
        }
        body
    }

    pub fn simulate(&self, applied: &mut Value) {
        let mut kept = FieldSet::default();
        for manager in Manager::all(&self.edited).filter(|manager| !manager.is_ours()) {
            kept.extend(FieldSet::read(manager.fields()));
        }
        kept.extend(Manager::ours(applied).map(|ours| FieldSet::read(ours.fields())).unwrap_or_default());
        self.absorbed.remove_from(applied, &kept);
        if let Some(pointer) = self.strategy
            && let (Some(new), Some(old)) = (self.edited.pointer(pointer), applied.pointer_mut(pointer))
        {
            *old = new.clone();
        }
    }
}

pub fn protection(on_object: bool) -> Outcome {
    let holder = if on_object { "it" } else { "its Namespace" };
    State::Protected
        .because(format!("{holder} is marked as protected"))
        .until(format!("remove {}", marks::PROTECT.name()))
}

/// Whether protection on its Namespace also covers this object.
pub fn shares_namespace_protection(key: &Key) -> bool {
    key.namespace() == Some("openshift")
        && matches!(key.kind_str(), "ImageStream.image.openshift.io" | "Template.template.openshift.io")
}

/// The places where the live object has left `body`, and those where it may have.
fn changes(body: &Body, value: &Value, live: &Live) -> (Vec<Location>, Vec<Location>) {
    let is_empty =
        |value: Option<&Value>| value.is_none_or(|value| [json!(null), json!([]), json!({})].contains(value));
    let mut gaps = fields::gaps(&body.value, &live.our_fields());
    gaps.retain(|gap| !body.left_alone.iter().any(|place| gap.starts_with(place)));
    // An empty list is in nobody's entry, and an atomic one leaves ours when an ignored part changes.
    let (mut unsure, mut changed): (Vec<_>, Vec<_>) = gaps.into_iter().partition(|gap| {
        live.fields.is_none()
            || is_empty(path::get(&body.value, gap))
            || body.left_alone.iter().any(|place| place.starts_with(gap))
    });
    unsure.retain(|gap| {
        let (wanted, actual) = (path::get(&body.value, gap), path::get(value, gap));
        wanted != actual && !(wanted == Some(&json!([])) && is_empty(actual))
    });
    if live.has_string_data {
        let differing =
            body.value["data"].as_object().into_iter().flatten().filter(|(name, data)| value["data"][name] != **data);
        changed.extend(differing.map(|(name, _)| vec![Step::Field("data".into()), Step::Field(name.clone())]));
    }
    (changed, unsure)
}

fn drift(live: &Value, body: &Value, changed: &[Location]) -> Drift {
    let is_suspect = |manager: &Manager| match changed {
        [] => manager.is_kubectl(),
        _ => !manager.is_ours() && changed.iter().any(|place| manager.holds(body, place)),
    };
    let mut managers: Vec<_> = Manager::all(live).filter(is_suspect).map(|manager| manager.name().to_owned()).collect();
    managers.dedup();
    let fields = match changed {
        [] => vec!["fields that the manifest does not have".into()],
        _ => changed.iter().map(|place| path::describe(place)).collect(),
    };
    Drift { fields, managers }
}

/// Moves the fields of the chosen managers into our entry, and returns them.
fn absorb(object: &mut Value, api_version: &Value, chosen: impl Fn(Manager) -> bool) -> FieldSet {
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
        let first =
            || json!({"manager": MANAGER, "operation": "Apply", "apiVersion": api_version, "fieldsType": "FieldsV1"});
        let mut ours = Manager::ours(object).map_or_else(first, |ours| ours.0.clone());
        let mut fields = FieldSet::read(&ours["fieldsV1"]);
        fields.extend(absorbed.clone());
        ours["fieldsV1"] = fields.to_value();
        entries.push(ours);
        object["metadata"]["managedFields"] = entries.into();
    }
    absorbed
}

/// Whether the object may be deleted and created again when an immutable field changes.
pub fn may_recreate(key: &Key, object: &Object) -> bool {
    !holds_data(key) && (object.directives.recreate || key.kind_str() == "StorageClass.storage.k8s.io")
}

pub fn holds_data(key: &Key) -> bool {
    matches!(
        key.kind_str(),
        "Namespace" | "CustomResourceDefinition.apiextensions.k8s.io" | "PersistentVolumeClaim" | "PersistentVolume"
    )
}

pub fn is_scaled_by(key: &Key, autoscaler: &Value) -> bool {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    target["name"] == key.name() && target["kind"] == key.kind().name()
}

/// For when HPAs may not be listed: whether a controller has written to the scale subresource.
pub fn looks_autoscaled(live: &Value) -> bool {
    Manager::all(live).any(|manager| manager.subresource() == Some("scale") && !manager.is_kubectl())
}
