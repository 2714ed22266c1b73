//! Every change of a Task's stage. `docs/architecture.md` has the diagram, which a test compares with this file.

use execbro_resources::{RequestStatus, Review, Stage, StageRetryCounts, TaskState, TerminalStatus, Warning};

use super::DecisionBuilder;
use super::stages::queued::RequeueCause;
use super::stages::{approval, proof, queued, save};

#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(test, derive(strum::IntoStaticStr, strum::EnumIter))]
pub(super) enum StageEvent {
    // The results of stages.
    Admitted,
    Requeued(RequeueCause),
    WorktreePrepared,
    BranchUpdated,
    PlanProposed,
    AgentFinished,
    Committed,
    ChecksPassed,
    ProofCompleted,
    FixRequested,
    CommitChanged,
    PlanApproved,
    DeliveryApproved,
    /// The target branch has new commits, or a user requested a rebase.
    UpdateRequired,
    Saved,
    Reported,

    // Interruptions, which can occur in many stages.
    #[cfg_attr(test, strum(disabled))]
    Ended(TerminalStatus),
    WorktreeLost,
    Replied,
    /// A follow-up continues an ended Task.
    Reopened,
    /// A user attaches to an ended Task.
    Attached,
    Detached,
    /// An ended Task is deleted, and still has its worktree.
    CleanupRequested,
    ReportRequested,
}

/// The facts on which the next stage depends.
#[derive(Debug, Clone, Copy)]
pub(super) struct PipelineFacts {
    pub has_started: bool,
    pub has_ended: bool,
    pub worktree_exists: bool,
    pub needs_update: bool,
    pub needs_rebase: bool,
    pub is_agent_finished: bool,
    pub is_commit_verified: bool,
    pub needs_proof: bool,
    pub needs_approval: bool,
}

pub(super) fn select_next_stage(stage: Stage, event: &StageEvent, facts: PipelineFacts) -> Stage {
    use StageEvent::*;
    let working_stage = if facts.is_agent_finished { Stage::Commit } else { Stage::Agent };
    let resumed_stage = if facts.needs_update { Stage::Update } else { working_stage };
    match event {
        Admitted | WorktreeLost => Stage::Prepare,
        Requeued(_) => Stage::Queued,
        WorktreePrepared if facts.has_ended => Stage::Agent,
        WorktreePrepared => resumed_stage,
        BranchUpdated => working_stage,
        PlanProposed => Stage::Approval,
        AgentFinished | CommitChanged => Stage::Commit,
        Committed if facts.needs_rebase => Stage::Update,
        Committed if !facts.is_commit_verified => Stage::Checks,
        ChecksPassed if facts.needs_proof => Stage::Proof,
        Committed | ChecksPassed | ProofCompleted if facts.needs_approval => Stage::Approval,
        Committed | ChecksPassed | ProofCompleted => Stage::Deliver,
        UpdateRequired => Stage::Update,

        Reopened if !facts.has_started => Stage::Queued,
        // A new worktree would hide that uncommitted work was lost.
        Replied if stage == Stage::Commit => Stage::Agent,
        PlanApproved | DeliveryApproved | Replied | Reopened | Attached if !facts.worktree_exists => Stage::Prepare,
        PlanApproved | FixRequested | Replied | Attached => Stage::Agent,
        DeliveryApproved => Stage::Deliver,
        Detached if facts.has_ended => Stage::Save,
        Reopened | Detached => resumed_stage,

        Ended(_) if !facts.has_started => Stage::Report,
        Ended(_) | CleanupRequested => Stage::Save,
        Saved | ReportRequested => Stage::Report,
        Reported => Stage::Done,
    }
}

