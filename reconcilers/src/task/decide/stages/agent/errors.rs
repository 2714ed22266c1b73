//! Decides whether an agent CLI's error pauses the Task or fails it.

use std::time::Duration;

use execbro_resources::{BackoffReason, Reason, TerminalStatus};
use jiff::Timestamp;

use super::find_cli;
use crate::task::decide::backoff::{count_attempts, start_backoff};
use crate::task::decide::{DecisionBuilder, StageResult, retries};
use crate::task::startup_failures::AgentHealth;

/// A limit can be lifted before its reset time, as when the user buys credits.
const LIMIT_RETRY_INTERVAL: Duration = Duration::from_hours(1);

/// `resets_at` is in seconds since the epoch.
pub(super) fn wait_for_limit_reset(
    decision: &mut DecisionBuilder<'_>,
    reason: BackoffReason,
    cause: &str,
    resets_at: Option<i64>,
) -> StageResult {
    let reset_time = resets_at.and_then(|second| Timestamp::from_second(second).ok());
    let time_clause = reset_time.map_or_else(|| "once it is reset".to_owned(), |time| format!("at {time}"));
    let subject = if reason == BackoffReason::ModelLimit { "model" } else { "agent" };
    let retry_at = reset_time.map(|time| time.min(decision.observed.now + LIMIT_RETRY_INTERVAL));
    let message = format!("The {subject}'s usage limit is reached; work continues {time_clause}. {cause}");
    start_backoff(decision, reason, &message, retry_at)
}

pub(super) fn wait_for_login(decision: &mut DecisionBuilder<'_>, cause: &str) -> StageResult {
    let command = find_cli(decision).and_then(|cli| cli.driver().login_command());
    let instruction = command.map_or_else(|| "Log in to the agent".to_owned(), |command| format!("Run `{command}`"));
    let message = format!("{instruction}; work then continues automatically. {cause}");
    start_backoff(decision, BackoffReason::LoginRequired, &message, None)
}

/// Pauses all Tasks of this agent CLI.
pub(super) fn wait_for_agent_repair(decision: &mut DecisionBuilder<'_>, cause: &str) -> StageResult {
    let program = find_cli(decision).map_or("The agent", |cli| cli.driver().program());
    let message = format!("{program} cannot start; work continues automatically once that is fixed. {cause}");
    start_backoff(decision, BackoffReason::AgentUnavailable, &message, None)
}

/// Fails the Task, unless the previous Task also failed before the model responded.
pub(super) fn handle_unclassified_error(decision: &mut DecisionBuilder<'_>, message: &str) -> StageResult {
    let affects_all_tasks = match decision.observed.agent.health {
        Some(AgentHealth::Failing) => true,
        Some(AgentHealth::Unknown) => count_attempts(decision, BackoffReason::AgentUnavailable) > 0,
        Some(AgentHealth::Working) | None => false,
    };
    if affects_all_tasks {
        return wait_for_agent_repair(
            decision,
            &format!("Consecutive tasks failed before the model answered. {message}"),
        );
    }
    TerminalStatus::failed(Reason::AgentFailed, message).into()
}

pub(super) fn handle_missing_session(decision: &mut DecisionBuilder<'_>) -> StageResult {
    if decision.get_spec().agent().session.is_some() && !decision.status.progress.session.prompt_acknowledged {
        let message = "The agent cannot open the session that agent.session names.";
        return TerminalStatus::failed(Reason::AgentFailed, message).into();
    }
    // The agent was killed before it stored the session, whose ID cannot be used again.
    let result = retries::resume_lost_run(decision);
    let status = &mut decision.status;
    status.session_id = None;
    status.progress.session.is_open = false;
    status.progress.session.previous_spend = status.spend;
    result
}
