//! The Task pipeline: worktree, agent, commit, checks, proof, save, report.

mod decide;
mod dependencies;
mod edits;
mod journal;
mod launch;
mod observe;
mod prerequisites;
mod redaction;
mod relocation;
mod run_name;
mod runtime_state;
mod secret_paths;
mod startup_failures;

use anyhow::Result;
use execbro_controller::Requeue;
use execbro_disk::failpoint;
use execbro_jobs::Notification;
use execbro_resources::{Manifest, Task, TaskSpec};

pub(crate) use self::dependencies::{find_dependencies, report_missing_work};
pub(crate) use self::prerequisites::{BlockedReason, create_blocked_reason};
pub(crate) use self::redaction::redact_answered_request;
pub(crate) use self::runtime_state::TaskRuntimeStates;
use crate::{ReconcileContext, ReconcileKey, converge};

pub(crate) fn reconcile(name: &str, runtime_states: &TaskRuntimeStates, context: &ReconcileContext) -> Result<Requeue> {
    let Some(mut task) = context.store.find::<TaskSpec>(name)? else {
        return execbro_drivers::tree::remove(&context.home.secret_stores().join(name)).map(|()| Requeue::Idle);
    };
    relocation::relocate_task(&mut task, context)?;
    if let Some(delay) = prerequisites::get_preflight_delay(&task, context)? {
        return Ok(Requeue::After(delay));
    }
    let uid = task.metadata.uid.clone();
    let mut runtime_state = runtime_states.take(&uid);
    let outcome = advance_task(task, &mut runtime_state, context);
    if !matches!(outcome, Ok(Requeue::Idle)) {
        runtime_states.insert(uid, runtime_state);
    }
    outcome
}

fn advance_task(
    task: Task,
    runtime_state: &mut runtime_state::TaskRuntimeState,
    context: &ReconcileContext,
) -> Result<Requeue> {
    let mut observed = observe::observe(&task, runtime_state, context)?;
    if !edits::resolve_edits(&task, &mut observed, context)? {
        return Ok(Requeue::After(std::time::Duration::from_secs(1)));
    }
    redaction::redact_observation(&mut observed, &task, context)?;
    let mut decision = decide::decide(&task, &observed);
    redaction::redact_early_replies(&mut decision.status, &task, &context.home)?;
    for event in &decision.events {
        tracing::info!("{}: {}: {}", task.key(), event.reason, event.message.lines().next().unwrap_or_default());
    }
    // The PullRequest of a fleet's Task is in the cluster.
    if !task.metadata.labels.contains_key(execbro_resources::MIRROR_LABEL) {
        crate::pull_request::register_delivery(&task, &decision.status, context)?;
    }
    // Recorded first: a run's name is in the status before the run exists, so the run is found after a crash.
    context.store.record_status(&task, &decision.status, decision.needs_cleanup, decision.events)?;
    if decision.status != task.status {
        runtime_state.record_elapsed(observed.unrecorded_time);
        failpoint::record_side_effect(format_args!(
            "status {} {}",
            decision.status.progress.stage(),
            decision.status.reason
        ));
    }
    journal::record_proof_end(&context.home, &task, &decision.status);
    let has_new_approval_request =
        decision.status.approval.is_some() && decision.status.approval != task.status.approval;
    let task = Task { status: decision.status, ..task };
    if has_new_approval_request {
        Notification::from_task(&task).send_in_background(context.config());
    }
    for (name, spec) in &decision.new_operations {
        context.store.create(&Manifest::new(name, spec).map_err(anyhow::Error::msg)?)?;
    }
    let reconcile_key = ReconcileKey::Object(task.key());
    converge::apply_steps(context, (&task.metadata.uid, &reconcile_key), decision.steps, |run, kind| {
        launch::build_process_spec(kind, &task, &observed, run, context)
    })?;
    if task.status.progress.attached && observed.user_is_attached {
        runtime_state.watch_for_detach(&task, context);
    }
    Ok(decision.requeue)
}
