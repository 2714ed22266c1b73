//! Recognizes what the confinement denied, from tool calls and from commands' output.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::MCP_SERVER;
use super::events::{Event, describe_call, get_text, truncate_first_line};
use crate::secrets::Redactor;

/// An operation that the confinement denied.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DeniedOperation {
    Host(String),
    /// A tool of one of the user's MCP servers.
    McpTool {
        server: String,
        tool: String,
    },
    /// Listening on a local port, with the error message.
    Listen(String),
    Action(String),
}

impl DeniedOperation {
    /// Returns the operation to report if this tool call is denied.
    pub(super) fn from_call(tool: &str, input: &Value) -> Self {
        let mcp_call = tool.strip_prefix("mcp__").and_then(|name| name.split_once("__"));
        if let Some((server, tool)) = mcp_call.filter(|(server, _)| *server != MCP_SERVER) {
            return Self::McpTool { server: server.to_owned(), tool: tool.to_owned() };
        }
        let url = url::Url::parse(get_text(&input["url"])).ok().filter(|_| tool == "WebFetch");
        let host = url.as_ref().and_then(url::Url::host_str);
        host.map_or_else(|| Self::Action(describe_call(tool, input)), |host| Self::Host(host.to_owned()))
    }

    /// Returns the denials in a shell command's `output`, which is the only record of them.
    pub(super) fn find_in_output(output: &str) -> Vec<Self> {
        let hosts =
            output.lines().filter_map(|line| line.strip_prefix("Network access to \"")?.split_once("\" was blocked"));
        let hosts = hosts.map(|(host, _)| Self::Host(host.to_owned()));
        output.lines().find_map(Self::parse_error_line).into_iter().chain(hosts).collect()
    }

    fn parse_error_line(line: &str) -> Option<Self> {
        let lowercase = line.to_lowercase();
        // macOS's sandbox fails every denied operation with EPERM.
        let is_eperm = lowercase.contains(": operation not permitted");
        let describe_error = || format!("Bash: {}", truncate_first_line(line, 200));
        if is_eperm && lowercase.contains("listen ") && !line.contains('/') {
            return Some(Self::Listen(describe_error()));
        }
        let is_signal_error = lowercase.contains("kill:") || lowercase.starts_with("kill ");
        let is_denied = lowercase.contains(": read-only file system") || (is_eperm && !is_signal_error);
        is_denied.then(|| Self::Action(describe_error()))
    }

    pub(super) fn redact_message(self, redactor: &Redactor) -> Self {
        match self {
            Self::Host(host) => Self::Host(redactor.redact(&host)),
            Self::Listen(error) => Self::Listen(redactor.redact(&error)),
            Self::Action(action) => Self::Action(redactor.redact(&action)),
            Self::McpTool { .. } => self,
        }
    }
}

/// The tool calls that have no result yet, by id.
#[derive(Default)]
pub(super) struct PendingCalls(BTreeMap<String, PendingCall>);

struct PendingCall {
    is_shell_command: bool,
    operation: DeniedOperation,
}

impl PendingCalls {
    /// Tracks `event`. Returns the denials in its output if it is the result of a shell command.
    pub fn apply_event(&mut self, event: &Event<'_>) -> Vec<DeniedOperation> {
        match event {
            Event::Call { id, tool, input } => {
                let operation = DeniedOperation::from_call(tool, input);
                self.0.insert((*id).to_owned(), PendingCall { is_shell_command: tool == "Bash", operation });
                Vec::new()
            }
            Event::Result { id, text, .. } => {
                let shell_call = self.0.remove(*id).filter(|call| call.is_shell_command);
                shell_call.map_or_default(|_| DeniedOperation::find_in_output(text))
            }
            Event::AssistantText(_) | Event::PlainOutput(_) => Vec::new(),
        }
    }

    /// Returns the operation to report if the call `id` is denied.
    pub fn get_operation(&self, id: &str) -> Option<DeniedOperation> {
        self.0.get(id).map(|call| call.operation.clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn linux_and_macos_errors_are_recognized() {
        for line in [
            "sh: 1: cannot create /a: Read-only file system",
            "touch: /Users/ann/skills/a: Operation not permitted",
            "(eval):1: operation not permitted: ../a",
            "Error: EPERM: operation not permitted, mkdir '/Users/ann/.cocoapods'",
        ] {
            assert_eq!(
                DeniedOperation::find_in_output(&format!("ok\n{line}\n")),
                [DeniedOperation::Action(format!("Bash: {line}"))]
            );
        }
        let line = "Error: listen EPERM: operation not permitted 0.0.0.0:3000";
        assert_eq!(DeniedOperation::find_in_output(line), [DeniedOperation::Listen(format!("Bash: {line}"))]);
        assert_eq!(
            DeniedOperation::find_in_output(
                "bash: kill: (1) - Operation not permitted\nkill: 1: Operation not permitted"
            ),
            []
        );
    }

    #[test]
    fn a_denied_call_identifies_its_server_or_host() {
        let mcp_tool = DeniedOperation::McpTool { server: "mail".into(), tool: "send".into() };
        assert_eq!(DeniedOperation::from_call("mcp__mail__send", &json!({})), mcp_tool);
        assert_eq!(
            DeniedOperation::from_call("WebFetch", &json!({"url": "https://a.test/b"})),
            DeniedOperation::Host("a.test".into())
        );
        assert_eq!(
            DeniedOperation::from_call("Read", &json!({"file_path": "/a"})),
            DeniedOperation::Action("Read /a".into())
        );
    }
}
