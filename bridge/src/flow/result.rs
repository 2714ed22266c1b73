//! The result of running a flow.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use execbro_drivers::metro::AppError;
use serde::{Deserialize, Serialize};

use super::export::Resolution;

/// Its texts are redacted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FlowResult {
    pub outcome: FlowOutcome,
    /// In the order in which they started, with a step before those inside it.
    pub steps: Vec<StepResult>,
    /// The files that `takeScreenshot` wrote.
    pub screenshots: Vec<PathBuf>,
    /// How each JSON step found its target, by the step's number.
    #[serde(skip)]
    pub(super) resolutions: BTreeMap<String, Resolution>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FlowOutcome {
    Passed,
    Failed(FlowFailure),
    /// No step ran. Each entry names a location and what is not supported there.
    NotRun {
        unsupported: Vec<String>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FlowFailure {
    pub kind: FailureKind,
    /// `None` if it failed before its first step or after its last.
    pub step: Option<StepResult>,
    pub message: String,
    /// Equal for two runs that fail in the same way: it has no line number, stack or screen content.
    pub signature: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FailureKind {
    /// An assertion was false, or a step did not find its element.
    Assertion,
    /// The app threw, froze or closed.
    AppCrash,
    /// The flow's own JavaScript threw, an expression had an invalid value, or the flow exceeded a limit.
    Flow,
    /// The device, the connection or a tool failed, which says nothing about the app.
    Infrastructure,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StepResult {
    /// Such as `3.2` for the second step inside the third.
    pub number: String,
    pub description: String,
    /// `file:line`, for a step from YAML.
    pub location: Option<String>,
    pub status: StepStatus,
    pub duration_ms: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StepStatus {
    Passed,
    /// Its condition was false.
    Skipped,
    /// It failed, but it is optional or was retried.
    Warned,
    Failed,
}

impl FlowResult {
    /// The error is an [`AppError`] unless the flow did not run or the infrastructure failed.
    pub fn to_result(&self) -> Result<()> {
        match &self.outcome {
            FlowOutcome::Passed => Ok(()),
            FlowOutcome::Failed(failure) if failure.kind == FailureKind::Infrastructure => bail!("{}", failure.message),
            FlowOutcome::Failed(failure) => bail!(AppError(failure.message.clone())),
            FlowOutcome::NotRun { unsupported } => {
                bail!("it was not run, because {}", describe_unsupported(unsupported))
            }
        }
    }
}

pub(super) fn describe_unsupported(unsupported: &[String]) -> String {
    format!("execbro does not support:\n  {}", unsupported.join("\n  "))
}

/// An error that is not the infrastructure's. The app's crashes are [`AppError`]s.
#[derive(Debug, thiserror::Error)]
pub(super) enum StepError {
    #[error("{0}")]
    Assertion(String),
    #[error("{0}")]
    Flow(String),
}

impl FailureKind {
    pub(super) fn from_error(error: &anyhow::Error) -> Self {
        match error.downcast_ref() {
            Some(StepError::Assertion(_)) => Self::Assertion,
            Some(StepError::Flow(_)) => Self::Flow,
            None if error.is::<AppError>() => Self::AppCrash,
            None => Self::Infrastructure,
        }
    }
}

impl FlowFailure {
    /// `context` says which flow failed, and where.
    pub(super) fn from_error(context: &str, step: Option<StepResult>, error: &anyhow::Error) -> Self {
        let kind = FailureKind::from_error(error);
        let cause = format!("{error:#}");
        let position = step.as_ref().map_or_default(|step| format!(" at step {}, {}", step.number, step.description));
        let signature = match kind {
            // The step at which an exception is noticed depends on timing. Its stack starts on the third line.
            FailureKind::AppCrash => Vec::from_iter(cause.lines().take(2)).join(" "),
            FailureKind::Assertion | FailureKind::Flow | FailureKind::Infrastructure => format!("{kind:?}{position}"),
        };
        Self { kind, step, message: format!("{context}: {cause}"), signature }
    }
}
