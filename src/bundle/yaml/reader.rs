//! Builds values from the parser's events, within the limits.

use std::collections::{BTreeSet, HashMap};

use granit_parser::{
    ErrorKind, Event, Parser, ScalarStyle, ScanError, StrInput, StructureStyle, Tag, options,
};
use serde_json::{Map, Value};

use super::scalar;
use crate::{
    bundle::{
        Scalar,
        limits::{self, Limit, Size},
        problem::{Fault, Findings, LineFault},
    },
    object::secret,
};

/// Characters that look like spaces, but that YAML does not treat as indentation.
const INVISIBLE: [char; 4] = ['\u{a0}', '\u{200b}', '\u{3000}', '\u{feff}'];

/// In `{password: abc,def}` the comma ends the password, and the rest of it becomes a key.
const KEY_WITHOUT_VALUE: &str = "a key between { and } has no value, so a comma may have cut the value before it; correct it with quotes around that value, or give the key one, such as \"\" or null";

/// What a text holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TextPurpose {
    Manifests,
    /// Values or settings, any of which may end up in a Secret.
    Values,
    Other,
}

pub struct Document {
    pub line: usize,
    pub value: Value,
    /// The entries of a top-level `items`, which is then empty in `value`.
    pub items: ListItems,
}

/// The line and JSON text of each item. One list may hold a whole bundle, which as a tree would
/// take ten times the memory.
#[derive(Default)]
pub struct ListItems(Vec<(usize, Box<str>)>);

impl ListItems {
    pub fn into_values(self) -> impl Iterator<Item = (usize, Value)> {
        let items = self.0.into_iter();
        items.map(|(line, json)| (line, serde_json::from_str(&json).unwrap_or_default()))
    }
}

pub fn parser(text: &str) -> Parser<'_, StrInput<'_>> {
    Parser::new_from_str_with_options(text, options! { emit_comments: false })
}

pub struct DocumentReader<'a> {
    pub findings: &'a mut Findings,
    file: &'a str,
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    lines_before: usize,
    purpose: TextPurpose,
    set_items_aside: bool,
    /// The line of a key without a value, if the node that has just been read is a flow map with one.
    key_without_value: Option<usize>,
    /// The line of the latest event.
    line: usize,
    anchors: HashMap<usize, (Value, Size, Option<usize>)>,
    /// The weight of the object that is being read.
    weight: usize,
    items: Vec<(usize, Box<str>)>,
}

type ReadResult<T> = Result<T, Fault>;

impl<'a> DocumentReader<'a> {
    pub fn new(
        file: &'a str,
        text: &'a str,
        lines_before: usize,
        purpose: TextPurpose,
        findings: &'a mut Findings,
    ) -> Self {
        Self {
            findings,
            file,
            text,
            parser: parser(text),
            lines_before,
            purpose,
            set_items_aside: purpose == TextPurpose::Manifests,
            key_without_value: None,
            line: 1,
            anchors: HashMap::new(),
            weight: 0,
            items: Vec::new(),
        }
    }

    /// The next document that is not empty. After an error the reader is of no more use.
    pub fn next(&mut self) -> Result<Option<Document>, LineFault> {
        self.document().map_err(|fault| fault.at(self.line))
    }

    fn document(&mut self) -> ReadResult<Option<Document>> {
        loop {
            let event = match self.event()? {
                Event::StreamEnd { .. } => return Ok(None),
                event if event.is_node() => event,
                _ => continue,
            };
            let line = self.line;
            self.weight = 0;
            self.anchors.clear();
            let (value, _) = self.node(event, 0)?;
            if !value.is_null() {
                return Ok(Some(Document {
                    line,
                    value,
                    items: ListItems(std::mem::take(&mut self.items)),
                }));
            }
        }
    }