impl StageEvent {
    /// Returns the stages that produce this event, or `None` for an interruption.
    pub fn list_source_stages(&self) -> Option<&'static [Stage]> {
        use StageEvent::*;
        Some(match self {
            Admitted => &[Stage::Queued],
            Requeued(_) | WorktreePrepared => &[Stage::Prepare],
            BranchUpdated => &[Stage::Update],
            PlanProposed | AgentFinished => &[Stage::Agent],
            Committed => &[Stage::Commit],
            ChecksPassed => &[Stage::Checks],
            ProofCompleted => &[Stage::Proof],
            FixRequested => &[Stage::Agent, Stage::Commit, Stage::Checks, Stage::Proof],
            CommitChanged => &[Stage::Checks, Stage::Proof, Stage::Approval, Stage::Deliver],
            PlanApproved | DeliveryApproved => &[Stage::Approval],
            UpdateRequired => &[Stage::Approval, Stage::Deliver],
            Saved => &[Stage::Save],
            Reported => &[Stage::Report],
            Ended(_) | WorktreeLost | Replied | Reopened | Attached | Detached | CleanupRequested | ReportRequested => {
                return None;
            }
        })
    }
}

pub(super) fn apply_event(decision: &mut DecisionBuilder<'_>, event: StageEvent) {
    let stage = decision.get_stage();
    debug_assert!(event.list_source_stages().is_none_or(|stages| stages.contains(&stage)), "{event:?} in {stage}");
    let next_stage = select_next_stage(stage, &event, collect_facts(decision));
    exit_stage(decision, &event);
    let previous_result = decision.status.progress.terminal_status().cloned();
    let result = match &event {
        // The first result is final.
        StageEvent::Ended(result) => previous_result.or_else(|| Some(result.clone())),
        StageEvent::Reopened => None,
        _ => previous_result,
    };
    let app = decision.replace_app(None).filter(|_| next_stage < Stage::Approval);
    let progress = decision.progress_mut();
    progress.state = TaskState::from_stage(next_stage, result, app);
    progress.commit.has_all_work =
        next_stage == Stage::Checks || (progress.commit.has_all_work && next_stage > Stage::Checks);
    enter_stage(decision, event);
}

fn collect_facts(decision: &DecisionBuilder<'_>) -> PipelineFacts {
    let status = &decision.status;
    let progress = &status.progress;
    PipelineFacts {
        has_started: progress.resolved_spec.is_some(),
        has_ended: progress.terminal_status().is_some(),
        worktree_exists: decision.observed.worktree_exists,
        needs_update: progress.branch.needs_update,
        needs_rebase: progress.branch.rebase_requested,
        is_agent_finished: progress.agent.is_finished,
        is_commit_verified: progress.commit.verified == status.commit,
        needs_proof: proof::is_needed(decision),
        needs_approval: status.needs_delivery_approval(decision.get_spec()),
    }
}

fn exit_stage(decision: &mut DecisionBuilder<'_>, event: &StageEvent) {
    let transcript = &decision.observed.agent.summary;
    if matches!(event, StageEvent::Ended(_)) && transcript.has_model_response && transcript.result.is_none() {
        decision.add_warning(Warning::SpendUnreported);
    }
    decision.discard_stage_run();
    decision.respond_to_provision_requests(&RequestStatus::failed("The agent is no longer running."));
    decision.status.approval = None;
    let progress = decision.progress_mut();
    progress.stage_retries = StageRetryCounts::default();
    progress.backoff = None;
    // Each stage gets a new Metro, so that the proof depends on no file watcher and sees every config change.
    progress.generations.metro += 1;
    progress.generations.launch += 1;
}

fn enter_stage(decision: &mut DecisionBuilder<'_>, event: StageEvent) {
    match (decision.get_stage(), event) {
        (Stage::Queued, StageEvent::Requeued(cause)) => queued::enter(decision, cause),
        (Stage::Prepare, _) => decision.status.worktree = None,
        (Stage::Update, _) => {
            decision.progress_mut().generations.update += 1;
            decision.progress_mut().branch.needs_update = false;
        }
        (Stage::Approval, StageEvent::PlanProposed) => approval::open_gate(decision, Review::Plan),
        (Stage::Report, StageEvent::Saved | StageEvent::Ended(_)) => save::finalize_result(decision),
        _ => {}
    }
}
