//! Running code in the app, and its globals, Redux stores and routes.

use std::time::Duration;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::touch::describe_changes;
use super::{NoInput, Tool, ToolCall, join_lines_or};
use crate::screen::Screen;

const MAX_STATE_CHARS: usize = 8000;

pub fn list_tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "execute_in_app",
            "Run JavaScript in the app and get its last expression; promises are awaited. In scope: store, router, require(name or path).",
            execute_in_app,
        ),
        Tool::new("list_debug_globals", "Globals worth inspecting: stores, clients, the SDK's.", list_globals),
        Tool::new("inspect_global", "A global's content.", inspect_global),
        Tool::new("redux_get_state", "Redux state.", get_state),
        Tool::new("redux_dispatch", "Dispatch a Redux action.", dispatch_action),
        Tool::new("navigate", "Go to a React Navigation route or an Expo Router path.", navigate_to_route),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ExecuteInput {
    expression: Option<String>,
    await_promise: Option<bool>,
    /// Default 10000, at most 120000.
    timeout_ms: Option<u64>,
    /// Default 2000.
    max_result_length: Option<usize>,
    /// The handle of a promise that timed out.
    collect: Option<String>,
}

fn execute_in_app(call: &ToolCall<'_>, input: ExecuteInput) -> Result<String> {
    ensure!(input.expression.is_some() != input.collect.is_some(), "give either expression or collect");
    let app = call.get_responsive_app()?;
    let timeout = Duration::from_millis(input.timeout_ms.unwrap_or(10_000).min(120_000));
    let value = match &input.collect {
        Some(handle) => app.collect_result(handle, timeout)?,
        None => app.evaluate(&input.expression.unwrap_or_default(), input.await_promise != Some(false), timeout)?,
    };
    app.register_credentials();
    let max_chars = input.max_result_length.filter(|max| *max > 0).unwrap_or(2000);
    Ok(value.as_str().map_or_else(
        || call.format_json(&value, max_chars),
        |text| call.bridge.redactor.redact_and_truncate(text, max_chars),
    ))
}

fn list_globals(call: &ToolCall<'_>, _: NoInput) -> Result<String> {
    let global_types = call.get_responsive_app()?.call_probe("globals", json!({}))?;
    let rows = global_types
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, kind)| format!("{name} ({})", kind.as_str().unwrap_or("")));
    Ok(join_lines_or(rows, "None; execute_in_app reaches any module with require."))
}

/// Includes `path`, so that a value under a credential's name is redacted even when it is requested alone.
fn format_value_at_path(call: &ToolCall<'_>, path: &str, value: &Value) -> String {
    format!("{}: {}", if path.is_empty() { "state" } else { path }, call.format_json(value, MAX_STATE_CHARS))
}

fn join_path(path: Option<String>, query: Option<String>) -> String {
    Vec::from_iter(path.into_iter().chain(query.map(|query| query.trim_start_matches(['$', '.']).to_owned()))).join(".")
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct InspectGlobalInput {
    object_name: String,
    /// A path inside it, such as a.b[0].
    query: Option<String>,
}

fn inspect_global(call: &ToolCall<'_>, input: InspectGlobalInput) -> Result<String> {
    let path = join_path(Some(input.object_name), input.query);
    Ok(format_value_at_path(
        call,
        &path,
        &call.get_responsive_app()?.call_probe("inspectGlobal", json!({"path": path}))?,
    ))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct GetStateInput {
    /// Such as cart.items[0].
    path: Option<String>,
    query: Option<String>,
    #[serde(default)]
    store_index: usize,
}

fn get_state(call: &ToolCall<'_>, input: GetStateInput) -> Result<String> {
    let path = join_path(input.path, input.query);
    Ok(format_value_at_path(
        call,
        &path,
        &call.get_responsive_app()?.call_probe("reduxState", json!({"index": input.store_index, "path": path}))?,
    ))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct DispatchInput {
    action: Map<String, Value>,
    /// State to show afterwards.
    return_path: Option<String>,
    #[serde(default)]
    store_index: usize,
}

fn dispatch_action(call: &ToolCall<'_>, input: DispatchInput) -> Result<String> {
    ensure!(input.action.get("type").is_some_and(Value::is_string), "an action needs a type");
    let payload = json!({"index": input.store_index, "action": input.action, "path": input.return_path});
    let response = call.get_responsive_app()?.call_probe("reduxDispatch", payload)?;
    let after = input.return_path.map_or_default(|path| format_value_at_path(call, &path, &response["value"]));
    Ok(format!("Changed: {}\n{after}", response["changed"]))
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum NavigationAction {
    #[default]
    Navigate,
    Push,
    Replace,
    Back,
    Reset,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct NavigateInput {
    to: Option<String>,
    #[serde(default)]
    action: NavigationAction,
    params: Option<Map<String, Value>>,
    /// Only list the routes.
    #[serde(default)]
    route_table: bool,
}

fn navigate_to_route(call: &ToolCall<'_>, input: NavigateInput) -> Result<String> {
    let app = call.get_responsive_app()?;
    if input.route_table {
        return Ok(format!("Routes: {}", app.call_probe("routes", json!({}))?));
    }
    ensure!(input.to.is_some() || input.action == NavigationAction::Back, "say where to go with `to`");
    let take_snapshot = || Screen::from_app(&app);
    let before = take_snapshot()?;
    let sequence = app.journal().sequence;
    app.call_probe("navigate", json!(input))?;
    let after =
        crate::settling::wait_until_settled(Some(&app), &before, crate::settling::SETTLE_TIMEOUT, take_snapshot);
    Ok(describe_changes(call, Some((&app, sequence)), &before, after).join("\n"))
}
