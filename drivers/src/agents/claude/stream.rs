//! Parses Claude Code's `stream-json` output.

use serde_json::Value;

use super::errors::classify_result;
use crate::agents::denials::PendingCalls;
use crate::agents::events::{get_text, iter_items, parse_tool_result};
use crate::agents::{DeniedOperation, Event, MCP_SERVER, StreamParser, TranscriptSummary, Usage};

pub(super) fn parse_events<'a>(line: &'a Value) -> Vec<Event<'a>> {
    let parse_block = |block: &'a Value| {
        Some(match (get_text(&line["type"]), get_text(&block["type"])) {
            ("assistant", "text") => Event::AssistantText(get_text(&block["text"])),
            ("assistant", "tool_use") => Event::Call {
                id: get_text(&block["id"]),
                tool: get_text(&block["name"]).into(),
                input: &block["input"],
            },
            ("user", "tool_result") => {
                parse_tool_result(&block["tool_use_id"], &block["content"], block["is_error"] == true)
            }
            _ => return None,
        })
    };
    iter_items(&line["message"]["content"]).filter_map(parse_block).collect()
}

#[derive(Default)]
pub(super) struct ClaudeParser {
    pending_calls: PendingCalls,
    /// The last `rate_limit_info`.
    rate_limit: Value,
    /// The `error` of the last `assistant` event.
    api_error: Option<String>,
}

impl StreamParser for ClaudeParser {
    fn apply_line(&mut self, line: &Value, summary: &mut TranscriptSummary) {
        for event in parse_events(line) {
            summary.record_denials(self.pending_calls.apply_event(&event));
        }
        match (get_text(&line["type"]), get_text(&line["subtype"])) {
            ("system", "init") => {
                summary.result = None;
                let execbro_server = iter_items(&line["mcp_servers"]).find(|server| server["name"] == MCP_SERVER);
                let status = execbro_server.map_or("missing", |server| get_text(&server["status"]));
                summary.mcp_failure_status = (!["connected", "pending"].contains(&status)).then(|| status.to_owned());
            }
            ("system", "background_tasks_changed") => {
                summary.background_task_count = iter_items(&line["tasks"]).count()
            }
            // The result lists these too, but a run that is stopped has no result.
            ("system", "permission_denied") => {
                summary.record_denials(self.pending_calls.get_operation(get_text(&line["tool_use_id"])))
            }
            ("rate_limit_event", _) => self.rate_limit = line["rate_limit_info"].clone(),
            ("assistant", _) => {
                summary.result = None;
                self.api_error = line["error"].as_str().map(String::from);
                summary.has_model_response |= self.api_error.is_none() && line["message"]["model"] != "<synthetic>";
            }
            ("user", _) => {
                let hosts = iter_items(&line["tool_result_meta"]).flat_map(|meta| iter_items(&meta["blocked_hosts"]));
                summary.record_denials(hosts.map(|host| DeniedOperation::Host(get_text(host).to_owned())));
            }
            ("result", _) => {
                let parse_denial =
                    |call: &Value| DeniedOperation::from_call(get_text(&call["tool_name"]), &call["tool_input"]);
                summary.record_denials(iter_items(&line["permission_denials"]).map(parse_denial));
                summary.usage = parse_usage(line);
                summary.result = Some(classify_result(line, self.api_error.as_deref(), &self.rate_limit));
            }
            _ => {}
        }
    }
}

fn parse_usage(result: &Value) -> Usage {
    let list_models = || result["modelUsage"].as_object().into_iter().flat_map(|models| models.values());
    let sum_tokens =
        |keys: &[&str]| list_models().flat_map(|model| keys.iter().filter_map(|key| model[key].as_u64())).sum();
    Usage {
        cost_usd: result["total_cost_usd"].as_f64().unwrap_or_default(),
        input_tokens: sum_tokens(&["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"]),
        output_tokens: sum_tokens(&["outputTokens"]),
    }
}
