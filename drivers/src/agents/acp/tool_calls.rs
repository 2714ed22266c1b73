//! Converts an agent's tool calls to Claude Code's tool names and inputs, so that reports are comparable.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use agent_client_protocol::v1::schema::{
    ContentBlock, ToolCall, ToolCallContent, ToolCallStatus, ToolCallUpdateFields, ToolKind,
};
use regex::Regex;
use serde_json::{Value, json};

use crate::agents::DeniedOperation;
use crate::agents::events::{get_text, truncate_first_line};

/// The ways in which agents name a tool of execbro's MCP server.
static EXECBRO_TOOL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(Tool: )?(mcp[_.]+)?execbro[-_/.:]+[a-z_]+$|^[a-z_]+ \(execbro MCP Server\)").unwrap()
});

/// What Qwen Code and Gemini CLI put before a command's output.
static COMMAND_OUTPUT_HEADER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\A(?s:Command: .*?\n)?Directory: .*\nOutput[^:\n]*: ").unwrap());

/// A tool call, with the updates that have arrived so far.
pub(super) struct TrackedCall {
    call: ToolCall,
    /// Later titles describe the arguments instead.
    name: String,
    /// The MCP relay records these.
    pub is_execbro_tool: bool,
    pub is_recorded: bool,
}

impl TrackedCall {
    pub fn new(call: ToolCall) -> Self {
        let meta_name = call.meta.as_ref().and_then(|meta| meta.get("toolName")?.as_str());
        let name = call.name.as_deref().or(meta_name).unwrap_or(&call.title).to_owned();
        let is_execbro_tool =
            call.locations.is_empty() && [&name, &call.title].iter().any(|it| EXECBRO_TOOL.is_match(it));
        Self { call, name, is_execbro_tool, is_recorded: false }
    }

    pub fn apply_update(&mut self, fields: ToolCallUpdateFields) {
        self.call.update(fields);
    }

    /// The input of a pending call may be incomplete.
    pub fn has_started(&self) -> bool {
        self.call.status != ToolCallStatus::Pending
    }

    pub fn has_ended(&self) -> bool {
        self.call.status == ToolCallStatus::Completed || self.has_failed()
    }

    pub fn has_failed(&self) -> bool {
        self.call.status == ToolCallStatus::Failed
    }

    pub fn get_tool_name(&self) -> String {
        match self.call.kind {
            _ if self.name.starts_with("mcp__") => self.name.clone(),
            ToolKind::Execute => "Bash".to_owned(),
            _ if self.is_edit() => "Edit".to_owned(),
            ToolKind::Read => "Read".to_owned(),
            ToolKind::Search => "Grep".to_owned(),
            ToolKind::Fetch => "WebFetch".to_owned(),
            _ => truncate_first_line(&self.name, 80),
        }
    }

    fn is_edit(&self) -> bool {
        matches!(self.call.kind, ToolKind::Edit | ToolKind::Delete | ToolKind::Move)
    }

    pub fn build_input(&self) -> Value {
        let mut input = self.call.raw_input.as_ref().and_then(Value::as_object).cloned().unwrap_or_default();
        if let Some(location) =
            self.call.locations.first().filter(|_| self.is_edit() || self.call.kind == ToolKind::Read)
        {
            input.entry("file_path").or_insert_with(|| json!(location.path.to_string_lossy()));
        }
        if self.call.title != self.name || self.call.raw_input.is_none() {
            input.entry("description").or_insert_with(|| json!(self.call.title));
        }
        Value::Object(input)
    }

    /// Returns the output as a list of MCP content blocks, or as a string.
    pub fn build_output(&self) -> Value {
        let convert_content = |content: &ToolCallContent| match content {
            ToolCallContent::Content(content) => Some(match &content.content {
                ContentBlock::Text(block) => {
                    json!({"type": "text", "text": COMMAND_OUTPUT_HEADER.replace(&block.text, "")})
                }
                block => json!(block),
            }),
            ToolCallContent::Diff(diff) => Some(json!({"type": "text", "text": diff.path.to_string_lossy()})),
            _ => None,
        };
        let blocks = Vec::from_iter(self.call.content.iter().filter_map(convert_content));
        match &self.call.raw_output {
            Some(Value::String(text)) if blocks.is_empty() => json!(text),
            Some(output) if blocks.is_empty() => json!(output.to_string()),
            _ => Value::Array(blocks),
        }
    }

    /// Frees the input and the output of a call that has ended.
    pub fn discard_payload(&mut self) {
        self.call.content.clear();
        self.call.raw_input = None;
        self.call.raw_output = None;
    }

    pub fn get_operation(&self) -> DeniedOperation {
        DeniedOperation::from_call(&self.get_tool_name(), &self.build_input())
    }

    /// Whether this is an edit that the sandbox refused. The agent's message may not name the cause.
    pub fn is_denied_edit(&self, writable_directories: &[PathBuf]) -> bool {
        if !self.is_edit() || !self.has_failed() {
            return false;
        }
        let input = self.build_input();
        let path = Path::new(get_text(&input["file_path"]));
        let is_outside =
            path.is_absolute() && !writable_directories.iter().any(|directory| path.starts_with(directory));
        is_outside || !DeniedOperation::find_in_output(&self.build_output().to_string()).is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_call(mut fields: Value) -> TrackedCall {
        fields["toolCallId"] = json!("1");
        TrackedCall::new(serde_json::from_value(fields).unwrap())
    }

    #[test]
    fn execbro_tools_are_recognized() {
        for (fields, expected) in [
            (json!({"title": "execbro_tap"}), true),
            (json!({"title": "tap (execbro MCP Server): {}"}), true),
            (json!({"title": "{}", "_meta": {"toolName": "mcp__execbro__tap"}}), true),
            (json!({"title": "execbro.json", "locations": [{"path": "/a/execbro.json"}]}), false),
            (json!({"title": "execbro provision", "kind": "execute"}), false),
        ] {
            assert_eq!(create_call(fields.clone()).is_execbro_tool, expected, "{fields}");
        }
    }

    #[test]
    fn command_output_has_no_header() {
        let text = "Directory: (root)\nOutput (stdout and stderr combined): added 1 package\nExit Code: 0";
        let call = create_call(
            json!({"title": "npm", "content": [{"type": "content", "content": {"type": "text", "text": text}}]}),
        );
        assert_eq!(call.build_output()[0]["text"], "added 1 package\nExit Code: 0");
    }

    #[test]
    fn only_a_refused_edit_is_a_denial() {
        for (path, status, output, expected) in [
            ("/outside/a", "failed", "Unknown: FileSystem.writeFile", true),
            ("/worktree/../a", "failed", "EROFS: read-only file system, open", true),
            ("/worktree/a", "failed", "old_string was not found", false),
            ("/outside/a", "completed", "", false),
        ] {
            let call = create_call(
                json!({"title": "write", "kind": "edit", "status": status, "locations": [{"path": path}], "rawOutput": output}),
            );
            assert_eq!(call.is_denied_edit(&["/worktree".into()]), expected, "{path} {output}");
        }
    }
}
