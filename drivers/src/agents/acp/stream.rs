//! The transcript that the client writes, and its parser.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agents::denials::PendingCalls;
use crate::agents::events::{get_text, parse_tool_result};
use crate::agents::{AgentResult, DeniedOperation, Event, StreamParser, TranscriptSummary, Usage};

/// One line of the transcript.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub(super) enum Record {
    #[serde(rename = "acp.message")]
    Message { text: String },
    #[serde(rename = "acp.tool_call")]
    ToolCall { id: String, tool: String, input: Value },
    /// `content` is a string or a list of MCP content blocks.
    #[serde(rename = "acp.tool_result")]
    ToolResult { id: String, content: Value, is_error: bool },
    /// The model has responded. `session_id` is `None` if the agent cannot open the session again.
    #[serde(rename = "acp.turn_started")]
    TurnStarted { session_id: Option<String> },
    /// The agent has sent an update that no other record shows, so it has not stalled.
    #[serde(rename = "acp.heartbeat")]
    Heartbeat,
    #[serde(rename = "acp.usage")]
    Usage { usage: Usage },
    #[serde(rename = "acp.denial")]
    Denial { operation: DeniedOperation },
    #[serde(rename = "acp.mcp_server_missing")]
    McpServerMissing,
    #[serde(rename = "acp.result")]
    Result { result: AgentResult },
}

pub(super) fn parse_event(line: &Value) -> Option<Event<'_>> {
    Some(match get_text(&line["type"]) {
        "acp.message" => Event::AssistantText(get_text(&line["text"])),
        "acp.tool_call" => {
            Event::Call { id: get_text(&line["id"]), tool: get_text(&line["tool"]).into(), input: &line["input"] }
        }
        "acp.tool_result" => parse_tool_result(&line["id"], &line["content"], line["isError"] == true),
        _ => return None,
    })
}

#[derive(Default)]
pub(super) struct AcpParser {
    pending_calls: PendingCalls,
}

impl StreamParser for AcpParser {
    fn apply_line(&mut self, line: &Value, summary: &mut TranscriptSummary) {
        if let Some(event) = parse_event(line) {
            return summary.record_denials(self.pending_calls.apply_event(&event));
        }
        match Record::deserialize(line) {
            Ok(Record::TurnStarted { session_id }) => {
                summary.has_model_response = true;
                summary.session = session_id;
            }
            Ok(Record::Usage { usage }) => summary.usage = usage,
            Ok(Record::Denial { operation }) => summary.record_denials([operation]),
            Ok(Record::McpServerMissing) => summary.mcp_failure_status = Some("missing".to_owned()),
            Ok(Record::Result { result }) => summary.result = Some(result),
            Ok(Record::Message { .. } | Record::ToolCall { .. } | Record::ToolResult { .. } | Record::Heartbeat)
            | Err(_) => {}
        }
    }
}
