//! Runs the agent, and the app if the agent requests it.

mod errors;
mod exit;
mod transcript;

use std::time::Duration;

use execbro_drivers::agents::{AgentResult, Cli};
use execbro_jobs::get_agent_cli;
use execbro_resources::{EventType, HumanDuration, Phase, Reason, RequestStatus, TerminalStatus};
use uuid::Uuid;

pub(super) use self::exit::handle_exit;
use self::exit::handle_result;
pub(in crate::task::decide) use self::transcript::apply_transcript_summary;
use crate::task::decide::app::{self, AppState};
use crate::task::decide::{DecisionBuilder, StageEvent, StageResult, guards, retries};
use crate::task::run_name::RunName;

/// How long an agent CLI may keep running after its final result.
const EXIT_GRACE_PERIOD: Duration = Duration::from_secs(10);
const MAX_STALLS: u32 = 3;

pub(super) fn reconcile(decision: &mut DecisionBuilder<'_>) -> StageResult {
    app::keep_bridge_running(decision);
    if let Some(result) = guards::check_worker_slot(decision).or_else(|| check_agent_health(decision)) {
        return result;
    }
    let app_state = app::reconcile_app(decision);
    respond_with_app_state(decision, &app_state);
    let starts_app_first =
        decision.get_spec().eager && !decision.status.progress.agent.has_run && !decision.has_stage_run();
    let is_agent_delayed = starts_app_first && matches!(app_state, AppState::Waiting | AppState::Starting);
    if !is_agent_delayed {
        assign_session_id(decision);
        decision.require_stage_run();
    }
    let phase = if is_agent_delayed { Phase::Preparing } else { Phase::Running };
    let is_app_awaited = starts_app_first || decision.has_pending_request();
    match app_state {
        AppState::Waiting if is_app_awaited => {
            decision.progress_mut().is_timer_running = false;
            guards::report_allocator_wait(decision, phase)
        }
        AppState::Starting if is_app_awaited && app::is_building(decision) => {
            StageResult::pending(phase, Reason::BuildingApp, "Building the native app.")
        }
        AppState::Starting if is_app_awaited => StageResult::pending(phase, Reason::StartingApp, "Starting the app."),
        // The cause of a backoff may persist until the model responds.
        _ if let Some(backoff) = &decision.status.progress.backoff => {
            StageResult::pending(phase, backoff.reason.into(), &backoff.message)
        }
        _ if decision.status.progress.agent.is_planning => {
            StageResult::pending(phase, Reason::Planning, "The agent is making its plan.")
        }
        _ => StageResult::pending(phase, Reason::AgentRunning, "The agent is working."),
    }
}

pub(super) fn handle_failure(cause: &str) -> StageEvent {
    StageEvent::Ended(TerminalStatus::failed(Reason::AgentFailed, format!("The agent could not finish: {cause}")))
}

/// `None` for a `command` agent.
fn find_cli(decision: &DecisionBuilder<'_>) -> Option<Cli> {
    get_agent_cli(decision.get_spec().agent().agent_type())
}

fn is_budget_spent(decision: &DecisionBuilder<'_>) -> bool {
    decision.task.spec.budget_usd.is_some_and(|budget| decision.status.spend.cost_usd >= budget)
}

/// The ID derives from the run's name, so a repeated decision assigns the same one.
fn assign_session_id(decision: &mut DecisionBuilder<'_>) {
    if decision.status.session_id.is_none() && find_cli(decision).is_some_and(|cli| cli.driver().accepts_session_id()) {
        let seed = format!("{} {}", decision.task.metadata.uid, RunName::for_stage(&decision.status).as_str());
        decision.status.session_id = Some(Uuid::new_v5(&Uuid::NAMESPACE_OID, seed.as_bytes()).to_string());
    }
}

fn respond_with_app_state(decision: &mut DecisionBuilder<'_>, app_state: &AppState) {
    let response = match app_state {
        AppState::Running(screenshots) => {
            let message = decision.status.metro_port.map_or_else(
                || "The app is running. It has no Metro: provision again to build and see an edit.".to_owned(),
                |port| format!("The app is running, served by Metro at http://127.0.0.1:{port}/"),
            );
            RequestStatus { screenshots: screenshots.clone(), ..RequestStatus::done(message) }
        }
        AppState::Failed(error_message) => {
            RequestStatus::failed(format!("{error_message}\nFix that, and provision again."))
        }
        AppState::Unavailable(cause) => {
            let progress = decision.progress_mut();
            progress.device_requested &= progress.app_has_run;
            RequestStatus::failed(format!("{cause}\nFinish without a device, and say so."))
        }
        AppState::Unchanged
        | AppState::Waiting
        | AppState::Starting
        | AppState::Proved(_)
        | AppState::CommitChanged => return,
    };
    decision.respond_to_provision_requests(&response);
}

/// `Some` if the agent must not start or continue.
fn check_agent_health(decision: &mut DecisionBuilder<'_>) -> Option<StageResult> {
    if !decision.has_stage_run() {
        return is_budget_spent(decision).then(|| handle_result(decision, AgentResult::BudgetSpent));
    }
    if !decision.observed.worktree_exists {
        return Some(retries::handle_lost_worktree(decision));
    }
    let output = &decision.observed.agent;
    if output.has_unread_output {
        decision.requeue_after(Duration::ZERO);
        return None;
    }
    let stall_seconds = decision.get_settings().stuck_timeout_minutes * 60.0;
    let stall_timeout = Duration::try_from_secs_f64(stall_seconds).unwrap_or(Duration::MAX);
    // The agent continues when a background command ends, so it then gets the longer timeout.
    let has_background_tasks = output.summary.background_task_count > 0;
    let exit_timeout = if has_background_tasks { stall_timeout } else { EXIT_GRACE_PERIOD.min(stall_timeout) };
    match &output.summary.result {
        Some(result) if output.idle_duration > exit_timeout => Some(handle_result(decision, result.clone())),
        None if output.idle_duration > stall_timeout => Some(handle_stall(decision, stall_timeout)),
        _ => None,
    }
}

fn handle_stall(decision: &mut DecisionBuilder<'_>, stall_timeout: Duration) -> StageResult {
    decision.progress_mut().turn_retries.stall_count += 1;
    let cause = format!("The agent was silent for {} (stuckTimeoutMinutes)", HumanDuration(stall_timeout));
    if decision.status.progress.turn_retries.stall_count > MAX_STALLS {
        let message = format!("{cause}, also after being resumed {MAX_STALLS} times.");
        return TerminalStatus::failed(Reason::AgentStalled, message).into();
    }
    decision.record_event(EventType::Warning, Reason::AgentStalled, format!("{cause}, so it is stopped and resumed."));
    decision.discard_stage_run();
    StageResult::Restarted
}
