//! Changes a value inside a YAML or JSON document that is itself held in a string.
//!
//! The document belongs to some other program, which may read `1.10` or `on` differently from
//! kubectl. So only the changed value is rewritten, and every other byte stays.

use std::ops::Range;

use serde_json::Value;

use super::{
    problem::{Fault, Findings, LineFault},
    yaml::{self, TextOutline},
};
use crate::object::path::{self, JsonPath, PathStep};

/// `replacement` gets what is at each place, and returns `None` to leave it.
pub fn set(
    text: &str,
    at: &JsonPath,
    mut replacement: impl FnMut(Option<&Value>) -> Result<Option<Value>, Fault>,
    findings: &mut Findings,
) -> Result<String, Fault> {
    let mut document = read(text).map_err(|LineFault { line, fault }| match fault {
        Fault::Invalid(cause) => format!("line {line} of the nested document: {cause}").into(),
        limit => limit,
    })?;
    let places = at.locate_for_writing(&document);
    if places.is_empty() {
        return Err(
            format!("nestedPath {at} matches nothing; only its last key may be missing").into(),
        );
    }
    let mut changed = Vec::new();
    for place in places.into_iter().rev() {
        let Some(value) = replacement(path::get(&document, &place))? else {
            continue;
        };
        findings.budget.spend_at(place.len(), &value)?;
        path::set(&mut document, &place, value);
        changed.insert(0, place);
    }

    let is_json = yaml::is_json(text);
    let spell = if is_json {
        Value::to_string
    } else {
        yaml::inline
    };
    let outline = TextOutline::of(text);
    let edits = changed
        .iter()
        .map(|place| edit(text, &outline, place, &document, spell))
        .collect::<Option<_>>();
    let edited = edits.and_then(|edits| splice(text, edits));
    // Editing in place fails where the value is shared through a YAML anchor or a merge key.
    Ok(edited.filter(|edited| read(edited).is_ok_and(|read| read == document)).unwrap_or_else(|| {
        findings.warn(format_args!(
            "nestedPath {at} could not be changed in place, so its whole document was rewritten as kubectl reads it"
        ));
        if is_json { document.to_string() } else { yaml::to_yaml(&document) }
    }))
}

fn read(text: &str) -> Result<Value, LineFault> {
    if text.contains('\0') {
        return Err(Fault::from("found a NUL byte; nestedPath needs YAML or JSON").at(1));
    }
    yaml::read_one("", text, &mut Findings::default())
}

type TextEdit = (Range<usize>, String);

/// The change to the text that gives `location` the value that it has in `document`.
fn edit(
    text: &str,
    outline: &TextOutline,
    location: &[PathStep],
    document: &Value,
    spell: fn(&Value) -> String,
) -> Option<TextEdit> {
    let value = spell(path::get(document, location)?);
    if let Some(place) = outline.place(location) {
        let Some(key) = &place.key else {
            return Some((
                place.value.start
                    ..place.value.start + text.get(place.value.clone())?.trim_end().len(),
                value,
            ));
        };
        let colon = key.end + text.get(key.end..)?.find(':')? + 1;
        let old = text.get(colon..place.value.end).unwrap_or_default();
        return Some((colon..colon + old.trim_end().len(), format!(" {value}")));
    }
    let (PathStep::Field(name), parent) = location.split_last()? else {
        return None;
    };
    let Some((start, is_flow)) = outline.place(parent)?.first_key else {
        return edit(text, outline, parent, document, spell);
    };
    let separator = if is_flow {
        ", ".into()
    } else {
        let column = text.get(..start)?.rsplit('\n').next()?.len();
        format!(
            "{}{}",
            if text.contains("\r\n") { "\r\n" } else { "\n" },
            " ".repeat(column)
        )
    };
    Some((
        start..start,
        format!("{}: {value}{separator}", spell(&name.as_str().into())),
    ))
}

fn splice(text: &str, mut edits: Vec<TextEdit>) -> Option<String> {
    edits.sort_by_key(|(range, _)| range.start);
    let mut edited = String::new();
    let mut done = 0;
    for (range, replacement) in edits {
        edited += text.get(done..range.start)?;
        edited += &replacement;
        done = range.end;
    }
    Some(edited + text.get(done..)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_changed_value_is_rewritten() {
        for (before, at, value, after) in [
            (
                "# é\nv: 1.10\non: old # why\n",
                "$.true",
                json!("new"),
                "# é\nv: 1.10\non: new # why\n",
            ),
            (
                "a: 'x' # why\nb: 1\n",
                "$.a",
                json!("yes"),
                "a: \"yes\" # why\nb: 1\n",
            ),
            (
                "a: |\n  x\n  y\nb: 0644\n",
                "$.a",
                json!("x\nz: 1"),
                "a: \"x\\nz: 1\"\nb: 0644\n",
            ),
            (
                "a:\n- 1\n- 2\n# next\nb: 1\n",
                "$.a",
                json!([3]),
                "a: [3]\n# next\nb: 1\n",
            ),
            ("a:\n- k: 1\n- 2\n", "$.a[*]", json!(0), "a:\n- 0\n- 0\n"),
            ("a:\nb: 1\n", "$.a", json!(2), "a: 2\nb: 1\n"),
            ("a:\n  b: 1\n", "$.a.c", json!(2), "a:\n  c: 2\n  b: 1\n"),
            ("- b: 1\r\n", "$[0].c", json!(2), "- c: 2\r\n  b: 1\r\n"),
            ("a: {}\nb: 1\n", "$.a.c", json!(2), "a: {\"c\":2}\nb: 1\n"),
            (
                "{\"z\": 1.0, \"a\": \"x\"}",
                "$.a",
                json!("new"),
                "{\"z\": 1.0, \"a\": \"new\"}",
            ),
            (
                "{\"z\": 1.0}",
                "$.a",
                json!("new"),
                "{\"a\": \"new\", \"z\": 1.0}",
            ),
        ] {
            let mut findings = Findings::default();
            assert_eq!(
                set(
                    before,
                    &JsonPath::parse(at).unwrap(),
                    |_| Ok(Some(value.clone())),
                    &mut findings
                )
                .unwrap(),
                after
            );
            assert_eq!(findings.warnings, [""; 0], "{before}");
        }
    }

    #[test]
    fn a_shared_value_changes_in_one_place_only() {
        let mut findings = Findings::default();
        let text = set(
            "a: &x {k: 1}\nb: *x\n",
            &JsonPath::parse("$.a.k").unwrap(),
            |_| Ok(Some(json!(2))),
            &mut findings,
        )
        .unwrap();
        assert_eq!(read(&text).unwrap(), json!({"a": {"k": 2}, "b": {"k": 1}}));
        assert!(findings.warnings[0].contains("rewritten"));
    }
}
