//! A Task's transcript in readable form, with the replies and fix rounds where the agent received them.

use axum::Json;
use schemars::JsonSchema;
use serde::Serialize;

use super::output::{ByteRange, OffsetQuery, find_archived_transcript, read_chunk};
use crate::endpoint::ApiRequest;
use crate::journal::Journal;
use crate::markdown::to_html;
use crate::{ApiResult, Dashboard, Entry, EntryKind};

const MAX_ENTRY_BYTES: usize = 8_000;

#[derive(Serialize, JsonSchema)]
struct RenderedEntry {
    #[serde(flatten)]
    entry: Entry,
    /// The agent's Markdown, as HTML that is safe to show.
    #[serde(skip_serializing_if = "Option::is_none")]
    html: Option<String>,
}

impl From<Entry> for RenderedEntry {
    fn from(mut entry: Entry) -> Self {
        let is_message = matches!(entry.kind, EntryKind::Reply | EntryKind::FixRound);
        if entry.text.len() > MAX_ENTRY_BYTES && !is_message {
            entry.text.replace_range(entry.text.floor_char_boundary(MAX_ENTRY_BYTES).., "…");
        }
        Self { html: (entry.kind == EntryKind::AssistantText).then(|| to_html(&entry.text, |_| None)), entry }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Activity {
    #[serde(flatten)]
    range: ByteRange,
    entries: Vec<RenderedEntry>,
    /// What follows `nextOffset` for now: an unterminated line, and messages to which the agent has not responded. The
    /// next response replaces these.
    provisional: Vec<RenderedEntry>,
    /// The last screenshot in the range, as a `data:` URL.
    screenshot: Option<String>,
}

/// Returns `index`, or the end of its line if that is a JSON event. The archive has line terminators that the journal's
/// offsets do not count.
fn align_to_event_end(bytes: &[u8], index: usize) -> usize {
    let line_start = memchr::memrchr(b'\n', &bytes[..index]).map_or(0, |newline_index| newline_index + 1);
    let line_end = memchr::memchr(b'\n', &bytes[index..]).map_or(bytes.len(), |length| index + length + 1);
    let is_event = || serde_json::from_slice::<serde::de::IgnoredAny>(&bytes[line_start..line_end]).is_ok();
    if line_start < index && is_event() { line_end } else { index }
}

pub fn get_activity(
    dashboard: &Dashboard,
    ApiRequest { id, query, .. }: ApiRequest<OffsetQuery>,
) -> ApiResult<Json<Activity>> {
    let task = dashboard.get_task(&id)?;
    let home = &dashboard.client.home;
    let archived_transcript = find_archived_transcript(dashboard, &task);
    let annotations = Journal::read(home, &task).list_annotations(&task.status.turns, archived_transcript.is_some());
    let chunk =
        read_chunk(dashboard, &task, archived_transcript.unwrap_or_else(|| home.transcript(&id)), query.offset)?;
    let ByteRange { offset, next_offset, size } = chunk.range;
    let redactor = dashboard.machine.load_redactor(&task);
    let parse_text =
        |text: String| Vec::from_iter(text.lines().flat_map(|line| dashboard.machine.parse_entries(&task, line)));
    let parse_lines = |bytes: &[u8]| parse_text(redactor.redact(&String::from_utf8_lossy(bytes)));

    let partial_line = String::from_utf8_lossy(&chunk.partial_line);
    let mut provisional = parse_text(redactor.redact_partial_line(partial_line.trim_end_matches('\u{fffd}')));
    provisional.retain(|entry| entry.kind == EntryKind::PlainOutput);
    let is_last_page = next_offset + chunk.partial_line.len() as u64 >= size;
    let mut entries = Vec::new();
    let mut position = 0;
    for mut annotation in annotations.into_iter().filter(|annotation| annotation.offset >= offset) {
        annotation.entry.text = redactor.redact(&annotation.entry.text);
        if annotation.offset < next_offset {
            let end = align_to_event_end(&chunk.bytes, (annotation.offset - offset) as usize).max(position);
            entries.extend(parse_lines(&chunk.bytes[position..end]));
            entries.push(annotation.entry);
            position = end;
        } else if is_last_page {
            provisional.push(annotation.entry);
        }
    }
    entries.extend(parse_lines(&chunk.bytes[position..]));
    let screenshot = entries.extract_if(.., |entry| entry.kind == EntryKind::Screenshot).last().map(|entry| entry.text);
    let render_entries = |entries: Vec<Entry>| entries.into_iter().map(RenderedEntry::from).collect();
    Ok(Json(Activity {
        range: chunk.range,
        entries: render_entries(entries),
        provisional: render_entries(provisional),
        screenshot,
    }))
}
