//! Merges commits that others made on the branch, and rebases it on request.

use execbro_jobs::{Outcome, prompts};
use execbro_resources::{EventType, Phase, Reason, TerminalStatus};

use super::commit::invalidate_verification;
use super::run_worker_job;
use crate::task::decide::builder::EventReason;
use crate::task::decide::{DecisionBuilder, StageEvent, StageResult};

pub(super) fn reconcile(decision: &mut DecisionBuilder<'_>) -> StageResult {
    run_worker_job(decision, Phase::Preparing, Reason::Updating, "Updating the branch with new commits.")
}

pub(super) fn handle_outcome(decision: &mut DecisionBuilder<'_>, outcome: Outcome) -> Option<StageResult> {
    let Outcome::Updated(updated) = outcome else { return None };
    let updated = *updated;
    record_branch_name(decision, &updated.branch);
    let status = &mut decision.status;
    let branch = &mut status.progress.branch;
    let has_new_base = status.base_commit.as_ref() != Some(&updated.base_commit);
    if has_new_base {
        branch.fork_points = vec![updated.base_commit.clone()];
    }
    if !updated.excluded_commits.is_empty() {
        status.excluded_commits = updated.excluded_commits;
    }
    status.base_commit = Some(updated.base_commit);
    branch.remote = updated.pushed;
    branch.is_rebased = branch.rebase_requested && (updated.conflict.is_none() || has_new_base);
    branch.rebase_requested &= !branch.is_rebased;
    decision.add_job_warnings(&updated.warnings);
    if let Some((other_branch, files)) = updated.conflict {
        request_conflict_resolution(decision, &other_branch, &files);
    }
    Some(StageResult::Completed(StageEvent::BranchUpdated))
}

pub(super) fn handle_failure(cause: &str) -> StageEvent {
    let message = format!("The branch could not be brought up to date: {cause}");
    StageEvent::Ended(TerminalStatus::failed(Reason::UpdateFailed, message))
}

/// The name changes when the previous branch was merged.
fn record_branch_name(decision: &mut DecisionBuilder<'_>, name: &str) {
    let Some(merged_branch) = decision.status.branch.replace(name.to_owned()).filter(|previous| previous != name)
    else {
        return;
    };
    let message = format!("{merged_branch} was merged, so the work continues in {name}.");
    decision.record_event(EventType::Normal, EventReason::NewBranch, message);
    let status = &mut decision.status;
    status.earlier_branches.push(merged_branch);
    status.commit = None;
    status.delivery_url = None;
    status.progress.branch.first_name = None;
}

fn request_conflict_resolution(decision: &mut DecisionBuilder<'_>, other_branch: &str, files: &[String]) {
    let progress = decision.progress_mut();
    progress.agent.feedback = Some(prompts::format_conflict_prompt(other_branch, files));
    progress.agent.is_finished = false;
    progress.commit.verified = None;
    invalidate_verification(decision, "The branch is being merged.");
    let message = format!("Back to the agent: it conflicts with {other_branch} in {}.", files.join(", "));
    decision.record_event(EventType::Warning, EventReason::Conflict, message);
}
