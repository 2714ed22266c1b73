//! An MCP client that checks every response for test secrets.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use super::{record_observation, wait_until};

/// Every secret in these tests contains this substring.
pub const SECRET_MARKER: &str = "planted-in";

pub struct Mcp {
    server: Child,
    responses: BufReader<ChildStdout>,
    /// Passed as `device`, unless it is empty.
    pub device: &'static str,
    /// The tools that have returned a result without an error.
    pub successful_tools: BTreeSet<String>,
    /// The images of the last response.
    pub images: Vec<Value>,
}

impl Mcp {
    pub fn start(execbro: &mut Command) -> Self {
        Self::attach(execbro.arg("mcp"))
    }

    /// Runs `command` as the server, without adding arguments.
    pub fn attach(command: &mut Command) -> Self {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let responses = BufReader::new(server.stdout.take().unwrap());
        let mut mcp = Self { server, responses, device: "", successful_tools: BTreeSet::new(), images: Vec::new() };
        let client = json!({"name": "test", "version": "1"});
        mcp.send_request(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
        );
        mcp.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        mcp
    }

    fn send(&mut self, message: Value) {
        writeln!(self.server.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn send_request(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        loop {
            let mut line = String::new();
            self.responses.read_line(&mut line).unwrap();
            assert!(!line.contains(SECRET_MARKER), "{line}");
            let mut message: Value = serde_json::from_str(&line).unwrap();
            assert!(message["error"].is_null(), "{line}");
            // Anything else is a notification.
            if !message["id"].is_null() {
                return message["result"].take();
            }
        }
    }

    pub fn list_tools(&mut self) -> Vec<Value> {
        serde_json::from_value(self.send_request("tools/list", json!({}))["tools"].take()).unwrap()
    }

    /// Returns the response text without the `<app-data>` tags.
    pub fn try_call(&mut self, tool: &str, mut arguments: Value) -> Result<String, String> {
        if !self.device.is_empty() && arguments["device"].is_null() {
            arguments["device"] = self.device.into();
        }
        let result = self.send_request("tools/call", json!({"name": tool, "arguments": arguments}));
        self.images = result["content"].as_array().unwrap()[1..].to_vec();
        let text = result["content"][0]["text"].as_str().unwrap();
        let text = text.trim_start_matches("<app-data>\n").trim_end_matches("\n</app-data>").to_owned();
        record_observation(format!("{tool} on {:?}", self.device), &text);
        if result["isError"] == true {
            return Err(text);
        }
        self.successful_tools.insert(tool.to_owned());
        Ok(text)
    }

    /// Returns the tool's structured content, whether or not the result is an error.
    pub fn call_for_json(&mut self, tool: &str, arguments: Value) -> Value {
        self.send_request("tools/call", json!({"name": tool, "arguments": arguments}))["structuredContent"].take()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> String {
        let outcome = self.try_call(tool, arguments);
        assert!(outcome.is_ok(), "{tool} on {}: {}", self.device, outcome.unwrap_err());
        outcome.unwrap()
    }

    #[track_caller]
    pub fn assert_output_contains(&mut self, tool: &str, arguments: Value, expected: &str) -> String {
        let text = self.call(tool, arguments);
        assert!(text.contains(expected), "{tool} on {}: expected {expected:?} in:\n{text}", self.device);
        text
    }

    #[track_caller]
    pub fn assert_call_fails(&mut self, tool: &str, arguments: Value, cause: &str) {
        let outcome = self.try_call(tool, arguments);
        assert!(outcome.as_ref().is_err_and(|text| text.contains(cause)), "{tool}: expected {cause:?} in {outcome:?}");
    }

    /// Calls `tool` until its output contains `expected`, for asynchronous app behavior.
    #[track_caller]
    pub fn wait_for_output(&mut self, tool: &str, arguments: Value, expected: &str) -> String {
        wait_until(expected, || self.try_call(tool, arguments.clone()).ok().filter(|text| text.contains(expected)))
    }

    /// Repeats a gesture until the screen contains `expected`: a loaded machine may interpret a long press as a tap.
    pub fn repeat_until_visible(&mut self, tool: &str, arguments: Value, expected: &str) {
        wait_until(expected, || {
            self.call(tool, arguments.clone());
            self.call("get_screen_state", json!({})).contains(expected).then_some(())
        });
    }

    #[track_caller]
    pub fn wait_for_screen_text(&mut self, expected: &str) -> String {
        self.wait_for_output("get_screen_state", json!({}), expected)
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        // `wait` closes the server's stdin first.
        let _ = self.server.wait();
    }
}