    fn event(&mut self) -> ReadResult<Event<'a>> {
        match self
            .parser
            .next()
            .ok_or("the text ends too early; complete it")?
        {
            Ok((event, span)) => {
                self.line = self.lines_before + span.start.line();
                Ok(event)
            }
            Err(error) => {
                self.line = self.lines_before + error.marker().line();
                Err(explain(&error, self.text))
            }
        }
    }

    /// Reads the node that `event` starts, inside `depth` collections.
    fn node(&mut self, event: Event<'a>, depth: usize) -> ReadResult<(Value, Size)> {
        let anchor = event.anchor_id();
        let is_flow = matches!(
            event,
            Event::MappingStart {
                style: StructureStyle::Flow,
                ..
            }
        );
        let (value, size) = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, depth),
            Event::Scalar {
                value, style, tag, ..
            } => {
                let size = self.count(Size::scalar(&value), depth)?;
                (
                    self.scalar(&value, style, tag.as_deref())?.into_value()?,
                    size,
                )
            }
            Event::SequenceStart { .. } => self.sequence(depth)?,
            _ => self.mapping(depth, is_flow)?,
        };
        self.key_without_value.take_if(|_| !value.is_object());
        self.remember(anchor, &value, size)?;
        Ok((value, size))
    }

    fn scalar<'t>(
        &mut self,
        text: &'t str,
        style: ScalarStyle,
        tag: Option<&Tag>,
    ) -> ReadResult<Scalar<'t>> {
        if tag.is_some_and(|tag| scalar::standard_tag(tag).is_none()) {
            self.warn("an unknown tag is dropped; put a value that starts with ! in quotes");
        }
        Ok(Scalar::resolve(text, style, tag)?)
    }

    fn sequence(&mut self, depth: usize) -> ReadResult<(Value, Size)> {
        let mut size = self.count(Size::COLLECTION, depth)?;
        let mut items = Vec::new();
        loop {
            let (item, item_size) = match self.event()? {
                Event::SequenceEnd { .. } => return Ok((items.into(), size)),
                event => self.node(event, depth + 1)?,
            };
            size = size.holding(item_size);
            items.push(item);
        }
    }

    fn mapping(&mut self, depth: usize, is_flow: bool) -> ReadResult<(Value, Size)> {
        let mut size = self.count(Size::COLLECTION, depth)?;
        let mut map = Map::new();
        let mut merged = BTreeSet::new();
        // The lines of keys without a value: in this map, and in its `data` and `stringData`.
        let (mut own, mut in_data, mut in_string_data) = (None, None, None);
        loop {
            let event = self.event()?;
            let is_merge = match &event {
                Event::MappingEnd { .. } => break,
                Event::Scalar {
                    value, style, tag, ..
                } => scalar::is_merge_key(value, *style, tag.as_deref()),
                _ => false,
            };
            let key = self.key(event, depth + 1)?;
            if !is_merge && map.contains_key(&key) && !merged.remove(&key) {
                let subject = match secret::is_plain_key(&key) {
                    true => format!("the key {key:?}"),
                    false => "a key".into(),
                };
                self.warn(&format!("{subject} is repeated; the last one counts"));
            }
            let is_list = self.set_items_aside && depth == 0 && key == "items";
            if is_list {
                self.items.clear();
            }
            let (value, value_size) = match self.event()? {
                Event::SequenceStart { anchor_id: 0, .. } if is_list => self.list_items()?,
                event => {
                    let is_omitted = matches!(
                        event,
                        Event::Scalar {
                            style: ScalarStyle::Plain { implicit: true, .. },
                            ..
                        }
                    );
                    own = own.or((is_flow && is_omitted).then_some(self.line));
                    self.node(event, depth + 1)?
                }
            };
            match (&*key, self.key_without_value.take()) {
                ("data", line) => in_data = line,
                ("stringData", line) => in_string_data = line,
                (_, line) if is_merge => own = own.or(line),
                _ => {}
            }
            size = size.holding(Size::scalar(&key)).holding(value_size);
            if is_merge {
                merge(value, &mut map, &mut merged)?;
            } else {
                map.insert(key, value);
            }
        }
        let is_secret = map.get("kind").is_some_and(|kind| kind == "Secret");
        let refused = match self.purpose {
            TextPurpose::Manifests => in_string_data.or(in_data.filter(|_| is_secret)),
            TextPurpose::Values => own,
            TextPurpose::Other => None,
        };
        if let Some(line) = refused {
            self.line = line;
            return Err(KEY_WITHOUT_VALUE.into());
        }
        self.key_without_value = own;
        Ok((map.into(), size))
    }

    fn key(&mut self, event: Event<'a>, depth: usize) -> ReadResult<String> {
        let anchor = event.anchor_id();
        match event {
            Event::Scalar { value, style, tag, .. } => {
                let size = self.count(Size::scalar(&value), depth)?;
                if value.starts_with(INVISIBLE) {
                    // A line that is indented with these lands at the top level.
                    let message = "a key starts with a non-breaking or invisible space; indent with plain spaces";
                    match depth {
                        1 => return Err(message.into()),
                        _ => self.warn(message),
                    }
                }
                let scalar = self.scalar(&value, style, tag.as_deref())?;
                if anchor.is_some() {
                    self.remember(anchor, &scalar.into_value()?, size)?;
                }
                Ok(scalar.into_key()?)
            }
            event => match self.node(event, depth)?.0 {
                Value::String(text) => Ok(text),
                scalar @ (Value::Bool(_) | Value::Number(_)) => Ok(scalar.to_string()),
                _ => Err("a key is not text; put a value that starts with {{ in quotes, or render the template".into()),
            },
        }
    }

    fn list_items(&mut self) -> ReadResult<(Value, Size)> {
        loop {
            let event = self.event()?;
            if matches!(event, Event::SequenceEnd { .. }) {
                return Ok((Value::Array(Vec::new()), Size::COLLECTION));
            }
            let line = self.line;
            let weight = self.weight;
            let set_aside = std::mem::replace(&mut self.set_items_aside, false);
            let (item, _) = self.node(event, 0)?;
            self.set_items_aside = set_aside;
            // A named object has a size limit of its own. Any other item counts towards the limit of the list.
            if item["metadata"]["name"].is_string() {
                self.weight = weight;
            }
            self.items.push((line, item.to_string().into()));
        }
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> ReadResult<(Value, Size)> {
        let (value, size, key_without_value) = self
            .anchors
            .get(&anchor)
            .ok_or("an alias lies inside its own anchor; remove it")?;
        self.key_without_value = *key_without_value;
        self.weight += size.weight;
        if self.weight > limits::OBJECT {
            return Err(Limit::Object.into());
        }
        limits::check(0, depth + size.depth)?;
        self.findings.budget.spend(size.weight)?;
        Ok((value.clone(), *size))
    }

    fn remember(&mut self, anchor: Option<usize>, value: &Value, size: Size) -> ReadResult<()> {
        if let Some(anchor) = anchor {
            self.findings.budget.spend(size.weight)?;
            self.anchors
                .insert(anchor, (value.clone(), size, self.key_without_value));
        }
        Ok(())
    }

    /// Counts a node that is written out, not aliased: it adds to the object's weight, and to the budget for aliases.
    fn count(&mut self, size: Size, depth: usize) -> ReadResult<Size> {
        self.weight += size.weight;
        limits::check(self.weight, depth + size.depth)?;
        self.findings.budget.earn(size.weight);
        Ok(size)
    }

    fn warn(&mut self, message: &str) {
        self.findings
            .warn(format_args!("{}:{}: {message}", self.file, self.line));
    }
}

