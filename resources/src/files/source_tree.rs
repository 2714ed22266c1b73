//! A YAML document as a tree that knows the source text of each scalar.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::Spanned;

pub(super) type SourceNode = Spanned<Node>;

pub(super) enum Node {
    Null,
    String(String),
    /// A number or a boolean, unless the field's type is a string.
    Literal,
    Sequence(Vec<SourceNode>),
    Mapping(Vec<(String, SourceNode)>),
}

/// Splits `source` at the end of the scalar `node`. Returns the scalar's text and the text after it.
pub(super) fn split_source<'a>(node: &SourceNode, source: &'a str) -> Option<(&'a str, &'a str)> {
    let span = node.defined.span();
    source.get(usize::try_from(span.byte_offset()?).ok()?..)?.split_at_checked(span.byte_len()?.try_into().ok()?)
}

/// Returns `node` as a document of its own, with each literal spelled as in `source`: `1.10` stays `1.10`.
pub(super) fn render_document(node: &SourceNode, source: &str) -> String {
    match &node.value {
        Node::Null => "null".to_owned(),
        Node::String(text) => quote_string(text),
        Node::Literal => split_source(node, source).unwrap_or_default().0.to_owned(),
        Node::Sequence(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(|item| render_document(item, source))).join(", "))
        }
        Node::Mapping(fields) => {
            let fields = fields.iter().map(|(key, value)| quote_string(key) + ": " + &render_document(value, source));
            format!("{{{}}}", Vec::from_iter(fields).join(", "))
        }
    }
}

fn quote_string(text: &str) -> String {
    // JSON leaves some characters unescaped that YAML forbids or reads as line breaks.
    let escape_character = |character: char| match character {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(character))
        }
        _ => character.to_string(),
    };
    let json = Value::from(text).to_string();
    if json.is_ascii() && !json.contains('\u{7f}') { json } else { json.chars().map(escape_character).collect() }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Node, E> {
        Ok(Node::Literal)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Node, E> {
        Ok(Node::Literal)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Node, E> {
        Ok(Node::Literal)
    }

    fn visit_i128<E>(self, _: i128) -> Result<Node, E> {
        Ok(Node::Literal)
    }

    fn visit_u128<E>(self, _: u128) -> Result<Node, E> {
        Ok(Node::Literal)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Node, E> {
        Ok(Node::Literal)
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::String(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| access.next_element().transpose()).collect::<Result<_, _>>().map(Node::Sequence)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| access.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Mapping)
    }
}
