//! Finds where a live object has left what we applied, and who made it.

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::body::{Body, counterpart};
use crate::object::{
    Live,
    fields::{self, Manager},
    is_built_in,
    path::{self, Location, PathStep},
};

/// Someone's change to what we had applied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Drift {
    /// Empty if the whole object was deleted.
    pub fields: Vec<String>,
    /// Empty after a deletion, which leaves no trace of who made it.
    pub managers: Vec<String>,
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 5;
        if self.fields.is_empty() {
            return f.write_str("it was deleted");
        }
        f.write_str(&self.fields[..self.fields.len().min(SHOWN)].join(", "))?;
        if self.fields.len() > SHOWN {
            write!(f, " and {} more", self.fields.len() - SHOWN)?;
        }
        match &self.managers[..] {
            [] => f.write_str(" removed or reordered"),
            managers => write!(f, " changed by {}", managers.join(", ")),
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
        // An empty list is in nobody's entry, an atomic one leaves ours when an ignored part changes,
        // and one that is still ours may have been reordered by a webhook.
        let (mut possible, mut certain): (Vec<_>, Vec<_>) = gaps.into_iter().partition(|gap| {
            is_empty(path::get(&body.value, gap))
                || body.left_alone.iter().any(|place| place.starts_with(gap))
                || Manager::ours(value).is_none_or(|ours| ours.holds(&body.value, gap))
        });
        let drops_empty_lists = is_built_in(live.key.kind().group());
        possible.retain(|gap| {
            let (wanted, actual) = (
                path::get(&body.value, gap),
                in_live(gap, &body.value, value),
            );
            wanted != actual
                && !(drops_empty_lists && wanted == Some(&json!([])) && is_empty(actual))
        });
        if live.has_string_data {
            let data = body.value["data"].as_object().into_iter().flatten();
            let differing = data.filter(|(name, data)| value["data"][name] != **data);
            certain.extend(differing.map(|(name, _)| {
                vec![
                    PathStep::Field("data".into()),
                    PathStep::Field(name.clone()),
                ]
            }));
        }
        Self { certain, possible }
    }
}

/// Names the drifted fields and who changed them. With no `places`, fields were only added.
pub fn describe(live: &Value, body: &Value, places: &[Location]) -> Drift {
    let is_suspect = |manager: &Manager| match places {
        [] => manager.is_kubectl(),
        _ => !manager.is_ours() && places.iter().any(|place| manager.holds(body, place)),
    };
    let mut managers: Vec<_> = Manager::all(live)
        .filter(is_suspect)
        .map(|manager| manager.name().to_owned())
        .collect();
    managers.dedup();
    let fields = match places {
        [] => vec!["fields that the manifest does not have".into()],
        _ => places.iter().map(|place| path::describe(place)).collect(),
    };
    Drift { fields, managers }
}

/// The places where something of `body` is missing and another manager has something else: a
/// `valueFrom` for our `value`, or port 81 for our port 80. An apply would keep both, which may be invalid.
///
/// `absorbed` is the live object after the pre-apply patch. Unless the object `was_ours`, only the
/// fields that this patch hands to us are replaced.
pub fn displaced(body: &Value, live: &Value, absorbed: &Value, was_ours: bool) -> Vec<Location> {
    let (Some(ours), Some(our_fields)) = (Manager::ours(absorbed), fields::ours(absorbed)) else {
        return Vec::new();
    };
    let gives_way = |place: &[PathStep]| was_ours || ours.holds(live, place);
    let others = || {
        Manager::all(live).filter(|manager| !manager.is_ours() && manager.subresource().is_none())
    };
    let is_theirs = |place: &[PathStep]| others().any(|manager| manager.holds(live, place));
    let is_missing = |place: &&[PathStep]| match place.last() {
        Some(PathStep::Index(_)) => !ours.holds(body, place),
        _ => in_live(place, body, live).is_none(),
    };
    let mut places = Vec::new();
    for mut gap in fields::gaps(body, &our_fields) {
        // A list of which we hold nothing is one gap, and what is missing is its items.
        gap.extend(
            path::get(body, &gap)
                .and_then(|list| list.get(0))
                .map(|_| PathStep::Index(0)),
        );
        let Some(missing) = (1..=gap.len()).map(|depth| &gap[..depth]).find(is_missing) else {
            continue;
        };
        let parent = &missing[..missing.len() - 1];
        let Some(there) = counterpart(parent, body, live).filter(|_| is_content(parent)) else {
            continue;
        };
        let below = |place: &[PathStep], step: PathStep| [place, &[step]].concat();
        match path::get(live, &there) {
            Some(Value::Array(items)) => {
                let items: Vec<_> = (0..items.len())
                    .map(|index| below(&there, PathStep::Index(index)))
                    .collect();
                let is_displaced = items.iter().any(|item| is_theirs(item))
                    && items.iter().all(|item| gives_way(item));
                places.extend(is_displaced.then(|| parent.to_vec()));
            }
            Some(Value::Object(map)) => {
                let is_rival = |step: &PathStep| {
                    let theirs = below(&there, step.clone());
                    is_theirs(&theirs)
                        && gives_way(&theirs)
                        && path::get(body, &below(parent, step.clone())).is_none()
                };
                let rivals: Vec<_> = map
                    .keys()
                    .cloned()
                    .map(PathStep::Field)
                    .filter(is_rival)
                    .collect();
                places.extend((!rivals.is_empty()).then(|| missing.to_vec()));
                places.extend(rivals.into_iter().map(|step| below(parent, step)));
            }
            _ => {}
        }
    }
    places
}

/// Labels, annotations and the keys of `data` do not exclude each other.
fn is_content(place: &[PathStep]) -> bool {
    let is_free_form = |step: &PathStep| matches!(step, PathStep::Field(name) if name == "metadata" || name == "data");
    !place.is_empty() && !place.iter().any(is_free_form)
}

fn in_live<'a>(place: &[PathStep], body: &Value, live: &'a Value) -> Option<&'a Value> {
    path::get(live, &counterpart(place, body, live)?)
}
