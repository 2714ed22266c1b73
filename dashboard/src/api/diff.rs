//! What a Task has committed. Secrets are redacted in all of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use execbro_resources::Task;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::diff::{ChangedFile, Comparison, DiffPage, FileVersion, PageOptions, Rebase, build_page};
use crate::endpoint::ApiRequest;
use crate::{ApiError, ApiResult, Dashboard, Redact, Repository};

const MAX_PATCH_BYTES: usize = 2 << 20;
const MAX_IMAGE_BYTES: usize = 16 << 20;
/// As in git, a file is binary if this many leading bytes contain a NUL.
const BINARY_PROBE_BYTES: usize = 8_000;

#[derive(Deserialize, JsonSchema)]
pub struct DiffQuery {
    /// A commit's id: only what the Task has changed since that commit, without what a rebase brought in.
    since: Option<String>,
    /// `false` leaves `diff` empty.
    patch: Option<bool>,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Diff {
    /// Absent until there is a commit, as are `commit` and `oldRevision`.
    base: Option<String>,
    commit: Option<String>,
    /// The full id of the `since` commit.
    since: Option<String>,
    /// The commit or tree that contains the removed lines.
    old_revision: Option<String>,
    /// Set if the base has moved since the `since` commit.
    rebase: Option<Rebase>,
    /// Every changed file, however large the diff is.
    files: Vec<ChangedFile>,
    /// The number of added lines in all files.
    added: usize,
    /// The number of removed lines in all files.
    removed: usize,
    /// The unified diff.
    diff: String,
    /// Whether `diff` was truncated at 2 MiB. `diff/file` returns any file in full.
    truncated: bool,
    /// The variables whose secret values the diff adds.
    leaks: BTreeSet<String>,
}

fn get_comparison(dashboard: &Dashboard, task: &Task, since: Option<String>) -> ApiResult<Option<Arc<Comparison>>> {
    dashboard.comparisons.get_or_compute(&*dashboard.machine, task, since)
}

pub fn open_repository(dashboard: &Dashboard, task: &Task) -> ApiResult<Box<dyn Repository>> {
    dashboard.machine.open_repository(task).map_err(ApiError::from_client_error)
}

pub fn get_diff(dashboard: &Dashboard, ApiRequest { id, query, .. }: ApiRequest<DiffQuery>) -> ApiResult<Json<Diff>> {
    let task = dashboard.get_task(&id)?;
    let Some(comparison) = get_comparison(dashboard, &task, query.since)? else { return Ok(Json(Diff::default())) };
    let mut patch = String::new();
    if query.patch != Some(false) {
        let raw_patch = comparison.compute_patch(&*open_repository(dashboard, &task)?)?;
        patch = dashboard.machine.load_redactor(&task).redact_diff(&raw_patch).0;
    }
    let truncated = patch.len() > MAX_PATCH_BYTES;
    patch.truncate(patch.floor_char_boundary(MAX_PATCH_BYTES));
    Ok(Json(Diff {
        base: task.status.base_commit,
        commit: Some(comparison.commit.clone()),
        since: comparison.since.clone(),
        old_revision: Some(comparison.old_revision.clone()),
        rebase: comparison.rebase.clone(),
        files: comparison.files.clone(),
        added: comparison.files.iter().map(|file| file.added).sum(),
        removed: comparison.files.iter().map(|file| file.removed).sum(),
        diff: patch,
        truncated,
        leaks: comparison.leaks.clone(),
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileQuery {
    /// Required: a `path` from the diff's `files`.
    path: String,
    /// As for the diff.
    since: Option<String>,
    /// The diff's `commit`. The response is 409 if the Task has another commit now.
    commit: Option<String>,
    /// The previous page's `nextOffset`.
    #[serde(default)]
    offset: usize,
    /// Include every unchanged line.
    #[serde(default)]
    full_context: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct FileSide {
    /// In bytes.
    size: usize,
    /// A `data:` URL, for an image of at most 16 MiB.
    image: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct FileDiff {
    /// Absent for an added file.
    old: Option<FileSide>,
    /// Absent for a deleted file.
    new: Option<FileSide>,
    /// A binary file has no rows.
    binary: bool,
    #[serde(flatten)]
    page: DiffPage,
}

fn read_version(repository: &dyn Repository, version: &FileVersion) -> anyhow::Result<Option<Vec<u8>>> {
    match version {
        FileVersion::Absent => Ok(None),
        FileVersion::Blob(id) => repository.read_blob(id).map(Some),
        FileVersion::Submodule(commit) => Ok(Some(format!("Subproject commit {commit}\n").into_bytes())),
    }
}

fn is_binary(content: &[u8]) -> bool {
    content[..content.len().min(BINARY_PROBE_BYTES)].contains(&0)
}

/// An `<img>` element runs no script in an SVG, and loads nothing that it refers to.
fn encode_image(path: &str, content: &[u8], redactor: &dyn Redact) -> Option<String> {
    let extension = path.rsplit_once('.').filter(|_| content.len() <= MAX_IMAGE_BYTES)?.1.to_lowercase();
    let (subtype, encoded) = match extension.as_str() {
        "svg" => ("svg+xml", STANDARD.encode(redactor.redact(str::from_utf8(content).ok()?))),
        // Such as a Git LFS pointer.
        _ if !is_binary(content) => return None,
        "jpg" | "jpeg" => ("jpeg", STANDARD.encode(content)),
        "avif" | "bmp" | "gif" | "png" | "webp" => (extension.as_str(), STANDARD.encode(content)),
        "ico" => ("x-icon", STANDARD.encode(content)),
        _ => return None,
    };
    Some(format!("data:image/{subtype};base64,{encoded}"))
}

pub fn get_file_diff(
    dashboard: &Dashboard,
    ApiRequest { id, query, .. }: ApiRequest<FileQuery>,
) -> ApiResult<Json<FileDiff>> {
    let task = dashboard.get_task(&id)?;
    if query.commit.is_some() && query.commit != task.status.commit {
        return Err(ApiError::conflict(format!("task/{id} has a newer commit than the one that was shown")));
    }
    let comparison = get_comparison(dashboard, &task, query.since)?;
    let file = comparison.iter().flat_map(|comparison| &comparison.files).find(|file| file.path == query.path);
    let file = file.ok_or_else(|| ApiError::not_found(format!("the diff has no file {:?}", query.path)))?;
    let repository = open_repository(dashboard, &task)?;
    let old_content = read_version(&*repository, &file.old_version)?;
    let new_content = read_version(&*repository, &file.new_version)?;
    let redactor = dashboard.machine.load_redactor(&task);
    let redact_line = |line: &str, is_added: bool| {
        let mut redacted = redactor.redact_diff(&format!("{}{line}", if is_added { '+' } else { ' ' })).0;
        // The prefix is absent if it was part of a secret.
        if redacted.starts_with(['+', ' ']) {
            redacted.remove(0);
        }
        redacted
    };
    let [old_bytes, new_bytes] = [&old_content, &new_content].map(|content| content.as_deref().unwrap_or_default());
    let binary = is_binary(old_bytes) || is_binary(new_bytes);
    let options = PageOptions {
        path: &file.path,
        offset: query.offset,
        full_context: query.full_context,
        redact_line: &redact_line,
    };
    let describe_side =
        |path: &str, content: &[u8]| FileSide { size: content.len(), image: encode_image(path, content, &*redactor) };
    Ok(Json(FileDiff {
        old: old_content.as_ref().map(|content| describe_side(file.old_path.as_ref().unwrap_or(&file.path), content)),
        new: new_content.as_ref().map(|content| describe_side(&file.path, content)),
        binary,
        page: if binary { DiffPage::default() } else { build_page(old_bytes, new_bytes, &options) },
    }))
}
