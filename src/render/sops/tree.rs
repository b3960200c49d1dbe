//! A document with its keys in the order of the file, on which the MAC depends.

use granit_parser::{Event, ScalarStyle, Span, Tag};

use crate::bundle::{Scalar, is_merge_key, limits, parser};

/// Keys and values in one file, which bounds the memory of its tree.
const NODES: usize = 1_000_000;

pub enum YamlNode {
    Scalar(Leaf),
    List(Vec<YamlNode>),
    Map(Vec<(YamlNode, YamlNode)>),
    Alias,
}

pub struct Leaf {
    pub text: String,
    pub line: usize,
    style: ScalarStyle,
    tag: Option<Tag>,
}

impl Leaf {
    /// As kubectl reads it.
    pub fn resolve(&self) -> Result<Scalar<'_>, &'static str> {
        Scalar::resolve(&self.text, self.style, self.tag.as_ref())
    }

    pub fn is_merge_key(&self) -> bool {
        is_merge_key(&self.text, self.style, self.tag.as_ref())
    }
}

impl YamlNode {
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Scalar(leaf) => Some(&leaf.text),
            _ => None,
        }
    }

    /// The line of its first scalar.
    pub fn line(&self) -> Option<usize> {
        match self {
            Self::Scalar(leaf) => Some(leaf.line),
            Self::List(items) => items.first()?.line(),
            Self::Map(entries) => entries.first()?.0.line(),
            Self::Alias => None,
        }
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        let Self::Map(entries) = self else {
            return None;
        };
        let entry = entries.iter().find(|(key, _)| key.as_text() == Some(name));
        entry.map(|(_, value)| value)
    }

    pub fn text_of(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_text()
    }

    pub fn items_of(&self, name: &str) -> &[Self] {
        match self.get(name) {
            Some(Self::List(items)) => items,
            _ => &[],
        }
    }
}

/// Each document that is not empty, with its line. `None` if the text is not YAML, or passes a
/// limit; the loader then says why it is refused.
pub fn documents(text: &str) -> Option<Vec<(usize, YamlNode)>> {
    let mut events = parser(text).map_while(Result::ok);
    let mut documents = Vec::new();
    let mut nodes = 0;
    loop {
        match events.next()? {
            (Event::StreamEnd { .. }, _) => return Some(documents),
            (event, span) if event.is_node() => {
                match node((event, span), &mut events, 0, &mut nodes)? {
                    YamlNode::Scalar(leaf) if leaf.resolve() == Ok(Scalar::Null) => {}
                    root => documents.push((span.start.line(), root)),
                }
            }
            _ => {}
        }
    }
}

fn node<'a>(
    (event, span): (Event<'a>, Span),
    events: &mut impl Iterator<Item = (Event<'a>, Span)>,
    depth: usize,
    nodes: &mut usize,
) -> Option<YamlNode> {
    *nodes += 1;
    if *nodes > NODES || depth > limits::DEPTH {
        return None;
    }
    let is_list = match event {
        Event::Scalar {
            value, style, tag, ..
        } => {
            return Some(YamlNode::Scalar(Leaf {
                text: value.into(),
                line: span.start.line(),
                style,
                tag: tag.as_deref().cloned(),
            }));
        }
        Event::Alias { .. } => return Some(YamlNode::Alias),
        event => matches!(event, Event::SequenceStart { .. }),
    };
    let mut children = Vec::new();
    loop {
        match events.next()? {
            (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _) => break,
            event => children.push(node(event, events, depth + 1, nodes)?),
        }
    }
    if is_list {
        return Some(YamlNode::List(children));
    }
    let mut children = children.into_iter();
    let entries = std::iter::from_fn(|| children.next().zip(children.next()));
    Some(YamlNode::Map(entries.collect()))
}
