//! Moving a Task within the queue.

use std::num::NonZeroUsize;

use axum::Json;
use execbro_client::Patch;
use execbro_resources::{Key, TaskSpec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{SUCCESS, Success};
use crate::endpoint::Post;
use crate::queue::{Rank, Section, TaskGroup, order};
use crate::{ApiError, ApiResult, Dashboard};

/// Lowering is the second choice, since new Tasks would then overtake the lowered ones.
const MAX_RAISED_TASKS: usize = 20;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum QueuePosition {
    /// The id of another queued Task.
    Before(String),
    /// The id of another queued Task.
    After(String),
    /// Among all queued Tasks, starting at 1.
    Position(NonZeroUsize),
}

pub fn reorder_task(dashboard: &Dashboard, Post { id, body, .. }: Post<QueuePosition>) -> ApiResult<Json<Success>> {
    dashboard.get_task(&id)?;
    dashboard.queue.refresh_task(&id);
    if let QueuePosition::Before(other) | QueuePosition::After(other) = &body {
        if *other == id {
            return Err(ApiError::invalid("a task cannot go beside itself"));
        }
        dashboard.queue.refresh_task(other);
    }
    let rows = Vec::from_iter(
        dashboard.queue.task_index.read().get_group_rows(TaskGroup::Section(Section::Queued), None).cloned(),
    );
    let mut ranks = Vec::from_iter(rows.iter().map(|row| row.rank.clone()));
    let find_index = |ranks: &[Rank], name: &str| {
        let index = ranks.iter().position(|rank| rank.name == name);
        index.ok_or_else(|| ApiError::conflict(format!("there is no queued task {name:?}")))
    };
    let moved = ranks.remove(find_index(&ranks, &id)?);
    let target_index = match &body {
        QueuePosition::Before(other) => find_index(&ranks, other)?,
        QueuePosition::After(other) => find_index(&ranks, other)? + 1,
        QueuePosition::Position(position) => ranks.len().min(position.get() - 1),
    };
    ranks.insert(target_index, moved);

    let synced = Vec::from_iter(rows.iter().filter(|row| row.is_synced).map(|row| &row.rank.name));
    let is_applicable = |changes: &Vec<(String, i64)>| {
        changes.iter().all(|(name, priority)| !synced.contains(&name) && i32::try_from(*priority).is_ok())
    };
    let changes = order::compute_priority_changes(&ranks)
        .into_iter()
        .filter(is_applicable)
        .min_by_key(|candidate| candidate.len().max(MAX_RAISED_TASKS));
    let conflict_message = "this order needs another priority for a task that is synced from git, or one out of range";
    for (name, priority) in changes.ok_or_else(|| ApiError::conflict(conflict_message))? {
        let patch = Patch::Merge(json!({"spec": {"priority": priority}}));
        dashboard.client.patch(&Key::of::<TaskSpec>(&name), &patch, false).map_err(ApiError::from_client_error)?;
        dashboard.queue.refresh_task(&name);
    }
    Ok(SUCCESS)
}
