//! Publishes the result. The Task has no runs and holds nothing.

use execbro_resources::{Action, ConditionStatus, ConditionType, RequestStatus};

use crate::task::decide::{DecisionBuilder, StageResult};

pub(super) fn reconcile(decision: &mut DecisionBuilder<'_>) -> StageResult {
    decision.progress_mut().rerun = None;
    decision.respond_to_pending(&[Action::Report], &RequestStatus::done("has its report written again"));
    decision.status.apply_terminal_status();
    decision.set_condition(ConditionType::Complete, ConditionStatus::True, decision.status.phase, "");
    StageResult::pending(decision.status.phase, decision.status.reason, &decision.status.message)
}
