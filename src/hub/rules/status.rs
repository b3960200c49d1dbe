//! Carries a status from one cluster to another, where generations count differently.

use serde_json::Value;

use super::strip::list;
use crate::{health::generation, object::pod::items};

/// The status of `from`, translated for writing into `to`.
///
/// `same_spec` says that the two now have one spec. An `observedGeneration` becomes `to`'s own only
/// when `from`'s controller has seen that very spec; until then it stays behind.
pub fn translate(from: &Value, to: &Value, same_spec: bool) -> Value {
    let theirs = generation(&from["metadata"]["generation"]);
    let ours = generation(&to["metadata"]["generation"]);
    let translate_part = |part: &mut Value, previous: &Value| {
        let Some(observed) = part.get_mut("observedGeneration") else {
            return;
        };
        let current = ours.unwrap_or_default();
        let number = match same_spec && generation(observed) >= theirs {
            true => current,
            false => generation(&previous["observedGeneration"])
                .unwrap_or(0)
                .min(current),
        };
        *observed = if observed.is_string() {
            number.to_string().into()
        } else {
            number.into()
        };
    };
    let mut status = from["status"].clone();
    translate_part(&mut status, &to["status"]);
    for condition in list(&mut status, "/conditions") {
        let previous = items(&to["status"]["conditions"])
            .find(|previous| previous["type"] == condition["type"]);
        translate_part(condition, previous.unwrap_or(&Value::Null));
    }
    status
}

/// Built-in kinds omit an `observedGeneration` of zero, so zero and absent count as equal.
pub fn is_same(a: &Value, b: &Value) -> bool {
    let is_blank = |name: &String, value: &Value| {
        let is_zero_generation = name == "observedGeneration" && *value == 0;
        value.is_null() || is_zero_generation
    };
    match (a, b) {
        (Value::Object(x), Value::Object(y)) => x.keys().chain(y.keys()).all(|name| {
            let are_both_blank = is_blank(name, &a[name]) && is_blank(name, &b[name]);
            are_both_blank || is_same(&a[name], &b[name])
        }),
        (Value::Array(x), Value::Array(y)) => {
            x.len() == y.len() && x.iter().zip(y).all(|(x, y)| is_same(x, y))
        }
        _ => a == b,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_hub_advances_only_when_the_member_has_seen_that_very_spec() {
        let hub = json!({"metadata": {"generation": 3}, "status": {"observedGeneration": 2}});
        for (same_spec, observed, expected) in [
            (true, json!(40), json!(3)),
            (true, json!(39), json!(2)),
            (false, json!(40), json!(2)),
            (true, json!("40"), json!("3")),
        ] {
            let member =
                json!({"metadata": {"generation": 40}, "status": {"observedGeneration": observed}});
            assert_eq!(
                translate(&member, &hub, same_spec),
                json!({"observedGeneration": expected})
            );
        }
    }
}
