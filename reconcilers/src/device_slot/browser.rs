//! The browser device. Only the controller uses it, and restarts it for each Task to isolate their data.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use execbro_controller::Requeue;
use execbro_drivers::runs::{ProcessSpec, RunState};
use execbro_drivers::web;
use execbro_resources::{DeviceSlot, DeviceSlotStatus, DeviceState};
use jiff::Timestamp;

use super::{Holder, MAX_FAILED_BOOTS};
use crate::converge::{self, Step};
use crate::{ReconcileContext, ReconcileKey};

struct Observed {
    now: Timestamp,
    holder: Holder,
    program: Result<PathBuf>,
    runs: BTreeMap<String, RunState>,
    debug_port: Option<u16>,
    has_boot_timed_out: bool,
    stderr_tail: String,
}

pub(super) fn format_run_name(status: &DeviceSlotStatus) -> String {
    format!("{}-browser", status.boot)
}

pub(super) fn reconcile(slot: &DeviceSlot, holder: Holder, context: &ReconcileContext) -> Result<Requeue> {
    let observed = observe(slot, holder, context)?;
    let (status, steps) = decide(slot, &observed);
    let in_use = observed.holder.is_some() || steps.iter().any(|step| !matches!(step, Step::Forget(_)));
    super::record_status(slot, &status, in_use, context)?;
    converge::apply_steps(context, (&slot.metadata.uid, &ReconcileKey::Object(slot.key())), steps, |run, ()| {
        let program = observed.program.as_ref().ok().context("no browser")?;
        Ok(ProcessSpec::with_log(
            web::build_browser_command(program, &run.file_path("profile"), slot.spec.headless),
            run.file_path("browser.log"),
        ))
    })?;
    Ok(match status.state {
        DeviceState::Booting => Requeue::After(Duration::from_millis(50)),
        DeviceState::Unavailable => Requeue::After(Duration::from_secs(10)),
        _ => Requeue::Idle,
    })
}

fn observe(slot: &DeviceSlot, holder: Holder, context: &ReconcileContext) -> Result<Observed> {
    let config = context.config();
    let run = context.runs.get_run(&slot.metadata.uid, &format_run_name(&slot.status));
    Ok(Observed {
        now: Timestamp::now(),
        holder,
        program: web::find_browser(config.browser_path.as_deref()),
        runs: context.runs.list_run_states(&slot.metadata.uid)?,
        debug_port: web::read_debug_port(&run.file_path("profile")),
        has_boot_timed_out: run.get_age() > Duration::from_secs(config.task.readiness_timeouts.device_boot_sec),
        stderr_tail: run.read_stderr_tail(),
    })
}

fn decide(slot: &DeviceSlot, observed: &Observed) -> (DeviceSlotStatus, Vec<Step<()>>) {
    let mut status = super::initialize_status(slot, &observed.holder, observed.now);
    let holder_uid = observed.holder.as_ref().map(|(_, uid)| uid.clone());
    let current = observed.runs.get(&format_run_name(&status));
    let failed = observed.debug_port.is_none()
        && match current {
            Some(RunState::Ended(exit)) => !exit.was_killed(),
            Some(RunState::Alive) => observed.has_boot_timed_out,
            _ => false,
        };
    if failed {
        status.failed_boots += 1;
        status.message =
            format!("the browser does not start: {}", observed.stderr_tail.lines().last().unwrap_or("it said nothing"));
    }
    let unavailable_reason = match &observed.program {
        Err(error) => Some(format!("{error:#}")),
        Ok(_) => (status.failed_boots >= MAX_FAILED_BOOTS).then(|| status.message.clone()),
    };
    let keeps_running = slot.spec.keep_booted && slot.spec.enabled && !slot.is_deleting();
    let is_desired = unavailable_reason.is_none() && (observed.holder.is_some() || keeps_running);
    let has_previous_holder_data = status.used_by.is_some() && status.used_by != holder_uid;
    let must_stop = failed || has_previous_holder_data || !is_desired || matches!(current, Some(RunState::Ended(_)));
    if current.is_some() && must_stop {
        status.boot += 1;
    }

    let name = format_run_name(&status);
    let draining = observed.runs.iter().any(|(other, state)| *other != name && !matches!(state, RunState::Ended(_)));
    if !draining {
        status.used_by = holder_uid.filter(|_| is_desired);
    }
    status.debug_port = observed.debug_port.filter(|_| observed.runs.get(&name) == Some(&RunState::Alive));
    status.state = match (&unavailable_reason, draining, is_desired, status.debug_port) {
        (Some(_), ..) => DeviceState::Unavailable,
        (None, true, ..) => DeviceState::ShuttingDown,
        (None, false, true, Some(_)) => DeviceState::Booted,
        (None, false, true, None) => DeviceState::Booting,
        (None, false, false, _) => DeviceState::Off,
    };
    super::set_ready_condition(slot, &mut status, unavailable_reason, observed.now);
    (status, converge::plan_steps(Vec::from_iter(is_desired.then_some((name, ()))), &observed.runs))
}

#[cfg(test)]
mod tests;
