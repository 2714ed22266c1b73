//! A new Task. A client names things that the host already has: never a path, a command or permissions.

use axum::http::StatusCode;
use execbro_resources::{
    AgentSpec, AgentType, Delivery, DeviceSelector, DeviceSlotSpec, Metadata, Platform, Review, Spec, TaskSpec, Verify,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::repos::{self, AllowedRepo};
use crate::endpoint::{Created, Post};
use crate::queue::IDEMPOTENCY_KEY_ANNOTATION;
use crate::{ApiError, ApiResult, Dashboard};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewTask {
    /// A name from `GET /api/repos`.
    repo: String,
    /// Required.
    #[serde(default)]
    prompt: String,
    /// Default: the prompt's first line.
    title: Option<String>,
    /// One of the repo's branches. Default: the Repo's base branch.
    base_branch: Option<String>,
    #[serde(default)]
    devices: Vec<DeviceSelectorInput>,
    #[serde(default)]
    parallel: bool,
    #[serde(default)]
    force_rebuild: bool,
    #[serde(default)]
    force_device: bool,
    /// Default: the Repo's.
    agent: Option<Agent>,
    verify: Option<Verify>,
    /// Gates besides the Repo's, which always apply.
    #[serde(default)]
    review: Vec<Review>,
    delivery: Option<Delivery>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected ios, android, web, or an object with `platform` and perhaps `deviceId`")]
enum DeviceSelectorInput {
    Any(Platform),
    Exact(DeviceSelector),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Agent {
    r#type: Option<AgentCli>,
    model: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum AgentCli {
    Claude,
    Codex,
    Qwen,
    Opencode,
    Gemini,
    Copilot,
}

impl Agent {
    fn into_spec(self) -> ApiResult<AgentSpec> {
        let is_valid_name = |model: &String| {
            model.len() <= 200
                && model.starts_with(|c: char| c.is_ascii_alphanumeric())
                && model.chars().all(|c| c.is_ascii_alphanumeric() || "-._:/@[]".contains(c))
        };
        if !self.model.iter().all(is_valid_name) {
            return Err(ApiError::invalid("agent.model is not a model's name, such as sonnet"));
        }
        let r#type = self.r#type.map(|cli| match cli {
            AgentCli::Claude => AgentType::Claude,
            AgentCli::Codex => AgentType::Codex,
            AgentCli::Qwen => AgentType::Qwen,
            AgentCli::Opencode => AgentType::Opencode,
            AgentCli::Gemini => AgentType::Gemini,
            AgentCli::Copilot => AgentType::Copilot,
        });
        Ok(AgentSpec { r#type, model: self.model, ..AgentSpec::default() })
    }
}

impl DeviceSelectorInput {
    fn into_validated_selector(self, dashboard: &Dashboard) -> ApiResult<DeviceSelector> {
        let selector = match self {
            Self::Any(platform) => DeviceSelector { platform, device_id: None },
            Self::Exact(selector) => selector,
        };
        let Some(id) = &selector.device_id else { return Ok(selector) };
        let slots = dashboard.client.store.list_typed::<DeviceSlotSpec>()?;
        let mut candidates = slots.iter().filter(|slot| slot.spec.platform == selector.platform);
        if !candidates.any(|slot| slot.has_name(id)) {
            return Err(ApiError::invalid(format!("devices: no {} slot is called {id:?}", selector.platform)));
        }
        Ok(selector)
    }
}

fn check_branch(dashboard: &Dashboard, repo: &AllowedRepo, branch: &String) -> ApiResult<()> {
    let branch_exists = repo.resolve_base_branch(dashboard).as_ref() == Some(branch)
        || dashboard.machine.list_branches(&repo.spec).map_err(ApiError::from_client_error)?.contains(branch);
    branch_exists.ok_or_else(|| ApiError::invalid(format!("{} has no branch {branch:?}", repo.name)))
}

#[derive(Serialize, JsonSchema)]
pub struct SubmitResponse {
    id: String,
    /// execbro-runner's descriptor.
    #[schemars(with = "Map<String, Value>")]
    task: Value,
    /// Why no controller could be started. The Task is queued all the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

impl SubmitResponse {
    /// Starts a controller for the queued Task `id`, unless one runs.
    pub fn start_task(dashboard: &Dashboard, id: String) -> ApiResult<Created<Self>> {
        dashboard.queue.refresh_task(&id);
        let task = dashboard.client.build_descriptor(&dashboard.get_task(&id)?);
        let warning = dashboard.machine.start_controller().err().map(|error| format!("{error:#}"));
        Ok(Created(Self { id, task, warning }))
    }
}

/// Returns the id of the Task that was created with `idempotency_key`. Fails if that Task does not have `spec`.
fn find_duplicate(dashboard: &Dashboard, idempotency_key: &str, spec: &TaskSpec) -> ApiResult<Option<String>> {
    let task_index = dashboard.queue.task_index.read();
    let row = task_index.iter_rows().find(|row| row.idempotency_key.as_deref() == Some(idempotency_key)).cloned();
    drop(task_index);
    let Some(id) = row.map(|row| row.rank.name.clone()) else { return Ok(None) };
    // The user may have moved or suspended it since.
    let existing_spec = TaskSpec { priority: 0, suspend: false, ..dashboard.get_task(&id)?.spec };
    let message = format!("task/{id} was already queued by an earlier attempt, with other values");
    (existing_spec == *spec).then_some(Some(id)).ok_or_else(|| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, message))
}

fn create_task(dashboard: &Dashboard, spec: &TaskSpec, idempotency_key: Option<String>) -> ApiResult<String> {
    let _submission_guard = dashboard.submission_lock.lock();
    let mut metadata = Metadata::default();
    if let Some(key) = idempotency_key {
        if let Some(id) = find_duplicate(dashboard, &key, spec)? {
            return Ok(id);
        }
        metadata.annotations.insert(IDEMPOTENCY_KEY_ANNOTATION.to_owned(), key);
    }
    let hint = execbro_resources::slugify_name(&spec.title(), 32);
    let id = dashboard.client.submit_with_timestamp(&hint, &metadata, spec).map_err(ApiError::from_client_error)?;
    dashboard.queue.refresh_task(&id);
    Ok(id)
}

pub fn submit_task(
    dashboard: &Dashboard,
    Post { body: new_task, idempotency_key, .. }: Post<NewTask>,
) -> ApiResult<Created<SubmitResponse>> {
    let repo = repos::find_repo(dashboard, &new_task.repo)?
        .ok_or_else(|| ApiError::invalid(repos::format_unknown_repo_error(&new_task.repo)))?;
    if new_task.prompt.trim().is_empty() {
        return Err(ApiError::invalid("the prompt is empty"));
    }
    let filter_non_blank = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
    let mut spec = TaskSpec {
        prompt: Some(new_task.prompt),
        title: filter_non_blank(new_task.title),
        base_branch: filter_non_blank(new_task.base_branch),
        devices: new_task
            .devices
            .into_iter()
            .map(|selector| selector.into_validated_selector(dashboard))
            .collect::<ApiResult<_>>()?,
        parallel: new_task.parallel,
        force_rebuild: new_task.force_rebuild,
        force_device: new_task.force_device,
        agent: new_task.agent.map(Agent::into_spec).transpose()?,
        verify: new_task.verify,
        review: new_task.review,
        delivery: new_task.delivery,
        ..TaskSpec::default()
    };
    spec.base_branch.iter().try_for_each(|branch| check_branch(dashboard, &repo, branch))?;
    let needs_git =
        spec.delivery.is_some_and(|delivery| delivery != Delivery::Branch) || spec.review.contains(&Review::Delivery);
    if needs_git && dashboard.machine.is_unversioned(&repo.spec) {
        let name = &repo.name;
        return Err(ApiError::invalid(format!("{name} has no git, so it has no delivery and no delivery gate")));
    }
    spec.repo = if repo.registered { repo.name } else { dashboard.client.ensure_repo(&repo.spec)? };
    spec.validate().map_err(ApiError::invalid)?;
    SubmitResponse::start_task(dashboard, create_task(dashboard, &spec, idempotency_key)?)
}
