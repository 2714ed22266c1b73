//! The results of a Repo's checks on a Task's commit.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ConditionReason, ConditionStatus, TaskStatus};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum CheckOutcome {
    Passed,
    /// It has a failure that the base commit is not known to have.
    Failed,
    /// It fails, and the base commit has each of its failures too.
    AlreadyFailing,
    /// An earlier check failed.
    NotRun,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckResult {
    /// As in the Repo's `checks`.
    pub command: String,
    /// The result on the Task's commit, compared with the base commit's.
    pub outcome: CheckOutcome,
    /// For `Failed`, an excerpt of the new failures. For `AlreadyFailing`, an excerpt of the output.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

/// The limit of the comparison with the base commit, for every text that reports an `AlreadyFailing` check.
pub const HIDDEN_FAILURES_NOTE: &str =
    "A command that stops at its first error, such as `a && b`, can hide later failures.";

/// Returns the status, reason and message of `ChecksPassed` for `results`, of which none is `Failed`.
pub fn describe_check_results(results: &[CheckResult]) -> (ConditionStatus, ConditionReason, String) {
    let join_commands = |outcome| {
        let commands = results.iter().filter(|result| result.outcome == outcome).map(|result| result.command.as_str());
        Some(Vec::from_iter(commands).join("; ")).filter(|commands| !commands.is_empty())
    };
    match (join_commands(CheckOutcome::AlreadyFailing), join_commands(CheckOutcome::Passed)) {
        (Some(failing), passed) => {
            let passed = passed.map_or_default(|passed| format!(" Passed: {passed}"));
            let message = format!("Still failing, as on the base commit: {failing}. {HIDDEN_FAILURES_NOTE}{passed}");
            (ConditionStatus::False, ConditionReason::AlreadyFailing, message)
        }
        (None, Some(passed)) => (ConditionStatus::True, ConditionReason::Passed, format!("Ran: {passed}")),
        (None, None) => (ConditionStatus::Unknown, ConditionReason::NoChecks, "The Repo has no checks.".to_owned()),
    }
}

impl TaskStatus {
    /// Returns a sentence that names the checks that are `AlreadyFailing`, with a leading space; or an empty string.
    pub fn describe_failing_checks(&self) -> String {
        let failing = self.checks.iter().filter(|result| result.outcome == CheckOutcome::AlreadyFailing);
        let commands = Vec::from_iter(failing.map(|result| result.command.lines().next().unwrap_or_default()));
        if commands.is_empty() {
            return String::new();
        }
        format!(" Checks that still fail, as on the base commit: {}.", commands.join("; "))
    }
}
