//! Approving or rejecting the plan or the commit that awaits approval.

use execbro_jobs::prompts;
use execbro_resources::{Approval, EventType, RequestDetails, RequestStatus, Review};

use super::{RequestResult, follow_up};
use crate::task::decide::builder::EventReason;
use crate::task::decide::{DecisionBuilder, StageEvent, apply_event};

/// A shorter prefix could match another plan or commit.
const MIN_HASH_LENGTH: usize = 7;

pub(super) fn approve_gate(decision: &mut DecisionBuilder<'_>, details: &RequestDetails) -> RequestResult {
    let Approval { gate, hash } = find_matching_approval(decision, details)?;
    let response = RequestStatus::done(format!("approved: its {gate} at {hash:.12}"));
    decision.record_event(
        EventType::Normal,
        EventReason::Approved,
        format!("A user approved the {gate} at {hash:.12}."),
    );
    let status = &mut decision.status;
    let event = match gate {
        Review::Plan => {
            status.progress.agent.is_planning = false;
            status.progress.agent.feedback =
                Some(prompts::format_approval_prompt(status.plan.as_deref().unwrap_or_default()));
            StageEvent::PlanApproved
        }
        Review::Delivery => {
            status.progress.commit.approved = Some(hash);
            StageEvent::DeliveryApproved
        }
    };
    apply_event(decision, event);
    Ok(response)
}

pub(super) fn reject_gate(decision: &mut DecisionBuilder<'_>, details: &RequestDetails) -> RequestResult {
    find_matching_approval(decision, details)?;
    follow_up::apply_reply(decision, details)?;
    Ok(RequestStatus::done("rejected, and back with its agent"))
}

/// Returns the pending approval, if `details.hash` identifies it and it is still current.
fn find_matching_approval(decision: &DecisionBuilder<'_>, details: &RequestDetails) -> Result<Approval, String> {
    let hash_prefix = details.hash.as_deref().unwrap_or_default();
    let is_match = |approval: &Approval| {
        let is_outdated = approval.gate == Review::Delivery && decision.observed.branch_has_moved;
        hash_prefix.len() >= MIN_HASH_LENGTH && approval.hash.starts_with(hash_prefix) && !is_outdated
    };
    let name = decision.task.name();
    decision.status.approval.clone().filter(is_match).ok_or_else(|| {
        format!(
            "task/{name} has changed since that was shown, or that is not its hash; `execbro describe task {name}` shows it now"
        )
    })
}
