//! Finds the fields that another manager has set in place of ours, so that an apply would keep both.

use serde_json::Value;

use super::{body::counterpart, drift::in_live};
use crate::object::{
    fields::{self, Manager},
    path::{self, Location, PathStep},
};

/// The places where something of `body` is missing and another manager has something else: a
/// `valueFrom` for our `value`, or port 81 for our port 80. An apply would keep both, which may be invalid.
///
/// `absorbed` is the live object after the pre-apply patch. Unless the object `was_ours`, only the
/// fields that this patch hands to us are replaced.
pub fn places(body: &Value, live: &Value, absorbed: &Value, was_ours: bool) -> Vec<Location> {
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
        if path::get(body, &gap).is_some_and(|list| list.get(0).is_some()) {
            gap.push(PathStep::Index(0));
        }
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
                let steps = map.keys().cloned().map(PathStep::Field);
                let rivals = Vec::from_iter(steps.filter(is_rival));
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
