//! An Operation runs once it holds its device and its port. A build runs once for all Tasks that request it, and is
//! deleted when none does.

#[cfg(test)]
mod decision_tests;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use execbro_controller::Requeue;
use execbro_disk::{failpoint, ignore_missing, read_json};
use execbro_drivers::runs::{Exit, RunState};
use execbro_jobs::{self as jobs, Job, Outcome, PARSED_OUTPUT_FILE, ParsedOutput};
use execbro_resources::{DeviceState, Operation, OperationPhase, OperationSpec, OperationStatus, Reason};
use jiff::{SignedDuration, Timestamp};

use crate::allocator::{Claim, WaitReason};
use crate::converge::{self, Step};
use crate::{ReconcileContext, ReconcileKey, device_slot};

const MAX_KILL_COUNT: u32 = 50;
/// How long the evidence of a planned Operation is retained.
const RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);

struct Observed {
    now: Timestamp,
    runs: BTreeMap<String, RunState>,
    outcome: Option<Outcome>,
    parsed_output: Option<ParsedOutput>,
    /// Why the Operation cannot start.
    wait_reason: Option<WaitReason>,
}

fn format_run_name(status: &OperationStatus) -> String {
    format!("{}-build", status.kill_count)
}

pub(crate) fn reconcile(name: &str, context: &ReconcileContext) -> Result<Requeue> {
    let Some(operation) = context.store.find::<OperationSpec>(name)? else { return Ok(Requeue::Idle) };
    let uid = &operation.metadata.uid;
    let is_planned = operation.spec.planned.is_some();
    let remaining_retention = operation.status.ended_at.map(|at| Timestamp::now().duration_until(at + RETENTION));
    let is_desired = match is_planned {
        true => remaining_retention.is_none_or(|remaining| remaining.is_positive()),
        false => context
            .cache
            .lock()
            .tasks
            .values()
            .any(|task| task.needs.builds.iter().any(|build_name| build_name == name)),
    };
    if !is_desired && !operation.is_deleting() {
        for file in
            [context.home.operation_log(name), context.home.operation_output(name)].iter().filter(|_| is_planned)
        {
            ignore_missing(fs_err::remove_file(file))?;
        }
        return context.store.delete(&operation.key(), uid).map(|()| Requeue::Idle);
    }
    // In this order, so that the parsed output of an exited run is complete.
    let runs = context.runs.list_run_states(uid)?;
    let run = context.runs.get_run(uid, &format_run_name(&operation.status));
    let outcome = jobs::read_outcome(&run);
    let parsed_output = read_json(&run.file_path(PARSED_OUTPUT_FILE)).ok().flatten();
    let observed = Observed {
        now: Timestamp::now(),
        runs,
        outcome,
        parsed_output,
        wait_reason: find_blocker(&operation, context)?,
    };
    let (status, steps) = decide(&operation, &observed);
    let is_busy = steps.iter().any(|step| !matches!(step, Step::Forget(_)));
    context.store.record_status(&operation, &status, is_busy, Vec::new())?;
    if status.phase.has_ended() {
        ignore_missing(fs_err::remove_file(context.home.operation_environment(name)))?;
    }
    if status.phase != operation.status.phase {
        failpoint::record_side_effect(format_args!("build {}", status.phase));
    }
    converge::apply_steps(context, (uid, &ReconcileKey::Object(operation.key())), steps, |run, ()| {
        let job = match is_planned {
            true => Job::RunOperation(name.to_owned(), operation.spec.clone()),
            false => Job::Build(operation.spec.clone(), run.scratch_directory()),
        };
        job.into_process_spec(context, run, context.home.operation_log(name))
    })?;
    // A client may be waiting for the next milestone.
    let is_awaited =
        is_planned && operation.completion_criteria().completion.is_some() && operation.completed_at().is_none();
    Ok(match remaining_retention.and_then(|remaining| remaining.try_into().ok()) {
        _ if is_busy => Requeue::After(Duration::from_millis(if is_awaited { 50 } else { 1000 })),
        remaining => remaining.map_or(Requeue::Idle, Requeue::After),
    })
}

