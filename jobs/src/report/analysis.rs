//! `analysis.json` and `report.md`: statistics of the agent's tool calls.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::Result;
use execbro_drivers::agents::{Event, describe_call, read_events, truncate_first_line};
use jiff::Timestamp;
use serde::Serialize;

use super::markdown::{escape_inline, format_quote};

/// These limits bound the memory used for any transcript.
const MAX_ERRORS: usize = 20;
const MAX_TOOLS: usize = 500;
const MAX_OPEN_CALLS: usize = 1_000;

const ACTION_TOOLS: [&str; 7] = ["tap", "swipe", "input", "press", "pinch", "navigate", "reload"];
const SCREEN_READ_TOOLS: [&str; 2] = ["screenshot", "get_screen"];

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Analysis {
    pub tool_calls: u64,
    tool_errors: u64,
    pub screenshots: u64,
    /// The number of actions that were immediately followed by a screen read.
    round_trips: u64,
    tools: BTreeMap<String, ToolStats>,
    /// The first `MAX_ERRORS` failed calls.
    pub errors: Vec<FailedCall>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolStats {
    #[serde(rename = "calls")]
    call_count: u64,
    #[serde(rename = "errors")]
    error_count: u64,
    total_ms: u64,
    slowest_ms: u64,
}

#[derive(Debug, Serialize)]
pub(super) struct FailedCall {
    call: String,
    error: String,
}

/// Joins the first lines of `error`, since the first line is often only the exit code.
pub(super) fn summarize_error(error: &str) -> String {
    truncate_first_line(
        &error.lines().filter(|line| !line.trim().is_empty()).take(3).collect::<Vec<_>>().join(" "),
        240,
    )
}

impl Analysis {
    pub fn from_transcript(transcript: &Path) -> Result<Self> {
        let mut analysis = Self::default();
        let mut follows_action = false;
        let mut pending_calls = HashMap::<String, (String, String, Option<Timestamp>)>::new();
        read_events(transcript, |time, event| match event {
            Event::Call { id, tool, input } => {
                let matches_any = |keywords: &[&str]| {
                    tool.starts_with("mcp__") && keywords.iter().any(|keyword| tool.contains(keyword))
                };
                analysis.round_trips += u64::from(follows_action && matches_any(&SCREEN_READ_TOOLS));
                follows_action = matches_any(&ACTION_TOOLS);
                let has_capacity = analysis.tools.len() < MAX_TOOLS || analysis.tools.contains_key(&*tool);
                let name = if has_capacity { truncate_first_line(&tool, 100) } else { "others".to_owned() };
                analysis.tool_calls += 1;
                analysis.tools.entry(name.clone()).or_default().call_count += 1;
                if pending_calls.len() >= MAX_OPEN_CALLS {
                    pending_calls.clear();
                }
                let description = describe_call(&name, input);
                pending_calls.insert(truncate_first_line(id, 100), (name, description, time));
            }
            Event::Result { id, text, is_error, images } => {
                analysis.screenshots += images.len() as u64;
                let Some((name, call, started_at)) = pending_calls.remove(id) else { return };
                let duration_ms = time
                    .zip(started_at)
                    .map_or(0, |(ended, started_at)| ended.duration_since(started_at).as_millis().max(0) as u64);
                let tool = analysis.tools.entry(name).or_default();
                tool.error_count += u64::from(is_error);
                tool.total_ms += duration_ms;
                tool.slowest_ms = tool.slowest_ms.max(duration_ms);
                analysis.tool_errors += u64::from(is_error);
                if is_error && analysis.errors.len() < MAX_ERRORS {
                    analysis.errors.push(FailedCall { call, error: summarize_error(&text) });
                }
            }
            Event::AssistantText(_) | Event::PlainOutput(_) => {}
        })?;
        Ok(analysis)
    }

    pub fn render_markdown(&self, summary: Option<&str>) -> String {
        let Self { tool_calls, tool_errors, screenshots, round_trips, .. } = self;
        let mut page = format!(
            "# The agent's tools\n\nThe Task's outcome is in task-report.md.\n\nCalls: {tool_calls}. Failed: {tool_errors}. Screenshots: {screenshots}. Screenshots or screen reads directly after an action: {round_trips}.\n"
        );
        page.extend(
            (*tool_calls > 0).then_some("\n| Tool | Calls | Failed | Mean | Slowest |\n|---|---|---|---|---|\n"),
        );
        for (name, ToolStats { call_count: calls, error_count: errors, total_ms, slowest_ms }) in &self.tools {
            page += &format!(
                "| {} | {calls} | {errors} | {} ms | {slowest_ms} ms |\n",
                escape_inline(name).replace('|', "\\|"),
                total_ms / calls.max(&1)
            );
        }
        page.extend((!self.errors.is_empty()).then_some("\n## Failed calls\n\n"));
        page.extend(
            self.errors
                .iter()
                .map(|failed| format!("- {}: {}\n", escape_inline(&failed.call), escape_inline(&failed.error))),
        );
        page.extend(summary.map(|summary| format!("\n## Review\n\n{}\n", format_quote(summary))));
        page
    }
}
