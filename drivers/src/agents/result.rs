//! How a run of an agent CLI ended.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AgentResult {
    Done(String),
    /// With the reset time in seconds since the epoch, where known.
    UsageLimit(String, Option<i64>),
    /// As `UsageLimit`, for one model only.
    ModelLimit(String, Option<i64>),
    LoginRequired(String),
    /// Overloaded or unreachable.
    Unavailable(String),
    /// The installation, the configuration or a policy keeps the CLI from starting.
    StartupFailed(String),
    BudgetSpent,
    SessionMissing,
    /// The cause is this Task's prompt, model, session or permissions.
    InvalidRequest(String),
    /// The cause is unknown.
    Failed(String),
}

impl AgentResult {
    pub(super) fn get_message_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Done(message)
            | Self::UsageLimit(message, _)
            | Self::ModelLimit(message, _)
            | Self::LoginRequired(message)
            | Self::Unavailable(message)
            | Self::StartupFailed(message)
            | Self::InvalidRequest(message)
            | Self::Failed(message) => Some(message),
            Self::BudgetSpent | Self::SessionMissing => None,
        }
    }
}

/// Why a CLI exited without an event when it tried to open its session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SessionError {
    /// The session to resume does not exist.
    NotFound,
    /// The id given for a new session belongs to an existing one.
    IdInUse,
}
