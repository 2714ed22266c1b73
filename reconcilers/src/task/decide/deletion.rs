//! A deleted Task saves its work and removes its worktree before its finalizer is removed.

use execbro_resources::{ConditionStatus, ConditionType, Phase, Reason, Stage, TerminalStatus};

use super::requests::follow_up::reopen_task;
use super::{DecisionBuilder, StageEvent, apply_event};

pub(super) fn handle_deletion(decision: &mut DecisionBuilder<'_>) {
    let task = decision.task;
    if !task.is_deleting() {
        // The Task's file was missing, and has been restored.
        if task.status.progress.terminal_status().is_some_and(|result| result.reason == Reason::Deleted) {
            reopen_task(decision);
        }
        return;
    }
    restore_worktree_owner(decision);
    if decision.status.progress.deletion_cleanup_attempted {
        return;
    }
    let event = if decision.status.progress.terminal_status().is_none() {
        let message = "The task was deleted.".to_owned();
        StageEvent::Ended(TerminalStatus { phase: Phase::Cancelled, reason: Reason::Deleted, message })
    } else if decision.get_stage() == Stage::Done && decision.status.worktree.is_some() {
        decision.set_condition(ConditionType::Complete, ConditionStatus::False, Reason::Deleted, "");
        StageEvent::CleanupRequested
    } else {
        return;
    };
    decision.progress_mut().deletion_cleanup_attempted = true;
    apply_event(decision, event);
}

/// Before a retry starts, the only worktree is the previous attempt's, so the deletion applies to that attempt.
fn restore_worktree_owner(decision: &mut DecisionBuilder<'_>) {
    let status = &mut decision.status;
    let has_started = status.progress.resolved_spec.is_some();
    if let Some(mut owner) = status.progress.worktree_owner.take_if(|_| !has_started) {
        owner.progress.request_statuses = std::mem::take(&mut status.progress.request_statuses);
        owner.observed_generation = status.observed_generation;
        *status = *owner;
    }
}
