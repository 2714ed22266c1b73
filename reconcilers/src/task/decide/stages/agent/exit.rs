//! Interprets the end of the agent's run.

use execbro_drivers::agents::{AgentResult, SessionError, truncate_first_line};
use execbro_drivers::runs::Exit;
use execbro_jobs::prompts;
use execbro_resources::{AgentType, BackoffReason, EventType, Reason, TerminalStatus, Warning};

use super::{errors, find_cli, is_budget_spent};
use crate::task::decide::builder::EventReason;
use crate::task::decide::stages::commit::mark_unfinished;
use crate::task::decide::{DecisionBuilder, StageEvent, StageResult, backoff, retries};
use crate::task::observe::EndedRun;

const MAX_SUMMARY_CHARS: usize = 100_000;
const MAX_HEADLINE_CHARS: usize = 200;

/// Returns `None` until all of the run's output has been read.
pub(in crate::task::decide::stages) fn handle_exit(
    decision: &mut DecisionBuilder<'_>,
    ended_run: &EndedRun,
) -> Option<StageResult> {
    let output = &decision.observed.agent;
    if output.has_unread_output {
        return None;
    }
    let result =
        output.summary.result.clone().filter(|_| !ended_run.was_killed() || output.summary.background_task_count == 0);
    let stderr_tail = &ended_run.stderr_tail;
    let session_error = find_cli(decision).and_then(|cli| cli.driver().classify_session_error(stderr_tail));
    Some(match (&ended_run.exit, result) {
        (Exit::OutOfSpace, _) => backoff::start_disk_full_backoff(decision),
        (_, Some(result)) => handle_result(decision, result),
        (Exit::Lost | Exit::Stopped, None) => retries::resume_lost_run(decision),
        (Exit::Code(0), None) if is_command_agent(decision) => {
            handle_result(decision, AgentResult::Done(stderr_tail.clone()))
        }
        (Exit::Code(_), None) if decision.status.progress.agent.finish.is_blocked() => {
            complete_turn(decision, String::new())
        }
        _ if session_error == Some(SessionError::NotFound) => errors::handle_missing_session(decision),
        _ if !decision.observed.worktree_exists => retries::handle_lost_worktree(decision),
        // A power failure lost the record of the first run, but not its session.
        _ if session_error == Some(SessionError::IdInUse) && !decision.status.progress.session.is_open => {
            retries::resume_lost_run(decision)
        }
        (exit, None) => {
            errors::handle_unclassified_error(decision, format!("The agent {exit}.\n{stderr_tail}").trim_end())
        }
    })
}

pub(super) fn handle_result(decision: &mut DecisionBuilder<'_>, result: AgentResult) -> StageResult {
    match result {
        AgentResult::Done(last_message) => {
            let last_message: String = last_message.chars().take(MAX_SUMMARY_CHARS).collect();
            decision.progress_mut().agent.feedback = None;
            let agent = &decision.status.progress.agent;
            if agent.is_planning && !decision.status.needs_decisions() && !agent.finish.is_blocked() {
                return propose_plan(decision, last_message);
            }
            complete_turn(decision, last_message)
        }
        AgentResult::UsageLimit(cause, resets_at) => {
            errors::wait_for_limit_reset(decision, BackoffReason::UsageLimit, &cause, resets_at)
        }
        AgentResult::ModelLimit(cause, resets_at) => {
            errors::wait_for_limit_reset(decision, BackoffReason::ModelLimit, &cause, resets_at)
        }
        AgentResult::StartupFailed(cause) => errors::wait_for_agent_repair(decision, &cause),
        AgentResult::LoginRequired(cause) => errors::wait_for_login(decision, &cause),
        AgentResult::Unavailable(cause) => {
            let message = format!("The model cannot be reached; trying again. {cause}");
            backoff::start_backoff(decision, BackoffReason::ProviderUnavailable, &message, None)
        }
        AgentResult::SessionMissing => errors::handle_missing_session(decision),
        AgentResult::BudgetSpent => {
            let budget = decision.task.spec.budget_usd.unwrap_or_default();
            let message =
                format!("The agent spent ${:.3}, and budgetUsd allows ${budget}.", decision.status.spend.cost_usd);
            TerminalStatus::failed(Reason::BudgetSpent, message).into()
        }
        AgentResult::InvalidRequest(cause) => {
            TerminalStatus::failed(Reason::AgentFailed, format!("The agent failed.\n{cause}")).into()
        }
        AgentResult::Failed(cause) => {
            errors::handle_unclassified_error(decision, &format!("The agent failed.\n{cause}"))
        }
    }
}

fn is_command_agent(decision: &DecisionBuilder<'_>) -> bool {
    decision.get_spec().agent().agent_type() == AgentType::Command
}

fn propose_plan(decision: &mut DecisionBuilder<'_>, plan: String) -> StageResult {
    if plan.trim().is_empty() {
        return retries::request_agent_fix(
            decision,
            Reason::NoPlan,
            "Your last message was empty. It has to be your plan.",
        );
    }
    if decision.observed.has_edits {
        decision.add_warning(Warning::PlanTurnEdited);
    }
    decision.status.plan = Some(plan);
    StageResult::Completed(StageEvent::PlanProposed)
}

/// `last_message` becomes the summary only if `finish` gave none in this turn.
fn complete_turn(decision: &mut DecisionBuilder<'_>, last_message: String) -> StageResult {
    let status = &mut decision.status;
    let finish = status.progress.agent.finish.clone();
    // A fix round needs its own declaration.
    status.progress.agent.finish.outcome = None;
    // The response to the reminder is not a summary.
    let previous_summary = status.agent_summary.take().filter(|_| finish.was_reminded);
    let last_message = (!last_message.is_empty()).then_some(last_message);
    status.agent_summary = finish.summary.clone().or(previous_summary).or(last_message);
    if finish.is_blocked() {
        return end_as_blocked(decision);
    }
    if finish.outcome.is_none() && !is_command_agent(decision) && !decision.status.needs_decisions() {
        if !finish.was_reminded && !is_budget_spent(decision) {
            return remind_to_finish(decision);
        }
        decision.add_warning(Warning::MissingFinish);
    }
    decision.progress_mut().agent.is_finished = true;
    decision.progress_mut().branch.is_rebased = false;
    StageResult::Completed(StageEvent::AgentFinished)
}

fn remind_to_finish(decision: &mut DecisionBuilder<'_>) -> StageResult {
    let message = "The agent ended without calling `finish`, and is asked to.";
    decision.record_event(EventType::Normal, EventReason::FinishRequested, message);
    let agent = &mut decision.status.progress.agent;
    agent.finish.was_reminded = true;
    agent.feedback = Some(prompts::FINISH_REMINDER.to_owned());
    decision.discard_stage_run();
    StageResult::Restarted
}

/// The work is saved without hooks, checks or delivery.
fn end_as_blocked(decision: &mut DecisionBuilder<'_>) -> StageResult {
    mark_unfinished(decision, Reason::Blocked);
    let first_line = decision.status.agent_summary.as_deref().and_then(|summary| summary.lines().next());
    let cause = truncate_first_line(first_line.unwrap_or_default(), MAX_HEADLINE_CHARS);
    let message = format!(
        "The agent is blocked: {}; `execbro reply {} \"…\"` continues it.",
        cause.trim_end_matches('.'),
        decision.task.name()
    );
    TerminalStatus::failed(Reason::Blocked, message).into()
}
