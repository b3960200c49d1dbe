//! Gives a chart integers without putting a value into Helm's arguments.
//!
//! Helm reads every number in a file of values as a float, and a template prints the float 1234567 as `1.234567e+06`.
//! Only `--set` gives an integer, but other users of the machine can read arguments, and a value may be a secret.
//! So all values go through standard input, and a template that Helm renders first converts these in place.

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::{Value, json};

use super::files::DEPTH;

/// A float holds every integer up to this.
const EXACT_AS_FLOAT: u64 = 1 << 53;

/// The places in a release's values that hold an integer. Each step is a key or an index.
pub struct Integers(Vec<Vec<Value>>);

impl Integers {
    /// `typed` holds the values that were given as with `--set`. Those that others have replaced do not count.
    pub fn among(values: &Value, typed: &Value) -> Self {
        let inner = match typed {
            Value::Object(map) => Vec::from_iter(map.iter().map(|(key, it)| (json!(key), it))),
            Value::Array(list) => Vec::from_iter((0..).map(|it: u64| json!(it)).zip(list)),
            _ => {
                return Self(Vec::from_iter(
                    (typed.is_i64() && typed == values).then(Vec::new),
                ));
            }
        };
        let paths = inner.into_iter().flat_map(|(step, typed)| {
            let below = Self::among(child(values, &step), typed).0.into_iter();
            below.map(move |rest| [vec![step.clone()], rest].concat())
        });
        Self(paths.collect())
    }

    /// The values for Helm's input. An integer that a float would round goes as text.
    pub fn input(&self, values: &Value) -> Value {
        let mut input = values.clone();
        for path in &self.0 {
            let value = path
                .iter()
                .fold(&mut input, |value, step| match step.as_u64() {
                    Some(index) => &mut value[index as usize],
                    None => &mut value[step.as_str().unwrap_or_default()],
                });
            if let Some(number) = value
                .as_i64()
                .filter(|it| it.unsigned_abs() > EXACT_AS_FLOAT)
            {
                *value = number.to_string().into();
            }
        }
        input
    }

    /// The template's path in the chart, and its text. Helm renders the deepest path first.
    pub fn template(&self) -> Option<(PathBuf, String)> {
        let convert = |path: &Vec<Value>| assign(path, format!("(int64 {})", lookup(path)));
        let (global, own): (Vec<_>, Vec<_>) = self.0.iter().partition(|it| it[0] == "global");
        let [global, own] = [global, own].map(|it| it.into_iter().map(convert).join(""));
        // Each subchart has a copy of `global`, and shares its other values with its parent.
        let text = [
            r#"{{ define "syncpod.dev/global" }}"#,
            &global,
            r#"{{ range .Subcharts }}{{ template "syncpod.dev/global" . }}{{ end }}{{ end }}"#,
            r#"{{ template "syncpod.dev/global" . }}"#,
            &own,
        ];
        let path = format!("templates/{}integers.yaml", "z/".repeat(DEPTH));
        (!self.0.is_empty()).then(|| (path.into(), text.concat()))
    }
}

fn child<'a>(value: &'a Value, step: &Value) -> &'a Value {
    match step.as_u64() {
        Some(index) => &value[index as usize],
        None => &value[step.as_str().unwrap_or_default()],
    }
}

fn lookup(path: &[Value]) -> String {
    format!("(index .Values {})", path.iter().join(" "))
}

/// A template cannot change a list, so it puts a new list in its place.
fn assign(path: &[Value], value: String) -> String {
    let Some((last, path)) = path.split_last() else {
        return String::new();
    };
    let parent = lookup(path);
    match last.as_u64() {
        Some(index) => {
            let (before, after) = (
                format!("(slice {parent} 0 {index})"),
                format!("(slice {parent} {})", index + 1),
            );
            assign(path, format!("(concat {before} (list {value}) {after})"))
        }
        None => format!("{{{{ $_ := set {parent} {last} {value} }}}}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_typed_integers_that_are_still_in_place_count() {
        let values = json!({"a": {"b": 1, "c": 2}, "list": [3, 4], "later": 6, "text": "7"});
        let typed = json!({"a": {"b": 1}, "list": [null, 4], "later": 5, "text": "7", "gone": 8});
        let paths = Integers::among(&values, &typed).0;
        assert_eq!(json!(paths), json!([["a", "b"], ["list", 1]]));
    }

    #[test]
    fn the_template_holds_no_value() {
        let values = json!({"global": {"pin": 1234567}, "ids": [7654321]});
        let (_, text) = Integers::among(&values, &values).template().unwrap();
        assert!(
            !text.contains("1234567") && !text.contains("7654321"),
            "{text}"
        );
    }
}
