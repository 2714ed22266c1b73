//! Pushes the verified commit, opens its pull request, or fast-forwards the base branch to it.

use execbro_jobs::{Delivered, Outcome};
use execbro_resources::{
    ConditionReason, ConditionStatus, ConditionType, Delivery, Phase, Reason, TerminalStatus, Warning,
};

use super::run_job;
use crate::task::decide::{DecisionBuilder, StageEvent, StageResult, backoff, retries};

const MAX_DELIVERY_RETRIES: u32 = 20;

/// Work that stays on its branch needs a job only in a fleet, or to confirm that the branch is still as approved.
pub(super) fn needs_job(decision: &DecisionBuilder<'_>) -> bool {
    decision.get_delivery() != Delivery::Branch
        || decision.get_fleet_assignment().is_some()
        || decision.status.progress.commit.approved == decision.status.commit
}

/// A delivery takes no worker slot, because it is cheap and may have to wait for a user.
pub(super) fn reconcile(decision: &mut DecisionBuilder<'_>) -> StageResult {
    let commit = decision.status.commit.as_deref();
    let is_authorized = decision
        .get_fleet_assignment()
        .is_none_or(|assignment| assignment.find_delivery_authorization(commit, decision.observed.now).is_some());
    if !is_authorized && !decision.has_stage_run() {
        let message = "Pushing the commit for the fleet, and recording it there.";
        return StageResult::pending(Phase::Finishing, Reason::Checkpointing, message);
    }
    decision.progress_mut().is_timer_running = true;
    run_job(decision, Phase::Finishing, Reason::Delivering, "Delivering the commit.")
}

pub(super) fn handle_outcome(decision: &mut DecisionBuilder<'_>, outcome: Outcome) -> Option<StageResult> {
    match outcome {
        Outcome::Delivered(delivered) => Some(handle_delivery(decision, delivered)),
        Outcome::CommitChanged => Some(retries::handle_changed_commit(decision)),
        _ => None,
    }
}

pub(super) fn handle_failure(decision: &mut DecisionBuilder<'_>, cause: &str) -> StageEvent {
    let message = format!("The delivery failed; `execbro deliver {}` tries again.\n{cause}", decision.task.name());
    decision.set_condition(ConditionType::Delivered, ConditionStatus::False, Reason::DeliveryFailed, cause);
    if decision.status.progress.resolved_spec.as_ref().is_some_and(|spec| spec.delivery_is_optional) {
        decision.add_warning(Warning::Message(&message));
        return StageEvent::Ended(TerminalStatus::succeeded(Reason::Changed, describe_local_work(decision)));
    }
    StageEvent::Ended(TerminalStatus::failed(Reason::DeliveryFailed, message))
}

pub(super) fn keep_on_branch(decision: &mut DecisionBuilder<'_>) -> StageResult {
    if decision.status.progress.verify_commit().is_some() {
        return TerminalStatus::succeeded(Reason::Changed, "").into();
    }
    complete_delivery(decision, ConditionReason::Branch, describe_local_work(decision))
}

fn handle_delivery(decision: &mut DecisionBuilder<'_>, delivered: Delivered) -> StageResult {
    let base_branch = decision.status.base_branch.clone().unwrap_or_default();
    match delivered {
        Delivered::KeptOnBranch => keep_on_branch(decision),
        Delivered::FastForwarded => {
            let is_pushed = decision.status.progress.resolved_spec.as_ref().is_some_and(|spec| spec.repo.fetch);
            let repository = if is_pushed { "of the remote" } else { "in your checkout" };
            complete_delivery(
                decision,
                ConditionReason::Landed,
                format!("The work has landed on {base_branch} {repository}"),
            )
        }
        Delivered::Pushed(remote_branch, url) => {
            let location = format!("The work is pushed as {}", remote_branch.branch);
            decision.progress_mut().branch.remote = Some(remote_branch);
            match url {
                Ok(url) => decision.status.delivery_url = url,
                Err(cause) => {
                    return retries::retry_failed_job(
                        decision,
                        &format!("it is pushed, but has no pull request: {cause}"),
                    );
                }
            }
            let is_push_only = decision.get_delivery() == Delivery::Push;
            let reason = if is_push_only { ConditionReason::Pushed } else { ConditionReason::PullRequest };
            complete_delivery(decision, reason, location)
        }
        Delivered::PushedDuringOutage(remote_branch, outage) => {
            decision.progress_mut().branch.remote = Some(remote_branch);
            backoff::start_outage_backoff(decision, &outage)
        }
        Delivered::Behind if decision.status.progress.pipeline_retries.delivery_retry_count >= MAX_DELIVERY_RETRIES => {
            StageResult::Failed(format!(
                "Delivery was retried {MAX_DELIVERY_RETRIES} times because the target branch received new commits before each attempt."
            ))
        }
        Delivered::Behind => {
            let is_direct = decision.get_delivery() == Delivery::Direct;
            let progress = decision.progress_mut();
            progress.pipeline_retries.delivery_retry_count += 1;
            progress.branch.rebase_requested |= is_direct;
            StageResult::Completed(StageEvent::UpdateRequired)
        }
    }
}

fn complete_delivery(decision: &mut DecisionBuilder<'_>, reason: ConditionReason, location: String) -> StageResult {
    decision.set_condition(ConditionType::Delivered, ConditionStatus::True, reason, &format!("{location}."));
    TerminalStatus::succeeded(Reason::Changed, location).into()
}

fn describe_local_work(decision: &DecisionBuilder<'_>) -> String {
    let status = &decision.status;
    match status.worktree.as_ref().filter(|_| status.progress.is_in_place()) {
        Some(directory) => format!("The work is in {}", directory.display()),
        None => format!("The work is on {}", status.branch.as_deref().unwrap_or_default()),
    }
}
