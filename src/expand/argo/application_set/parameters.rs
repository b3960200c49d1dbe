//! What a generator gives the template for one Application.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::spec::{Operator, Selector};

pub type Parameters = Map<String, Value>;

/// Every value as text, under its keys and indexes joined by dots.
pub fn flatten(parameters: &Parameters) -> BTreeMap<String, String> {
    fn add(key: String, value: &Value, flat: &mut BTreeMap<String, String>) {
        let text = match value {
            Value::Object(map) => {
                return map
                    .iter()
                    .for_each(|(name, it)| add(format!("{key}.{name}"), it, flat));
            }
            Value::Array(items) => {
                return items
                    .iter()
                    .zip(0..)
                    .for_each(|(it, index)| add(format!("{key}.{index}"), it, flat));
            }
            Value::String(text) => text.clone(),
            Value::Number(number) => go_float(number.as_f64().unwrap_or_default()),
            Value::Bool(flag) => flag.to_string(),
            Value::Null => "<nil>".into(),
        };
        flat.insert(key, text);
    }
    let mut flat = BTreeMap::new();
    parameters
        .iter()
        .for_each(|(key, it)| add(key.clone(), it, &mut flat));
    flat
}

/// Argo CD holds every number as a float, which Go prints with an exponent from a million on.
fn go_float(number: f64) -> String {
    let scientific = format!("{number:e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    match exponent.parse::<i32>().unwrap_or_default() {
        -4..6 => number.to_string(),
        exponent => format!("{digits}e{exponent:+03}"),
    }
}

impl Selector {
    pub fn matches(&self, parameters: &Parameters) -> bool {
        let flat = flatten(parameters);
        self.match_labels
            .iter()
            .all(|(key, value)| flat.get(key) == Some(value))
            && self.match_expressions.iter().all(|it| {
                let found = flat.get(&it.key);
                let is_listed = found.is_some_and(|value| it.values.contains(value));
                match it.operator {
                    Operator::In => is_listed,
                    Operator::NotIn => !is_listed,
                    Operator::Exists => found.is_some(),
                    Operator::DoesNotExist => found.is_none(),
                }
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_spelled_as_go_spells_a_float() {
        for (number, expected) in [
            (0.0, "0"),
            (999_999.0, "999999"),
            (1e6, "1e+06"),
            (11_223_344.0, "1.1223344e+07"),
            (-1.5, "-1.5"),
            (0.00001, "1e-05"),
        ] {
            assert_eq!(go_float(number), expected);
        }
    }
}
