//! The app's console, and the system's log about it.

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{NoInput, Tool, ToolCall, format_counts, format_last_items, join_lines_or};
use crate::journal::{Entry, Level, Log};
use crate::sources;

pub fn list_tools() -> Vec<Tool> {
    vec![
        Tool::new("get_logs", "The latest console logs and uncaught errors. They survive reloads.", get_logs),
        Tool::new("search_logs", "Logs that contain some text.", search_logs),
        Tool::new("get_log_details", "One log in full, with its stack as source files and lines.", get_log_details),
        Tool::new("clear_logs", "Forget the logs so far.", clear_logs),
    ]
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum LogSource {
    #[default]
    Js,
    Native,
    All,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct GetLogsInput {
    /// all, debug, log, info, warn or error.
    level: Option<String>,
    min_level: Option<Level>,
    /// Default 50.
    max_logs: Option<usize>,
    /// Default 500.
    max_message_length: Option<usize>,
    #[serde(default)]
    summary: bool,
    /// From the last log with this text on.
    start_from_text: Option<String>,
    /// Only this start of the app.
    epoch: Option<u32>,
    /// native: the system's log, as for crashes.
    #[serde(default)]
    source: LogSource,
}

/// Matches the redacted text; otherwise a search could reveal a secret one character at a time.
fn has_text(call: &ToolCall<'_>, entry: &Entry<Log>, text: &str) -> bool {
    let contains_text = |haystack: &str| haystack.to_lowercase().contains(&text.to_lowercase());
    (contains_text(&entry.data.text) || text.contains("secret:"))
        && contains_text(&call.bridge.redactor.redact(&entry.data.text))
}

fn get_logs(call: &ToolCall<'_>, input: GetLogsInput) -> Result<String> {
    let level = input.level.filter(|level| level != "all").map(|level| serde_json::from_value::<Level>(level.into()));
    let level = level.transpose().context("bad input: level")?;
    let app = call.get_app_with_journal()?;
    let max_count = input.max_logs.unwrap_or(50);
    let max_length = input.max_message_length.filter(|max| *max > 0).unwrap_or(500);
    let mut logs = Vec::from_iter(app.journal().logs.iter().filter(|_| input.source != LogSource::Native).cloned());
    if let Some(text) = &input.start_from_text {
        let start = logs.iter().rposition(|entry| has_text(call, entry, text));
        logs.drain(..start.with_context(|| format!("no log has the text {text:?}"))?);
    }
    logs.retain(|entry| {
        let matches_level =
            level.is_none_or(|level| level == entry.data.level) && Some(entry.data.level) >= input.min_level;
        matches_level && input.epoch.is_none_or(|epoch| epoch == entry.epoch)
    });
    let mut lines = Vec::new();
    let current_epoch = app.journal().epoch;
    if input.summary {
        lines.push(format!(
            "{} logs: {}",
            logs.len(),
            format_counts(logs.iter().map(|entry| entry.data.level.to_string()))
        ));
    }
    lines.extend(format_last_items(&logs, if input.summary { 5 } else { max_count }, |entry| {
        let epoch_prefix =
            if entry.epoch == current_epoch { String::new() } else { format!("(epoch {}) ", entry.epoch) };
        epoch_prefix + &call.bridge.redactor.redact_and_truncate(&entry.to_string(), max_length.saturating_add(25))
    }));
    if input.source != LogSource::Js {
        let system_log = app.get_controls()?.read_system_log(app.app_id().unwrap_or_default())?;
        lines.extend(format_last_items(&Vec::from_iter(system_log.lines()), max_count, |line| {
            call.bridge.redactor.redact_and_truncate(line, max_length)
        }));
    }
    Ok(join_lines_or(lines, "No logs."))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SearchLogsInput {
    text: String,
    max_results: Option<usize>,
}

fn search_logs(call: &ToolCall<'_>, input: SearchLogsInput) -> Result<String> {
    let mut logs = Vec::from(call.get_app_with_journal()?.journal().logs.clone());
    logs.retain(|entry| has_text(call, entry, &input.text));
    let format_entry = |entry: &Entry<Log>| call.bridge.redactor.redact_and_truncate(&entry.to_string(), 500);
    Ok(join_lines_or(format_last_items(&logs, input.max_results.unwrap_or(50), format_entry), "No log has that text."))
}

/// An entry's number, with or without its `#`.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(description = "")]
pub enum EntryId {
    Number(u64),
    Text(String),
}

impl EntryId {
    pub fn find_entry<'a, T>(&self, entries: impl IntoIterator<Item = &'a Entry<T>>) -> Result<&'a Entry<T>> {
        let id = match self {
            Self::Number(id) => id.to_string(),
            Self::Text(id) => id.trim_start_matches('#').to_owned(),
        };
        let matching_entry = entries.into_iter().find(|entry| entry.id.to_string() == id);
        matching_entry.with_context(|| format!("there is no #{id} of that kind, or it has been dropped"))
    }
}

#[derive(Deserialize, JsonSchema)]
struct LogDetailsInput {
    id: EntryId,
}

fn get_log_details(call: &ToolCall<'_>, input: LogDetailsInput) -> Result<String> {
    let app = call.get_app_with_journal()?;
    let entry = input.id.find_entry(&app.journal().logs)?.clone();
    // A logged error's own stack is more informative than that of the logging call.
    let stack = if sources::has_frames(&entry.data.text) { "" } else { &entry.data.stack };
    let text = sources::symbolicate_error(app.port, &format!("{}{stack}", entry.data.text));
    Ok(format!("{} {}, epoch {}\n{text}", entry.format_heading(), entry.data.level, entry.epoch))
}

fn clear_logs(call: &ToolCall<'_>, _: NoInput) -> Result<String> {
    let cleared = std::mem::take(&mut call.get_app_with_journal()?.journal().logs);
    Ok(format!("Cleared {} logs.", cleared.len()))
}
