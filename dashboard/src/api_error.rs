use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use execbro_client::NotFound;
use schemars::JsonSchema;
use serde::Serialize;

pub type ApiResult<T> = Result<T, ApiError>;

/// Why a request was not served.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    error: String,
}

impl ApiError {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self { status, error: error.into() }
    }

    pub fn invalid(error: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn not_found(error: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    pub fn conflict(error: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, error)
    }

    pub fn into_message(self) -> String {
        self.error
    }

    /// Maps a client `error` to 409 Conflict, unless it is an I/O error or `NotFound`.
    pub fn from_client_error(error: anyhow::Error) -> Self {
        let is_conflict = !error.is::<NotFound>() && !error.chain().any(|cause| cause.is::<std::io::Error>());
        if is_conflict { Self::conflict(format!("{error:#}")) } else { error.into() }
    }
}

impl<E: Into<anyhow::Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = if error.is::<NotFound>() { StatusCode::NOT_FOUND } else { StatusCode::INTERNAL_SERVER_ERROR };
        Self::new(status, format!("{error:#}"))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        if self.status.is_server_error() {
            tracing::error!("{:?}", self.error);
        }
        (self.status, Json(self)).into_response()
    }
}
