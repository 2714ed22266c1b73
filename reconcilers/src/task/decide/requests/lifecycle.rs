//! Cancelling a Task, retrying it, and attaching to its session.

use execbro_resources::{
    ConditionStatus, ConditionType, EventType, Progress, PullRequestState, Reason, RequestStatus, TaskStatus,
    TerminalStatus,
};

use crate::task::decide::builder::EventReason;
use crate::task::decide::{DecisionBuilder, StageEvent, apply_event};

pub(super) fn cancel_task(decision: &mut DecisionBuilder<'_>) -> RequestStatus {
    if decision.status.progress.terminal_status().is_some() {
        return RequestStatus::done("is already ending");
    }
    apply_event(decision, StageEvent::Ended(TerminalStatus::cancelled()));
    RequestStatus::done("cancelled; any work is being saved on its branch")
}

/// Replaces the whole status with that of a new attempt.
pub(super) fn retry_task(decision: &mut DecisionBuilder<'_>) -> RequestStatus {
    let previous = std::mem::take(&mut decision.status);
    let attempt = previous.attempt + 1;
    let is_open = previous.get_pull_request_state() == PullRequestState::Open;
    let open_url = previous.delivery_url.as_ref().filter(|_| is_open);
    let url_clause =
        open_url.map_or_default(|url| format!("; the previous attempt stays at {url}, which is no longer followed"));
    let worktree_owner =
        if previous.worktree.is_some() { Some(Box::new(previous.clone())) } else { previous.progress.worktree_owner };
    decision.status = TaskStatus {
        attempt,
        observed_generation: previous.observed_generation,
        earlier_branches: previous.earlier_branches.into_iter().chain(previous.branch).collect(),
        progress: Progress {
            request_statuses: previous.progress.request_statuses,
            worktree_owner,
            ..Progress::default()
        },
        ..TaskStatus::default()
    };
    decision.record_event(EventType::Normal, EventReason::Retried, format!("Attempt {attempt} begins."));
    let suspension_clause = if decision.task.spec.suspend { ", but is suspended" } else { "" };
    RequestStatus::done(format!("queued for attempt {attempt}{suspension_clause}{url_clause}"))
}

/// `guards::check_attachment` responds once every run has stopped.
pub(super) fn attach_user(decision: &mut DecisionBuilder<'_>) -> RequestStatus {
    decision.progress_mut().attached = true;
    // The user's edits belong on the branch.
    decision.progress_mut().commit.has_all_work = false;
    if decision.status.is_complete() {
        decision.set_condition(ConditionType::Complete, ConditionStatus::False, Reason::Attached, "");
        apply_event(decision, StageEvent::Attached);
    } else if !decision.observed.worktree_exists {
        apply_event(decision, StageEvent::WorktreeLost);
    }
    RequestStatus::default()
}
