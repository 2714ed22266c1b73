//! Handles Requests. Each response is recorded in the same status write as its effect, so none is applied twice.

mod agent;
mod approval;
pub(super) mod follow_up;
mod lifecycle;

use execbro_resources::{Action, Request, RequestPhase, RequestStatus, Warning};

use super::DecisionBuilder;

/// A response, or why the Request is refused.
type RequestResult = Result<RequestStatus, String>;

pub(super) fn handle_requests(decision: &mut DecisionBuilder<'_>) {
    let requests = &decision.observed.requests;
    decision.progress_mut().request_statuses.retain(|name, _| requests.iter().any(|request| request.name() == name));
    let mut has_deferred_request = false;
    for request in requests {
        let action = request.spec.action;
        // A user's requests apply in order, so none overtakes a deferred one.
        let must_wait = has_deferred_request && action.is_user_action();
        if must_wait || decision.status.progress.request_statuses.contains_key(request.name()) {
            continue;
        }
        let Some(result) = handle_request(decision, request) else {
            has_deferred_request = true;
            continue;
        };
        let response = result.unwrap_or_else(RequestStatus::failed);
        if response.phase == RequestPhase::Failed && action.is_user_action() && !request.spec.awaited {
            decision.add_warning(Warning::RequestRefused { action, cause: &response.message });
        }
        decision.progress_mut().request_statuses.insert(request.name().to_owned(), response);
    }
}

/// `None` defers the Request until the Task is complete.
fn handle_request(decision: &mut DecisionBuilder<'_>, request: &Request) -> Option<RequestResult> {
    let name = decision.task.name();
    let action = request.spec.action;
    let status = &decision.status;
    if ![0, status.attempt].contains(&request.spec.attempt) {
        return Some(Err(format!("task/{name} has since been retried")));
    }
    if action.is_user_action() && action != Action::Cancel {
        if decision.task.is_deleting() {
            return Some(Err(format!("task/{name} is being deleted")));
        }
        if status.progress.attached {
            return Some(Err(format!("a user is attached to task/{name}")));
        }
        if status.progress.terminal_status().is_some() && !status.is_complete() {
            return None;
        }
    }
    let is_allowed = status.check_action(action).map_err(|error| error.format_message(name));
    Some(is_allowed.and_then(|()| apply_request(decision, request)))
}

fn apply_request(decision: &mut DecisionBuilder<'_>, request: &Request) -> RequestResult {
    let details = &request.spec.details;
    match request.spec.action {
        action @ (Action::Provision | Action::Rebuild) => agent::provision_app(decision, action),
        Action::Verdict => agent::record_verdict(decision, request),
        Action::Finish => agent::record_finish(decision, details),
        Action::Cancel => Ok(lifecycle::cancel_task(decision)),
        Action::Retry => Ok(lifecycle::retry_task(decision)),
        Action::Attach => Ok(lifecycle::attach_user(decision)),
        Action::Approve => approval::approve_gate(decision, details),
        Action::Reject => approval::reject_gate(decision, details),
        Action::Reply => follow_up::apply_reply(decision, details),
        Action::Rebase => Ok(follow_up::request_rebase(decision)),
        Action::Deliver => Ok(follow_up::request_delivery(decision, details)),
        Action::Report => Ok(follow_up::request_report(decision, details)),
        Action::Record => {
            decision.status.pull_request.clone_from(&details.pull_request);
            Ok(RequestStatus::done("has the state of its pull request"))
        }
    }
}
