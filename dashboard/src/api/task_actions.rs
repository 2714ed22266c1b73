//! The actions on one Task.

use axum::Json;
use execbro_resources::{Action, Delivery, RequestDetails, Task};
use schemars::JsonSchema;
use serde::Deserialize;

use super::comments::{LineComment, format_message};
use super::requests::{ActionRequest, ActionResponse};
use super::submit::SubmitResponse;
use super::{SUCCESS, Success};
use crate::endpoint::{ApiRequest, Created, Post};
use crate::{ApiError, ApiResult, Dashboard};

fn build_request<B>(dashboard: &Dashboard, api_request: &Post<B>, action: Action) -> ApiResult<ActionRequest> {
    let task = dashboard.get_task(&api_request.id)?;
    let idempotency_key = api_request.idempotency_key.clone();
    Ok(ActionRequest { task, action, details: RequestDetails::default(), idempotency_key })
}

fn require_state(task: &Task, is_in_state: bool, error_message: &str) -> ApiResult<()> {
    is_in_state.ok_or_else(|| ApiError::conflict(format!("{} {error_message}", task.key())))
}

pub fn require_ended(task: &Task) -> ApiResult<()> {
    let is_terminating = task.status.progress.terminal_status().is_some();
    let error_message =
        if is_terminating { "is still ending; try again in a moment" } else { "has not ended; cancel it first" };
    require_state(task, task.status.phase.has_ended(), error_message)
}

fn require_gate(task: &Task, hash: &str) -> ApiResult<()> {
    let approval = task.status.approval.as_ref();
    require_state(task, approval.is_some(), "is not waiting for approval")?;
    require_state(
        task,
        approval.is_some_and(|approval| approval.hash.starts_with(hash)),
        "has changed since that was shown",
    )
}

pub fn retry_as_new(dashboard: &Dashboard, ApiRequest { id, .. }: ApiRequest) -> ApiResult<Created<SubmitResponse>> {
    let successor = dashboard.client.retry_as_new(&dashboard.get_task(&id)?).map_err(ApiError::from_client_error)?;
    dashboard.queue.refresh_task(&id);
    SubmitResponse::start_task(dashboard, successor)
}

pub fn rerun_task(dashboard: &Dashboard, api_request: ApiRequest) -> ApiResult<ActionResponse> {
    build_request(dashboard, &api_request, Action::Retry)?.send(dashboard, require_ended)
}

pub fn cancel_task(dashboard: &Dashboard, api_request: ApiRequest) -> ApiResult<ActionResponse> {
    let require_open = |task: &Task| require_state(task, !task.status.phase.has_ended(), "has already ended");
    build_request(dashboard, &api_request, Action::Cancel)?.send(dashboard, require_open)
}

pub fn rebase_task(dashboard: &Dashboard, api_request: ApiRequest) -> ApiResult<ActionResponse> {
    let require_finished_work = |task: &Task| {
        task.status.check_action(Action::Rebase).map_err(|error| ApiError::conflict(error.format_message(task.name())))
    };
    build_request(dashboard, &api_request, Action::Rebase)?.send(dashboard, require_finished_work)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeliverRequest {
    /// Instead of the Task's own.
    delivery: Option<Delivery>,
}

pub fn deliver_task(dashboard: &Dashboard, api_request: Post<DeliverRequest>) -> ApiResult<ActionResponse> {
    let mut request = build_request(dashboard, &api_request, Action::Deliver)?;
    request.details.delivery = api_request.body.delivery;
    request.send(dashboard, require_ended)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApproveRequest {
    /// The `status.approval.hash` that the user was shown.
    hash: String,
}

pub fn approve_task(dashboard: &Dashboard, api_request: Post<ApproveRequest>) -> ApiResult<ActionResponse> {
    let hash = &api_request.body.hash;
    let mut request = build_request(dashboard, &api_request, Action::Approve)?;
    request.details.hash = Some(hash.clone());
    request.send(dashboard, |task| require_gate(task, hash))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RejectRequest {
    /// The `status.approval.hash` that the user was shown.
    hash: String,
    /// What should be different. Optional with `comments`.
    #[serde(default)]
    text: String,
    #[serde(default)]
    comments: Vec<LineComment>,
}

pub fn reject_task(dashboard: &Dashboard, api_request: Post<RejectRequest>) -> ApiResult<ActionResponse> {
    let RejectRequest { hash, text, comments } = &api_request.body;
    let mut request = build_request(dashboard, &api_request, Action::Reject)?;
    request.details.hash = Some(hash.clone());
    request.details.text = Some(format_message(dashboard, &request.task, text, comments)?);
    request.send(dashboard, |task| require_gate(task, hash))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplyRequest {
    /// Optional with `comments`.
    #[serde(default)]
    text: String,
    #[serde(default)]
    comments: Vec<LineComment>,
}

pub fn reply_to_task(dashboard: &Dashboard, api_request: Post<ReplyRequest>) -> ApiResult<ActionResponse> {
    let ReplyRequest { text, comments } = &api_request.body;
    let mut request = build_request(dashboard, &api_request, Action::Reply)?;
    request.details.text = Some(format_message(dashboard, &request.task, text, comments)?);
    request.send(dashboard, |_| Ok(()))
}

fn set_suspended(dashboard: &Dashboard, id: &str, suspend: bool) -> ApiResult<Json<Success>> {
    dashboard.client.set_suspended(&dashboard.get_task(id)?, suspend).map_err(ApiError::from_client_error)?;
    dashboard.restart_idle_controller();
    dashboard.queue.refresh_task(id);
    Ok(SUCCESS)
}

pub fn suspend_task(dashboard: &Dashboard, api_request: ApiRequest) -> ApiResult<Json<Success>> {
    set_suspended(dashboard, &api_request.id, true)
}

pub fn resume_task(dashboard: &Dashboard, api_request: ApiRequest) -> ApiResult<Json<Success>> {
    set_suspended(dashboard, &api_request.id, false)
}
