//! Completion criteria of an Operation, which often completes long before its process exits.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Operation, OperationPhase};

/// The kinds of output, each with its own milestones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
pub enum OutputFormat {
    Metro,
    ExpoRun,
    ReactNativeRun,
    /// Whatever builds with Gradle or xcodebuild, and exits.
    Build,
    /// A `test` script.
    Tests,
    FlutterRun,
    FlutterBuild,
    FlutterTest,
    XcodeLaunch,
    Logs,
    /// A Task's native build.
    SharedBuild,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CompletionCriteria {
    /// The milestone that marks completion. `None` for logs, which never complete.
    pub completion: Option<&'static str>,
    /// Whether completion also requires exit code 0.
    pub completes_on_exit: bool,
    /// In order. Any may be skipped.
    pub expected_milestones: &'static [&'static str],
}

impl OutputFormat {
    pub fn completion_criteria(self) -> CompletionCriteria {
        const ALL_MILESTONES: &[&str] = &["starting", "resolving", "compiling", "built", "installed", "serving"];
        let (expected_milestones, completion, completes_on_exit): (&[&str], _, _) = match self {
            Self::Metro => (&["starting", "serving"], Some("serving"), false),
            Self::ExpoRun => (ALL_MILESTONES, Some("installed"), false),
            Self::FlutterRun => (ALL_MILESTONES, Some("serving"), false),
            Self::ReactNativeRun | Self::XcodeLaunch => (&ALL_MILESTONES[..5], Some("installed"), true),
            Self::Build | Self::FlutterBuild => (&ALL_MILESTONES[..4], Some("built"), true),
            Self::Tests | Self::FlutterTest => (&["starting", "built"], Some("built"), true),
            Self::Logs => (&ALL_MILESTONES[..1], None, false),
            Self::SharedBuild => (&["copied", "generated", "built"], Some("built"), true),
        };
        CompletionCriteria { completion, completes_on_exit, expected_milestones }
    }
}

impl CompletionCriteria {
    pub fn find_milestone_index(&self, milestone: &str) -> Option<usize> {
        self.expected_milestones.iter().position(|name| *name == milestone)
    }
}

/// The event that a wait on an Operation targets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WaitTarget {
    Completion,
    Exit,
    Milestone(String),
}

impl FromStr for WaitTarget {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text {
            "completion" => Self::Completion,
            "exit" => Self::Exit,
            name => Self::Milestone(name.to_owned()),
        })
    }
}

/// In order of precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum WaitOutcome {
    Cancelled,
    Failed,
    Completed,
    /// The process exited successfully before reaching the wait target.
    Exited,
    Timeout,
}

impl Operation {
    pub fn completion_criteria(&self) -> CompletionCriteria {
        self.spec
            .planned
            .as_ref()
            .map_or(OutputFormat::SharedBuild, |planned| planned.output_format)
            .completion_criteria()
    }

    /// Returns the first reached milestone at or after `milestone`.
    pub fn find_reached_milestone(&self, milestone: &str) -> Option<&crate::Milestone> {
        let criteria = self.completion_criteria();
        let required_index = self.completion_criteria().find_milestone_index(milestone)?;
        self.status
            .milestones
            .iter()
            .find(|reached| criteria.find_milestone_index(&reached.name) >= Some(required_index))
    }

    pub fn completed_at(&self) -> Option<jiff::Timestamp> {
        match self.completion_criteria() {
            CompletionCriteria { completes_on_exit: true, .. } => {
                self.status.ended_at.filter(|_| self.status.phase == OperationPhase::Succeeded)
            }
            CompletionCriteria { completion, .. } => Some(self.find_reached_milestone(completion?)?.time),
        }
    }

    /// Returns the outcome and cause of a wait for `target`, or `None` while the wait is pending.
    pub fn get_wait_outcome(&self, target: &WaitTarget) -> Option<(WaitOutcome, String)> {
        let status = &self.status;
        let fatal_diagnostic = status.diagnostics.iter().find(|diagnostic| diagnostic.fatal);
        let reached = |name: &str| {
            self.find_reached_milestone(name)
                .map(|milestone| format!("reached {}: {}", milestone.name, milestone.evidence))
        };
        let success_message = match target {
            WaitTarget::Milestone(name) => reached(name),
            WaitTarget::Completion if !self.completion_criteria().completes_on_exit => {
                self.completion_criteria().completion.and_then(reached)
            }
            WaitTarget::Exit if status.exit_code == Some(0) => Some("it exited with code 0".to_owned()),
            _ => (status.phase == OperationPhase::Succeeded).then(|| status.message.clone()),
        };
        Some(match (status.phase, fatal_diagnostic, success_message) {
            (OperationPhase::Cancelled, ..) => (WaitOutcome::Cancelled, status.message.clone()),
            (_, Some(fatal_diagnostic), _) => (WaitOutcome::Failed, fatal_diagnostic.to_string()),
            (OperationPhase::Failed, _, success_message) if status.exit_code == Some(0) => success_message
                .map_or((WaitOutcome::Exited, status.message.clone()), |cause| (WaitOutcome::Completed, cause)),
            (OperationPhase::Failed | OperationPhase::Error, ..) => (WaitOutcome::Failed, status.message.clone()),
            (_, _, Some(cause)) => (WaitOutcome::Completed, cause),
            (OperationPhase::Succeeded, ..) => (WaitOutcome::Exited, format!("{} before it got there", status.message)),
            _ => return None,
        })
    }
}
