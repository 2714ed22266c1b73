//! Requests for more work on a Task: a reply, a rebase, another delivery or another report.

use execbro_resources::{
    ConditionReason, ConditionStatus, ConditionType, Delivery, EventType, Phase, PipelineRetryCounts, Reason,
    ReportRerun, RequestDetails, RequestStatus, Review, Stage, Turn, TurnRetryCounts, VerdictKind,
};

use super::RequestResult;
use crate::task::decide::builder::EventReason;
use crate::task::decide::stages::commit::invalidate_verification;
use crate::task::decide::{DecisionBuilder, StageEvent, apply_event};

/// Every turn is stored in the status.
const MAX_TURNS: usize = 100;

pub(super) fn apply_reply(decision: &mut DecisionBuilder<'_>, details: &RequestDetails) -> RequestResult {
    if decision.status.turns.len() >= MAX_TURNS {
        let name = decision.task.name();
        return Err(format!("task/{name} has had the limit of {MAX_TURNS} replies; start a new Task"));
    }
    start_turn(decision, details.text.clone().unwrap_or_default());
    invalidate_verification(decision, "The agent was asked for more.");
    apply_current_checks(decision);
    let message = format!("Turn {} begins.", decision.status.turns.len() + 1);
    decision.record_event(EventType::Normal, EventReason::Replied, message);
    match decision.get_stage() {
        Stage::Queued | Stage::Prepare | Stage::Update => {}
        Stage::Agent => decision.discard_stage_run(),
        Stage::Commit | Stage::Checks | Stage::Proof | Stage::Approval | Stage::Deliver => {
            apply_event(decision, StageEvent::Replied);
        }
        Stage::Save | Stage::Report | Stage::Done => {
            apply_current_delivery_policy(decision);
            reopen_task(decision);
        }
    }
    Ok(RequestStatus::done("has your reply"))
}

fn start_turn(decision: &mut DecisionBuilder<'_>, reply: String) {
    let status = &mut decision.status;
    let questions =
        status.verdict.take_if(|verdict| verdict.kind == VerdictKind::NeedsDecisions).map(|verdict| verdict.text);
    let plan = status.plan.take_if(|_| status.approval.as_ref().is_some_and(|approval| approval.gate == Review::Plan));
    let agent = questions.or(plan).or(status.agent_summary.take());
    status.turns.push(Turn {
        reason: status.reason,
        commit: status.commit.clone(),
        agent,
        reply,
        time: decision.observed.now,
    });
    let progress = &mut status.progress;
    progress.agent.is_finished = false;
    progress.agent.finish.start_turn();
    progress.turn_retries = TurnRetryCounts::default();
    progress.commit.verified = None;
}

pub(super) fn request_rebase(decision: &mut DecisionBuilder<'_>) -> RequestStatus {
    apply_current_checks(decision);
    decision.progress_mut().branch.rebase_requested = true;
    if decision.get_stage() == Stage::Done {
        apply_current_delivery_policy(decision);
        reopen_task(decision);
    } else {
        apply_event(decision, StageEvent::UpdateRequired);
    }
    RequestStatus::done("is being rebased")
}

pub(super) fn request_delivery(decision: &mut DecisionBuilder<'_>, details: &RequestDetails) -> RequestStatus {
    apply_current_checks(decision);
    let progress = decision.progress_mut();
    match &mut progress.resolved_spec {
        Some(spec) => {
            spec.task.delivery = details.delivery.or(spec.task.delivery);
            spec.delivery_is_optional = false;
        }
        None => progress.delivery_mode = details.delivery.or(progress.delivery_mode),
    }
    let is_verified = progress.commit.verified.is_some();
    reopen_task(decision);
    RequestStatus::done(if is_verified { "is being delivered" } else { "is checked again, and delivered if it passes" })
}

