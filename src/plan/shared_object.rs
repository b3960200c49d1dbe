//! Lets several sets declare one Namespace or CRD.
//!
//! One set owns the object, as any other. Each of the others applies an annotation, and its labels and
//! annotations for a Namespace, under a field manager of its own. It never overwrites a field of another
//! set, so no two sets fight. An owner that leaves hands the object to one of them.

use serde_json::{Value, json};

use super::{
    Outcome, Reason, State,
    apply::{body::Body, drift},
    update::ApplyInput,
};
use crate::{
    inventory::{Claim, Owner, Ownership},
    object::{
        Digest, Key, Live, Tool,
        fields::{FieldSet, MANAGER, Manager},
        json::{entries, remove},
        marks,
        path::{self, Location, PathStep},
        share,
    },
};

const MAPS: [&str; 2] = ["labels", "annotations"];

#[derive(Debug)]
pub enum Sharing {
    Leave(Outcome),
    /// Apply this body under the set's own field manager.
    Write(Value, Outcome),
}

/// `None` unless the object is another set's and may be shared.
pub fn decide(input: ApplyInput, value: &Value, live: &Live) -> Option<Sharing> {
    let ApplyInput {
        key,
        object,
        owner,
        policy,
        ..
    } = input;
    if !share::is_shareable(key.kind_str()) || !policy.kind.adopts() {
        return None;
    }
    let Ownership::Other(claim @ Claim::Set(_)) = owner.ownership(live) else {
        return None;
    };
    if policy.takes(&claim) {
        return None;
    }
    let leave = |state: State, reason| Some(Sharing::Leave(state.because(reason)));
    if live.terminating {
        return leave(State::Failed, Reason::Terminating);
    }
    let share = owner.share_of(live);
    let has_this_version = share.is_some_and(|share| *share.digest == object.digest.to_string());
    // An object that was just handed over has no digest until its new owner has applied it.
    let is_same_manifest = live
        .digest
        .map_or(has_this_version, |digest| digest == object.digest);
    // A set whose manifest conflicts still wants the object. So it writes its share annotation, and nothing else.
    let conflict = |field| {
        let claim = claim.clone();
        let outcome = State::Conflict.because(Reason::ManifestsDiffer { claim, field });
        let mut body = empty_body(value);
        add_share(&mut body, input, Digest::of(&Value::Null));
        Some(match share.is_some() || live.protected {
            true => Sharing::Leave(outcome),
            false => Sharing::Write(body, outcome),
        })
    };
    if key.kind_str() != "Namespace" && !is_same_manifest {
        return conflict(None);
    }

    let body = body(input, value);
    let places = places(&body);
    let differing = places
        .iter()
        .filter(|place| path::get(&body, place) != path::get(value, place));
    let differing = Vec::from_iter(differing.cloned());
    if let Some(place) = differing
        .iter()
        .find(|place| is_set_by_other_set(owner, value, live, place))
    {
        return conflict(Some(path::describe(place)));
    }
    let our_name = share::manager(&owner.id);
    let holds_all = Manager::others(value).any(|manager| {
        manager.name() == our_name && places.iter().all(|place| manager.holds(&body, place))
    });
    if differing.is_empty() && holds_all {
        return Some(Sharing::Leave(State::Unchanged.into()));
    }
    if live.protected && object.directives.protectable {
        return leave(State::Protected, Reason::Protected);
    }
    let outcome = match share {
        None => State::Adopted.because(Reason::SharedWith(claim)),
        Some(_) if has_this_version && !differing.is_empty() => {
            Outcome::from(State::Changed).undoing(drift::describe(value, &body, &differing))
        }
        Some(_) => State::Changed.into(),
    };
    Some(Sharing::Write(body, outcome))
}

/// The body that takes all of a sharer's fields off the object. Without the UID, it would create
/// an object that has just been deleted.
pub fn empty_body(value: &Value) -> Value {
    let metadata = &value["metadata"];
    json!({
        "apiVersion": value["apiVersion"],
        "kind": value["kind"],
        "metadata": {
            "name": metadata["name"],
            "uid": metadata["uid"],
            "resourceVersion": metadata["resourceVersion"],
        },
    })
}

/// The object without this set's share.
pub fn without_share(value: &Value, sharer: &Owner) -> Value {
    let mut value = value.clone();
    let share = share::annotation(&sharer.id);
    remove(&mut value, "/metadata/annotations", &[&share]);
    value
}

/// The object as `heir`'s own. It has no digest, so that the heir applies its manifest, and no
/// `allow-delete`, which was given for the owner's delete.
pub fn handed_over(value: &Value, key: &Key, owner: &Owner, heir: &Owner) -> Value {
    let mut value = without_share(value, heir);
    heir.mark_as_owner(&mut value, key);
    value["metadata"]["annotations"][marks::MOVED] = "true".into();
    let allow_delete = marks::ALLOW_DELETE.name();
    remove(&mut value, "/metadata/labels", &[allow_delete]);
    remove(
        &mut value,
        "/metadata/annotations",
        &[marks::DIGEST, allow_delete],
    );
    preserve_keep_marks(&mut value, owner);
    value
}

