//! Repeats a stage whose run was lost or failed, or whose work was rejected. Each kind of retry has a limit.

use execbro_jobs::prompts;
use execbro_resources::{BackoffReason, EventType, Reason, Stage, TerminalStatus};

use super::backoff::start_backoff;
use super::builder::EventReason;
use super::stages::checks;
use super::{DecisionBuilder, StageEvent, StageResult};

/// Reboots and external kills are not failures, so this limit only prevents an endless loop.
const MAX_KILLS: u32 = 50;
/// A command that is killed this often in one stage, while its job survives, has failed.
const MAX_COMMAND_KILLS: u32 = 4;
const MAX_COMMIT_RESTARTS: u32 = 3;

pub(super) fn resume_lost_run(decision: &mut DecisionBuilder<'_>) -> StageResult {
    let stage = decision.get_stage();
    let retries = &mut decision.status.progress.stage_retries;
    retries.kill_count += 1;
    if retries.kill_count > MAX_KILLS {
        return StageResult::Failed(format!("its {stage} step was killed {MAX_KILLS} times"));
    }
    decision.record_event(
        EventType::Warning,
        EventReason::RunLost,
        format!("The {stage} step was killed, and is resumed."),
    );
    decision.discard_stage_run();
    StageResult::Restarted
}

pub(super) fn handle_killed_command(decision: &mut DecisionBuilder<'_>, output: &str) -> StageResult {
    let retries = &mut decision.status.progress.stage_retries;
    retries.command_kill_count += 1;
    if retries.command_kill_count < MAX_COMMAND_KILLS {
        return resume_lost_run(decision);
    }
    let message = format!("A command was killed {MAX_COMMAND_KILLS} times, possibly for lack of memory. {output}");
    if decision.get_stage() == Stage::Checks {
        return checks::handle_failed_check(decision, &message);
    }
    StageResult::Failed(message)
}

pub(super) fn retry_failed_job(decision: &mut DecisionBuilder<'_>, cause: &str) -> StageResult {
    if (Stage::Update..Stage::Save).contains(&decision.get_stage()) && !decision.observed.worktree_exists {
        return handle_lost_worktree(decision);
    }
    decision.progress_mut().stage_retries.failure_count += 1;
    if decision.status.progress.stage_retries.failure_count > decision.get_settings().retry_provisioner {
        return StageResult::Failed(cause.to_owned());
    }
    start_backoff(decision, BackoffReason::Retrying, &format!("Trying again, after: {cause}"), None)
}

pub(super) fn handle_lost_worktree(decision: &mut DecisionBuilder<'_>) -> StageResult {
    let stage = decision.get_stage();
    if matches!(stage, Stage::Agent | Stage::Commit) {
        let message = "The worktree was deleted while the task ran, with whatever was uncommitted in it. \
                       If it was only moved, `git worktree list` shows where.";
        return TerminalStatus::failed(Reason::WorktreeLost, message).into();
    }
    let message = "The worktree was deleted. The work is committed, so the worktree is recreated.";
    decision.record_event(EventType::Warning, Reason::WorktreeLost, message);
    decision.progress_mut().branch.needs_update = stage == Stage::Update;
    StageResult::Completed(StageEvent::WorktreeLost)
}

/// The branch or the worktree changed after the commit stage.
pub(super) fn handle_changed_commit(decision: &mut DecisionBuilder<'_>) -> StageResult {
    let retries = &mut decision.status.progress.pipeline_retries;
    retries.restart_count += 1;
    if retries.restart_count > MAX_COMMIT_RESTARTS {
        let message = "The worktree changed each time that it was being checked or proved.";
        return TerminalStatus::failed(Reason::BranchKeepsChanging, message).into();
    }
    StageResult::Completed(StageEvent::CommitChanged)
}

/// Sends `error_message` to the agent, or fails the Task with `reason` after `maxFixRounds` rounds.
pub(super) fn request_agent_fix(
    decision: &mut DecisionBuilder<'_>,
    reason: Reason,
    error_message: &str,
) -> StageResult {
    if decision.status.progress.turn_retries.fix_round_count >= decision.get_settings().max_fix_rounds {
        return TerminalStatus::failed(reason, error_message).into();
    }
    decision.record_event(EventType::Warning, reason, format!("Back to the agent: {error_message}"));
    let progress = decision.progress_mut();
    progress.turn_retries.fix_round_count += 1;
    progress.agent.feedback = Some(prompts::format_fix_prompt(error_message));
    progress.agent.is_finished = false;
    StageResult::Completed(StageEvent::FixRequested)
}
