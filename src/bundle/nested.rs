//! Changes a value inside a YAML or JSON document that is itself held in a string.
//!
//! The document belongs to some other program, which may read `1.10` or `on` differently from
//! kubectl. So only the changed value is rewritten, and every other byte stays.

use std::ops::Range;

use serde_json::Value;

use super::{
    limits::Size,
    problem::{Fault, Findings, LineFault},
    yaml::{self, Outline},
};
use crate::object::path::{self, JsonPath, Step};

pub fn set(text: &str, at: &JsonPath, value: &Value, findings: &mut Findings) -> Result<String, Fault> {
    let mut document = read(text).map_err(|LineFault { line, fault }| match fault {
        Fault::Invalid(cause) => format!("line {line} of the nested document: {cause}").into(),
        limit => limit,
    })?;
    let places = at.locate_for_writing(&document);
    if places.is_empty() {
        return Err(format!("nestedPath {at} matches nothing; only its last key may be missing").into());
    }
    let size = Size::of(value);
    for place in places.iter().rev() {
        findings.budget.spend(size.weight)?;
        Size { depth: place.len() + size.depth, ..size }.check()?;
        path::set(&mut document, place, value.clone());
    }

    let is_json = yaml::is_json(text);
    let spell = if is_json { Value::to_string } else { yaml::inline };
    let outline = Outline::of(text);
    let edits = places.iter().map(|place| edit(text, &outline, place, &document, spell)).collect::<Option<_>>();
    let edited = edits.and_then(|edits| splice(text, edits));
    // An edit fails where the value is shared through an anchor or a merge.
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

type Edit = (Range<usize>, String);

/// The change to the text that gives `location` the value that it has in `document`.
fn edit(
    text: &str,
    outline: &Outline,
    location: &[Step],
    document: &Value,
    spell: fn(&Value) -> String,
) -> Option<Edit> {
    let value = spell(path::get(document, location)?);
    if let Some(place) = outline.place(location) {
        let Some(key) = &place.key else {
            return Some((
                place.value.start..place.value.start + text.get(place.value.clone())?.trim_end().len(),
                value,
            ));
        };
        let colon = key.end + text.get(key.end..)?.find(':')? + 1;
        let old = text.get(colon..place.value.end).unwrap_or_default();
        return Some((colon..colon + old.trim_end().len(), format!(" {value}")));
    }
    let (Step::Field(name), parent) = location.split_last()? else { return None };
    let Some((start, is_flow)) = outline.place(parent)?.first_key else {
        return edit(text, outline, parent, document, spell);
    };
    let separator = if is_flow {
        ", ".into()
    } else {
        let column = text.get(..start)?.rsplit('\n').next()?.len();
        format!("{}{}", if text.contains("\r\n") { "\r\n" } else { "\n" }, " ".repeat(column))
    };
    Some((start..start, format!("{}: {value}{separator}", spell(&name.as_str().into()))))
}

fn splice(text: &str, mut edits: Vec<Edit>) -> Option<String> {
    edits.sort_by_key(|(range, _)| range.start);
    let (mut edited, mut done) = (String::new(), 0);
    for (range, replacement) in edits {
        edited += text.get(done..range.start)?;
        edited += &replacement;
        done = range.end;
    }
    Some(edited + text.get(done..)?)
}
