//! Finds where a live object differs from what we applied, and who changed it.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;
use serde_json::{Value, json};

use super::body::{self, Body, counterpart};
use crate::object::{
    Live,
    fields::{self, Manager},
    is_built_in,
    json::entries,
    path::{self, Location, PathStep},
};
use crate::plan::short_list::some_fields;

/// Someone's change to what we had applied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Drift {
    /// Empty if the whole object was deleted.
    pub fields: Vec<String>,
    /// The server records no manager for a deletion, a removal or a new order.
    pub managers: Vec<String>,
    /// The fields again, by what happened to them.
    #[serde(skip)]
    edits: Vec<(DriftEdit, Vec<String>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum DriftEdit {
    Added(Vec<String>),
    Changed(Vec<String>),
    Removed,
    Reordered,
    /// A Scale omits a count of 0, so the server records no manager for scaling to zero.
    ScaledToZero,
}

impl Drift {
    fn add(&mut self, field: String, edit: DriftEdit) {
        if self.fields.contains(&field) {
            return;
        }
        if let DriftEdit::Added(managers) | DriftEdit::Changed(managers) = &edit {
            self.managers.extend(managers.iter().cloned());
            self.managers.sort();
            self.managers.dedup();
        }
        self.fields.push(field.clone());
        match self.edits.iter_mut().find(|(known, _)| *known == edit) {
            Some((_, fields)) => fields.push(field),
            None => self.edits.push((edit, vec![field])),
        }
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.edits.is_empty() {
            return f.write_str("it was deleted");
        }
        let edits = self.edits.iter();
        let edits = edits.map(|(edit, fields)| format!("{} {edit}", some_fields(fields)));
        f.write_str(&Vec::from_iter(edits).join("; "))
    }
}

impl fmt::Display for DriftEdit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Added(managers) => write!(f, "added by {}", managers.join(", ")),
            Self::Changed(managers) if managers.is_empty() => {
                f.write_str("changed by a writer that the server did not record")
            }
            Self::Changed(managers) => write!(f, "changed by {}", managers.join(", ")),
            Self::Removed => f.write_str("removed"),
            Self::Reordered => f.write_str("reordered"),
            Self::ScaledToZero => f.write_str(
                "changed to 0 by kubectl scale or another client of the scale subresource",
            ),
        }
    }
}

/// The places where the live object no longer has what we applied.
pub struct DriftedFields {
    pub certain: Vec<Location>,
    /// Only a dry run can tell whether applying would change these.
    pub possible: Vec<Location>,
}

impl DriftedFields {
    pub fn of(body: &Body, value: &Value, live: &Live) -> Self {
        let is_empty = |value: Option<&Value>| {
            value.is_none_or(|value| [json!(null), json!([]), json!({})].contains(value))
        };
        let mut gaps = fields::gaps(&body.value, &live.our_fields());
        gaps.retain(|gap| !body.left_alone.iter().any(|place| gap.starts_with(place)));
        // A gap in our `managedFields` entry is not always drift: an empty list is in nobody's entry, an atomic
        // list leaves ours when an ignored part changes, and a list that is still ours may have been reordered by a
        // webhook.
        let (mut possible, mut certain): (Vec<_>, Vec<_>) = gaps.into_iter().partition(|gap| {
            is_empty(path::get(&body.value, gap))
                || body.left_alone.iter().any(|place| place.starts_with(gap))
                || Manager::ours(value).is_none_or(|ours| ours.holds(&body.value, gap))
        });
        let drops_empty_lists = is_built_in(live.key.kind().group());
        possible.retain(|gap| {
            let wanted = path::get(&body.value, gap);
            let actual = in_live(gap, &body.value, value);
            wanted != actual
                && !(drops_empty_lists && wanted == Some(&json!([])) && is_empty(actual))
        });
        if live.has_string_data {
            let data = entries(&body.value["data"]);
            let differing = data.filter(|(name, data)| value["data"][name] != **data);
            certain.extend(differing.map(|(name, _)| path::of_keys(&["data", name])));
        }
        Self { certain, possible }
    }
}

/// Names the drifted fields and who changed them. With no `places`, fields were only added.
pub fn describe(live: &Value, body: &Value, places: &[Location]) -> Drift {
    let mut drift = Drift::default();
    if places.is_empty() {
        let managers = names(Manager::others(live).filter(|manager| manager.is_kubectl()));
        let fields = "fields that the manifest does not have";
        drift.add(fields.into(), DriftEdit::Added(managers));
    }
    let others = || Manager::all(live).filter(|manager| manager.name() != fields::MANAGER);
    for place in places {
        // Every part of an atomic value leaves our entry when one of them changes.
        let atomic = others().find_map(|other| other.atomic_around(body, place));
        let mut upwards = (1..=place.len()).map(|depth| &place[..depth]);
        let missing = upwards.find(|place| in_live(place, body, live).is_none());
        let (place, edit) = match (atomic, missing) {
            (Some(atomic), _) if in_live(atomic, body, live).is_some() => {
                (atomic, classify(atomic, body, live))
            }
            (_, Some(missing)) if others().all(|other| !other.holds(body, place)) => {
                (missing, DriftEdit::Removed)
            }
            _ => (&place[..], classify(place, body, live)),
        };
        drift.add(path::describe(place), edit);
    }
    drift
}

/// What happened at a place that the live object has, or that a manager has set to an empty value.
fn classify(place: &[PathStep], body: &Value, live: &Value) -> DriftEdit {
    let there = counterpart(place, body, live).unwrap_or_else(|| place.to_vec());
    let (wanted, actual) = (path::get(body, place), path::get(live, &there));
    let through_string_data = match place {
        [PathStep::Field(map), key] if map == "data" => {
            Some([PathStep::Field("stringData".into()), key.clone()])
        }
        _ => None,
    };
    let has_set = |manager: &Manager| {
        let through = through_string_data.as_ref();
        let holds =
            manager.holds(live, &there) || through.is_some_and(|at| manager.holds(live, at));
        holds && manager.name() != fields::MANAGER
    };
    let managers = names(Manager::all(live).filter(has_set));
    let is_ours = fields::we_hold(live, &there);
    let has_several_items = wanted.is_some_and(|list| list.get(1).is_some());
    let is_count = place == body::replicas() && actual.is_some_and(|count| count == 0);
    if is_ours && has_several_items {
        DriftEdit::Reordered
    } else if is_count && managers.is_empty() {
        DriftEdit::ScaledToZero
    } else {
        DriftEdit::Changed(managers)
    }
}

fn names<'a>(managers: impl Iterator<Item = Manager<'a>>) -> Vec<String> {
    let names: BTreeSet<_> = managers.map(Manager::name).collect();
    names.into_iter().map(Into::into).collect()
}

pub(super) fn in_live<'a>(place: &[PathStep], body: &Value, live: &'a Value) -> Option<&'a Value> {
    path::get(live, &counterpart(place, body, live)?)
}
