//! Where in a text each value of its document is written.

use std::{collections::BTreeMap, ops::Range};

use granit_parser::{Event, Marker, Span, StructureStyle};

use super::reader;
use crate::{
    bundle::Scalar,
    object::path::{Location, PathStep},
};

/// Values that come from an alias or a merge have no place of their own.
#[derive(Default)]
pub struct TextOutline(BTreeMap<Location, TextPosition>);

#[derive(Clone, Debug)]
pub struct TextPosition {
    /// The line of its key, if it has one.
    pub line: usize,
    pub key: Option<Range<usize>>,
    pub value: Range<usize>,
    /// For a map with entries: the offset of its first key, and whether it is written in braces.
    pub first_key: Option<(usize, bool)>,
}

impl TextOutline {
    /// The text must have been read before, which bounds its nesting.
    pub fn of(text: &str) -> Self {
        let mut outline = Self::default();
        let mut events = reader::parser(text).map_while(Result::ok);
        if let Some(root) = events.find(|(event, _)| event.is_node()) {
            outline.node(root, None, &mut events, &mut Vec::new());
        }
        outline
    }

    pub fn place(&self, location: &[PathStep]) -> Option<&TextPosition> {
        self.0.get(location)
    }

    /// The line of a value, or else of the nearest value around it.
    pub fn line(&self, location: &[PathStep]) -> usize {
        (0..=location.len())
            .rev()
            .find_map(|length| self.place(&location[..length]))
            .map_or(1, |place| place.line)
    }

    /// Records a node and all inside it, and returns the offset of its end.
    fn node<'a>(
        &mut self,
        (event, span): (Event<'a>, Span),
        key: Option<Span>,
        events: &mut impl Iterator<Item = (Event<'a>, Span)>,
        here: &mut Location,
    ) -> Option<usize> {
        let offset = |marker: Marker| marker.byte_offset();
        let mut end = offset(span.end)?;
        let mut first_key = None;
        if let Event::SequenceStart { style, .. } | Event::MappingStart { style, .. } = event {
            let is_flow = style == StructureStyle::Flow;
            for index in 0.. {
                let (step, key, child) = match events.next()? {
                    (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, closer) => {
                        end = if is_flow { offset(closer.end)? } else { end };
                        break;
                    }
                    item if matches!(event, Event::SequenceStart { .. }) => {
                        (PathStep::Index(index), None, item)
                    }
                    (key, span) => {
                        first_key.get_or_insert((offset(span.start)?, is_flow));
                        let (text, style) = key.scalar()?;
                        let name = Scalar::resolve(text, style, key.tag())
                            .and_then(Scalar::into_key)
                            .ok()?;
                        (PathStep::Field(name), Some(span), events.next()?)
                    }
                };
                here.push(step);
                end = self.node(child, key, events, here)?;
                here.pop();
            }
        }
        let line = key.unwrap_or(span).start.line();
        let key = key.and_then(|key| key.byte_range());
        self.0.insert(
            here.clone(),
            TextPosition {
                line,
                key,
                value: offset(span.start)?..end,
                first_key,
            },
        );
        Some(end)
    }
}