/// Gives the leaving owner's marks against deletion a manager that the heir's apply does not replace.
fn preserve_keep_marks(value: &mut Value, owner: &Owner) {
    let Some(applied) = Manager::ours(value) else {
        return;
    };
    let keep_marks = FieldSet::read(applied.fields()).split_off_keep_marks();
    let mut entry = applied.0.clone();
    entry["manager"] = share::manager(&owner.id).into();
    entry["fieldsV1"] = keep_marks.to_value();
    if let Value::Array(entries) = &mut value["metadata"]["managedFields"] {
        entries.extend((!keep_marks.is_empty()).then_some(entry));
    }
}

/// A CRD's versions are one atomic field with defaults, which two managers would keep taking from
/// each other. So only its owner writes its content.
fn body(input: ApplyInput, value: &Value) -> Value {
    let ApplyInput { key, object, .. } = input;
    let mut body = empty_body(value);
    if key.kind_str() == "Namespace" {
        let mut manifest = Body::of(key, object);
        manifest.leave_alone(object, false, value);
        // Under any manager but the owner's, another tool's mark would read as that tool's claim.
        let is_claim = |name: &str| Tool::ALL.iter().any(|tool| tool.marks().contains(&name));
        // A sharer's manifest must not lift a guard of the owner.
        let lifts_guard =
            |name: &str| [marks::ALLOW_DELETE.name(), marks::PROTECTABLE.name()].contains(&name);
        for map in MAPS {
            let all = entries(&manifest.value["metadata"][map]);
            for (name, text) in all.filter(|(name, _)| !is_claim(name) && !lifts_guard(name)) {
                body["metadata"][map][name] = text.clone();
            }
        }
    }
    add_share(&mut body, input, object.digest);
    body
}

fn add_share(body: &mut Value, ApplyInput { key, owner, .. }: ApplyInput, applied: Digest) {
    body["metadata"]["annotations"][share::annotation(&owner.id)] =
        share::value(&owner.to_string(), key, applied).into();
}

fn places(body: &Value) -> Vec<Location> {
    let mut places = Vec::new();
    for map in MAPS {
        for (name, _) in entries(&body["metadata"][map]) {
            places.push(path::of_keys(&["metadata", map, name]));
        }
    }
    places
}

fn is_set_by_other_set(owner: &Owner, value: &Value, live: &Live, place: &[PathStep]) -> bool {
    let sharers = owner.other_sharers(live);
    let is_a_set = |name: &str| {
        name == MANAGER
            || sharers
                .iter()
                .any(|sharer| share::manager(&sharer.id) == name)
    };
    Manager::all(value).any(|manager| is_a_set(manager.name()) && manager.holds(value, place))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        object::Object,
        plan::{Policy, testing},
    };

    #[test]
    fn a_set_shares_unless_another_set_has_given_a_field_another_value() {
        let other = Owner::new("db", "ops");
        let labelled = |key: &str, team: &str| {
            let mut manifest = testing::manifest(key);
            manifest["metadata"]["labels"]["team"] = team.into();
            manifest
        };
        let crd = "CustomResourceDefinition.apiextensions.k8s.io/a";
        for (key, team, set_by, expected) in [
            ("Namespace/a", "x", "sync", Some(State::Adopted)),
            ("Namespace/a", "y", "sync", Some(State::Conflict)),
            ("Namespace/a", "y", "kubectl-label", Some(State::Adopted)),
            (crd, "x", "sync", Some(State::Adopted)),
            (crd, "y", "kubectl-label", Some(State::Conflict)),
            ("Secret/ops/a", "x", "sync", None),
        ] {
            let object = Object::new(&labelled(key, team), None).unwrap();
            let mut value = labelled(key, "x");
            let digest = Digest::of(&value);
            other.mark(&mut value, &object.key, digest, false);
            let fields = json!({"f:metadata": {"f:labels": {"f:team": {}}}});
            value["metadata"]["managedFields"] = json!([{"manager": set_by, "fieldsV1": fields}]);
            let input = ApplyInput {
                key: &object.key,
                object: &object,
                owner: &testing::owner(),
                policy: &Policy::default(),
                configs: &Default::default(),
            };
            let decision = decide(input, &value, &Live::new(&object.key.kind(), &value));
            let state = decision
                .map(|(Sharing::Leave(outcome) | Sharing::Write(_, outcome))| outcome.state);
            assert_eq!(state, expected, "{key} {team} {set_by}");
        }
    }

    #[test]
    fn a_share_that_was_copied_from_another_object_does_not_count() {
        let owner = testing::owner();
        for (named, expected) in [("Namespace/a", true), ("Namespace/original", false)] {
            let text = share::value("ops/web", &Key::parse(named).unwrap(), Digest::of_bytes(""));
            let value = testing::annotated("Namespace/a", &share::annotation(&owner.id), &text);
            assert_eq!(
                owner.includes(&Live::new(&"Namespace".into(), &value)),
                expected
            );
        }
    }
}
