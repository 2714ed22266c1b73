//! Parses the output of `codex exec --json`.

use jiff::ZonedDateTime;
use serde_json::Value;

use super::errors::classify_error;
use crate::agents::denials::PendingCalls;
use crate::agents::events::{get_text, parse_tool_result};
use crate::agents::{AgentResult, Event, StreamParser, TranscriptSummary, Usage};

/// How Codex fails an MCP tool call that is not approved.
const APPROVAL_ERROR: &str = "MCP tool call requires approval";

/// Codex's tools are mapped to Claude Code's tool names, so that reports are comparable.
pub(super) fn parse_event(line: &Value) -> Option<Event<'_>> {
    let event_type = get_text(&line["type"]);
    let item = &line["item"];
    let (tool, input, output) = match get_text(&item["type"]) {
        "agent_message" => {
            return (event_type == "item.completed").then(|| Event::AssistantText(get_text(&item["text"])));
        }
        "command_execution" => ("Bash".into(), item, &item["aggregated_output"]),
        "file_change" => ("Edit".into(), item, &item["status"]),
        "web_search" => ("WebSearch".into(), item, &item["query"]),
        "mcp_tool_call" => {
            let output = item["result"].get("content").unwrap_or(&item["error"]["message"]);
            (
                format!("mcp__{}__{}", get_text(&item["server"]), get_text(&item["tool"])).into(),
                &item["arguments"],
                output,
            )
        }
        _ => return None,
    };
    match event_type {
        "item.started" => Some(Event::Call { id: get_text(&item["id"]), tool, input }),
        "item.completed" => Some(parse_tool_result(&item["id"], output, item["status"] == "failed")),
        _ => None,
    }
}

#[derive(Default)]
pub(super) struct CodexParser {
    pending_calls: PendingCalls,
    last_message: String,
}

impl StreamParser for CodexParser {
    fn apply_line(&mut self, line: &Value, summary: &mut TranscriptSummary) {
        if let Some(event) = parse_event(line) {
            match &event {
                Event::AssistantText(message) => self.last_message = (*message).to_owned(),
                Event::Result { id, text, is_error: true, .. } if text.starts_with(APPROVAL_ERROR) => {
                    summary.record_denials(self.pending_calls.get_operation(id));
                }
                _ => {}
            }
            summary.record_denials(self.pending_calls.apply_event(&event));
        }
        match get_text(&line["type"]) {
            "thread.started" => summary.session = Some(get_text(&line["thread_id"]).to_owned()),
            "item.started" | "item.completed" if line["item"]["type"] != "error" => {
                summary.result = None;
                summary.has_model_response = true;
            }
            "turn.completed" => {
                let get_count = |key: &str| line["usage"][key].as_u64().unwrap_or_default();
                summary.usage = Usage {
                    cost_usd: 0.0,
                    input_tokens: get_count("input_tokens"),
                    output_tokens: get_count("output_tokens"),
                };
                summary.result = Some(AgentResult::Done(self.last_message.clone()));
            }
            "turn.failed" => {
                summary.result = Some(classify_error(get_text(&line["error"]["message"]), &ZonedDateTime::now()))
            }
            // Codex would wait indefinitely, which counts against the Task's timeout.
            "error" if get_text(&line["message"]).contains("waiting for network") => {
                summary.result = Some(AgentResult::Unavailable(get_text(&line["message"]).to_owned()));
            }
            _ => {}
        }
    }
}
