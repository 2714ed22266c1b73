//! Keeps the app running on the Task's devices, for the agent and for the proof.

mod devices;
mod launch;
mod metro;
mod native_builds;

use std::path::PathBuf;

use execbro_bridge::Evidence;
use execbro_resources::{AppProgress, ConditionReason, ConditionStatus, ConditionType, EventType};

pub(super) use self::native_builds::is_building;
use super::DecisionBuilder;
use super::builder::EventReason;
use crate::task::run_name::RunKind;

/// Consecutive exits of Metro, the bridge or a launch.
const MAX_CRASHES: u32 = 3;

pub(super) enum AppState {
    /// The app is not requested, or its last launch has been handled.
    Unchanged,
    /// Waiting for devices or a port.
    Waiting,
    Starting,
    /// With one screenshot per device.
    Running(Vec<PathBuf>),
    Proved(Box<Evidence>),
    /// The app's code is at fault. The Task keeps its devices.
    Failed(String),
    /// The worktree changed during the proof.
    CommitChanged,
    /// The app's code is not at fault. The Task releases its devices.
    Unavailable(String),
}

/// Requires the runs that the app needs now, and returns its state.
pub(super) fn reconcile_app(decision: &mut DecisionBuilder<'_>) -> AppState {
    let Some(mut app) = decision.status.progress.state.app().cloned() else { return AppState::Unchanged };
    let state = reconcile_runs(decision, &mut app);
    decision.replace_app(Some(app));
    let wait_message = decision.observed.wait_reason.as_ref().map_or("Waiting for a device.", |wait| &wait.message);
    let (reason, message) = match &state {
        AppState::Unchanged | AppState::CommitChanged => return state,
        AppState::Waiting => (ConditionReason::Waiting, wait_message),
        AppState::Starting => (ConditionReason::Starting, "The app is starting."),
        AppState::Running(_) | AppState::Proved(_) => (ConditionReason::Running, "The app is running."),
        AppState::Failed(error_message) => (ConditionReason::AppFailed, error_message.as_str()),
        AppState::Unavailable(cause) => {
            decision.record_event(EventType::Warning, EventReason::NoDevice, cause);
            stop_app(decision);
            (ConditionReason::Unavailable, cause.as_str())
        }
    };
    let status = if reason == ConditionReason::Running { ConditionStatus::True } else { ConditionStatus::False };
    decision.set_condition(ConditionType::DevicesReady, status, reason, message);
    state
}

fn reconcile_runs(decision: &mut DecisionBuilder<'_>, app: &mut AppProgress) -> AppState {
    let blocking_state = devices::acquire_devices(decision, app)
        .or_else(|| launch::reconcile_bridge(decision, app))
        .or_else(|| metro::reconcile_metro(decision, app));
    blocking_state.unwrap_or_else(|| {
        let build_state = native_builds::reconcile_builds(decision, app);
        devices::reconcile_recordings(decision, build_state.is_none());
        build_state.unwrap_or_else(|| launch::reconcile_launch(decision, app))
    })
}

fn stop_app(decision: &mut DecisionBuilder<'_>) {
    decision.desired_runs.clear();
    decision.replace_app(None);
    let generations = &mut decision.status.progress.generations;
    generations.bridge += 1;
    generations.metro += 1;
    generations.launch += 1;
}

/// An `eager` Task requests the app once, before its agent starts.
pub(super) fn request_eager_app(decision: &mut DecisionBuilder<'_>) {
    let progress = &decision.status.progress;
    let is_first_request = !progress.device_requested && !progress.agent.has_run;
    if decision.get_spec().eager && is_first_request && find_unavailability_cause(decision).is_none() {
        decision.progress_mut().device_requested = true;
        decision.replace_app(Some(AppProgress::default()));
    }
}

/// Keeps the bridge between the agent and the proof, so that the logs and requests that it captured remain.
pub(super) fn keep_bridge_running(decision: &mut DecisionBuilder<'_>) {
    if decision.status.progress.state.app().is_some() && decision.has_run(&decision.get_run_name(RunKind::Bridge)) {
        decision.require_run(RunKind::Bridge);
    }
}

/// Returns why the Task's last request for devices could not be met.
pub(super) fn find_unavailability_cause<'a>(decision: &'a DecisionBuilder<'_>) -> Option<&'a str> {
    let condition = decision.status.conditions.get(ConditionType::DevicesReady)?;
    condition.has_reason(ConditionReason::Unavailable).then_some(&condition.message)
}

fn has_metro(decision: &DecisionBuilder<'_>) -> bool {
    decision.status.progress.workspace.as_ref().is_none_or(|workspace| !workspace.is_compiled)
}
