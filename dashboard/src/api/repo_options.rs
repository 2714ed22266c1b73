//! What a new Task can use in one repo.

use axum::Json;
use execbro_resources::{Delivery, TaskSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::repos::require_repo;
use crate::endpoint::ApiRequest;
use crate::{ApiError, ApiResult, Dashboard};

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Branches {
    /// Newest first.
    branches: Vec<String>,
    /// Those of `branches` that were created for Tasks.
    task_branches: Vec<String>,
    /// The branch that a Task would start from now.
    base_branch: Option<String>,
}

pub fn list_branches(dashboard: &Dashboard, ApiRequest { id, .. }: ApiRequest) -> ApiResult<Json<Branches>> {
    const NAME_MARKER: &str = "\0";
    let repo = require_repo(dashboard, &id)?;
    let branches = dashboard.machine.list_branches(&repo.spec).map_err(ApiError::from_client_error)?;
    // A deleted Task leaves its branch. A Repo's own template may match the user's branches too, so it is not used.
    let default_name = TaskSpec::default().render_branch(NAME_MARKER);
    let default_prefix = default_name.trim_end_matches(NAME_MARKER);
    let known_branches = dashboard.queue.task_index.read().list_branches(&repo.name);
    let is_task_branch = |branch: &&String| branch.starts_with(default_prefix) || known_branches.contains(*branch);
    let task_branches = branches.iter().filter(is_task_branch).cloned().collect();
    Ok(Json(Branches { task_branches, branches, base_branch: repo.resolve_base_branch(dashboard) }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OptionsQuery {
    /// Default: the Repo's base branch.
    base_branch: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct DeliveryOption {
    delivery: Delivery,
    /// Why it cannot work, if it cannot.
    error: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepoOptions {
    /// A directory without git is edited in place, so it has no delivery and no delivery gate.
    in_place: bool,
    deliveries: Vec<DeliveryOption>,
    /// The agents that are installed.
    agents: Vec<String>,
}

pub fn get_options(
    dashboard: &Dashboard,
    ApiRequest { id, query, .. }: ApiRequest<OptionsQuery>,
) -> ApiResult<Json<RepoOptions>> {
    let repo = require_repo(dashboard, &id)?;
    let machine = &dashboard.machine;
    let check_delivery = |delivery| {
        let result = machine.check_delivery(&repo.spec, query.base_branch.as_deref(), delivery);
        DeliveryOption { delivery, error: result.err().map(|error| format!("{error:#}")) }
    };
    let deliveries = [Delivery::Branch, Delivery::Push, Delivery::PullRequest, Delivery::Direct].map(check_delivery);
    let in_place = machine.is_unversioned(&repo.spec);
    Ok(Json(RepoOptions { in_place, deliveries: deliveries.into(), agents: machine.list_agents() }))
}
