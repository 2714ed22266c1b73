//! Reading the fields of a response by JSON pointer.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::Value;

pub(crate) trait JsonFields {
    /// Returns a string, or a number as text.
    fn get_optional_text(&self, pointer: &str) -> Option<String>;

    /// Returns an empty slice if there is no array at `pointer`.
    fn list_items(&self, pointer: &str) -> &[Value];

    fn get_text(&self, pointer: &str) -> Result<String> {
        self.get_optional_text(pointer).with_context(|| format!("the server's response has no field {pointer}"))
    }

    fn get_time(&self, pointer: &str) -> Result<Timestamp> {
        self.get_text(pointer)?.parse().with_context(|| format!("the field {pointer} of the response is not a time"))
    }
}

impl JsonFields for Value {
    fn get_optional_text(&self, pointer: &str) -> Option<String> {
        match self.pointer(pointer)? {
            Self::String(text) => Some(text.clone()),
            Self::Number(number) => Some(number.to_string()),
            _ => None,
        }
    }

    fn list_items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Self::as_array).map_or(&[], Vec::as_slice)
    }
}
