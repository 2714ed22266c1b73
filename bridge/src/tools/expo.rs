//! RunDocket's tools for a running app. The MCP server lists them itself, and finds the project's Metro first.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Tool, ToolCall, format_last_items, join_lines_or};
use crate::bridge::Bridge;
use crate::journal::Level;
use crate::screen::resolver::{Target, resolve_target};
use crate::screen::{Purpose, Query, Selector, describe_frame};
use crate::screen_driver::ScreenDriver;
use crate::screenshot::Screenshot;

const MAX_COLLECTION_MS: u64 = 10_000;

pub fn list_tools() -> Vec<Tool> {
    vec![
        Tool::new("expo_take_screenshot", "A picture of the running app, or of one view.", take_screenshot),
        Tool::new("expo_find_view", "A view of the running app by its testID, with its frame.", find_view),
        Tool::new("expo_collect_logs", "The running app's latest logs, after listening for a while.", collect_logs),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct TestIdInput {
    #[serde(rename = "testID")]
    test_id: Option<String>,
}

fn resolve_test_id(screen_driver: &ScreenDriver, id: &str) -> Result<Target> {
    let query = Query { selector: Selector::TestId(id), purpose: Purpose::Read, index: None };
    resolve_target(screen_driver, &screen_driver.read_screen()?, query, &[])
}

fn take_screenshot(call: &ToolCall<'_>, input: TestIdInput) -> Result<String> {
    let screen_driver = call.get_screen_driver()?;
    let Some(id) = input.test_id else {
        return call
            .capture_screen(&screen_driver, "screenshot")
            .map(|_| format!("The screen of {}.", screen_driver.name));
    };
    let Target { screen, view, .. } = resolve_test_id(&screen_driver, &id)?;
    let frame = view.visible_frame.unwrap_or_default();
    call.attach_screenshot(Screenshot::from_region(
        &screen_driver.controls.capture_screenshot()?,
        frame.map(|pixels| pixels / screen.scale_factor),
    )?);
    Ok(format!("The view {id} on {}.", screen_driver.name))
}

fn find_view(call: &ToolCall<'_>, input: TestIdInput) -> Result<String> {
    let Target { screen, view, .. } =
        resolve_test_id(&call.get_screen_driver()?, &input.test_id.context("give a testID")?)?;
    Ok(format!("{}\n{}", screen.format_row(&view), describe_frame(view.frame.unwrap_or_default())))
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum LogSource {
    JsConsole,
    NativeIos,
    NativeAndroid,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct CollectLogsInput {
    /// Default js_console.
    sources: Option<Vec<LogSource>>,
    /// Default 2000, at most 10000.
    duration_ms: Option<u64>,
    app_id: Option<String>,
    /// A regular expression.
    filter: Option<String>,
    /// The lowest level of the console.
    log_level: Option<Level>,
}

fn collect_logs(call: &ToolCall<'_>, input: CollectLogsInput) -> Result<String> {
    let duration = input.duration_ms.unwrap_or(2000);
    let sources = input.sources.unwrap_or(vec![LogSource::JsConsole]);
    ensure!(duration <= MAX_COLLECTION_MS, "durationMs is at most {MAX_COLLECTION_MS}");
    let filter = regex::Regex::new(&input.filter.unwrap_or_default()).context("bad input: filter")?;
    call.bridge.sleep_unless_cancelled(Duration::from_millis(duration))?;
    call.mark_as_app_data();
    let mut lines = Vec::new();
    let mut has_source = false;
    for app in call.list_matching_apps() {
        let _ = app.sync_journal(crate::app::PROBE_CALL_TIMEOUT).map(|()| app.register_credentials());
        let mut app_lines = Vec::new();
        if sources.contains(&LogSource::JsConsole) {
            let journal = app.journal();
            let current_entries = journal.logs.iter().filter(|entry| entry.epoch == journal.epoch);
            app_lines.extend(
                current_entries.filter(|entry| Some(entry.data.level) >= input.log_level).map(ToString::to_string),
            );
            has_source = true;
        }
        let native_sources = [(LogSource::NativeIos, "ios"), (LogSource::NativeAndroid, "android")];
        if native_sources.iter().any(|(source, name)| sources.contains(source) && app.platform.to_string() == *name) {
            let id = input.app_id.as_deref().or(app.app_id()).unwrap_or_default();
            app_lines.extend(app.get_controls()?.read_system_log(id)?.lines().map(String::from));
            has_source = true;
        }
        // The filter applies to the redacted text; otherwise it could reveal a secret one character at a time.
        let redacted_lines = app_lines
            .iter()
            .map(|line| call.bridge.redactor.redact_and_truncate(line, 500))
            .filter(|line| filter.is_match(line));
        lines.extend(format_last_items(&Vec::from_iter(redacted_lines), 100, |line| format!("{}: {line}", app.name)));
    }
    ensure!(has_source, "no connected app has those sources");
    Ok(join_lines_or(lines, "No logs."))
}

impl Bridge {
    /// Returns the console lines of every connected app after the positions in `cursors`.
    pub fn read_new_logs(&self, cursors: &mut std::collections::HashMap<String, u64>) -> Vec<String> {
        let mut lines = Vec::new();
        for app in self.apps() {
            let journal = app.journal();
            let last_sequence = cursors.insert(app.name.clone(), journal.sequence).unwrap_or_default();
            let new_entries = journal.logs.iter().filter(|entry| entry.id > last_sequence);
            lines.extend(new_entries.map(|entry| self.redactor.redact(&format!("{}: {entry}", app.name))));
        }
        lines
    }
}
