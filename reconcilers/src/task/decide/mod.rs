//! Computes a Task's next status and its desired runs, with no I/O and no clock: every input is in `Observed`.
//!
//! A stage (`stages/`) is a function that returns a `StageResult`. When it completes, `transitions.rs` selects the next
//! stage. Each stage has at most one run, whose name derives from the status, so a transition stops the previous run
//! and starts the next one.

mod app;
mod backoff;
mod builder;
mod deletion;
mod guards;
mod requests;
mod requirements;
mod restore;
mod retries;
mod stages;
#[cfg(test)]
mod tests;
mod time_accounting;
mod transitions;

use execbro_controller::Requeue;
use execbro_resources::{
    Event, EventType, OperationSpec, Phase, Reason, Stage, Task, TaskSpec, TaskStatus, TerminalStatus, Warning,
};

use self::builder::DecisionBuilder;
use self::transitions::{StageEvent, apply_event};
use super::observe::Observed;
use super::run_name::RunKind;
use crate::converge::{self, Step};

pub(super) struct Decision {
    pub status: TaskStatus,
    pub events: Vec<Event>,
    pub needs_cleanup: bool,
    pub steps: Vec<Step<RunKind>>,
    pub new_operations: Vec<(String, OperationSpec)>,
    pub requeue: Requeue,
}

enum StageResult {
    /// The stage continues, and the status says what it is doing or waiting for.
    Pending {
        phase: Phase,
        reason: Reason,
        message: String,
    },
    /// The stage has replaced its run or started a backoff, and is evaluated again.
    Restarted,
    Completed(StageEvent),
    /// The stage cannot complete, for this cause, and is not retried.
    Failed(String),
}

impl StageResult {
    fn pending(phase: Phase, reason: Reason, message: impl Into<String>) -> Self {
        Self::Pending { phase, reason, message: message.into() }
    }
}

impl From<TerminalStatus> for StageResult {
    fn from(result: TerminalStatus) -> Self {
        Self::Completed(StageEvent::Ended(result))
    }
}

pub(super) fn decide(task: &Task, observed: &Observed) -> Decision {
    let mut decision = DecisionBuilder::new(task, observed);
    if task.status.attempt == 0 {
        restore::restore_imported_status(&mut decision);
        restore::restore_previous_host_status(&mut decision);
    }
    decision.status.attempt = decision.status.current_attempt();
    time_accounting::add_work_time(&mut decision);
    observe_spec_generation(&mut decision);
    if decision.get_stage() == Stage::Agent {
        stages::agent::apply_transcript_summary(&mut decision);
    }
    requests::handle_requests(&mut decision);
    deletion::handle_deletion(&mut decision);
    advance_until_pending(&mut decision);
    requirements::update_requirements(&mut decision);
    time_accounting::update_time_spent(&mut decision);
    build_decision(decision)
}

fn advance_until_pending(decision: &mut DecisionBuilder<'_>) {
    loop {
        decision.clear_desired_state();
        match stages::reconcile_stage(decision) {
            StageResult::Restarted => {}
            StageResult::Completed(event) => apply_event(decision, event),
            StageResult::Failed(cause) => {
                let event = stages::handle_failure(decision, &cause);
                apply_event(decision, event);
            }
            StageResult::Pending { phase, reason, message } => {
                let status = &mut decision.status;
                if !status.phase.has_ended() {
                    status.phase = phase;
                }
                status.reason = reason;
                status.message = message;
                return;
            }
        }
    }
}

/// Warns about an edit of fields that were frozen when the Task started.
fn observe_spec_generation(decision: &mut DecisionBuilder<'_>) {
    let task = decision.task;
    let is_edited = decision.status.observed_generation != task.metadata.generation;
    decision.status.observed_generation = task.metadata.generation;
    let Some(resolved_spec) = decision.status.progress.resolved_spec.as_ref().filter(|_| is_edited) else { return };
    let frozen = &resolved_spec.task;
    let mut current = task.spec.with_defaults(&resolved_spec.repo);
    // `deliver` and `reply` apply it.
    current.agent.get_or_insert_default().env = frozen.agent().env;
    let without_mutable_edits = TaskSpec {
        suspend: frozen.suspend,
        timeout: frozen.timeout,
        budget_usd: frozen.budget_usd,
        priority: frozen.priority,
        delivery: current.delivery.or(frozen.delivery),
        // `deliver` and `reply` apply it.
        branch: frozen.branch.clone(),
        ..current
    };
    if without_mutable_edits != *frozen {
        decision.add_warning(Warning::EditedAfterStart);
    }
}

fn build_decision(mut decision: DecisionBuilder<'_>) -> Decision {
    let reason = decision.status.reason;
    if reason != decision.task.status.reason && reason != Reason::Scheduling {
        let event_type = if decision.status.phase == Phase::Failed { EventType::Warning } else { EventType::Normal };
        decision.record_event(event_type, reason, decision.status.message.clone());
    }
    let status = decision.status;
    let desired_runs = decision.desired_runs.iter().map(|name| (name.as_str().to_owned(), name.kind));
    Decision {
        needs_cleanup: !status.is_complete()
            || (status.worktree.is_some() && !status.progress.deletion_cleanup_attempted),
        steps: converge::plan_steps(desired_runs.collect(), &decision.observed.runs),
        status,
        events: decision.events,
        new_operations: decision.new_operations,
        requeue: decision.requeue,
    }
}
