//! What a Task requests from the allocator, and when it releases that.

use execbro_drivers::runs::RunState;
use execbro_resources::{ConditionReason, ConditionStatus, ConditionType, RequestStatus, Stage};

use super::DecisionBuilder;
use crate::task::run_name::RunKind;

/// A worker slot or a device is released only after the processes that used it have exited.
pub(super) fn update_requirements(decision: &mut DecisionBuilder<'_>) {
    let observed = decision.observed;
    let live_runs = observed.runs.iter().filter(|(_, state)| !matches!(state, RunState::Ended(_)));
    let live_kinds = Vec::from_iter(live_runs.filter_map(|(name, _)| RunKind::from_run_name(name)));
    let progress = &mut decision.status.progress;
    let app = progress.state.app();
    let requirements = &mut progress.requirements;
    requirements.worker_slot |= observed.grant.worker_slot && live_kinds.contains(&RunKind::Stage(Stage::Agent));
    if let Some(spec) = &progress.resolved_spec {
        let are_devices_in_use = requirements.devices.is_some() && live_kinds.iter().any(|kind| kind.uses_devices());
        requirements.devices = (app.is_some() || are_devices_in_use).then(|| spec.task.devices.clone());
        requirements.devices_first = spec.task.eager && app.is_some() && !progress.agent.has_run;
        requirements.excluded_ports = app.map_or_default(|app| app.excluded_ports.clone());
    } else if progress.state.result().is_some() {
        requirements.devices = None;
        requirements.devices_first = false;
    }
    if app.is_none() {
        requirements.builds.clear();
    }
    if requirements.devices.is_none() && !decision.status.devices.is_empty() {
        record_released_devices(decision);
    }
}

fn record_released_devices(decision: &mut DecisionBuilder<'_>) {
    decision.status.devices.clear();
    decision.status.metro_port = None;
    let has_reason = |reason| decision.status.conditions.has_reason(ConditionType::DevicesReady, reason);
    if has_reason(ConditionReason::Running) || has_reason(ConditionReason::Starting) {
        let message = "The devices and the Metro port were released.";
        decision.set_condition(ConditionType::DevicesReady, ConditionStatus::False, ConditionReason::Released, message);
    }
}

pub(super) fn stop_metro(decision: &mut DecisionBuilder<'_>) {
    if decision.has_run(&decision.get_run_name(RunKind::Metro)) {
        decision.progress_mut().generations.metro += 1;
    }
}

/// Stops every run, and releases the worker slot and the devices. The worktree and the session remain.
pub(super) fn release_resources(decision: &mut DecisionBuilder<'_>) {
    decision.discard_stage_run();
    stop_metro(decision);
    decision.respond_to_provision_requests(&RequestStatus::failed("The task was paused."));
    let had_app = decision.replace_app(None).is_some();
    let progress = decision.progress_mut();
    progress.generations.launch += u32::from(had_app);
    progress.device_requested &= progress.agent.has_run;
}
