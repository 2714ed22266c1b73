//! The result of every command: a JSON document for programs, and short text for users.

use serde::Serialize;
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    Verified = 0,
    Failed = 1,
    NeedsInput = 20,
    Unverified = 30,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Availability {
    Available,
    NeedsAuth,
    NeedsServer,
    NeedsInput,
    Unavailable,
    Unverified,
}

/// An error with a code that programs can rely on.
#[derive(Debug, thiserror::Error)]
#[error("{1} ({0})")]
pub(crate) struct CodedError(pub &'static str, pub String);

pub struct Response {
    pub status: Status,
    pub document: Value,
    pub text: String,
    pub is_error: bool,
}

impl Response {
    pub(crate) fn new(schema: &str, status: Status, body: Value, text: String) -> Self {
        let mut document = json!({"schemaVersion": format!("rundocket.{schema}"), "status": status});
        body.as_object().into_iter().flatten().for_each(|(field, value)| document[field] = value.clone());
        Self { status, document, text, is_error: false }
    }

    pub fn from_error(error: &anyhow::Error) -> Self {
        let (code, message) = error
            .downcast_ref::<CodedError>()
            .map_or_else(|| ("FAILED", format!("{error:#}")), |CodedError(code, message)| (*code, message.clone()));
        let status = if code.starts_with("NEEDS_") { Status::NeedsInput } else { Status::Failed };
        let body = json!({"error": {"code": code, "message": message}});
        Self { is_error: true, ..Self::new("error.v1", status, body, format!("{error:#}")) }
    }
}
