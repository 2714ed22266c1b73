//! Changing what the app's requests get, so that its own error paths run.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::requests::to_body_text;
use super::{Tool, ToolCall, join_lines_or};

pub fn list_tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "network_mock",
            "Replace, tamper with, delay or fail the app's fetch and XHR responses. The first matching rule wins; rules survive reloads.",
            manage_mocks,
        ),
        Tool::new("network_condition", "Make all of the app's requests fail or lag.", set_network_condition),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum MockAction {
    Add,
    List,
    Remove,
    Clear,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum MockMode {
    Replace,
    Tamper,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Replacement {
    find: String,
    #[serde(alias = "replace")]
    with: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct NetworkMockInput {
    #[serde(skip_serializing)]
    action: MockAction,
    /// Part of the URL, or /regex/.
    url: Option<String>,
    method: Option<String>,
    /// tamper edits the real response.
    mode: Option<MockMode>,
    status: Option<u16>,
    headers: Option<BTreeMap<String, String>>,
    body: Option<Value>,
    /// JSON paths to values.
    set: Option<Map<String, Value>>,
    /// JSON paths.
    remove: Option<Vec<String>>,
    body_replace: Option<Replacement>,
    delay_ms: Option<u64>,
    network_error: Option<bool>,
    /// Only the first N matches.
    times: Option<u64>,
    /// To remove.
    id: Option<String>,
}

/// A rule's regex runs on the app's own thread, where one that backtracks would freeze it.
fn parse_url_regex(url: &str) -> Result<Option<&str>> {
    let Some(pattern) = url.strip_circumfix('/', '/') else { return Ok(None) };
    regex::Regex::new(pattern).context("url is not a valid regex")?;
    let nested_repetition = regex::Regex::new(r"\([^)]*[*+}|].*\)[*+{]")?;
    ensure!(
        pattern.len() <= 200 && !nested_repetition.is_match(pattern),
        "a regex must be short, without nested repetition"
    );
    Ok(Some(pattern))
}

fn build_rule(input: NetworkMockInput) -> Result<Value> {
    let url = input.url.as_deref().filter(|url| !url.is_empty()).context("a rule needs a url")?;
    ensure!(input.status.is_none_or(|status| (200..600).contains(&status)), "status must be from 200 to 599");
    ensure!(input.times != Some(0), "times must be at least 1");
    let has_edits = input.set.is_some() || input.remove.is_some() || input.body_replace.is_some();
    let alters_response = has_edits || input.status.is_some() || input.body.is_some() || input.headers.is_some();
    ensure!(
        alters_response || input.delay_ms.is_some() || input.network_error == Some(true),
        "the rule would change nothing; give a status, body, edit, delayMs or networkError"
    );
    let pattern = parse_url_regex(url)?.map(String::from);
    let mode =
        input.mode.unwrap_or(if has_edits && input.body.is_none() { MockMode::Tamper } else { MockMode::Replace });
    let body = input.body.as_ref().map(|body| to_body_text(body).into());
    let mut rule = serde_json::to_value(NetworkMockInput { mode: alters_response.then_some(mode), body, ..input })?;
    rule["pattern"] = pattern.into();
    rule.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    Ok(rule)
}

fn manage_mocks(call: &ToolCall<'_>, input: NetworkMockInput) -> Result<String> {
    let app = call.get_responsive_app()?;
    let mut mocks = app.device_state.mocks.lock();
    let message = match input.action {
        MockAction::List => {
            return Ok(join_lines_or(mocks.rules.iter().map(|rule| call.format_json(rule, 600)), "No rules."));
        }
        MockAction::Add => format!("Added the rule {}.", mocks.add_rule(build_rule(input)?)),
        MockAction::Clear => format!("Removed {} rules.", std::mem::take(&mut mocks.rules).len()),
        MockAction::Remove => {
            let id = input.id.context("remove needs the rule's id")?;
            let index = mocks.rules.iter().position(|rule| rule["id"] == id);
            mocks.rules.remove(index.with_context(|| format!("there is no rule {id}"))?);
            format!("Removed the rule {id}.")
        }
    };
    drop(mocks);
    app.send_mocks().map(|()| message)
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum NetworkMode {
    Offline,
    Slow,
    Normal,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct NetworkConditionInput {
    mode: NetworkMode,
    /// For slow. Default 2000.
    latency_ms: Option<u64>,
}

fn set_network_condition(call: &ToolCall<'_>, input: NetworkConditionInput) -> Result<String> {
    let app = call.get_responsive_app()?;
    let latency = input.latency_ms.unwrap_or(2000);
    let (offline, latency_ms, message) = match input.mode {
        NetworkMode::Offline => (true, 0, "Every request now fails.".to_owned()),
        NetworkMode::Slow => (false, latency, format!("Every request now waits {latency} ms.")),
        NetworkMode::Normal => (false, 0, "The network is normal.".to_owned()),
    };
    let mut mocks = app.device_state.mocks.lock();
    mocks.offline = offline;
    mocks.latency_ms = latency_ms;
    drop(mocks);
    app.send_mocks().map(|()| message)
}
