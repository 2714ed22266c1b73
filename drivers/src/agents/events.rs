//! A CLI-independent model of an agent's events. Unknown events and truncated lines are skipped.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;
use strum::VariantArray;

use super::Cli;
use crate::shell::strip_control_characters;

/// A longer line is skipped, which bounds the memory that a transcript takes.
const MAX_LINE_BYTES: u64 = 24 << 20;

#[derive(Debug, PartialEq)]
pub enum Event<'a> {
    AssistantText(&'a str),
    Call {
        id: &'a str,
        tool: Cow<'a, str>,
        input: &'a Value,
    },
    Result {
        id: &'a str,
        text: String,
        is_error: bool,
        images: Vec<Image<'a>>,
    },
    /// A line that is not an event, such as the output of a `command` agent.
    PlainOutput(&'a str),
}

#[derive(Debug, PartialEq)]
pub struct Image<'a> {
    pub media_type: &'a str,
    pub base64: &'a str,
}

pub(super) fn get_text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn iter_items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Returns the first line of `text`, truncated to `limit` characters.
pub fn truncate_first_line(text: &str, limit: usize) -> String {
    let line = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let is_truncated = line.len() < text.trim().len() || line.chars().nth(limit).is_some();
    line.chars().take(limit).chain(is_truncated.then_some('…')).collect()
}

pub fn describe_call(tool: &str, input: &Value) -> String {
    let keys = ["command", "file_path", "pattern", "url", "query", "description", "testID", "text", "expression"];
    let subject = keys.iter().find_map(|key| input[key].as_str()).or(input["changes"][0]["path"].as_str());
    format!("{tool} {}", truncate_first_line(subject.unwrap_or_default(), 200)).trim_end().to_owned()
}

/// As [`describe_call`], without the MCP prefix of execbro's tools.
pub fn describe_call_without_prefix(tool: &str, input: &Value) -> String {
    describe_call(tool.trim_start_matches("mcp__execbro__"), input)
}

/// `content` is a string or a list of blocks.
pub(super) fn parse_tool_result<'a>(id: &'a Value, content: &'a Value, is_error: bool) -> Event<'a> {
    let join_text = || iter_items(content).filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n");
    let parse_image = |part: &'a Value| {
        let source = part.get("source").unwrap_or(part);
        Some(Image {
            media_type: source.get("media_type").or(source.get("mimeType"))?.as_str()?,
            base64: source["data"].as_str()?,
        })
    };
    let images = iter_items(content).filter(|part| part["type"] == "image").filter_map(parse_image).collect();
    Event::Result { id: get_text(id), text: content.as_str().map_or_else(join_text, String::from), is_error, images }
}

/// Returns the events of `line`, whichever CLI wrote it: a `command` agent may wrap any of them.
fn parse_events(line: &Value) -> Vec<Event<'_>> {
    Cli::VARIANTS
        .iter()
        .map(|cli| cli.driver().parse_events(line))
        .find(|events| !events.is_empty())
        .unwrap_or_default()
}

/// Reads the next line into `line`, which stays empty if it is too long. Returns its length, and
/// whether it has its newline.
pub(super) fn read_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> std::io::Result<(u64, bool)> {
    let mut length = 0;
    loop {
        line.clear();
        let byte_count = reader.take(MAX_LINE_BYTES).read_until(b'\n', line)? as u64;
        length += byte_count;
        let is_terminated = line.ends_with(b"\n");
        if is_terminated || byte_count < MAX_LINE_BYTES {
            line.truncate(if length > byte_count { 0 } else { line.len() });
            return Ok((length, is_terminated));
        }
    }
}

/// The kind of agent that wrote a transcript.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TranscriptFormat {
    /// An agent CLI's event stream, whose bookkeeping events are skipped.
    Events,
    /// A `command` agent's output, of which no line is skipped. It may contain the events of a CLI that it wraps.
    Text,
}

pub fn for_each_event_in_line(
    line: &str,
    format: TranscriptFormat,
    on_event: &mut impl FnMut(Option<Timestamp>, Event<'_>),
) {
    let value: Value = serde_json::from_str(line).unwrap_or_default();
    let is_truncated = value.is_null() && line.starts_with("{\"") && line.contains("\"type\":");
    let events = parse_events(&value);
    let is_printed = match format {
        TranscriptFormat::Events => !value["type"].is_string() && !is_truncated,
        TranscriptFormat::Text => events.is_empty(),
    };
    if is_printed {
        return on_event(None, Event::PlainOutput(line));
    }
    let time = get_text(&value["timestamp"]).parse().ok();
    events.into_iter().for_each(|event| on_event(time, event));
}

/// Calls `on_event` for each event of `transcript`, with its timestamp if known. A missing file has no events.
pub fn read_events(transcript: &Path, mut on_event: impl FnMut(Option<Timestamp>, Event<'_>)) -> Result<()> {
    let Some(file) = execbro_disk::ignore_missing(fs_err::File::open(transcript))? else { return Ok(()) };
    let mut reader = BufReader::with_capacity(1 << 16, file);
    let mut line = Vec::new();
    while read_line(&mut reader, &mut line)?.0 > 0 {
        let text = str::from_utf8(&line).map_or_else(|_| String::from_utf8_lossy(&line), Cow::Borrowed);
        for_each_event_in_line(text.trim_end(), TranscriptFormat::Events, &mut on_event);
    }
    Ok(())
}

/// Formats one transcript line for display; `None` if it has no displayable event.
pub fn format_transcript_line(line: &str, format: TranscriptFormat) -> Option<String> {
    let mut lines = Vec::new();
    for_each_event_in_line(line, format, &mut |_, event| {
        lines.push(match event {
            Event::AssistantText(text) | Event::PlainOutput(text) => text.to_owned(),
            Event::Call { tool, input, .. } => format!("> {}", describe_call(&tool, input)),
            Event::Result { text, is_error, .. } => {
                format!("  {} {}", if is_error { "!" } else { "<" }, truncate_first_line(&text, 200))
            }
        });
    });
    (!lines.is_empty()).then(|| strip_control_characters(&lines.join("\n")))
}
