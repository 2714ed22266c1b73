//! Conditions that take precedence over a stage's own work. Each returns `Some` if the stage must not proceed.

use std::time::Duration;

use execbro_drivers::runs::RunState;
use execbro_resources::{Action, ConditionType, Phase, Reason, RequestStatus, Stage, TerminalStatus};

use super::requirements::release_resources;
use super::{DecisionBuilder, StageEvent, StageResult, backoff, retries};
use crate::task::run_name::RunKind;

const ATTACHED_POLL_INTERVAL: Duration = Duration::from_mins(1);

/// `Some` while a user is attached or about to attach, and when they have just detached.
pub(super) fn check_attachment(decision: &mut DecisionBuilder<'_>) -> Option<StageResult> {
    if !decision.status.progress.attached {
        return None;
    }
    let has_worktree = decision.status.worktree.is_some();
    if !decision.observed.user_is_attached || (!has_worktree && decision.get_stage() != Stage::Prepare) {
        return Some(end_attachment(decision));
    }
    if !has_worktree {
        return backoff::wait_for_backoff(decision).or_else(|| {
            decision.require_stage_run();
            let message = "Recreating the worktree for `execbro attach`.";
            Some(StageResult::pending(Phase::Preparing, Reason::PreparingWorktree, message))
        });
    }
    release_resources(decision);
    decision.progress_mut().backoff = None;
    if decision.observed.runs.values().all(|state| matches!(state, RunState::Ended(_))) {
        decision.respond_to_pending(&[Action::Attach], &RequestStatus::done("The session is yours."));
    }
    decision.requeue_after(ATTACHED_POLL_INTERVAL);
    let message = "A user is attached to the agent's session. The task continues when they exit.";
    Some(StageResult::pending(Phase::Queued, Reason::Attached, message))
}

fn end_attachment(decision: &mut DecisionBuilder<'_>) -> StageResult {
    decision.progress_mut().attached = false;
    let cause = decision.status.conditions.get(ConditionType::WorkspaceReady).map_or("", |ready| &ready.message);
    let response = RequestStatus::failed(format!("The worktree could not be recreated: {cause}"));
    decision.respond_to_pending(&[Action::Attach], &response);
    if decision.status.worktree.is_none() && decision.status.progress.terminal_status().is_none() {
        return StageResult::Restarted;
    }
    StageResult::Completed(StageEvent::Detached)
}

pub(super) fn check_paused(decision: &mut DecisionBuilder<'_>) -> Option<StageResult> {
    if !decision.task.spec.suspend {
        return backoff::wait_for_backoff(decision);
    }
    release_resources(decision);
    decision.progress_mut().backoff = None;
    require_snapshot(decision);
    Some(report_suspended(decision))
}

/// Until the commit stage has ended, the agent's work is only in the worktree.
fn require_snapshot(decision: &mut DecisionBuilder<'_>) {
    let is_uncommitted = matches!(decision.get_stage(), Stage::Agent | Stage::Commit);
    if !is_uncommitted || !decision.observed.worktree_exists || decision.status.progress.is_in_place() {
        return;
    }
    if decision.find_ended_run(&decision.get_run_name(RunKind::Snapshot)).is_some_and(|run| run.was_killed()) {
        decision.progress_mut().generations.stage += 1;
    }
    decision.require_run(RunKind::Snapshot);
}

pub(super) fn report_suspended(decision: &DecisionBuilder<'_>) -> StageResult {
    let message = format!("Suspended; `execbro resume {}` continues the task.", decision.task.name());
    StageResult::pending(Phase::Queued, Reason::Suspended, message)
}

pub(super) fn check_timeout(decision: &DecisionBuilder<'_>) -> Option<StageResult> {
    let timeout = decision.task.spec.timeout();
    let turn_seconds = decision.status.work_seconds - decision.status.progress.previous_work_seconds;
    (turn_seconds > timeout.0.as_secs_f64()).then(|| {
        TerminalStatus::failed(Reason::TimedOut, format!("The task exceeded its timeout of {timeout}.")).into()
    })
}

pub(super) fn check_worktree(decision: &mut DecisionBuilder<'_>) -> Option<StageResult> {
    let is_lost = decision.get_stage() != Stage::Prepare
        && !decision.observed.worktree_exists
        && decision.task.status.worktree.is_some()
        && !decision.has_stage_run();
    is_lost.then(|| retries::handle_lost_worktree(decision))
}

/// Requests a worker slot, and starts the timer once the stage has it.
pub(super) fn check_worker_slot(decision: &mut DecisionBuilder<'_>) -> Option<StageResult> {
    decision.progress_mut().requirements.worker_slot = true;
    if !decision.observed.grant.worker_slot && !decision.has_stage_run() {
        return Some(report_allocator_wait(decision, Phase::Queued));
    }
    decision.progress_mut().is_timer_running = true;
    None
}

pub(super) fn report_allocator_wait(decision: &DecisionBuilder<'_>, phase: Phase) -> StageResult {
    match &decision.observed.wait_reason {
        Some(wait) => StageResult::pending(phase, wait.reason, &wait.message),
        None => {
            let message = "Waiting for the scheduler to allocate a worker slot and devices.";
            StageResult::pending(phase, Reason::Scheduling, message)
        }
    }
}
