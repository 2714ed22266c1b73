//! Runs the final commit on the Task's devices.

use execbro_bridge::Evidence;
use execbro_resources::{ConditionReason, ConditionStatus, ConditionType, Phase, Reason, TerminalStatus, Verify};

use crate::task::decide::app::{self, AppState};
use crate::task::decide::{DecisionBuilder, StageEvent, StageResult, guards, retries};

pub(in crate::task::decide) fn is_needed(decision: &DecisionBuilder<'_>) -> bool {
    let progress = &decision.status.progress;
    let has_app = progress.workspace.as_ref().is_some_and(|workspace| workspace.app_dir.is_some());
    match decision.get_spec().verify.unwrap_or(Verify::Auto) {
        Verify::Required => true,
        Verify::Auto => has_app || progress.device_requested,
        Verify::OnRequest => progress.device_requested,
    }
}

pub(super) fn reconcile(decision: &mut DecisionBuilder<'_>) -> StageResult {
    // On each evaluation, because a pause releases the app.
    decision.request_app();
    match app::reconcile_app(decision) {
        AppState::Waiting => guards::report_allocator_wait(decision, Phase::Finishing),
        // The result of a launch without a proof.
        AppState::Running(_) => {
            decision.progress_mut().generations.launch += 1;
            StageResult::Restarted
        }
        AppState::Starting | AppState::Unchanged => {
            decision.progress_mut().is_timer_running = true;
            if app::is_building(decision) {
                return StageResult::pending(
                    Phase::Finishing,
                    Reason::BuildingApp,
                    "Building the native app, for the proof.",
                );
            }
            StageResult::pending(Phase::Finishing, Reason::Proving, "Loading the final commit on the device.")
        }
        AppState::CommitChanged => retries::handle_changed_commit(decision),
        AppState::Proved(evidence) => {
            record_proof(decision, *evidence);
            StageResult::Completed(StageEvent::ProofCompleted)
        }
        AppState::Failed(error_message) => {
            decision.set_condition(ConditionType::Verified, ConditionStatus::False, Reason::AppFailed, &error_message);
            retries::request_agent_fix(decision, Reason::AppFailed, &error_message)
        }
        AppState::Unavailable(cause) if decision.get_spec().verify == Some(Verify::Required) => {
            decision.set_condition(ConditionType::Verified, ConditionStatus::False, ConditionReason::NoDevice, &cause);
            TerminalStatus::failed(Reason::NotVerified, cause).into()
        }
        AppState::Unavailable(cause) => {
            record_no_device(decision, &cause);
            StageResult::Completed(StageEvent::ProofCompleted)
        }
    }
}

pub(super) fn record_skipped_proof(decision: &mut DecisionBuilder<'_>) {
    let cause = app::find_unavailability_cause(decision).unwrap_or("No device was used.").to_owned();
    record_no_device(decision, &cause);
}

fn record_no_device(decision: &mut DecisionBuilder<'_>, cause: &str) {
    decision.set_condition(ConditionType::Verified, ConditionStatus::False, ConditionReason::NoDevice, cause);
    decision.status.progress.commit.verified = decision.status.commit.clone();
}

fn record_proof(decision: &mut DecisionBuilder<'_>, evidence: Evidence) {
    let commit = decision.status.commit.clone().unwrap_or_default();
    let proof = evidence.into_proof(commit, decision.status.devices.clone());
    let reason = Reason::from(proof.strength);
    decision.set_condition(ConditionType::Verified, ConditionStatus::True, reason, &proof.format_summary());
    decision.status.proof = Some(proof);
    decision.status.progress.commit.verified = decision.status.commit.clone();
}
