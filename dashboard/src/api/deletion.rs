//! Deleting ended Tasks. Their branches always stay.

use std::collections::BTreeSet;
use std::path::PathBuf;

use axum::Json;
use execbro_disk::ignore_missing;
use execbro_resources::Task;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::task_actions::require_ended;
use super::{SUCCESS, Success};
use crate::endpoint::{ApiRequest, Post};
use crate::queue::{ResultFilter, Row, Section, TaskFilter, TaskGroup};
use crate::{ApiError, ApiResult, Dashboard};

/// Bounds the memory for loaded Tasks, and the time for which the store is locked.
const DELETION_BATCH_SIZE: usize = 200;

#[derive(Deserialize, JsonSchema)]
pub struct DeleteQuery {
    /// Also delete the report directory, which has a copy of the transcript and the recordings.
    #[serde(default)]
    report: bool,
}

fn get_deletable_task(dashboard: &Dashboard, id: &str, deletes_report: bool) -> ApiResult<Task> {
    let task = dashboard.get_task(id)?;
    require_ended(&task)?;
    if deletes_report && !task.status.is_complete() {
        return Err(ApiError::conflict(format!("{} is still writing its report; try again in a moment", task.key())));
    }
    Ok(task)
}

/// Returns one result for each of `tasks`.
fn delete_tasks(dashboard: &Dashboard, tasks: &[Task], deletes_reports: bool) -> Vec<ApiResult<()>> {
    let client = &dashboard.client;
    // In a fleet, a directory of the same name on this machine may be another Task's.
    let find_report =
        |task: &Task| (deletes_reports && client.get_local_task(task).is_ok()).then(|| client.home.report(task.name()));
    let report_directories = Vec::from_iter(tasks.iter().map(find_report));
    let results = client.clean_tasks(tasks);
    tasks.iter().for_each(|task| dashboard.queue.refresh_task(task.name()));
    let remove_report = |(result, directory): (anyhow::Result<()>, Option<PathBuf>)| -> ApiResult<()> {
        result.map_err(ApiError::from_client_error)?;
        directory.map(|directory| ignore_missing(fs_err::remove_dir_all(directory))).transpose()?;
        Ok(())
    };
    results.into_iter().zip(report_directories).map(remove_report).collect()
}

pub fn delete_task(
    dashboard: &Dashboard,
    ApiRequest { id, query, .. }: ApiRequest<DeleteQuery>,
) -> ApiResult<Json<Success>> {
    let task = get_deletable_task(dashboard, &id, query.report)?;
    delete_tasks(dashboard, &[task], query.report).remove(0).map(|()| SUCCESS)
}

/// Selects among the Tasks in the `ended` section, with the filters of `GET /api/queue`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClearRequest {
    repo: Option<String>,
    q: Option<String>,
    result: Option<ResultFilter>,
    /// Required: only Tasks that ended at or before this time.
    #[schemars(with = "String")]
    ended_before: Timestamp,
    /// Also delete their report directories.
    #[serde(default)]
    reports: bool,
    /// Delete nothing, and return what would be deleted.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct SkippedTask {
    id: String,
    reason: String,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct ClearResponse {
    /// The number of deleted Tasks.
    deleted: usize,
    /// The selected Tasks that stay.
    skipped: Vec<SkippedTask>,
}

impl ClearResponse {
    fn add_result(&mut self, id: &str, result: ApiResult<()>) {
        match result {
            Ok(()) => self.deleted += 1,
            Err(error) => self.skipped.push(SkippedTask { id: id.to_owned(), reason: error.into_message() }),
        }
    }
}

pub fn clear_ended_tasks(
    dashboard: &Dashboard,
    Post { body, .. }: Post<ClearRequest>,
) -> ApiResult<Json<ClearResponse>> {
    let filter = TaskFilter::new(body.repo.as_deref(), body.q.as_deref(), body.result);
    let task_index = dashboard.queue.task_index.read();
    let mut rows = task_index.select_rows(TaskGroup::Section(Section::Ended), &filter, 0..usize::MAX).0;
    let open_rows = task_index.iter_rows().filter(|row| !row.phase.has_ended());
    let dependencies = BTreeSet::from_iter(open_rows.flat_map(|row| row.depends_on.clone()));
    drop(task_index);
    rows.retain(|row| row.ended_at.is_none_or(|ended_at| ended_at <= body.ended_before));
    let open_requests = dashboard.client.list_open_requests()?;

    let load_task = |row: &Row| {
        let id = &row.rank.name;
        match () {
            () if row.is_synced => Err(ApiError::conflict("it is synced from git")),
            () if dependencies.contains(id) => Err(ApiError::conflict("a task that has not ended depends on it")),
            () if open_requests.iter().any(|request| request.spec.task == *id) => {
                Err(ApiError::conflict("it has a pending request"))
            }
            () => get_deletable_task(dashboard, id, body.reports),
        }
    };
    let mut response = ClearResponse::default();
    for batch in rows.chunks(DELETION_BATCH_SIZE) {
        let mut tasks = Vec::new();
        for row in batch {
            match load_task(row) {
                Ok(task) => tasks.push(task),
                Err(error) => response.add_result(&row.rank.name, Err(error)),
            }
        }
        if body.dry_run {
            response.deleted += tasks.len();
            continue;
        }
        for (task, result) in tasks.iter().zip(delete_tasks(dashboard, &tasks, body.reports)) {
            response.add_result(task.name(), result);
        }
    }
    Ok(Json(response))
}
