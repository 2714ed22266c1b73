//! Every route.

mod activity;
mod artifacts;
mod comments;
mod deletion;
mod detail;
mod devices;
mod diff;
mod events;
mod lists;
mod metrics;
mod output;
mod reorder;
mod repo_options;
mod repos;
mod requests;
mod review;
mod server;
mod submit;
mod task_actions;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

pub use self::metrics::RequestCounts;
use crate::Dashboard;
use crate::endpoint::{Endpoints, describe_content};

const HEALTH_ROUTE: &str = "/api/health";
const ARTIFACT_ROUTE: &str = "/api/tasks/{id}/artifacts/{*path}";
const SIGN_IN_ROUTE: &str = "/sign-in";

/// The artifact and sign-in routes take a signature made with the token instead.
pub fn needs_token(route: &str) -> bool {
    ![HEALTH_ROUTE, ARTIFACT_ROUTE, SIGN_IN_ROUTE].contains(&route)
}

#[derive(Serialize, JsonSchema)]
struct Success {
    ok: bool,
}

const SUCCESS: axum::Json<Success> = axum::Json(Success { ok: true });

pub fn build_router() -> Router<Arc<Dashboard>> {
    let mut api = Endpoints::new();
    api.add_route(&format!("GET {HEALTH_ROUTE}"), "Whether the dashboard is alive", server::get_health);
    api.add_route(&format!("POST {SIGN_IN_ROUTE}"), "Exchange a sign-in link's code for the token", server::sign_in);
    api.add_route("GET /api/worker", "Whether a controller runs", server::get_worker_status);
    api.add_route("POST /api/worker", "Start a controller that lasts as long as there is work", server::start_worker);
    api.add_route("GET /api/metrics", "Metrics for Prometheus", metrics::render_metrics);

    api.add_route("GET /api/queue", "Tasks in brief, by section", lists::list_sections);
    api.add_route("GET /api/tasks", "Tasks' descriptors, by bucket", lists::list_buckets);
    api.add_route("POST /api/tasks", "Queue a Task, and start a controller if none runs", submit::submit_task);
    api.add_route("GET /api/tasks/{id}", "One Task, with its report and signed artifact URLs", detail::get_task_detail);
    api.add_route("DELETE /api/tasks/{id}", "Delete a Task that has ended. Its branch stays", deletion::delete_task);
    api.add_route("POST /api/queue/clear", "Delete the ended Tasks that match a filter", deletion::clear_ended_tasks);
    api.add_route("DELETE /api/requests/{id}", "Withdraw a pending request", requests::withdraw_request);
    api.add_route(
        "POST /api/tasks/{id}/retry",
        "Queue a failed Task under a new id, and remove it",
        task_actions::retry_as_new,
    );
    api.add_route("POST /api/tasks/{id}/rerun", "Run an ended Task again under its id", task_actions::rerun_task);
    api.add_route("POST /api/tasks/{id}/cancel", "Stop a Task, keeping its work", task_actions::cancel_task);
    api.add_route("POST /api/tasks/{id}/suspend", "Suspend a Task", task_actions::suspend_task);
    api.add_route("POST /api/tasks/{id}/resume", "Resume a suspended Task", task_actions::resume_task);
    api.add_route("POST /api/tasks/{id}/move", "Move a queued Task", reorder::reorder_task);
    api.add_route(
        "POST /api/tasks/{id}/approve",
        "Approve the plan or commit that was shown",
        task_actions::approve_task,
    );
    api.add_route(
        "POST /api/tasks/{id}/reject",
        "Send the plan or commit back to the agent",
        task_actions::reject_task,
    );
    api.add_route("POST /api/tasks/{id}/reply", "Answer the agent, or ask it for more", task_actions::reply_to_task);
    api.add_route(
        "POST /api/tasks/{id}/rebase",
        "Put finished work on top of its base branch",
        task_actions::rebase_task,
    );
    api.add_route(
        "POST /api/tasks/{id}/deliver",
        "Deliver finished work, again or in another way",
        task_actions::deliver_task,
    );

    api.add_route("GET /api/tasks/{id}/log", "The raw log from a byte offset", output::get_log);
    api.add_route("GET /api/tasks/{id}/transcript", "The agent's events from a byte offset", output::get_transcript);
    api.add_route("GET /api/tasks/{id}/activity", "The same in readable form", activity::get_activity);
    api.add_route("GET /api/tasks/{id}/diff", "What the Task has committed", diff::get_diff);
    api.add_route("GET /api/tasks/{id}/diff/file", "One file of the diff, highlighted", diff::get_file_diff);
    api.add_route("GET /api/tasks/{id}/analysis", "analysis.json", output::get_analysis);
    api.add_route("GET /api/tasks/{id}/report", "report.md", output::get_report);
    api.add_route("GET /api/tasks/{id}/task-report", "task-report.md", output::get_task_report);
    api.add_route(
        "GET /api/tasks/{id}/artifacts",
        "Signed URLs for the files of the report",
        artifacts::list_artifacts,
    );
    let describe_file = |description| describe_content(description, "*/*", json!({}));
    api.add_raw_route::<artifacts::SignatureQuery>(
        &format!("GET {ARTIFACT_ROUTE}"),
        "One file of the report, by its signed URL",
        json!({"200": describe_file("The file"), "206": describe_file("A range of it"), "304": describe_file("Unchanged"), "416": describe_file("No such range")}),
        get(artifacts::serve_artifact),
    );
    api.add_raw_route::<events::EventFilter>(
        "GET /api/events",
        "Server-sent events that say what to fetch again: reset, task, repo, deviceslot, worker, output",
        json!({"200": describe_content("A stream that does not end", "text/event-stream", json!({}))}),
        get(events::stream_events),
    );

    api.add_route("GET /api/repos", "The repos that Tasks can be queued on", repos::list_repos);
    api.add_route("POST /api/repos", "Create an empty project directory in one of repoRoots", repos::create_project);
    api.add_route("GET /api/repos/{name}/branches", "A repo's branches, newest first", repo_options::list_branches);
    api.add_route(
        "GET /api/repos/{name}/options",
        "The deliveries and agents that can work",
        repo_options::get_options,
    );
    api.add_route("GET /api/devices", "The slots", devices::list_slots);
    api.add_route(
        "GET /api/devices/discovered",
        "This machine's simulators, emulators and browser",
        devices::list_discovered_devices,
    );
    api.add_route("POST /api/devices", "Add a slot for a discovered device", devices::add_slot);
    api.add_route("PATCH /api/devices/{id}", "Change a slot that is not busy", devices::update_slot);
    api.add_route("DELETE /api/devices/{id}", "Remove a slot that is not busy", devices::remove_slot);
    api.into_router("/api/openapi.json")
}
