//! Approvals and replies exchanged between a Task and a user.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Reason, Review};

/// What a Task waits to have approved.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// The gate that it waits at.
    pub gate: Review,
    /// The plan's hash, or the commit. An approval is valid only for this value.
    pub hash: String,
}

/// The Task's state when a user rejected its work or replied, and the user's message.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    /// The Task's `reason` at the time.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// The branch's commit at the time.
    pub commit: Option<String>,
    /// The agent's plan, decisions or final message.
    pub agent: Option<String>,
    /// The user's message.
    pub reply: String,
    /// When the reply was received.
    #[schemars(with = "String")]
    pub time: Timestamp,
}

/// The parts of a report, in the order that they are made.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ReportStage {
    #[default]
    Outcome,
    Analysis,
    Report,
    Filmstrip,
    Chapters,
    Publish,
}
