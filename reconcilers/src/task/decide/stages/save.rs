//! Commits any remaining work and removes the worktree. Every Task that has started ends through this stage.

use std::time::Duration;

use execbro_jobs::Outcome;
use execbro_resources::{
    Action, ConditionReason, ConditionStatus, ConditionType, Phase, Reason, Resolution, TaskState, TerminalStatus,
    Warning,
};

use super::commit::{NO_CHANGES_MESSAGE, record_branch_state};
use crate::task::decide::builder::POLL_INTERVAL;
use crate::task::decide::{DecisionBuilder, StageEvent, StageResult, backoff};

/// How much longer a save may run once its Task is cancelled or deleted.
const GRACE_PERIOD: Duration = Duration::from_mins(1);
/// The grace period after a `cancel` that arrives during the save.
const SHORT_GRACE_PERIOD: Duration = Duration::from_secs(10);

pub(super) fn reconcile(decision: &mut DecisionBuilder<'_>) -> StageResult {
    enforce_deadline(decision).or_else(|| backoff::wait_for_backoff(decision)).unwrap_or_else(|| {
        decision.require_stage_run();
        let message = "Committing remaining changes, and releasing the devices, the Metro port and the worktree.";
        StageResult::pending(Phase::Finishing, Reason::Saving, message)
    })
}

pub(super) fn handle_outcome(decision: &mut DecisionBuilder<'_>, outcome: Outcome) -> Option<StageResult> {
    if outcome != Outcome::Done {
        record_branch_state(decision, outcome)?;
    }
    Some(StageResult::Completed(StageEvent::Saved))
}

pub(super) fn handle_failure(decision: &mut DecisionBuilder<'_>, cause: &str) -> StageEvent {
    if let Some(worktree) = decision.status.worktree.clone() {
        decision.add_warning(Warning::SaveFailed { worktree: &worktree, cause });
    }
    StageEvent::Saved
}

/// `Some` if the save is abandoned, because the user is waiting for the Task to stop.
fn enforce_deadline(decision: &mut DecisionBuilder<'_>) -> Option<StageResult> {
    let previous_deadline = decision.progress_mut().save_deadline.take();
    if !decision.has_stage_run() {
        return None;
    }
    let task = decision.task;
    let now = decision.observed.now;
    let has_new_cancel = decision.observed.requests.iter().any(|request| {
        request.spec.action == Action::Cancel && !task.status.progress.request_statuses.contains_key(request.name())
    });
    let is_cancelled =
        decision.status.progress.terminal_status().is_some_and(|result| result.phase == Phase::Cancelled);
    let grace_period = if has_new_cancel {
        Some(SHORT_GRACE_PERIOD)
    } else {
        (is_cancelled || task.is_deleting()).then_some(GRACE_PERIOD)
    };
    let deadline = previous_deadline.into_iter().chain(grace_period.map(|period| now + period)).min()?;
    if deadline <= now {
        return Some(StageResult::Failed("it was still running when the task was cancelled or deleted".into()));
    }
    decision.progress_mut().save_deadline = Some(deadline);
    decision.requeue_after(POLL_INTERVAL);
    None
}

/// Completes the result's reason and message, now that the branch is final.
pub(in crate::task::decide) fn finalize_result(decision: &mut DecisionBuilder<'_>) {
    let status = &mut decision.status;
    status.ended_at.get_or_insert(decision.observed.now);
    status.progress.save_deadline = None;
    let branch = status.branch.clone().filter(|_| status.resolution == Some(Resolution::Changed));
    let verify_commit = status.progress.verify_commit();
    let has_changes = status.resolution == Some(Resolution::Changed) && (branch.is_some() || verify_commit.is_some());
    let location = match status.conditions.get(ConditionType::Delivered) {
        _ if let Some(commit) = verify_commit => format!("Commit {commit:.10} has no regression"),
        Some(delivered) if delivered.status == ConditionStatus::True => {
            delivered.message.trim_end_matches('.').to_owned()
        }
        _ => format!("The work is on {}", branch.as_deref().unwrap_or_default()),
    };
    let (success_reason, success_message) = status.describe_success(&location);
    if let TaskState::Finalizing { result, .. } = &mut status.progress.state {
        match (result.phase, branch) {
            _ if result.reason == Reason::NeedsDecisions => status.resolution = Some(Resolution::NeedsDecisions),
            (Phase::Succeeded, _) if has_changes => {
                *result = TerminalStatus::succeeded(success_reason, success_message)
            }
            (Phase::Succeeded, _) => *result = TerminalStatus::succeeded(Reason::NoChanges, NO_CHANGES_MESSAGE),
            (_, Some(branch)) => result.message = append_branch_to_headline(&result.message, &branch),
            (_, None) => {}
        }
    }
    record_removed_worktree(decision);
}

/// Idempotent, because a Task is saved again after an `attach` or a deletion.
fn append_branch_to_headline(message: &str, branch: &str) -> String {
    let (headline, details) = message.split_at(message.find('\n').unwrap_or(message.len()));
    let location = format!("The work so far is on {branch}.");
    if headline.contains(&location) {
        return message.to_owned();
    }
    format!("{}. {location}{details}", headline.trim_end_matches(['.', ':']))
}

fn record_removed_worktree(decision: &mut DecisionBuilder<'_>) {
    let status = &decision.status;
    let had_worktree = status.progress.resolved_spec.as_ref().is_some_and(|spec| !spec.in_place)
        && status.conditions.is_true(ConditionType::WorkspaceReady);
    if had_worktree && status.worktree.is_none() {
        let message = match status.branch {
            Some(_) => "The worktree is removed; the branch stays.",
            None if status.progress.verify_commit().is_some() => "The worktree and its temporary branch are removed.",
            None => "The worktree and its empty branch are removed.",
        };
        decision.set_condition(
            ConditionType::WorkspaceReady,
            ConditionStatus::False,
            ConditionReason::Removed,
            message,
        );
    }
}
