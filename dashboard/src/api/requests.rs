//! The Requests through which users act on a Task: sending them once, listing the pending ones, and withdrawing them.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use execbro_client::RequestHandle;
use execbro_resources::{Action, Delivery, Request, RequestDetails, RequestSpec, Task};
use jiff::Timestamp;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};

use super::{SUCCESS, Success};
use crate::endpoint::{ApiRequest, Reply, describe_json_content};
use crate::{ApiError, ApiResult, Dashboard};

/// A Task that is writing its report responds only afterwards.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, JsonSchema)]
pub struct ActionResponse {
    /// The request is stored, and the controller has not handled it yet.
    pending: bool,
    message: String,
    /// The Request's name, with which a pending one can be withdrawn.
    request: String,
}

impl IntoResponse for ActionResponse {
    fn into_response(self) -> Response {
        (if self.pending { StatusCode::ACCEPTED } else { StatusCode::OK }, Json(self)).into_response()
    }
}

impl Reply for ActionResponse {
    fn describe_responses(schemas: &mut SchemaGenerator) -> Value {
        json!({"200": describe_json_content::<Self>("Done", schemas), "202": describe_json_content::<Self>("Pending", schemas)})
    }
}

/// A user's Request that the controller has not handled yet.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PendingRequest {
    id: String,
    action: Action,
    pub text: Option<String>,
    hash: Option<String>,
    delivery: Option<Delivery>,
    #[schemars(with = "Option<String>")]
    created_at: Option<Timestamp>,
}

impl From<Request> for PendingRequest {
    fn from(Request { metadata, spec, .. }: Request) -> Self {
        let RequestDetails { text, hash, delivery, .. } = spec.details;
        Self { id: metadata.name, action: spec.action, text, hash, delivery, created_at: metadata.creation_timestamp }
    }
}

/// Whether at most one of the two actions can take effect as its sender expects.
fn are_conflicting(first: Action, second: Action) -> bool {
    let is_decision = |action| matches!(action, Action::Approve | Action::Reject);
    let leaves_gate = |action| is_decision(action) || matches!(action, Action::Reply | Action::Rebase | Action::Cancel);
    // Cancelling stays possible whatever is pending.
    second != Action::Cancel && leaves_gate(first) && leaves_gate(second) && (is_decision(first) || is_decision(second))
}

/// An action that a client has requested on a Task.
pub struct ActionRequest {
    pub task: Task,
    pub action: Action,
    pub details: RequestDetails,
    pub idempotency_key: Option<String>,
}

impl Dashboard {
    /// Starts a controller if the last one exited for lack of work. One that the user stopped stays stopped, and the page
    /// shows that, as it does a failure to start.
    pub(super) fn restart_idle_controller(&self) {
        if self.client.home.idle_exit_marker().exists() {
            let _ = self.machine.start_controller();
        }
    }
}

impl ActionRequest {
    /// Sends the Request unless it was sent before. `check_state` rejects at once what the controller would reject.
    pub fn send(
        self,
        dashboard: &Dashboard,
        check_state: impl FnOnce(&Task) -> ApiResult<()>,
    ) -> ApiResult<ActionResponse> {
        let task_name = self.task.name().to_owned();
        let handle = self.find_or_create(dashboard, check_state)?;
        dashboard.restart_idle_controller();
        let request = handle.name().to_owned();
        let client = dashboard.client.clone();
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::spawn(move || sender.send(client.wait_for_response(&handle, Duration::ZERO)));
        let response =
            receiver.recv_timeout(RESPONSE_TIMEOUT).unwrap_or(Ok(None)).map_err(ApiError::from_client_error)?;
        dashboard.queue.refresh_task(&task_name);
        let message = match &response {
            Some(response) => format!("task/{task_name} {}", response.message),
            None => "The request is saved, and waits for the controller.".into(),
        };
        Ok(ActionResponse { pending: response.is_none(), message, request })
    }

    fn find_or_create(
        self,
        dashboard: &Dashboard,
        check_state: impl FnOnce(&Task) -> ApiResult<()>,
    ) -> ApiResult<RequestHandle> {
        let Self { task, action, details, idempotency_key } = self;
        let client = &dashboard.client;
        let _submission_guard = dashboard.submission_lock.lock();
        let handle = RequestHandle::for_action(&task, action, idempotency_key.as_deref());
        if client.store.find::<RequestSpec>(handle.name())?.is_some() {
            return Ok(handle);
        }
        let pending_requests = client.list_pending_requests(&task)?;
        let is_duplicate = |request: &&Request| request.spec.action == action && request.spec.details == details;
        if let Some(request) = pending_requests.last().filter(is_duplicate) {
            return Ok(RequestHandle::from(request));
        }
        check_state(&task)?;
        if let Some(request) = pending_requests.iter().find(|request| are_conflicting(request.spec.action, action)) {
            let pending_action = request.spec.action;
            let message = format!("{} has a pending request to {pending_action}; withdraw that first", task.key());
            return Err(ApiError::conflict(message));
        }
        client.create_request(handle, &task, action, details).map_err(ApiError::from_client_error)
    }
}

pub fn withdraw_request(dashboard: &Dashboard, ApiRequest { id, .. }: ApiRequest) -> ApiResult<Json<Success>> {
    let _submission_guard = dashboard.submission_lock.lock();
    let request = dashboard.client.store.find::<RequestSpec>(&id)?;
    let request = request.ok_or_else(|| ApiError::not_found(format!("there is no request {id:?}")))?;
    dashboard.client.withdraw_request(&request).map_err(ApiError::from_client_error)?;
    Ok(SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pending_decision_conflicts_with_every_other_way_out_of_gate() {
        let cases = [
            (Action::Approve, Action::Reject, true),
            (Action::Reject, Action::Approve, true),
            (Action::Reject, Action::Reject, true),
            (Action::Approve, Action::Reply, true),
            (Action::Rebase, Action::Approve, true),
            (Action::Cancel, Action::Approve, true),
            (Action::Approve, Action::Cancel, false),
            (Action::Reply, Action::Reply, false),
            (Action::Retry, Action::Reply, false),
        ];
        for (pending, next, expected) in cases {
            assert_eq!(are_conflicting(pending, next), expected, "{pending}, then {next}");
        }
    }
}
