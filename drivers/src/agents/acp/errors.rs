//! Classifies an agent's errors. The protocol has a code only for a missing login, so a model provider's error is
//! recognized by its text.

use agent_client_protocol::{Error, ErrorCode};
use regex::Regex;
use serde_json::Value;

use crate::agents::AgentResult;

type Constructor = fn(String) -> AgentResult;

/// Lowercase patterns, in order of precedence.
const PROVIDER_ERRORS: [(&str, Constructor); 4] = [
    (
        r"context (window|length|size)|prompt is too long|model.{0,80} (not found|does not exist)",
        AgentResult::InvalidRequest,
    ),
    (
        r"\b401\b|unauthorized|authentication (failed|required)|(invalid|incorrect|missing).{0,3}api.?key|api.?key.{0,4} (not valid|invalid|expired|missing)|token (has )?expired",
        AgentResult::LoginRequired,
    ),
    (r"\b402\b|quota|usage limit|insufficient.(balance|credit|funds)|credit balance", |message| {
        AgentResult::UsageLimit(message, None)
    }),
    (
        r"\b(408|429|500|502|503|504|529)\b|rate.?limit|too many requests|overloaded|service unavailable|timed out|connection (error|refused|reset|was closed)|(cannot|unable to) connect|fetch failed|socket hang up|econn(refused|reset)|enotfound",
        AgentResult::Unavailable,
    ),
];

/// Returns the message of `error` with the strings in its `data`, which often has the cause.
pub(super) fn describe_error(error: &Error) -> String {
    let details = match &error.data {
        Some(Value::Object(fields)) => Vec::from_iter(fields.values().filter_map(Value::as_str)),
        data => Vec::from_iter(data.as_ref().and_then(Value::as_str)),
    };
    if details.is_empty() { error.message.clone() } else { format!("{} ({})", error.message, details.join(", ")) }
}

pub(super) fn classify_error(error: &Error) -> AgentResult {
    let message = describe_error(error);
    if error.code == ErrorCode::AUTH_REQUIRED {
        return AgentResult::LoginRequired(message);
    }
    // A line number in a stack frame is no HTTP status.
    let source_position = Regex::new(r"\.[a-z]+(?::[0-9]+){1,2}").unwrap();
    let lowercase = source_position.replace_all(&message.to_lowercase(), "").into_owned();
    let provider_error = PROVIDER_ERRORS.iter().find(|(pattern, _)| Regex::new(pattern).unwrap().is_match(&lowercase));
    match provider_error {
        Some((_, create_result)) => create_result(message),
        None => AgentResult::Failed(message),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn provider_errors_are_classified() {
        let cases: [(&str, Constructor); 7] = [
            ("401 invalid token", AgentResult::LoginRequired),
            ("Incorrect API key provided", AgentResult::LoginRequired),
            ("429 You exceeded your current quota", |message| AgentResult::UsageLimit(message, None)),
            ("529 Overloaded", AgentResult::Unavailable),
            ("Connection error.", AgentResult::Unavailable),
            ("400 the maximum context length is 500 tokens", AgentResult::InvalidRequest),
            ("undefined is not a function at 14012 (/opt/agent/index.js:502:401)", AgentResult::Failed),
        ];
        for (details, create_result) in cases {
            let error = Error::internal_error().data(json!({"details": details}));
            assert_eq!(classify_error(&error), create_result(format!("Internal error ({details})")));
        }
    }
}
