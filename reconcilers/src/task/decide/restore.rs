//! The initial status of a Task that has run before: in execbro-runner, or on another host of a fleet.

use execbro_resources::{
    AgentProgress, BranchState, CommitState, ConditionStatus, ConditionType, ImportedState, Placement, Progress,
    Reason, SessionState, Stage, TaskState, TaskStatus, TurnRetryCounts,
};

use super::stages::commit::invalidate_verification;
use super::{DecisionBuilder, StageEvent, apply_event};

pub(super) fn restore_imported_status(decision: &mut DecisionBuilder<'_>) {
    let Some(imported) = ImportedState::from_metadata(&decision.task.metadata) else { return };
    let status = &mut decision.status;
    status.branch = imported.branch;
    status.base_commit = imported.base_commit;
    status.commit = imported.commit;
    status.session_id = imported.session_id;
    status.base_branch.clone_from(&decision.task.spec.base_branch);
    status.progress.agent.has_run = status.branch.is_some();
    status.progress.session.is_open = status.session_id.is_some();
    if let Some(result) = imported.terminal_status {
        status.progress.state = TaskState::Done { result };
        status.started_at = imported.created_at;
        let message = "execbro-runner kept no proof.";
        decision.set_condition(ConditionType::Verified, ConditionStatus::False, Reason::Imported, message);
    }
}

/// The previous host's session and worktree are lost, and so is any work after its last checkpoint.
pub(super) fn restore_previous_host_status(decision: &mut DecisionBuilder<'_>) {
    let Some(previous) = decision.get_fleet_assignment().and_then(|assignment| assignment.previous_status) else {
        return;
    };
    let checkpoint = previous.placement.checkpoint.clone();
    let commit = checkpoint.as_ref().map(|checkpoint| checkpoint.commit.clone());
    let commit_state = &previous.progress.commit;
    let has_all_work =
        previous.is_checkpointed() && (commit_state.has_all_work || commit_state.verified == previous.commit);
    // A checkpoint from before the agent ended has only a part of its work.
    let is_agent_finished =
        previous.progress.agent.is_finished && has_all_work && commit.is_some() && commit == previous.commit;
    let progress = restore_progress(&previous, is_agent_finished);
    decision.status = TaskStatus {
        observed_generation: decision.task.metadata.generation,
        branch: previous.branch.clone().filter(|_| commit.is_some()),
        commit: commit.filter(|_| is_agent_finished || progress.terminal_status().is_some()),
        placement: Placement { checkpoint, ..Placement::default() },
        session_id: None,
        worktree: None,
        metro_port: None,
        devices: Vec::new(),
        approval: None,
        progress,
        ..*previous
    };
    if !has_all_work {
        invalidate_verification(decision, "The Task's host went offline before that commit was pushed.");
    }
    match decision.status.progress.state {
        TaskState::Finalizing { .. } => apply_event(decision, StageEvent::Saved),
        TaskState::Queued { .. } | TaskState::Active { .. } => {
            decision.status.conditions.remove(ConditionType::WorkspaceReady);
            decision.status.conditions.remove(ConditionType::DevicesReady);
        }
        TaskState::Done { .. } => {}
    }
}

fn restore_progress(previous_status: &TaskStatus, is_agent_finished: bool) -> Progress {
    let previous = previous_status.progress.clone();
    let stage = match previous.terminal_status() {
        Some(_) if previous_status.is_complete() => Stage::Done,
        Some(_) => Stage::Save,
        None => Stage::Queued,
    };
    Progress {
        state: TaskState::from_stage(stage, previous.terminal_status().cloned(), None),
        agent: AgentProgress {
            has_run: previous_status.placement.checkpoint.is_some(),
            is_finished: is_agent_finished,
            ..previous.agent
        },
        session: SessionState { previous_spend: previous_status.spend, ..SessionState::default() },
        commit: CommitState {
            has_all_work: false,
            verified: previous.commit.verified.filter(|_| is_agent_finished),
            ..previous.commit
        },
        branch: BranchState {
            is_rebased: previous.branch.is_rebased && is_agent_finished,
            first_name: previous.branch.first_name.or_else(|| previous_status.branch.clone()),
            ..previous.branch
        },
        turn_retries: TurnRetryCounts { stall_count: 0, ..previous.turn_retries },
        device_requested: previous.device_requested,
        previous_work_seconds: previous.previous_work_seconds,
        delivery_mode: previous.delivery_mode,
        report_warnings: previous.report_warnings,
        ..Progress::default()
    }
}
