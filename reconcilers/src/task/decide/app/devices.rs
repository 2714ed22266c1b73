//! Acquires the allocator's devices and port, and records the devices' screens.

use std::time::Duration;

use execbro_resources::{AppProgress, Stage, Verify};

use super::{AppState, has_metro};
use crate::task::decide::DecisionBuilder;
use crate::task::observe::Device;
use crate::task::run_name::RunKind;

/// `None` once the Task has its devices and its port.
pub(super) fn acquire_devices(decision: &mut DecisionBuilder<'_>, app: &AppProgress) -> Option<AppState> {
    let observed = decision.observed;
    if decision.status.progress.workspace.as_ref().is_none_or(|workspace| workspace.app_dir.is_none()) {
        let cause = "No Expo, React Native, Flutter or Xcode app was found in the repo; the Repo's appDir names it.";
        return Some(AppState::Unavailable(cause.into()));
    }
    // Until this requirement is stored, the allocator's response is for a previous one.
    if decision.task.status.progress.requirements.devices.is_none() {
        return Some(AppState::Waiting);
    }
    let Some(port) = observed.grant.port.filter(|port| !app.excluded_ports.contains(port)) else {
        return Some(find_wait_failure(decision).map_or(AppState::Waiting, AppState::Unavailable));
    };
    if has_metro(decision) && decision.status.metro_port.replace(port) != Some(port) {
        decision.progress_mut().generations.metro += 1;
    }
    decision.status.devices.clone_from(&observed.grant.devices);
    observed.devices.iter().find_map(|device| match device {
        Device::Unavailable(cause) => Some(AppState::Unavailable(cause.clone())),
        Device::Booting | Device::Ready { .. } => None,
    })
}

/// Returns why the Task stops waiting for devices. A required proof and an `eager` start wait indefinitely.
fn find_wait_failure(decision: &DecisionBuilder<'_>) -> Option<String> {
    let spec = decision.get_spec();
    let is_required_proof = decision.get_stage() == Stage::Proof && spec.verify == Some(Verify::Required);
    let is_eager_start = spec.eager && !decision.status.progress.agent.has_run;
    let wait = decision.observed.wait_reason.as_ref().filter(|_| !is_required_proof && !is_eager_start)?;
    if wait.is_unsatisfiable {
        return Some(wait.message.clone());
    }
    let timeout_seconds = decision.get_settings().deferred_provision_wait_sec;
    (decision.observed.device_wait_duration > Duration::from_secs(timeout_seconds))
        .then(|| format!("No device came free in {timeout_seconds} s (deferredProvisionWaitSec). {}", wait.message))
}

/// Records each device from its first launch until Metro stops.
pub(super) fn reconcile_recordings(decision: &mut DecisionBuilder<'_>, may_start: bool) {
    let settings = decision.get_settings().session_report;
    for (index, (allocated, device)) in decision.status.devices.iter().zip(&decision.observed.devices).enumerate() {
        let Device::Ready { boot, .. } = device else { continue };
        let name = decision.get_run_name(RunKind::Record(index)).with_boot(*boot);
        if settings.should_record(allocated.platform) && (may_start || decision.has_run(&name)) {
            decision.desired_runs.push(name);
        }
    }
}
