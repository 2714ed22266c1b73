//! Reading the fields of a Maestro command, so that each one is either used or reported.

use std::str::FromStr;
use std::time::Duration;

use serde_json::{Map, Value};

use super::template::has_expression;
use crate::screen::{ElementSelector, Pattern, Relation, State};

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum SyntaxError {
    #[error("{0}")]
    Invalid(String),
    /// Names a command, field or value that execbro does not implement.
    #[error("{0} is not supported")]
    Unsupported(String),
}

pub(super) type SyntaxResult<T> = Result<T, SyntaxError>;

pub(super) fn reject<T>(message: impl Into<String>) -> SyntaxResult<T> {
    Err(SyntaxError::Invalid(message.into()))
}

pub(super) fn refuse<T>(feature: impl Into<String>) -> SyntaxResult<T> {
    Err(SyntaxError::Unsupported(feature.into()))
}

/// Maestro reads a number or a boolean as text where it expects text.
pub(super) fn to_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// The fields that have not been read yet.
pub(super) struct Fields {
    /// The command or field that they belong to.
    owner: String,
    remaining: Map<String, Value>,
}

impl Fields {
    /// A scalar `value` stands for the field `scalar_field`, as in `inputText: hello`.
    pub fn new(owner: &str, value: &Value, scalar_field: Option<&str>) -> SyntaxResult<Self> {
        let remaining = match (value, scalar_field) {
            (Value::Null, _) => Map::new(),
            (Value::Object(fields), _) => fields.clone(),
            (Value::Array(_), _) | (_, None) => return reject(format!("`{owner}` takes fields, not {value}")),
            (scalar, Some(name)) => Map::from_iter([(name.to_owned(), scalar.clone())]),
        };
        Ok(Self { owner: owner.to_owned(), remaining })
    }

    pub fn take_value(&mut self, name: &str) -> Option<Value> {
        self.remaining.shift_remove(name).filter(|value| !value.is_null())
    }

    pub fn take_text(&mut self, name: &str) -> SyntaxResult<Option<String>> {
        let Some(value) = self.take_value(name) else { return Ok(None) };
        to_text(&value).map_or_else(|| reject(format!("`{name}` must be text, not {value}")), |text| Ok(Some(text)))
    }

    pub fn require_text(&mut self, name: &str) -> SyntaxResult<String> {
        self.take_text(name)?.map_or_else(|| reject(format!("`{}` needs `{name}`", self.owner)), Ok)
    }

    /// `None` also for a text with a `${…}` expression, which is parsed again once it has been evaluated.
    pub fn take_parsed<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> SyntaxResult<Option<T>> {
        let Some(text) = self.take_text(name)?.filter(|text| !has_expression(text)) else { return Ok(None) };
        parse(text.trim())
            .map_or_else(|| reject(format!("`{name}` must be {expected}, not {text:?}")), |value| Ok(Some(value)))
    }

    pub fn take_flag(&mut self, name: &str) -> SyntaxResult<Option<bool>> {
        self.take_parsed(name, "true or false", |text| match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        })
    }

    pub fn take_integer<T: FromStr>(&mut self, name: &str) -> SyntaxResult<Option<T>> {
        self.take_parsed(name, "a whole number in range", |text| {
            text.replace('_', "").trim_end_matches(".0").parse().ok()
        })
    }

    pub fn take_milliseconds(&mut self, name: &str) -> SyntaxResult<Option<Duration>> {
        Ok(self.take_integer::<u32>(name)?.map(|milliseconds| Duration::from_millis(milliseconds.into())))
    }

    /// The entries of a mapping such as `env`, in their order.
    pub fn take_variables(&mut self, name: &str) -> SyntaxResult<Vec<(String, String)>> {
        let entries = Self::new(name, &self.take_value(name).unwrap_or_default(), None)?.remaining;
        let read_entry = |(key, value): (String, Value)| match to_text(&value) {
            Some(text) => Ok((key, text)),
            None => reject(format!("`{key}` in `{name}` must be text, such as \"\"")),
        };
        entries.into_iter().map(read_entry).collect()
    }

    /// A list of texts, or one text.
    pub fn take_texts(&mut self, name: &str) -> SyntaxResult<Option<Vec<String>>> {
        let Some(value) = self.take_value(name) else { return Ok(None) };
        let texts = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice).iter().map(to_text).collect();
        Option::map_or_else(texts, || reject(format!("`{name}` must be a list of texts")), |texts| Ok(Some(texts)))
    }

    /// The selector in the field `name`.
    pub fn take_selector(&mut self, name: &str) -> SyntaxResult<Option<ElementSelector>> {
        self.take_value(name).map(|value| parse_selector(name, &value)).transpose()
    }

    /// The selector that these fields themselves make up. It may be empty.
    pub fn take_selector_fields(&mut self) -> SyntaxResult<ElementSelector> {
        let mut take_pattern = |name: &str| match self.take_text(name)? {
            None => Ok(None),
            Some(source) => {
                // An expression's source code is no part of the pattern.
                let pattern = Pattern::compile(&source).or_else(|construct| {
                    if has_expression(&source) { Pattern::compile(&Pattern::escape(&source)) } else { Err(construct) }
                });
                pattern.map(Some).or_else(|construct| refuse(format!("`{construct}` in a regular expression")))
            }
        };
        let text = take_pattern("text")?;
        let id = take_pattern("id")?;
        let has_index = self.remaining.contains_key("index");
        let index = self.take_integer("index")?.or(has_index.then_some(0));
        let mut selector = ElementSelector { text, id, index, ..ElementSelector::default() };
        for state in [State::Enabled, State::Checked, State::Selected, State::Focused] {
            selector.states.extend(self.take_flag(&state.to_string())?.map(|expected| (state, expected)));
        }
        use Relation::{Above, Below, ChildOf, ContainsChild, ContainsDescendants, LeftOf, RightOf};
        for relation in [Above, Below, LeftOf, RightOf, ChildOf, ContainsChild, ContainsDescendants] {
            let name = relation.to_string();
            let values = match self.take_value(&name) {
                Some(Value::Array(items)) if relation == ContainsDescendants => items,
                value => Vec::from_iter(value),
            };
            for value in values {
                selector.relations.push((relation, parse_selector(&name, &value)?));
            }
        }
        Ok(selector)
    }

    /// Ends the reading of a selector that must not be empty.
    pub fn into_selector(mut self) -> SyntaxResult<ElementSelector> {
        let selector = self.take_selector_fields()?;
        // Maestro accepts these in every selector, and reads them only for a tap.
        for name in ["label", "optional", "retryTapIfNoChange", "waitUntilVisible", "waitToSettleTimeoutMs"] {
            self.take_value(name);
        }
        self.finish()?;
        if selector.is_empty() {
            reject(format!("`{}` needs a selector, such as `text` or `id`", self.owner))
        } else {
            Ok(selector)
        }
    }

    /// Fails if a field has not been read.
    pub fn finish(&self) -> SyntaxResult<()> {
        self.remaining.keys().next().map_or(Ok(()), |name| refuse(format!("`{name}` in `{}`", self.owner)))
    }
}

pub(super) fn parse_selector(owner: &str, value: &Value) -> SyntaxResult<ElementSelector> {
    Fields::new(owner, value, Some("text"))?.into_selector()
}
