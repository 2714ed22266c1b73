//! Dispatches to the current stage. A stage's file has up to three functions: `reconcile` states its desired runs,
//! `handle_outcome` applies its job's result, and `handle_failure` ends it when it cannot complete.

pub(super) mod agent;
pub(super) mod approval;
pub(super) mod checks;
pub(super) mod commit;
mod deliver;
mod done;
mod prepare;
pub(super) mod proof;
pub(super) mod queued;
mod report;
pub(super) mod save;
mod update;

use execbro_drivers::runs::Exit;
use execbro_jobs::Outcome;
use execbro_resources::{ActiveStage, BackoffReason, FinalizeStep, Phase, Reason, Stage, TaskState};

use super::builder::POLL_INTERVAL;
use super::{DecisionBuilder, StageEvent, StageResult, app, backoff, guards, retries};
use crate::task::observe::EndedRun;
use crate::task::run_name::RunName;

pub(super) fn reconcile_stage(decision: &mut DecisionBuilder<'_>) -> StageResult {
    let is_running = !matches!(decision.get_stage(), Stage::Queued | Stage::Done);
    if is_running && let Some(result) = handle_ended_run(decision).or_else(|| guards::check_attachment(decision)) {
        return result;
    }
    match decision.status.progress.state {
        TaskState::Queued { .. } => queued::reconcile(decision),
        TaskState::Active { stage, .. } => match stage {
            ActiveStage::Prepare => run_guarded(decision, prepare::reconcile),
            ActiveStage::Update => run_guarded(decision, update::reconcile),
            ActiveStage::Agent => run_guarded(decision, agent::reconcile),
            ActiveStage::Commit => run_guarded(decision, commit::reconcile),
            ActiveStage::Checks => run_guarded(decision, checks::reconcile),
            ActiveStage::Proof => run_guarded(decision, proof::reconcile),
            ActiveStage::Approval => approval::reconcile(decision),
            ActiveStage::Deliver if !deliver::needs_job(decision) => deliver::keep_on_branch(decision),
            ActiveStage::Deliver => run_guarded(decision, deliver::reconcile),
        },
        TaskState::Finalizing { step, .. } => match step {
            FinalizeStep::RestoreWorktree | FinalizeStep::Attached => StageResult::Completed(StageEvent::Detached),
            FinalizeStep::Save => save::reconcile(decision),
            FinalizeStep::Report => report::reconcile(decision),
        },
        TaskState::Done { .. } => done::reconcile(decision),
    }
}

/// Returns `None` for an outcome that means that the job failed.
fn handle_outcome(decision: &mut DecisionBuilder<'_>, outcome: Outcome) -> Option<StageResult> {
    match decision.get_stage() {
        Stage::Prepare => prepare::handle_outcome(decision, outcome),
        Stage::Update => update::handle_outcome(decision, outcome),
        Stage::Commit => commit::handle_outcome(decision, outcome),
        Stage::Checks => checks::handle_outcome(decision, outcome),
        Stage::Deliver => deliver::handle_outcome(decision, outcome),
        Stage::Save => save::handle_outcome(decision, outcome),
        Stage::Report => report::handle_outcome(decision, outcome),
        Stage::Queued | Stage::Agent | Stage::Proof | Stage::Approval | Stage::Done => None,
    }
}

pub(super) fn handle_failure(decision: &mut DecisionBuilder<'_>, cause: &str) -> StageEvent {
    match decision.get_stage() {
        Stage::Queued | Stage::Prepare => prepare::handle_failure(decision, cause),
        Stage::Update => update::handle_failure(cause),
        Stage::Agent => agent::handle_failure(cause),
        Stage::Commit | Stage::Checks | Stage::Proof | Stage::Approval => commit::handle_failure(cause),
        Stage::Deliver => deliver::handle_failure(decision, cause),
        Stage::Save => save::handle_failure(decision, cause),
        Stage::Report | Stage::Done => report::handle_failure(decision, cause),
    }
}

fn handle_ended_run(decision: &mut DecisionBuilder<'_>) -> Option<StageResult> {
    let ended_run = decision.find_ended_run(&RunName::for_stage(&decision.status))?;
    match decision.get_stage() {
        Stage::Agent => return agent::handle_exit(decision, ended_run),
        Stage::Approval => return Some(approval::handle_exit(decision, ended_run)),
        _ => {}
    }
    let result =
        handle_interrupted_job(decision, ended_run).or_else(|| handle_outcome(decision, ended_run.outcome.clone()?));
    Some(result.unwrap_or_else(|| retries::retry_failed_job(decision, &ended_run.describe_failure())))
}

/// Handles the ways in which any stage's job can stop before it has a result.
fn handle_interrupted_job(decision: &mut DecisionBuilder<'_>, ended_run: &EndedRun) -> Option<StageResult> {
    let is_finalizing = decision.get_stage() >= Stage::Save;
    let is_user_waiting = decision.status.progress.attached;
    Some(match (&ended_run.exit, &ended_run.outcome) {
        (Exit::OutOfSpace, _) => backoff::start_disk_full_backoff(decision),
        (Exit::Lost | Exit::Stopped, None) => retries::resume_lost_run(decision),
        (Exit::TimedOut(_), None) if is_finalizing => StageResult::Failed(ended_run.describe_failure()),
        (_, Some(Outcome::CommandKilled(output))) => retries::handle_killed_command(decision, output),
        (_, Some(Outcome::Outage(outage))) if !is_finalizing && !is_user_waiting => {
            backoff::start_outage_backoff(decision, outage)
        }
        (_, Some(Outcome::Blocked(cause))) if is_user_waiting => StageResult::Failed(cause.clone()),
        (_, Some(Outcome::Blocked(cause))) => {
            backoff::start_backoff(decision, BackoffReason::CheckoutBusy, cause, None)
        }
        _ => return None,
    })
}

fn run_guarded(
    decision: &mut DecisionBuilder<'_>,
    reconcile: fn(&mut DecisionBuilder<'_>) -> StageResult,
) -> StageResult {
    let interruption = guards::check_paused(decision)
        .or_else(|| guards::check_timeout(decision))
        .or_else(|| guards::check_worktree(decision));
    interruption.unwrap_or_else(|| {
        app::request_eager_app(decision);
        decision.requeue_after(POLL_INTERVAL);
        reconcile(decision)
    })
}

/// Runs the stage's job in a worker slot.
fn run_worker_job(decision: &mut DecisionBuilder<'_>, phase: Phase, reason: Reason, message: &str) -> StageResult {
    app::keep_bridge_running(decision);
    guards::check_worker_slot(decision).unwrap_or_else(|| run_job(decision, phase, reason, message))
}

fn run_job(decision: &mut DecisionBuilder<'_>, phase: Phase, reason: Reason, message: &str) -> StageResult {
    decision.require_stage_run();
    match &decision.status.progress.backoff {
        // The cause may persist, so the status keeps it while the job is retried.
        Some(backoff) if matches!(backoff.reason, BackoffReason::CheckoutBusy | BackoffReason::NetworkUnavailable) => {
            StageResult::pending(phase, backoff.reason.into(), &backoff.message)
        }
        _ => StageResult::pending(phase, reason, message),
    }
}
