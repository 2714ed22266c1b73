//! Writes the report, once the devices are released and their recordings are complete.

use execbro_jobs::Outcome;
use execbro_resources::{Phase, Reason};

use crate::task::decide::builder::POLL_INTERVAL;
use crate::task::decide::{DecisionBuilder, StageEvent, StageResult, backoff};

pub(super) fn reconcile(decision: &mut DecisionBuilder<'_>) -> StageResult {
    if let Some(result) = backoff::wait_for_backoff(decision) {
        return result;
    }
    if decision.observed.device_in_use || decision.observed.grant.port.is_some() {
        decision.requeue_after(POLL_INTERVAL);
        return StageResult::pending(
            Phase::Finishing,
            Reason::Releasing,
            "Waiting for the task's devices to shut down.",
        );
    }
    decision.require_stage_run();
    StageResult::pending(Phase::Finishing, Reason::Reporting, "Writing the report.")
}

pub(super) fn handle_outcome(decision: &mut DecisionBuilder<'_>, outcome: Outcome) -> Option<StageResult> {
    let Outcome::Reported { warnings, url } = outcome else { return None };
    add_report_warnings(decision, warnings);
    decision.status.report_url = url.or(decision.status.report_url.take());
    Some(StageResult::Completed(StageEvent::Reported))
}

pub(super) fn handle_failure(decision: &mut DecisionBuilder<'_>, cause: &str) -> StageEvent {
    add_report_warnings(decision, vec![format!("The report could not be written: {cause}")]);
    StageEvent::Reported
}

pub(super) fn add_report_warnings(decision: &mut DecisionBuilder<'_>, mut messages: Vec<String>) {
    messages.retain(|message| !decision.status.warnings.contains(message));
    decision.add_job_warnings(&messages);
    decision.progress_mut().report_warnings.extend(messages);
}