/// The done stage responds once the report is written.
pub(super) fn request_report(decision: &mut DecisionBuilder<'_>, details: &RequestDetails) -> RequestStatus {
    let status = &mut decision.status;
    let outdated_warnings = std::mem::take(&mut status.progress.report_warnings);
    status.warnings.retain(|warning| !outdated_warnings.contains(warning));
    status.progress.rerun = Some(ReportRerun { from: details.from.unwrap_or_default(), model: details.model.clone() });
    decision.set_condition(ConditionType::Complete, ConditionStatus::False, Reason::Reporting, "");
    apply_event(decision, StageEvent::ReportRequested);
    RequestStatus::default()
}

/// Replaces the frozen `checks`, `setup`, `signIn`, `protectedPaths`, `publicEnv` and `agent.env` with the current ones.
fn apply_current_checks(decision: &mut DecisionBuilder<'_>) {
    let Some((spec, current)) =
        decision.status.progress.resolved_spec.as_mut().zip(decision.observed.current_repo.as_ref())
    else {
        return;
    };
    let repo = &mut spec.repo;
    repo.public_env.clone_from(&current.public_env);
    let agents = [
        (&mut repo.agent, &current.agent),
        (&mut spec.task.agent, &decision.observed.current_spec.as_ref().unwrap_or(&decision.task.spec).agent),
    ];
    for (frozen_agent, current_agent) in agents {
        let names = current_agent.as_ref().and_then(|agent| agent.env.clone());
        if frozen_agent.is_some() || names.is_some() {
            frozen_agent.get_or_insert_default().env = names;
        }
    }
    if repo.checks == current.checks
        && repo.setup == current.setup
        && repo.sign_in == current.sign_in
        && repo.protected_paths == current.protected_paths
    {
        return;
    }
    repo.checks.clone_from(&current.checks);
    repo.setup.clone_from(&current.setup);
    repo.sign_in.clone_from(&current.sign_in);
    repo.protected_paths.clone_from(&current.protected_paths);
    decision.progress_mut().commit.verified = None;
    invalidate_verification(decision, "The Repo's checks, setup, signIn or protectedPaths changed.");
}

/// A `direct` delivery cannot be undone, so further work is delivered that way only if the current Task or Repo spec
/// requests it. A delivery gate that was added since the start also applies.
fn apply_current_delivery_policy(decision: &mut DecisionBuilder<'_>) {
    let current = decision.observed.current_spec.as_ref().unwrap_or(&decision.task.spec);
    let progress = &mut decision.status.progress;
    progress.delivery_mode.take_if(|delivery| *delivery == Delivery::Direct);
    let Some(spec) = progress.resolved_spec.as_mut().filter(|spec| !spec.in_place) else { return };
    if spec.task.delivery == Some(Delivery::Direct) {
        spec.task.delivery = current.delivery;
    }
    if current.review.contains(&Review::Delivery) && !spec.task.review.contains(&Review::Delivery) {
        spec.task.review.push(Review::Delivery);
    }
}

/// Continues an ended Task from its branch's current commit.
pub(in crate::task::decide) fn reopen_task(decision: &mut DecisionBuilder<'_>) {
    let status = &mut decision.status;
    status.phase = Phase::Queued;
    status.ended_at = None;
    status.resolution = None;
    status.conditions.remove(ConditionType::Delivered);
    status.worktree.take_if(|_| !decision.observed.worktree_exists);
    let progress = &mut status.progress;
    // A branch name that the remote rejected can be corrected without another agent run.
    if let (Some(spec), Some(current)) = (&mut progress.resolved_spec, &decision.observed.current_spec) {
        spec.task.branch.clone_from(&current.branch);
    }
    progress.deletion_cleanup_attempted = false;
    progress.previous_work_seconds = status.work_seconds;
    progress.pipeline_retries = PipelineRetryCounts::default();
    let has_commits = progress.resolved_spec.is_some() || status.placement.checkpoint.is_some();
    progress.branch.needs_update = status.branch.is_some() && has_commits && !progress.is_in_place();
    decision.set_condition(ConditionType::Complete, ConditionStatus::False, ConditionReason::InProgress, "");
    apply_event(decision, StageEvent::Reopened);
}
