//! The files of a report. An agent may have written any of them, so none is trusted.

use std::path::PathBuf;
use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use execbro_resources::{Task, TaskSpec};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tower_http::services::ServeFile;

use super::output::read_tail;
use crate::endpoint::{ApiRequest, parse_query, run_blocking};
use crate::{ApiError, ApiResult, Dashboard};

const ARTIFACT_CSP: &str =
    "sandbox; default-src 'none'; img-src data:; media-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'self'";
const PATH_ENCODE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
const MAX_LISTED_ARTIFACTS: usize = 1_000;

#[derive(Serialize, JsonSchema)]
pub struct Artifact {
    /// Relative to the report directory.
    pub path: String,
    /// It needs no token, and works for one to two hours.
    pub url: String,
    pub size: u64,
    #[schemars(with = "String")]
    pub modified: Timestamp,
}

#[derive(Serialize, JsonSchema)]
pub struct Artifacts {
    artifacts: Vec<Artifact>,
}

#[derive(Deserialize, JsonSchema)]
pub struct SignatureQuery {
    /// The signature, from the listing.
    #[serde(default)]
    t: String,
}

/// Until a Task has a worktree, its paths may still hold an earlier attempt's files. Another host's has none here.
pub fn has_output(dashboard: &Dashboard, task: &Task) -> bool {
    (task.status.is_complete() || task.status.branch.is_some()) && dashboard.client.get_local_task(task).is_ok()
}

/// Returns the regular file at `path`, if it resolves inside the Task's report directory.
pub fn resolve_artifact_path(dashboard: &Dashboard, id: &str, path: &str) -> Option<PathBuf> {
    let directory = dashboard.client.home.reports().canonicalize().ok()?.join(id);
    let file = directory.join(path).canonicalize().ok()?;
    (file.starts_with(&directory) && file.is_file()).then_some(file)
}

pub fn collect_artifacts(dashboard: &Dashboard, task: &Task) -> Vec<Artifact> {
    let directory = dashboard.client.home.report(task.name());
    let now = Timestamp::now();
    let describe = |entry: walkdir::DirEntry| {
        let metadata = entry.metadata().ok().filter(walkdir::Metadata::is_file)?;
        let path = entry.path().strip_prefix(&directory).ok()?.to_str()?.to_owned();
        let signature = dashboard.token.sign(&["artifact", &task.metadata.uid, &path], now);
        let url = format!(
            "/api/tasks/{}/artifacts/{}?t={signature}",
            task.name(),
            utf8_percent_encode(&path, PATH_ENCODE_SET)
        );
        Some(Artifact { path, url, size: metadata.len(), modified: metadata.modified().ok()?.try_into().ok()? })
    };
    let has_output = has_output(dashboard, task);
    let is_visible = |entry: &walkdir::DirEntry| has_output && !entry.file_name().as_encoded_bytes().starts_with(b".");
    let entries = walkdir::WalkDir::new(&directory).follow_root_links(false).sort_by_file_name().into_iter();
    entries.filter_entry(is_visible).flatten().filter_map(describe).take(MAX_LISTED_ARTIFACTS).collect()
}

pub fn list_artifacts(dashboard: &Dashboard, api_request: ApiRequest) -> ApiResult<Json<Artifacts>> {
    Ok(Json(Artifacts { artifacts: collect_artifacts(dashboard, &dashboard.get_task(&api_request.id)?) }))
}

enum Content {
    File(PathBuf),
    /// The end of a log that is still being written, with its secrets masked.
    Log(String),
}

fn is_log(path: &str) -> bool {
    path.ends_with(".log") || path.ends_with(".jsonl")
}

fn authorize_artifact(dashboard: &Dashboard, id: &str, path: &str, signature: &str) -> ApiResult<Content> {
    let is_signed = |task: &Task| {
        dashboard.token.verify_signature(&["artifact", &task.metadata.uid, path], signature, Timestamp::now())
    };
    // The response is the same whether or not the Task exists.
    let task = dashboard.client.store.find::<TaskSpec>(id).ok().flatten().filter(is_signed).ok_or_else(|| {
        ApiError::new(StatusCode::UNAUTHORIZED, "this URL is not signed, or has expired; list the artifacts again")
    })?;
    let file = resolve_artifact_path(dashboard, id, path)
        .ok_or_else(|| ApiError::not_found("the report no longer has this file"))?;
    if is_log(path) && !task.status.is_complete() {
        return Ok(Content::Log(read_tail(dashboard, &task, file, None)?.text));
    }
    Ok(Content::File(file))
}

pub async fn serve_artifact(
    State(dashboard): State<Arc<Dashboard>>,
    path_params: Result<Path<(String, String)>, PathRejection>,
    request: Request,
) -> ApiResult<Response> {
    let Path((id, path)) = path_params.map_err(|rejection| ApiError::invalid(rejection.body_text()))?;
    let SignatureQuery { t: signature } = parse_query(request.uri())?;
    let is_text = is_log(&path) || path.ends_with(".md");
    let mut response = match run_blocking(move || authorize_artifact(&dashboard, &id, &path, &signature)).await? {
        Content::File(file) => ServeFile::new(file).try_call(request).await?.into_response(),
        Content::Log(text) => text.into_response(),
    };
    let content_type_header = is_text.then_some((header::CONTENT_TYPE, "text/plain; charset=utf-8"));
    let common_headers =
        [(header::CONTENT_SECURITY_POLICY, ARTIFACT_CSP), (header::CACHE_CONTROL, "private, no-cache")];
    for (name, value) in common_headers.into_iter().chain(content_type_header) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(response)
}
