//! Waits for the prerequisites and a worker slot, and then freezes the Task's spec.

use std::time::Duration;

use execbro_resources::{
    AgentType, Backoff, BackoffReason, ConditionReason, ConditionStatus, ConditionType, DependencyConflict, Phase,
    Reason, ResolvedSpec, ResourceRequirements, Review, TaskState,
};

use crate::task::decide::{DecisionBuilder, StageEvent, StageResult, guards};
use crate::task::prerequisites::{BlockedReason, Prerequisites};

/// For causes that are fixed without an event, as when a program is installed.
const PREREQUISITE_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// The delay before a Task whose own starting commit failed its preflight is prepared again.
pub(super) const PREFLIGHT_RETRY_DELAY: Duration = Duration::from_secs(15);

/// Why a Task that has nothing on disk returns to the queue, where it holds no slot and sees changes to its Repo.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::task::decide) enum RequeueCause {
    Conflict(DependencyConflict),
    RepoUnusable(String),
}

pub(in crate::task::decide) fn enter(decision: &mut DecisionBuilder<'_>, cause: RequeueCause) {
    decision.status.started_at = None;
    let retry_at = decision.observed.now + PREFLIGHT_RETRY_DELAY;
    let progress = decision.progress_mut();
    progress.resolved_spec = None;
    progress.device_requested = false;
    match cause {
        RequeueCause::Conflict(conflict) => progress.state = TaskState::Queued { conflict: Some(conflict) },
        RequeueCause::RepoUnusable(message) => {
            progress.backoff =
                Some(Backoff { reason: BackoffReason::RepoUnusable, message, retry_at, attempt_count: 1 });
        }
    }
}

pub(super) fn reconcile(decision: &mut DecisionBuilder<'_>) -> StageResult {
    decision.progress_mut().requirements = ResourceRequirements::default();
    decision.set_condition(ConditionType::Complete, ConditionStatus::False, ConditionReason::InProgress, "");
    let (spec, base_branch, blocked_by) = match decision.observed.prerequisites.clone() {
        Some(Prerequisites::Accepted { spec, base_branch, blocked_by }) => (spec, base_branch, blocked_by),
        Some(Prerequisites::Rejected(blocked)) => {
            decision.progress_mut().backoff.take_if(|backoff| backoff.reason == BackoffReason::RepoUnusable);
            decision.set_condition(ConditionType::Accepted, ConditionStatus::False, blocked.reason, &blocked.message);
            return report_blocked(decision, blocked);
        }
        // The Task was requeued in this decision, so its prerequisites have not been observed.
        None => {
            return wait_for_preflight_retry(decision)
                .unwrap_or_else(|| StageResult::pending(Phase::Queued, Reason::Scheduling, "Waiting to start."));
        }
    };
    let dependency_clause =
        if spec.dependency_commits.is_empty() { "" } else { ", with its dependencies' work on top" };
    let message = format!("The task starts from {base_branch}{dependency_clause}.");
    decision.set_condition(ConditionType::Accepted, ConditionStatus::True, ConditionReason::Accepted, &message);
    decision.status.base_branch = Some(base_branch);
    if let Some(blocked) = blocked_by.or_else(|| find_unresolved_conflict(decision, &spec)) {
        return report_blocked(decision, blocked);
    }
    if decision.task.spec.suspend {
        return guards::report_suspended(decision);
    }
    if let Some(result) = wait_for_preflight_retry(decision) {
        return result;
    }
    decision.progress_mut().requirements = build_requirements(&spec);
    let grant = &decision.observed.grant;
    if !grant.worker_slot || (spec.task.eager && grant.port.is_none()) {
        return guards::report_allocator_wait(decision, Phase::Queued);
    }
    freeze_spec(decision, *spec);
    StageResult::Completed(StageEvent::Admitted)
}

fn find_unresolved_conflict(decision: &DecisionBuilder<'_>, spec: &ResolvedSpec) -> Option<BlockedReason> {
    let TaskState::Queued { conflict: Some(conflict) } = &decision.status.progress.state else { return None };
    (conflict.commits == spec.dependency_commits)
        .then(|| BlockedReason { reason: Reason::DependencyConflict, message: conflict.message.clone() })
}

fn wait_for_preflight_retry(decision: &mut DecisionBuilder<'_>) -> Option<StageResult> {
    let backoff = decision.status.progress.backoff.clone()?;
    let remaining = Duration::try_from(decision.observed.now.duration_until(backoff.retry_at)).ok()?;
    (backoff.reason == BackoffReason::RepoUnusable && remaining <= PREFLIGHT_RETRY_DELAY)
        .then(|| report_blocked(decision, BlockedReason { reason: Reason::RepoUnusable, message: backoff.message }))
}

fn report_blocked(decision: &mut DecisionBuilder<'_>, blocked: BlockedReason) -> StageResult {
    use Reason::{DependencyFailed, DependencyNeedsDecisions, DependencyNotFound, WaitingForDependency};
    // A change to a dependency enqueues its dependents, so these need no polling.
    if !matches!(
        blocked.reason,
        WaitingForDependency | DependencyFailed | DependencyNeedsDecisions | DependencyNotFound
    ) {
        decision.requeue_after(PREREQUISITE_POLL_INTERVAL);
    }
    StageResult::pending(Phase::Queued, blocked.reason, blocked.message)
}

fn build_requirements(spec: &ResolvedSpec) -> ResourceRequirements {
    let task = &spec.task;
    let directory = spec.in_place.then(|| spec.repo.path.display().to_string());
    let session = task.agent().session.map(|id| format!("the session {id}"));
    ResourceRequirements {
        worker_slot: true,
        devices: task.eager.then(|| task.devices.clone()),
        devices_first: task.eager,
        parallel: task.parallel,
        agent: if task.has_agent() { task.agent().agent_type() } else { AgentType::Command },
        force_device: task.force_device,
        exclusive_resources: directory.into_iter().chain(session).collect(),
        ..ResourceRequirements::default()
    }
}

fn freeze_spec(decision: &mut DecisionBuilder<'_>, mut spec: ResolvedSpec) {
    let status = &mut decision.status;
    status.started_at.get_or_insert(decision.observed.now);
    status.session_id = status.session_id.take().or(spec.task.agent().session);
    // On this host, a branch with the previous host's name may belong to something else.
    let previous_host_branch = status.branch.take_if(|_| status.placement.checkpoint.is_some());
    let progress = &mut status.progress;
    let is_plan_approved = status.plan.is_some() && !progress.agent.is_planning;
    progress.agent.is_planning = spec.task.review.contains(&Review::Plan) && !is_plan_approved;
    progress.agent.is_finished |= !spec.task.has_agent();
    progress.session.is_open = status.session_id.is_some();
    progress.branch.first_name = progress.branch.first_name.take().or(previous_host_branch);
    spec.task.delivery = progress.delivery_mode.take().or(spec.task.delivery);
    progress.resolved_spec = Some(spec);
}
