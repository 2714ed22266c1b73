//! Commits the agent's changes.

use execbro_jobs::Outcome;
use execbro_resources::{
    ConditionReason, ConditionStatus, ConditionType, Delivery, Phase, Reason, Resolution, TerminalStatus,
};

use super::run_worker_job;
use crate::task::decide::{DecisionBuilder, StageEvent, StageResult, retries};

pub(super) const NO_CHANGES_MESSAGE: &str = "The agent finished without changing anything.";

pub(super) fn reconcile(decision: &mut DecisionBuilder<'_>) -> StageResult {
    run_worker_job(decision, Phase::Finishing, Reason::Committing, "Committing the agent's changes.")
}

pub(super) fn handle_outcome(decision: &mut DecisionBuilder<'_>, outcome: Outcome) -> Option<StageResult> {
    if let Outcome::Rejected(error_message) = outcome {
        return Some(retries::request_agent_fix(decision, Reason::CommitRefused, &error_message));
    }
    record_branch_state(decision, outcome)?;
    decision.progress_mut().commit.has_all_work = true;
    if decision.status.needs_decisions() {
        mark_unfinished(decision, Reason::NeedsDecisions);
        let name = decision.task.name();
        let message = format!("The agent needs decisions from you; answer with `execbro reply {name} \"…\"`.");
        return Some(TerminalStatus::succeeded(Reason::NeedsDecisions, message).into());
    }
    let is_direct = decision.get_delivery() == Delivery::Direct;
    let branch = &mut decision.status.progress.branch;
    branch.rebase_requested |= is_direct && !branch.is_rebased;
    if decision.status.resolution == Some(Resolution::Changed) {
        return Some(StageResult::Completed(StageEvent::Committed));
    }
    let reason = Reason::NoChanges;
    decision.set_condition(
        ConditionType::ChecksPassed,
        ConditionStatus::Unknown,
        reason,
        "There was nothing to check.",
    );
    decision.set_condition(ConditionType::Verified, ConditionStatus::False, reason, "There was nothing to prove.");
    Some(TerminalStatus::succeeded(reason, NO_CHANGES_MESSAGE).into())
}

pub(super) fn handle_failure(cause: &str) -> StageEvent {
    let message = format!("The work could not be committed and checked: {cause}");
    StageEvent::Ended(TerminalStatus::failed(Reason::FinishFailed, message))
}

/// Records an `Outcome::OnBranch`, and returns whether its commit is new. Returns `None` for any other outcome.
pub(super) fn record_branch_state(decision: &mut DecisionBuilder<'_>, outcome: Outcome) -> Option<bool> {
    let Outcome::OnBranch { collected, changed, worktree_removed, protected_changes, .. } = outcome else {
        return None;
    };
    let is_new_commit = decision.status.commit.as_ref() != Some(&collected.commit);
    if is_new_commit {
        invalidate_verification(decision, "The branch has changed since.");
        decision.status.conditions.remove(ConditionType::Delivered);
    }
    let status = &mut decision.status;
    if let Some(protected_changes) = protected_changes {
        status.protected_changes = protected_changes;
    }
    status.branch.take_if(|_| collected.is_branch_deleted);
    status.worktree.take_if(|_| worktree_removed);
    status.commit = Some(collected.commit);
    status.resolution = Some(if changed { Resolution::Changed } else { Resolution::NoChanges });
    status.saved.extend(collected.saved_refs);
    status.saved.sort();
    status.saved.dedup();
    decision.add_job_warnings(&collected.warnings);
    Some(is_new_commit)
}

/// The checks and the proof are valid for one commit only.
pub(in crate::task::decide) fn invalidate_verification(decision: &mut DecisionBuilder<'_>, message: &str) {
    let has_tolerated_failure = !decision.status.describe_failing_checks().is_empty();
    for (condition_type, is_stale) in
        [(ConditionType::ChecksPassed, has_tolerated_failure), (ConditionType::Verified, false)]
    {
        if is_stale || decision.status.conditions.is_true(condition_type) {
            decision.set_condition(condition_type, ConditionStatus::False, ConditionReason::Superseded, message);
        }
    }
    decision.status.checks.clear();
    decision.status.proof = None;
}

/// For work that is saved on the branch, but neither checked nor delivered.
pub(super) fn mark_unfinished(decision: &mut DecisionBuilder<'_>, reason: Reason) {
    let message = "The work is not finished.";
    decision.set_condition(ConditionType::ChecksPassed, ConditionStatus::Unknown, reason, message);
    decision.set_condition(ConditionType::Verified, ConditionStatus::False, reason, message);
}
