//! The tool calls of a `command` agent, whose own output does not list them. They are written as Claude Code's events,
//! each with the length that the transcript had, and the report merges the two.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_disk::Home;
use serde_json::{Value, json};

use crate::tools::ToolResponse;

const OFFSET_KEY: &str = "transcriptOffset";

pub fn get_path(home: &Home, task: &str) -> PathBuf {
    home.task_log(task, "tool-calls")
}

/// Runs `call`, and appends it and its result to the Task's call log. A failure to write the log does not fail the call.
pub fn record_call(
    home: &Home,
    task: &str,
    tool: &str,
    arguments: &Value,
    call: impl FnOnce() -> Result<ToolResponse>,
) -> ToolResponse {
    let id = uuid::Uuid::new_v4().to_string();
    let block = json!({"type": "tool_use", "id": id, "name": format!("mcp__execbro__{tool}"), "input": arguments});
    let _ = append_event(home, task, "assistant", block);
    let reply = call().unwrap_or_else(|error| ToolResponse::from_error(&error));
    let images = reply.screenshots.iter().map(|screenshot| {
        json!({"type": "image", "source": {"type": "base64", "media_type": screenshot.media_type, "data": screenshot.base64}})
    });
    let content = Vec::from_iter(std::iter::once(json!({"type": "text", "text": reply.text})).chain(images));
    let block = json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": reply.is_error});
    let _ = append_event(home, task, "user", block);
    reply
}

fn append_event(home: &Home, task: &str, event_type: &str, block: Value) -> std::io::Result<()> {
    let offset = std::fs::metadata(home.transcript(task)).map_or(0, |metadata| metadata.len());
    let timestamp = jiff::Timestamp::now();
    let event =
        json!({"type": event_type, "timestamp": timestamp, OFFSET_KEY: offset, "message": {"content": [block]}});
    let path = get_path(home, task);
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    // One write, so that concurrent calls do not interleave.
    std::fs::File::options().create(true).append(true).open(path)?.write_all(format!("{event}\n").as_bytes())
}

/// Writes the lines of `transcript` to `output`, with each event of `call_log` after the line that preceded it.
pub fn merge_into_transcript(transcript: &Path, call_log: &Path, output: &mut impl Write) -> Result<()> {
    let mut transcript = BufReader::new(fs_err::File::open(transcript)?);
    let mut position = 0;
    for line in BufReader::new(fs_err::File::open(call_log)?).split(b'\n') {
        let line = line?;
        let Ok(event) = serde_json::from_slice::<Value>(&line) else { continue };
        let pending_bytes = event[OFFSET_KEY].as_u64().unwrap_or_default().saturating_sub(position);
        if pending_bytes > 0 {
            // The last of those bytes may be in the middle of a line, which is then copied to its end.
            position += std::io::copy(&mut transcript.by_ref().take(pending_bytes - 1), output)?;
            let mut line_end = Vec::new();
            position += transcript.read_until(b'\n', &mut line_end)? as u64;
            output.write_all(line_end.strip_suffix(b"\n").unwrap_or(&line_end))?;
            output.write_all(b"\n")?;
        }
        output.write_all(&line)?;
        output.write_all(b"\n")?;
    }
    std::io::copy(&mut transcript, output)?;
    Ok(output.flush()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn complete_events_merge_at_line_boundaries() {
        let directory = tempfile::tempdir().unwrap();
        let transcript = directory.path().join("transcript");
        let call_log = directory.path().join("calls");
        let [start, boundary, middle, end] = [0, 4, 6, 13].map(|offset| json!({OFFSET_KEY: offset}).to_string());
        std::fs::write(&transcript, "one\ntwo\nthree").unwrap();
        std::fs::write(&call_log, format!("{start}\n{boundary}\n{middle}\n{middle}\n{end}\n{{\"type\":")).unwrap();
        let mut output = Vec::new();
        merge_into_transcript(&transcript, &call_log, &mut output).unwrap();
        let expected = format!("{start}\none\n{boundary}\ntwo\n{middle}\n{middle}\nthree\n{end}\n");
        assert_eq!(String::from_utf8(output).unwrap(), expected);
    }
}
