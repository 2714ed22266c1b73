//! Runs the Repo's checks on the final commit.

use execbro_jobs::Outcome;
use execbro_resources::{
    CheckOutcome, CheckResult, ConditionStatus, ConditionType, Phase, Reason, describe_check_results,
};

use super::commit::record_branch_state;
use super::{proof, run_worker_job};
use crate::task::decide::{DecisionBuilder, StageEvent, StageResult, retries};

pub(super) fn reconcile(decision: &mut DecisionBuilder<'_>) -> StageResult {
    run_worker_job(decision, Phase::Finishing, Reason::RunningChecks, "Checking the final commit.")
}

pub(super) fn handle_outcome(decision: &mut DecisionBuilder<'_>, outcome: Outcome) -> Option<StageResult> {
    let checks = match &outcome {
        // The dependencies or `setup` failed, so no check ran.
        Outcome::Rejected(error_message) => return Some(handle_failed_check(decision, error_message)),
        Outcome::ChecksFailed { message, checks } => {
            decision.status.checks.clone_from(checks);
            return Some(handle_failed_check(decision, message));
        }
        Outcome::CommitChanged => return Some(retries::handle_changed_commit(decision)),
        Outcome::OnBranch { checks, .. } => checks.clone(),
        _ => return None,
    };
    if record_branch_state(decision, outcome)? {
        return Some(retries::handle_changed_commit(decision));
    }
    record_accepted_checks(decision, checks);
    if !proof::is_needed(decision) {
        proof::record_skipped_proof(decision);
    }
    Some(StageResult::Completed(StageEvent::ChecksPassed))
}

pub(in crate::task::decide) fn handle_failed_check(
    decision: &mut DecisionBuilder<'_>,
    error_message: &str,
) -> StageResult {
    decision.set_condition(ConditionType::ChecksPassed, ConditionStatus::False, Reason::ChecksFailed, error_message);
    retries::request_agent_fix(decision, Reason::ChecksFailed, error_message)
}

/// A check for which the job gives no result has passed.
fn record_accepted_checks(decision: &mut DecisionBuilder<'_>, mut checks: Vec<CheckResult>) {
    let commands = decision.status.progress.resolved_spec.iter().flat_map(|spec| &spec.repo.checks);
    let to_result = |command: &String| CheckResult {
        command: command.clone(),
        outcome: CheckOutcome::Passed,
        output: String::new(),
    };
    checks.extend(commands.skip(checks.len()).map(to_result));
    let (status, reason, message) = describe_check_results(&checks);
    decision.status.checks = checks;
    decision.set_condition(ConditionType::ChecksPassed, status, reason, &message);
}
