//! A Task's logs and report files. A running Task's logs still contain secrets, so they are redacted here.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;

use axum::Json;
use execbro_resources::Task;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::artifacts::{has_output, resolve_artifact_path};
use crate::endpoint::{ApiRequest, MediaType, Text};
use crate::{ApiError, ApiResult, Dashboard};

/// A response ends with the line that exceeds this size.
const PAGE_BYTES: u64 = 1 << 20;
/// A longer line is split across responses.
const MAX_LINE_BYTES: u64 = 24 << 20;

#[derive(Deserialize, JsonSchema)]
pub struct OffsetQuery {
    /// The previous response's `nextOffset`. Without it, `activity` starts near the end and the other routes at 0.
    pub offset: Option<u64>,
}

/// The byte range that a response covers. It ends at a line boundary, unless the Task is complete.
#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ByteRange {
    /// It is 0 if the file has become shorter than the offset asked for, as after a rerun.
    pub offset: u64,
    pub next_offset: u64,
    pub size: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Tail {
    #[serde(flatten)]
    range: ByteRange,
    pub text: String,
}

/// Part of a log, not redacted.
#[derive(Default)]
pub struct Chunk {
    pub range: ByteRange,
    pub bytes: Vec<u8>,
    /// The unterminated line that follows `bytes`.
    pub partial_line: Vec<u8>,
}

/// Reads from `offset`, or else from the first complete line of the last page.
pub fn read_chunk(dashboard: &Dashboard, task: &Task, file: PathBuf, offset: Option<u64>) -> ApiResult<Chunk> {
    if !has_output(dashboard, task) || !file.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) {
        return Ok(Chunk::default());
    }
    let mut reader = BufReader::new(fs_err::File::open(file)?);
    let size = reader.get_ref().metadata()?.len();
    let mut start = offset.map_or(size.saturating_sub(PAGE_BYTES), |offset| if offset > size { 0 } else { offset });
    reader.seek(SeekFrom::Start(start))?;
    if offset.is_none() && start > 0 {
        start += reader.skip_until(b'\n')? as u64;
    }
    let mut bytes = Vec::new();
    let mut partial_line = Vec::new();
    while (bytes.len() as u64) < PAGE_BYTES {
        let complete_length = bytes.len();
        let byte_count = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)?;
        if byte_count == 0 || !bytes.ends_with(b"\n") {
            // A partial line may contain part of a secret or of a character.
            if !task.status.is_complete() && (byte_count as u64) < MAX_LINE_BYTES {
                partial_line = bytes.split_off(complete_length);
            }
            break;
        }
    }
    let next_offset = start + bytes.len() as u64;
    Ok(Chunk { range: ByteRange { offset: start, next_offset, size: size.max(next_offset) }, bytes, partial_line })
}

pub fn read_tail(dashboard: &Dashboard, task: &Task, file: PathBuf, offset: Option<u64>) -> ApiResult<Tail> {
    let Chunk { range, bytes, .. } = read_chunk(dashboard, task, file, offset)?;
    Ok(Tail { range, text: dashboard.machine.load_redactor(task).redact(&String::from_utf8_lossy(&bytes)) })
}

pub fn get_log(dashboard: &Dashboard, ApiRequest { id, query, .. }: ApiRequest<OffsetQuery>) -> ApiResult<Json<Tail>> {
    let task = dashboard.get_task(&id)?;
    read_tail(dashboard, &task, dashboard.client.home.transcript(&id), query.offset.or(Some(0))).map(Json)
}

/// Returns the report's copy of the log, which also has a `command` agent's tool calls. A Task that execbro-runner ran
/// has its transcript only there.
pub fn find_archived_transcript(dashboard: &Dashboard, task: &Task) -> Option<PathBuf> {
    resolve_artifact_path(dashboard, task.name(), "transcript.jsonl").filter(|_| task.status.is_complete())
}

pub fn get_transcript(
    dashboard: &Dashboard,
    ApiRequest { id, query, .. }: ApiRequest<OffsetQuery>,
) -> ApiResult<Json<Tail>> {
    let task = dashboard.get_task(&id)?;
    let file = find_archived_transcript(dashboard, &task).unwrap_or_else(|| dashboard.client.home.transcript(&id));
    read_tail(dashboard, &task, file, query.offset.or(Some(0))).map(Json)
}

/// The report's own files were masked when they were written.
pub fn read_report_file(dashboard: &Dashboard, task: &Task, name: &str) -> ApiResult<String> {
    let file = resolve_artifact_path(dashboard, task.name(), name).filter(|_| has_output(dashboard, task));
    let file = file.ok_or_else(|| ApiError::not_found(format!("{} has no {name}", task.key())))?;
    Ok(String::from_utf8_lossy_owned(fs_err::read(file)?))
}

pub fn get_analysis(dashboard: &Dashboard, api_request: ApiRequest) -> ApiResult<Json<Value>> {
    Ok(Json(serde_json::from_str(&read_report_file(
        dashboard,
        &dashboard.get_task(&api_request.id)?,
        "analysis.json",
    )?)?))
}

pub struct Markdown;

impl MediaType for Markdown {
    const NAME: &str = "text/markdown; charset=utf-8";
}

pub fn get_report(dashboard: &Dashboard, api_request: ApiRequest) -> ApiResult<Text<Markdown>> {
    Ok(Text(Markdown, read_report_file(dashboard, &dashboard.get_task(&api_request.id)?, "report.md")?))
}

pub fn get_task_report(dashboard: &Dashboard, api_request: ApiRequest) -> ApiResult<Text<Markdown>> {
    Ok(Text(Markdown, read_report_file(dashboard, &dashboard.get_task(&api_request.id)?, "task-report.md")?))
}
