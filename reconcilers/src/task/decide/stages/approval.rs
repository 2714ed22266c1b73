//! Waits for a user to approve the plan or the delivery. The Task holds only its worktree. The delivery gate
//! opens once the stage's job has written the report.

use std::time::Duration;

use execbro_drivers::compute_fingerprint;
use execbro_drivers::runs::Exit;
use execbro_jobs::Outcome;
use execbro_resources::{Approval, Phase, Reason, Review};

use super::report::add_report_warnings;
use crate::task::decide::{DecisionBuilder, StageResult, retries};
use crate::task::observe::EndedRun;

const PLAN_POLL_INTERVAL: Duration = Duration::from_hours(1);
/// How often the branch is compared with the commit that awaits approval.
const BRANCH_POLL_INTERVAL: Duration = Duration::from_secs(10);

pub(in crate::task::decide) fn open_gate(decision: &mut DecisionBuilder<'_>, gate: Review) {
    let status = &mut decision.status;
    let hash = match gate {
        Review::Plan => format!("{:.12}", compute_fingerprint(&status.plan)),
        Review::Delivery => status.commit.clone().unwrap_or_default(),
    };
    status.progress.commit.first_approval_hash.get_or_insert_with(|| hash.clone());
    status.approval = Some(Approval { gate, hash });
}

/// The gate opens without a report if the job fails.
pub(super) fn handle_exit(decision: &mut DecisionBuilder<'_>, ended_run: &EndedRun) -> StageResult {
    let failure = match (&ended_run.exit, &ended_run.outcome) {
        (_, Some(Outcome::Done)) => None,
        (Exit::Lost | Exit::Stopped, None) => match retries::resume_lost_run(decision) {
            StageResult::Failed(cause) => Some(cause),
            result => return result,
        },
        _ => Some(ended_run.describe_failure()),
    };
    add_report_warnings(
        decision,
        Vec::from_iter(failure.map(|cause| format!("The report for the review could not be written: {cause}"))),
    );
    decision.discard_stage_run();
    open_gate(decision, Review::Delivery);
    StageResult::Restarted
}

pub(super) fn reconcile(decision: &mut DecisionBuilder<'_>) -> StageResult {
    let Some(Approval { gate, hash }) = decision.status.approval.clone() else {
        decision.require_stage_run();
        return StageResult::pending(Phase::Finishing, Reason::Reporting, "Writing the report for the review.");
    };
    if gate == Review::Delivery && decision.observed.branch_has_moved {
        decision.progress_mut().pipeline_retries.restart_count = 0;
        return retries::handle_changed_commit(decision);
    }
    let (reason, subject, poll_interval) = match gate {
        Review::Plan => (Reason::PlanReady, "The plan".to_owned(), PLAN_POLL_INTERVAL),
        Review::Delivery => (Reason::WorkReady, format!("Commit {hash:.12}"), BRANCH_POLL_INTERVAL),
    };
    decision.requeue_after(poll_interval);
    let name = decision.task.name();
    let mut message = format!(
        "{}{subject} awaits `execbro approve {name} --hash {hash:.12}`, or `execbro reject {name} -m WHY`.",
        decision.status.describe_protected_changes()
    );
    message += &decision.status.describe_failing_checks();
    let spec = decision.get_spec();
    if gate == Review::Delivery
        && !spec.review.contains(&gate)
        && decision.status.is_stopped_by_protected_change(spec.delivery)
    {
        message += " In later Tasks, `!PATTERN` in the Repo's protectedPaths exempts a path.";
    }
    StageResult::pending(Phase::AwaitingApproval, reason, message)
}
