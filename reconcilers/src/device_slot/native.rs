//! Simulators and emulators. They belong to the user, so one is shut down only if the controller booted it. Their tools
//! are slow, so a `watch` job polls them while the slot is needed and writes the result to a file.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use execbro_controller::Requeue;
use execbro_disk::{Lock, read_json};
use execbro_drivers::native::{Os, PowerState, get_reservation_lock_path};
use execbro_drivers::runs::{Exit, RunState};
use execbro_jobs::{DeviceJob, Job, PROBE_FILE, Probe};
use execbro_resources::{DeviceSelector, DeviceSlot, DeviceSlotStatus, DeviceState};
use jiff::Timestamp;

use super::{Holder, MAX_FAILED_BOOTS};
use crate::converge::{self, Step};
use crate::{ReconcileContext, ReconcileKey};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Role {
    Watch,
    /// For an emulator this run is the device itself.
    Boot,
    Release,
    ShutDown,
}

struct Observed {
    now: Timestamp,
    holder: Holder,
    /// A Task requests or holds a device of this platform.
    in_demand: bool,
    /// This slot also matches that Task's selector.
    matches_demand: bool,
    runs: BTreeMap<String, RunState>,
    /// Only from a watch that is running now.
    probe: Option<Probe>,
    has_boot_timed_out: bool,
    boot_output: String,
    shut_down_after_task: bool,
}

pub(super) fn format_watch_run_name(status: &DeviceSlotStatus) -> String {
    format!("{}-watch", status.watch)
}

fn format_run_name(status: &DeviceSlotStatus, role: Role) -> String {
    match role {
        Role::Watch => format_watch_run_name(status),
        Role::Boot => format!("{}-boot", status.boot),
        Role::Release => format!("{}-release", status.watch),
        Role::ShutDown => format!("{}-shutdown", status.boot),
    }
}

pub(super) fn reconcile(slot: &DeviceSlot, os: Os, holder: Holder, context: &ReconcileContext) -> Result<Requeue> {
    let observed = observe(slot, holder, context)?;
    let (status, steps) = decide(slot, os, &observed);
    let is_watching = steps.iter().any(
        |step| matches!(step, Step::Start(name, _) | Step::Await(name) if *name == format_watch_run_name(&status)),
    );
    let in_use = status.booted_by_us || steps.iter().any(|step| !matches!(step, Step::Forget(_)));
    super::record_status(slot, &status, in_use, context)?;
    converge::apply_steps(context, (&slot.metadata.uid, &ReconcileKey::Object(slot.key())), steps, |run, role| {
        let id = || status.device.clone().context("the device has not been found");
        let job = match role {
            Role::Watch => DeviceJob::Watch { device_id: slot.spec.device_id.clone().unwrap_or_default() },
            Role::Boot => {
                DeviceJob::Boot { id: id()?, headless: slot.spec.headless, timeout: get_boot_timeout(context) }
            }
            Role::Release => DeviceJob::Release { slot: slot.name().to_owned() },
            Role::ShutDown => DeviceJob::ShutDown { id: id()? },
        };
        Job::Device(os, job).into_process_spec(context, run, run.file_path("log"))
    })?;
    let is_steady = status.watched && status.state != DeviceState::Booting;
    Ok(if is_watching {
        Requeue::After(Duration::from_millis(if is_steady { 500 } else { 50 }))
    } else {
        Requeue::Idle
    })
}

fn get_boot_timeout(context: &ReconcileContext) -> Duration {
    Duration::from_secs(context.config().task.readiness_timeouts.device_boot_sec)
}

