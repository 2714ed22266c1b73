//! The detail view of one Task.

use axum::Json;
use execbro_resources::{Event, PipelineStep, ProofDetails, RepoSpec, TaskSpec, TaskStatus, UserAction, VerdictKind};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::artifacts::{self, Artifact};
use super::output::read_report_file;
use super::requests::PendingRequest;
use super::review::{self, LastReview, Recording};
use crate::endpoint::ApiRequest;
use crate::markdown::to_html;
use crate::queue::{Card, find_pull_request};
use crate::{ApiResult, Dashboard, Redact};

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskDetail {
    /// execbro-runner's descriptor.
    #[schemars(with = "Map<String, Value>")]
    task: Value,
    /// From its start to its end, or to now.
    duration_ms: Option<i64>,
    /// task-report.md, once the Task is complete.
    task_report: Option<String>,
    artifacts: Vec<Artifact>,
    card: Card,
    /// With the Repo's defaults filled in.
    spec: TaskSpec,
    #[schemars(with = "TaskStatus")]
    status: Value,
    steps: Vec<PipelineStep>,
    /// Oldest first.
    #[schemars(with = "Vec<Map<String, Value>>")]
    events: Vec<Event>,
    /// The routes below this Task that apply now, and `delete`.
    actions: Vec<UserAction>,
    html: RenderedMarkdown,
    /// Distinguishes the Task from an earlier one of the same id.
    uid: String,
    /// The users' requests that the controller has not handled yet, oldest first.
    pending_requests: Vec<PendingRequest>,
    /// Set on a second round.
    last_review: Option<LastReview>,
    /// The results of the proof of the current commit, also if it failed.
    proof: Option<ProofDetails>,
    recordings: Vec<Recording>,
    /// What the controller is doing about its pull request.
    pull_request_message: Option<String>,
}

/// Markdown as HTML that is safe to show.
#[derive(Serialize, JsonSchema)]
struct RenderedMarkdown {
    plan: Option<String>,
    decisions: Option<String>,
    report: Option<String>,
    /// The agent's final message.
    summary: Option<String>,
}

fn redact_strings(redactor: &dyn Redact, value: &mut Value) {
    match value {
        Value::String(text) => *text = redactor.redact(text),
        Value::Array(items) => items.iter_mut().for_each(|item| redact_strings(redactor, item)),
        Value::Object(fields) => fields.values_mut().for_each(|field| redact_strings(redactor, field)),
        _ => {}
    }
}

fn build_public_status(redactor: &dyn Redact, status: &TaskStatus) -> Value {
    let mut status_json = json!(status);
    status_json.as_object_mut().map(|fields| fields.shift_remove("progress"));
    for field in ["message", "plan", "verdict", "turns", "agentSummary", "warnings", "denied", "conditions", "checks"] {
        status_json.get_mut(field).into_iter().for_each(|text| redact_strings(redactor, text));
    }
    status_json
}

pub fn get_task_detail(dashboard: &Dashboard, api_request: ApiRequest) -> ApiResult<Json<TaskDetail>> {
    let task = dashboard.get_task(&api_request.id)?;
    let store = &dashboard.client.store;
    let redactor = dashboard.machine.load_redactor(&task);
    let status = &task.status;
    let spec = match &status.progress.resolved_spec {
        Some(resolved_spec) => resolved_spec.task.clone(),
        None => task.spec.with_defaults(&store.find::<RepoSpec>(&task.spec.repo)?.map_or_default(|repo| repo.spec)),
    };
    let artifacts = artifacts::collect_artifacts(dashboard, &task);
    // While the agent works on a reply, the file still describes the previous turn.
    let task_report = read_report_file(dashboard, &task, "task-report.md")
        .ok()
        .or_else(|| status.placement.report_summary.clone())
        .filter(|_| status.is_complete() || status.is_at_delivery_gate());
    // Relative, so that the page also works under a proxy's prefix.
    let resolve_image_url =
        |name: &str| artifacts.iter().find(|file| file.path == name).map(|file| format!(".{}", file.url));
    let render = |markdown: &str| to_html(&redactor.redact(markdown), resolve_image_url);
    let verdict = |kind| status.verdict.as_ref().filter(|verdict| verdict.kind == kind).map(|verdict| &*verdict.text);
    let render_without_title = |report: &str| {
        render(report.strip_prefix("# ").and_then(|rest| rest.split_once('\n')).map_or(report, |(_, body)| body))
    };
    let html = RenderedMarkdown {
        plan: status.plan.as_deref().or(verdict(VerdictKind::Proceed)).map(render),
        decisions: verdict(VerdictKind::NeedsDecisions).map(render),
        report: task_report.as_deref().map(render_without_title),
        summary: status.agent_summary.as_deref().filter(|summary| !summary.trim().is_empty()).map(render),
    };
    let mut events = store.list_events(&task.key())?;
    events.iter_mut().for_each(|event| event.message = redactor.redact(&event.message));
    let mut pending_requests =
        Vec::from_iter(dashboard.client.list_pending_requests(&task)?.into_iter().map(PendingRequest::from));
    for text in pending_requests.iter_mut().filter_map(|request| request.text.as_mut()) {
        *text = redactor.redact(text);
    }
    let end = status.ended_at.unwrap_or_else(Timestamp::now);
    Ok(Json(TaskDetail {
        task: dashboard.client.build_descriptor(&task),
        duration_ms: status.started_at.map(|start| end.as_millisecond() - start.as_millisecond()),
        card: Card::from_task(&task, &dashboard.client),
        status: build_public_status(&*redactor, status),
        steps: status.list_pipeline_steps(&spec),
        actions: task.list_available_actions(),
        uid: task.metadata.uid.clone(),
        pending_requests,
        pull_request_message: find_pull_request(&dashboard.client, &task)
            .map(|status| redactor.redact(&status.message)),
        last_review: review::find_last_review(status, &events),
        proof: review::read_proof_details(dashboard, &task),
        recordings: review::list_recordings(dashboard, &task, &artifacts),
        task_report,
        artifacts,
        spec,
        events,
        html,
    }))
}
