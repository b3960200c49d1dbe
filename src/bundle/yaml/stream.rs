//! Cuts a file into documents, so that a fault in one does not hide the faults of the next.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    Document,
    reader::{DocumentReader, TextPurpose},
};
use crate::{
    bundle::{
        File,
        problem::{Fault, Findings, LineFault},
    },
    object::json::escape_for_yaml,
};

/// Hands over each document of a file as soon as it is read, and tells whether all could be.
pub fn read_manifests(
    file: &File,
    findings: &mut Findings,
    mut each: impl FnMut(Document, &mut Findings),
) -> bool {
    let text = match file.text() {
        Ok(text) => text,
        Err(LineFault { line, fault }) => {
            findings.in_file(&file.name, fault.at(file.lines_before + line));
            return false;
        }
    };
    let mut rest = &*text;
    let mut lines_before = file.lines_before;
    let mut read_all = true;
    while !rest.is_empty() && !findings.stopped() {
        let part;
        (part, rest) = rest.split_at(json_end(rest).unwrap_or_else(|| yaml_end(rest)));
        // Files that were joined with `cat` each bring their own byte order mark.
        let yaml = as_yaml(part.trim_start_matches('\u{feff}'));
        let mut reader = DocumentReader::new(
            &file.name,
            &yaml,
            lines_before,
            TextPurpose::Manifests,
            findings,
        );
        while !reader.findings.stopped() {
            match reader.next() {
                Ok(Some(document)) => each(document, reader.findings),
                Ok(None) => break,
                Err(fault) => {
                    reader.findings.in_file(&file.name, fault);
                    read_all = false;
                    break;
                }
            }
        }
        lines_before += part.bytes().filter(|byte| *byte == b'\n').count();
    }
    read_all
}

/// The only document of a file of values, which is null if there is none.
pub fn read_file(file: &File, findings: &mut Findings) -> Result<Value, LineFault> {
    read_values(&file.name, &file.text()?, findings)
}

/// Like [`read_file`], for text that is already decoded.
pub fn read_values(name: &str, text: &str, findings: &mut Findings) -> Result<Value, LineFault> {
    only_document(name, text, TextPurpose::Values, findings)
}

/// Each document of a file of values.
pub fn read_each(file: &File, findings: &mut Findings) -> Result<Vec<Value>, LineFault> {
    let text = file.text()?;
    let yaml = as_yaml(&text);
    let mut reader = DocumentReader::new(&file.name, &yaml, 0, TextPurpose::Values, findings);
    let mut documents = Vec::new();
    while let Some(document) = reader.next()? {
        documents.push(document.value);
    }
    Ok(documents)
}

/// The only document of a text, which is null if there is none.
pub fn read_one(name: &str, text: &str, findings: &mut Findings) -> Result<Value, LineFault> {
    only_document(name, text, TextPurpose::Other, findings)
}

fn only_document(
    name: &str,
    text: &str,
    purpose: TextPurpose,
    findings: &mut Findings,
) -> Result<Value, LineFault> {
    let yaml = as_yaml(text);
    let mut reader = DocumentReader::new(name, &yaml, 0, purpose, findings);
    let Some(first) = reader.next()? else {
        return Ok(Value::Null);
    };
    match reader.next()? {
        Some(second) => {
            Err(Fault::from("a second document starts here; join the two").at(second.line))
        }
        None => Ok(first.value),
    }
}

pub fn is_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// The length of the JSON object that the text starts with.
fn json_length(text: &str) -> Option<usize> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    (starts_object(text) && values.next()?.is_ok()).then(|| values.byte_offset())
}

fn starts_object(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

/// Where the first JSON object ends, if another follows with no `---` between, as `jq` writes them.
fn json_end(text: &str) -> Option<usize> {
    json_length(text).filter(|length| starts_object(&text[*length..]))
}

/// JSON is YAML, except that it allows a few more characters to go unescaped.
fn as_yaml(text: &str) -> Cow<'_, str> {
    match json_length(text) {
        Some(_) => escape_for_yaml(text.into()).into(),
        None => text.into(),
    }
}

/// The end of the first `---` line, or else of the text. A `---` after a directive such as `%YAML` is skipped, since it
/// starts that directive's document.
fn yaml_end(text: &str) -> usize {
    let mut end = 0;
    let mut after_directive = false;
    for line in text.split_inclusive('\n') {
        end += line.len();
        let is_blank = |text: &str| matches!(text.trim_start().as_bytes(), [] | [b'#', ..]);
        let is_separator = line
            .strip_prefix("---")
            .is_some_and(|rest| is_blank(rest) && !rest.starts_with('#'));
        if is_separator && !after_directive {
            break;
        }
        let is_gap_after_directive = after_directive && is_blank(line);
        after_directive = line.starts_with('%') || is_gap_after_directive;
    }
    end
}
