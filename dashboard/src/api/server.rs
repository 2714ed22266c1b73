//! The dashboard and the controller themselves.

use axum::Json;
use axum::http::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SUCCESS, Success};
use crate::endpoint::{ApiRequest, Post};
use crate::{ApiError, ApiResult, Dashboard};

pub fn get_health(_: &Dashboard, _: ApiRequest) -> ApiResult<Json<Success>> {
    Ok(SUCCESS)
}

#[derive(Deserialize, JsonSchema)]
pub struct SignInRequest {
    code: String,
}

#[derive(Serialize, JsonSchema)]
pub struct SignInResponse {
    token: String,
}

pub fn sign_in(dashboard: &Dashboard, api_request: Post<SignInRequest>) -> ApiResult<Json<SignInResponse>> {
    let error_message = "this link has been used or has expired; `execbro dashboard --link` prints a new one";
    let token = dashboard.token.redeem_code(&api_request.body.code, Timestamp::now());
    Ok(Json(SignInResponse {
        token: token.ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, error_message))?.to_owned(),
    }))
}

#[derive(Serialize, JsonSchema)]
pub struct Worker {
    #[schemars(extend("enum" = ["running", "stopped"]))]
    status: &'static str,
    /// Whether no controller runs although a Task has not ended or a request is pending.
    needed: bool,
}

pub fn get_worker_status(dashboard: &Dashboard, _: ApiRequest) -> ApiResult<Json<Worker>> {
    if dashboard.client.is_controller_running() {
        return Ok(Json(Worker { status: "running", needed: false }));
    }
    let has_open_task = dashboard.queue.task_index.read().iter_rows().any(|row| !row.phase.has_ended());
    Ok(Json(Worker { status: "stopped", needed: has_open_task || !dashboard.client.list_open_requests()?.is_empty() }))
}

pub fn start_worker(dashboard: &Dashboard, api_request: ApiRequest) -> ApiResult<Json<Worker>> {
    dashboard.machine.start_controller().map_err(ApiError::from_client_error)?;
    get_worker_status(dashboard, api_request)
}