/// Unlike the YAML specification, go-yaml lets a merge override the keys that are written above it.
fn merge(
    source: Value,
    map: &mut Map<String, Value>,
    merged: &mut BTreeSet<String>,
) -> ReadResult<()> {
    let sources = match source {
        Value::Array(sources) => sources,
        single => vec![single],
    };
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else {
            return Err(
                "<< merges a map or a list of maps; correct it, or put the key in quotes".into(),
            );
        };
        merged.extend(source.keys().cloned());
        map.extend(source);
    }
    Ok(())
}

fn explain(error: &ScanError, text: &str) -> Fault {
    let cause = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return Limit::Depth.into(),
        // The parser's own text quotes the character, which may be part of a Secret.
        ErrorKind::UnexpectedCharacter { .. } => "this character must be quoted or escaped".into(),
        ErrorKind::UnknownAnchor => {
            "an alias has no anchor, or a value that starts with * lacks quotes".into()
        }
        _ => error.info(),
    };
    let remedy = remedy(text, error.marker().line());
    format!(
        "not valid YAML at column {}: {cause}; {remedy}",
        error.marker().col() + 1
    )
    .into()
}

/// Looks for common mistakes of pasted text, also in the two lines above the error: the parser
/// often fails a little after the cause.
fn remedy(text: &str, line: usize) -> &'static str {
    let mut nearby = text.lines().take(line).skip(line.saturating_sub(3));
    let remedy = nearby.find_map(|line| match line.trim_start_matches([' ', '\t']) {
        line if line.starts_with("```") => Some("remove the Markdown fence"),
        line if line.starts_with("//") => Some("remove the // comment"),
        line if line.starts_with("<<<<<<<") => Some("resolve the merge conflict"),
        line if line.contains(INVISIBLE) => {
            Some("replace the non-breaking or invisible space here or just above")
        }
        _ => None,
    });
    remedy.unwrap_or("correct the syntax")
}
