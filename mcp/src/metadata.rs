//! The annotations and loading hints of the tools, and which tools a Task's agent is not offered.

use execbro_client::Client;
use rmcp::model::{MetaObject, Tool, ToolAnnotations};
use serde_json::json;

/// These change neither the app, a device nor a file of the user's.
const READ_ONLY_TOOLS: &[&str] = &[
    "android_list_packages",
    "android_screenshot",
    "capabilities_list",
    "evidence_get",
    "expo_collect_logs",
    "expo_find_view",
    "expo_router_sitemap",
    "expo_take_screenshot",
    "find_components",
    "inspect_at_point",
    "inspect_component",
    "inspect_global",
    "ios_list_apps",
    "ios_screenshot",
    "list_debug_globals",
    "list_devices",
    "list_secrets",
    "measure",
    "ocr_screenshot",
    "operation_await",
    "operation_status",
    "redux_get_state",
    "screenshot",
    "search_logs",
    "search_network",
    "workspace_inspect",
];
/// Every tool with this prefix is read-only too.
const READ_ONLY_PREFIX: &str = "get_";

/// Claude Code defers the other tools behind its tool search.
const ALWAYS_LOADED_TOOLS: &[&str] = &["finish", "get_screen_state", "provision", "submit_flow", "verdict"];

/// In a Task these do nothing, or duplicate a tool that works on every platform.
const REDUNDANT_TASK_TOOLS: &[&str] =
    &["android_screenshot", "connect_metro", "ios_open_url", "ios_screenshot", "scan_metro"];

pub fn add_metadata(mut tool: Tool) -> Tool {
    if tool.name.starts_with(READ_ONLY_PREFIX) || READ_ONLY_TOOLS.contains(&&*tool.name) {
        tool = tool.with_annotations(ToolAnnotations::new().read_only(true));
    }
    if ALWAYS_LOADED_TOOLS.contains(&&*tool.name) {
        tool = tool.with_meta(MetaObject(rmcp::model::object(json!({"anthropic/alwaysLoad": true}))));
    }
    tool
}

/// The redundant tools that neither the Task's prompt nor a template names. A `command` agent is a program that
/// may call any documented tool, so it is offered all of them.
pub fn list_omitted_tools(client: &Client, task_name: &str) -> Vec<&'static str> {
    let Ok(task) = client.get_task(task_name) else { return Vec::new() };
    let spec = task.status.progress.resolved_spec.as_ref().map_or(&task.spec, |resolved_spec| &resolved_spec.task);
    if spec.agent().agent_type() == execbro_resources::AgentType::Command {
        return Vec::new();
    }
    let templates = std::fs::read_dir(client.home.templates()).into_iter().flatten().flatten();
    let templates = templates.filter(|entry| entry.path().extension().is_some_and(|extension| extension == "md"));
    let mut instructions = spec.prompt().to_owned();
    instructions.extend(templates.filter_map(|entry| std::fs::read_to_string(entry.path()).ok()));
    REDUNDANT_TASK_TOOLS.iter().copied().filter(|name| !instructions.contains(name)).collect()
}
