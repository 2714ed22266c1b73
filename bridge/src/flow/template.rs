//! Maestro's `${…}` expressions in text, after its `Env.kt`.

use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;
use serde_json::Value;

/// An expression ends at the last `}` before the next `$`. A backslash before it makes it literal text.
static EXPRESSION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(\\)?\$\{([^$]*)\}").expect("a valid pattern"));

#[derive(Debug, PartialEq)]
pub(super) enum Segment<'a> {
    Literal(&'a str),
    Expression(&'a str),
}

pub(super) fn split_template(text: &str) -> Vec<Segment<'_>> {
    let mut segments = Vec::new();
    let mut offset = 0;
    for groups in EXPRESSION.captures_iter(text) {
        let full_match = groups.get_match();
        segments.push(Segment::Literal(&text[offset..full_match.start()]));
        segments.push(match (groups.get(1), groups.get(2)) {
            (None, Some(code)) => Segment::Expression(code.as_str()),
            _ => Segment::Literal(&full_match.as_str()[1..]),
        });
        offset = full_match.end();
    }
    segments.push(Segment::Literal(&text[offset..]));
    segments
}

pub(super) fn has_expression(text: &str) -> bool {
    split_template(text).iter().any(|segment| matches!(segment, Segment::Expression(_)))
}

/// The template whose value is `text`.
pub(super) fn escape_template(text: &str) -> String {
    EXPRESSION.replace_all(text, r"${1}\$${${2}}").into_owned()
}

/// Returns `value` with `convert` applied to each string in it.
pub(super) fn map_strings(value: &Value, convert: &mut dyn FnMut(&str) -> Result<String>) -> Result<Value> {
    match value {
        Value::String(text) => convert(text).map(Value::from),
        Value::Array(items) => items.iter().map(|item| map_strings(item, convert)).collect(),
        Value::Object(fields) => fields.iter().map(|(key, field)| Ok((key, map_strings(field, convert)?))).collect(),
        other => Ok(other.clone()),
    }
}

/// Each string in `value`, without the keys.
pub(super) fn list_strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(list_strings).collect(),
        Value::Object(fields) => fields.values().flat_map(list_strings).collect(),
        _ => Vec::new(),
    }
}