fn observe(slot: &DeviceSlot, holder: Holder, context: &ReconcileContext) -> Result<Observed> {
    let run = |role| context.runs.get_run(&slot.metadata.uid, &format_run_name(&slot.status, role));
    let runs = context.runs.list_run_states(&slot.metadata.uid)?;
    let is_watching = runs.get(&format_watch_run_name(&slot.status)) == Some(&RunState::Alive);
    let is_requested = |match_device_id: bool| {
        let matches_selector = |selector: &DeviceSelector| {
            selector.platform == slot.spec.platform
                && (!match_device_id || selector.device_id.iter().all(|id| slot.has_name(id)))
        };
        let cache = context.cache.lock();
        let mut selectors = cache.tasks.values().filter_map(|task| task.needs.devices.as_ref());
        selectors.any(|selectors| selectors.is_empty() || selectors.iter().any(matches_selector))
            || cache.claims().flat_map(|claim| &claim.device).any(|held| held.slot == slot.name())
    };
    let mut probe: Option<Probe> =
        read_json(&run(Role::Watch).file_path(PROBE_FILE)).ok().flatten().filter(|_| is_watching);
    // The doctor's app does not run while it builds, yet the device is in use.
    if let Some(Ok((device, running_apps))) = &mut probe
        && Lock::is_held(&get_reservation_lock_path(&context.home, &device.id))?
    {
        running_apps.insert(0, "execbro doctor".to_owned());
    }
    Ok(Observed {
        now: Timestamp::now(),
        holder,
        in_demand: is_requested(false),
        matches_demand: is_requested(true),
        probe,
        runs,
        has_boot_timed_out: run(Role::Boot).get_age() > get_boot_timeout(context),
        boot_output: run(Role::Boot).read_stderr_tail(),
        shut_down_after_task: context.config().shutdown_device_after_task,
    })
}

fn decide(slot: &DeviceSlot, os: Os, observed: &Observed) -> (DeviceSlotStatus, Vec<Step<Role>>) {
    let mut status = super::initialize_status(slot, &observed.holder, observed.now);
    handle_exited_runs(slot, os, &mut status, observed);
    let probe = observed.probe.as_ref().filter(|_| status.watch == slot.status.watch);
    let is_booting = observed.runs.contains_key(&format_run_name(&status, Role::Boot));
    let power = apply_probe(&mut status, probe, is_booting);
    let unavailable_reason = match probe {
        Some(Err(cause)) => Some(cause.clone()),
        _ if status.failed_boots >= MAX_FAILED_BOOTS => Some(status.message.clone()),
        None if status.state == DeviceState::Unavailable => Some(status.message.clone()),
        _ => None,
    };

    let holder_uid = observed.holder.as_ref().map(|(_, uid)| uid.clone());
    let must_release = status.used_by.is_some() && status.used_by != holder_uid;
    if !must_release {
        status.used_by = holder_uid;
    }
    let is_disabled_or_deleting = !slot.spec.enabled || slot.is_deleting();
    let should_be_on = unavailable_reason.is_none()
        && (observed.holder.is_some() || (slot.spec.keep_booted && !is_disabled_or_deleting));
    let is_unneeded = is_disabled_or_deleting || (observed.shut_down_after_task && !observed.matches_demand);
    let is_shutting_down = observed.runs.contains_key(&format_run_name(&status, Role::ShutDown));
    let should_be_off = is_shutting_down || (status.booted_by_us && !should_be_on && !must_release && is_unneeded);
    let starts_boot = should_be_on && !should_be_off && power == Some(PowerState::Off);
    // A simulator goes on booting after its boot run has timed out or was lost, and another run waits for it.
    let resumes_boot = status.boot_pending
        && power == Some(PowerState::On)
        && unavailable_reason.is_none()
        && !is_disabled_or_deleting
        && !should_be_off;
    let should_boot = is_booting || starts_boot || resumes_boot;
    status.boot_pending |= starts_boot && os == Os::Ios;
    status.booted_by_us |= starts_boot;
    status.booted_at.take_if(|_| starts_boot);
    if probe.is_some() {
        status.probed_generation = slot.metadata.generation;
        status.busy_with.take_if(|_| status.used_by.is_some());
    }

    status.state = match power {
        _ if unavailable_reason.is_some() => DeviceState::Unavailable,
        _ if is_shutting_down => DeviceState::ShuttingDown,
        None => status.state,
        // A simulator reports `PowerState::On` well before it is usable.
        Some(PowerState::On) if !(os == Os::Ios && (should_boot || status.boot_pending)) => DeviceState::Booted,
        Some(PowerState::Off) if !should_boot => DeviceState::Off,
        // One slow response from a busy device does not reset the `Booted` state.
        Some(_) if status.state == DeviceState::Booted && status.boot == slot.status.boot => DeviceState::Booted,
        Some(_) => DeviceState::Booting,
    };
    let needs_probe = status.probed_generation != slot.metadata.generation || status.state == DeviceState::Booting;
    let should_watch = status.used_by.is_some()
        || should_be_on
        || should_be_off
        || (!is_disabled_or_deleting && (observed.in_demand || needs_probe));
    status.watched = should_watch && probe.is_some();
    if !should_watch && observed.runs.contains_key(&format_watch_run_name(&status)) {
        status.watch += 1;
    }
    status.busy_with.take_if(|_| !should_watch);
    // A device that a user has started using in the meantime is not shut down.
    let is_used_externally = should_be_off && !is_shutting_down && status.watched && status.busy_with.is_some();
    let should_shut_down = is_shutting_down || (should_be_off && status.watched && !is_used_externally);
    super::set_ready_condition(slot, &mut status, unavailable_reason, observed.now);

    let desired = [
        (should_watch, Role::Watch),
        (should_boot, Role::Boot),
        (must_release, Role::Release),
        (should_shut_down, Role::ShutDown),
    ];
    let desired = desired
        .into_iter()
        .filter(|(is_desired, _)| *is_desired)
        .map(|(_, role)| (format_run_name(&status, role), role));
    let steps = converge::plan_steps(desired.collect(), &observed.runs);
    (status, steps)
}

