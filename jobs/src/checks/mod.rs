//! Runs a Repo's checks on a Task's commit, and tells its regressions from the failures of the base commit.

mod base;
mod command;
mod comparison;
mod history;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::Result;
use execbro_drivers::failure_excerpt::read_excerpt;
use execbro_drivers::secrets::masked;
use execbro_drivers::shell::Environment;
use execbro_resources::{CheckOutcome, CheckResult};

use self::base::{BaseChecks, BaseResult};
use self::command::{CheckFailure, run_check};
use self::comparison::Comparison;
pub(crate) use self::history::{FailedCheck, read_failed_checks};
use crate::Outcome;
use crate::workspace::TaskWorkspace;

#[derive(Default)]
pub(crate) struct CheckRun {
    /// One for each of the Repo's checks.
    pub results: Vec<CheckResult>,
    /// The message for the agent, if a check has failed.
    pub failure_message: Option<String>,
}

impl CheckRun {
    /// Unless a check has failed, returns the result of `build_branch_outcome` with the checks' results.
    pub fn into_outcome(self, build_branch_outcome: impl FnOnce() -> Result<Outcome>) -> Result<Outcome> {
        if let Some(message) = self.failure_message {
            return Ok(Outcome::ChecksFailed { message, checks: self.results });
        }
        let mut outcome = build_branch_outcome()?;
        if let Outcome::OnBranch { checks, .. } = &mut outcome {
            *checks = self.results;
        }
        Ok(outcome)
    }
}

/// Runs the checks in order, until one has a failure that the base commit is not known to have.
pub(crate) fn run_all_checks(
    workspace: &TaskWorkspace<'_>,
    environment: &Environment,
    run_directory: &Path,
) -> Result<CheckRun> {
    let mut base_checks = BaseChecks::new(workspace, run_directory);
    let mut run = CheckRun::default();
    for (index, script) in workspace.resolved_spec.repo.checks.iter().enumerate() {
        let command = masked(script);
        let (outcome, output) = if run.failure_message.is_some() {
            (CheckOutcome::NotRun, String::new())
        } else if let Some(failure) = run_check(script, environment, &workspace.path)? {
            let comparison = match failure.is_unrunnable(&environment.withheld) {
                true => Comparison::Inconclusive,
                false => compare_with_base(&failure, &workspace.path, || base_checks.get_result(index)),
            };
            match comparison {
                Comparison::AlreadyFailing => (CheckOutcome::AlreadyFailing, failure.error.output),
                Comparison::NewFailures(lines) => {
                    let excerpt = read_excerpt(lines.as_bytes(), str::to_owned)?;
                    run.failure_message = Some(format!(
                        "`{command}` has new failures:\n{excerpt}\n\nIt fails on the base commit too. Those failures \
                         are omitted here, and need no fix unless the task asks for it."
                    ));
                    (CheckOutcome::Failed, excerpt)
                }
                Comparison::Inconclusive => {
                    run.failure_message = Some(masked(&failure.error.to_string()));
                    (CheckOutcome::Failed, failure.error.output)
                }
            }
        } else {
            (CheckOutcome::Passed, String::new())
        };
        if outcome == CheckOutcome::Failed {
            let commit = workspace.task.status.commit.clone().unwrap_or_default();
            let failed_check = FailedCheck { command: command.clone(), commit, output: output.clone() };
            history::record_failed_check(&workspace.home.report(workspace.task.name()), failed_check)?;
        }
        run.results.push(CheckResult { command, outcome, output });
    }
    Ok(run)
}

/// Returns `Inconclusive` if the whole output goes to the agent: also if the base commit passes, or cannot be checked.
fn compare_with_base(
    failure: &CheckFailure,
    root: &Path,
    get_base_result: impl FnOnce() -> Result<BaseResult>,
) -> Comparison {
    let output = failure.parse_output(root);
    if !output.is_comparable() {
        return Comparison::Inconclusive;
    }
    match get_base_result() {
        Ok(BaseResult::Failed(signature)) => output.compare_with_base(&signature),
        Ok(BaseResult::Passed) => Comparison::Inconclusive,
        Err(error) => {
            println!("{}", masked(&format!("The check cannot run on the base commit: {error:#}")));
            Comparison::Inconclusive
        }
    }
}
