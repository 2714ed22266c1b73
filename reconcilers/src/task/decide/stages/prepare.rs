//! Creates the worktree and installs its dependencies.

use execbro_jobs::{Outcome, Prepared};
use execbro_resources::{
    BackoffReason, ConditionReason, ConditionStatus, ConditionType, DependencyConflict, Phase, Reason, TerminalStatus,
};

use super::queued::{PREFLIGHT_RETRY_DELAY, RequeueCause};
use super::run_worker_job;
use crate::task::decide::{DecisionBuilder, StageEvent, StageResult, backoff};

pub(super) fn reconcile(decision: &mut DecisionBuilder<'_>) -> StageResult {
    let message = "Making the worktree and getting its dependencies.";
    run_worker_job(decision, Phase::Preparing, Reason::PreparingWorktree, message)
}

pub(super) fn handle_outcome(decision: &mut DecisionBuilder<'_>, outcome: Outcome) -> Option<StageResult> {
    Some(match outcome {
        Outcome::Prepared(prepared) => record_worktree(decision, *prepared),
        Outcome::Conflict(files) => requeue_for_conflict(decision, &files),
        Outcome::RepoUnusable { message, .. } if decision.status.progress.attached => StageResult::Failed(message),
        Outcome::RepoUnusable { message, has_worktree } if has_worktree || decision.status.branch.is_some() => {
            let retry_at = decision.observed.now + PREFLIGHT_RETRY_DELAY;
            backoff::start_backoff(decision, BackoffReason::RepoUnusable, &message, Some(retry_at))
        }
        Outcome::RepoUnusable { message, .. } => {
            StageResult::Completed(StageEvent::Requeued(RequeueCause::RepoUnusable(message)))
        }
        _ => return None,
    })
}

pub(super) fn handle_failure(decision: &mut DecisionBuilder<'_>, cause: &str) -> StageEvent {
    decision.set_condition(ConditionType::WorkspaceReady, ConditionStatus::False, Reason::PrepareFailed, cause);
    let message = format!("The worktree could not be prepared: {cause}");
    StageEvent::Ended(TerminalStatus::failed(Reason::PrepareFailed, message))
}

fn record_worktree(decision: &mut DecisionBuilder<'_>, prepared: Prepared) -> StageResult {
    let message = format!("On {}, with {}.", prepared.branch, prepared.dependencies);
    decision.set_condition(ConditionType::WorkspaceReady, ConditionStatus::True, ConditionReason::Prepared, &message);
    let status = &mut decision.status;
    if !prepared.fork_points.is_empty() {
        status.progress.branch.fork_points = prepared.fork_points;
        status.excluded_commits = prepared.excluded_commits;
    }
    status.earlier_branches.extend(status.branch.take().filter(|previous| *previous != prepared.branch));
    status.worktree = Some(prepared.worktree);
    status.branch = Some(prepared.branch);
    status.base_commit = Some(prepared.base_commit);
    status.placement.checkpoint = None;
    status.progress.branch.rebase_requested |= prepared.needs_rebase;
    status.progress.workspace = Some(prepared.workspace);
    status.progress.worktree_owner = None;
    decision.add_job_warnings(&prepared.warnings);
    StageResult::Completed(StageEvent::WorktreePrepared)
}

fn requeue_for_conflict(decision: &DecisionBuilder<'_>, files: &str) -> StageResult {
    let commits =
        decision.status.progress.resolved_spec.as_ref().map_or_default(|spec| spec.dependency_commits.clone());
    let message = format!(
        "The task's dependencies do not merge: {files}. Merge one's branch into the other's, or change dependsOn."
    );
    StageResult::Completed(StageEvent::Requeued(RequeueCause::Conflict(DependencyConflict { commits, message })))
}
