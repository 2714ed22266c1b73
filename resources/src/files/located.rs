//! YAML documents as trees that know the line of each value.

use super::find_document_ranges;
use super::parse::{ParseError, from_yaml};
use super::source_tree::{Node, SourceNode, split_source};
use serde_json::Value;

#[derive(Debug, Clone, PartialEq)]
pub struct LocatedNode {
    /// Starts at 1. `None` for a value that is not from a file.
    pub line: Option<u64>,
    pub value: LocatedValue,
}

#[derive(Debug, Clone, PartialEq)]
pub enum LocatedValue {
    /// Null, a boolean, a number or a string. A literal that JSON spells differently, such as `1.10`, is a string.
    Scalar(Value),
    Sequence(Vec<LocatedNode>),
    Mapping(Vec<(String, LocatedNode)>),
}

impl LocatedNode {
    pub fn from_json(value: &Value) -> Self {
        let value = match value {
            Value::Array(items) => LocatedValue::Sequence(items.iter().map(Self::from_json).collect()),
            Value::Object(fields) => {
                LocatedValue::Mapping(fields.iter().map(|(key, field)| (key.clone(), Self::from_json(field))).collect())
            }
            scalar => LocatedValue::Scalar(scalar.clone()),
        };
        Self { line: None, value }
    }

    pub fn to_json(&self) -> Value {
        match &self.value {
            LocatedValue::Scalar(scalar) => scalar.clone(),
            LocatedValue::Sequence(items) => items.iter().map(Self::to_json).collect(),
            LocatedValue::Mapping(fields) => fields.iter().map(|(key, field)| (key, field.to_json())).collect(),
        }
    }

    /// The value of `key`, if this is a mapping that has it and it is not null.
    pub fn get_field(&self, key: &str) -> Option<&Self> {
        let LocatedValue::Mapping(fields) = &self.value else { return None };
        let (_, field) = fields.iter().find(|(name, _)| name == key)?;
        Some(field).filter(|field| field.value != LocatedValue::Scalar(Value::Null))
    }

    fn from_source(node: &SourceNode, source: &str, line_offset: u64) -> Self {
        let convert = |child: &SourceNode| Self::from_source(child, source, line_offset);
        let value = match &node.value {
            Node::Null => LocatedValue::Scalar(Value::Null),
            Node::String(text) => LocatedValue::Scalar(text.as_str().into()),
            Node::Literal => {
                let text = split_source(node, source).unwrap_or_default().0;
                let literal = text.parse::<Value>().ok().filter(|value| value.to_string().as_str() == text);
                LocatedValue::Scalar(literal.unwrap_or_else(|| text.into()))
            }
            Node::Sequence(items) => LocatedValue::Sequence(items.iter().map(convert).collect()),
            Node::Mapping(fields) => {
                LocatedValue::Mapping(fields.iter().map(|(key, field)| (key.clone(), convert(field))).collect())
            }
        };
        Self { line: Some(node.referenced.line().max(1) + line_offset), value }
    }
}

/// The documents of `text` that are not empty.
pub fn parse_located_documents(text: &str) -> Result<Vec<LocatedNode>, ParseError> {
    let mut documents = Vec::new();
    let mut line_offset = 0;
    for source in find_document_ranges(text).into_iter().map(|range| &text[range]) {
        let root = from_yaml::<Option<SourceNode>>(source)
            .map_err(|error| ParseError { line: error.line + line_offset, ..error })?;
        documents.extend(root.map(|root| LocatedNode::from_source(&root, source, line_offset)));
        line_offset += source.lines().count() as u64;
    }
    Ok(documents)
}