/// Returns why the device or port of `operation` is unavailable.
fn find_blocker(operation: &Operation, context: &ReconcileContext) -> Result<Option<WaitReason>> {
    let Some(claim) = Claim::from_operation(operation) else { return Ok(None) };
    let (grant, wait) = context.allocator.get_allocation(&claim.uid);
    let waiting =
        |message: String, is_unsatisfiable| Some(WaitReason { reason: Reason::default(), message, is_unsatisfiable });
    if grant.task.is_empty() {
        return Ok(wait.or(waiting("Asking for its device and its port.".into(), false)));
    }
    let Some(allocated_device) = grant.devices.first() else { return Ok(None) };
    let slot = context.cache.lock().slots.get(&allocated_device.slot).cloned();
    Ok(match slot {
        None => waiting(format!("deviceslot/{} no longer exists", allocated_device.slot), true),
        Some(slot) if slot.status.state == DeviceState::Unavailable => {
            waiting(format!("{}: {}", slot.key(), slot.status.message), true)
        }
        Some(slot) if device_slot::is_ready_for(&slot, &claim.uid, context)? => None,
        Some(slot) => waiting(format!("Booting {}.", slot.key()), false),
    })
}

fn decide(operation: &Operation, observed: &Observed) -> (OperationStatus, Vec<Step<()>>) {
    let mut status = operation.status.clone();
    status.observed_generation = operation.metadata.generation;
    let is_stopping = operation.spec.cancel || operation.is_deleting();
    if !status.phase.has_ended() {
        if let Some(ParsedOutput { pid, milestones, diagnostics }) = observed.parsed_output.clone() {
            status.pid = pid;
            status.milestones = milestones;
            status.diagnostics = diagnostics;
        }
        (status.phase, status.message) = match (observed.runs.get(&format_run_name(&status)), &observed.wait_reason) {
            (None | Some(RunState::Ended(Exit::Lost | Exit::Stopped)), _) if is_stopping => {
                (OperationPhase::Cancelled, "it was cancelled".to_owned())
            }
            (Some(RunState::Ended(exit)), _) => handle_exit(operation, &mut status, exit, observed.outcome.clone()),
            (None, Some(wait)) if wait.is_unsatisfiable => (OperationPhase::Error, wait.message.clone()),
            (None, Some(wait)) => (OperationPhase::Waiting, wait.message.clone()),
            _ => (OperationPhase::Running, String::new()),
        };
        status.ended_at = status.phase.has_ended().then_some(observed.now);
    }
    let is_desired = status.phase == OperationPhase::Running && !is_stopping;
    status.started_at = status.started_at.or(is_desired.then_some(observed.now));
    let desired = is_desired.then(|| (format_run_name(&status), ()));
    (status, converge::plan_steps(Vec::from_iter(desired), &observed.runs))
}

fn handle_exit(
    operation: &Operation,
    status: &mut OperationStatus,
    exit: &Exit,
    outcome: Option<Outcome>,
) -> (OperationPhase, String) {
    let was_completed = Operation { status: status.clone(), ..operation.clone() }.completed_at().is_some();
    let is_incomplete = !was_completed
        && operation.completion_criteria().completion.is_some()
        && !operation.completion_criteria().completes_on_exit;
    match (exit, outcome) {
        (_, Some(Outcome::Built(directory))) => {
            status.artifact = Some(directory);
            (OperationPhase::Succeeded, "it is built".into())
        }
        (_, Some(Outcome::Exited { code, signal })) => {
            status.exit_code = code;
            status.signal = signal;
            let exit_description = code.map_or_else(
                || format!("it was ended by signal {}", signal.unwrap_or_default()),
                |code| format!("it exited with code {code}"),
            );
            let errors = || {
                status.diagnostics.iter().filter(|diagnostic| diagnostic.severity == execbro_resources::Severity::Error)
            };
            match (code, errors().find(|diagnostic| diagnostic.fatal), errors().next()) {
                (Some(0), None, _) if is_incomplete => {
                    (OperationPhase::Failed, format!("{exit_description} before it got there"))
                }
                (Some(0), None, _) => (OperationPhase::Succeeded, exit_description),
                (_, _, Some(first)) => (OperationPhase::Failed, format!("{exit_description}: {first}")),
                _ => (OperationPhase::Failed, exit_description),
            }
        }
        // A command that a reboot interrupted is rerun. A server that had already started is not restarted.
        (Exit::Lost | Exit::Stopped, _) if status.kill_count < MAX_KILL_COUNT && !was_completed => {
            status.kill_count += 1;
            status.milestones = Default::default();
            status.diagnostics = Default::default();
            status.pid = Default::default();
            (OperationPhase::Waiting, "It was killed, and begins again.".into())
        }
        (Exit::Code(_), Some(Outcome::Rejected(error_message))) => (OperationPhase::Failed, error_message),
        (Exit::Code(_), Some(Outcome::Failed(cause))) => (OperationPhase::Error, cause),
        _ => (OperationPhase::Error, format!("it {exit}")),
    }
}