/// Increments the run counters past the runs that have exited.
fn handle_exited_runs(slot: &DeviceSlot, os: Os, status: &mut DeviceSlotStatus, observed: &Observed) {
    let state = |role| observed.runs.get(&format_run_name(&slot.status, role));
    let has_ended = |role| matches!(state(role), Some(RunState::Ended(_)));
    // A lost run may have had no effect, so it is repeated under the next name.
    let is_done = |role| has_ended(role) && state(role) != Some(&RunState::Ended(Exit::Lost));
    let is_still_booting = status.state == DeviceState::Booting;
    let failed = match state(Role::Boot) {
        Some(RunState::Ended(exit)) => is_still_booting && !matches!(exit, Exit::Code(0) | Exit::Lost | Exit::Stopped),
        Some(RunState::Alive) => is_still_booting && observed.has_boot_timed_out,
        _ => false,
    };
    if failed {
        status.failed_boots += 1;
        status.message = format!(
            "it does not boot: {}",
            observed.boot_output.lines().last().unwrap_or("no answer within deviceBootSec")
        );
    }
    status.boot_pending &= state(Role::Boot) != Some(&RunState::Ended(Exit::Code(0)));
    let has_stopped = is_done(Role::ShutDown) || (os == Os::Android && has_ended(Role::Boot));
    if failed || has_ended(Role::ShutDown) || has_ended(Role::Boot) {
        status.boot += 1;
        status.booted_by_us &= !has_stopped;
    }
    if has_stopped && status.state == DeviceState::ShuttingDown {
        status.state = DeviceState::Off;
    }
    if is_done(Role::Release) {
        status.used_by = None;
    }
    // Each of these events invalidates the last probe.
    if has_stopped
        || has_ended(Role::ShutDown)
        || has_ended(Role::Release)
        || has_ended(Role::Watch)
        || slot.status.observed_generation != slot.metadata.generation
    {
        status.watch += 1;
        status.probed_generation = 0;
    }
}

fn apply_probe(status: &mut DeviceSlotStatus, probe: Option<&Probe>, is_booting: bool) -> Option<PowerState> {
    let (device, apps) = probe?.as_ref().ok()?;
    let has_device_changed = status.device.replace(device.id.clone()).is_some_and(|previous| previous != device.id);
    let is_off = device.power_state == PowerState::Off && !is_booting;
    if has_device_changed || (is_off && status.state == DeviceState::Booted) {
        status.boot += 1;
    }
    if device.power_state == PowerState::On && !is_booting {
        // A user may have rebooted the device while no watch was running.
        let previous = std::mem::replace(&mut status.booted_at, device.booted_at.clone());
        status.booted_by_us &= previous.is_none() || previous == device.booted_at;
    }
    status.booted_by_us &= !has_device_changed && !is_off;
    status.boot_pending &= !has_device_changed && !is_off && apps.is_empty();
    status.device_name = Some(device.name.clone());
    status.busy_with = apps.first().cloned();
    Some(device.power_state)
}
