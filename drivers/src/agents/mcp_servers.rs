//! Identifies execbro's MCP server among those of an agent CLI.

use serde_json::Value;

/// The name under which an agent gets execbro's server.
pub(super) const MCP_SERVER: &str = "execbro";

/// Whether the `command` and `args` of `server` start execbro's earlier Node server.
pub(super) fn is_node_server(server: &Value) -> bool {
    const PACKAGES: [&str; 3] = ["execbro", "react-native-ai-devtools", "react-native-ai-debugger"];
    let arguments =
        server["args"].as_array().into_iter().flatten().chain([&server["command"]]).filter_map(Value::as_str);
    arguments
        .map(|argument| argument.rsplit("node_modules/").next().unwrap_or(argument).trim_start_matches(".bin/"))
        .any(|argument| {
            let installed = argument.rsplit_once("/bin/").map_or(argument, |(_, program)| program);
            PACKAGES.contains(&installed.split(['@', '/']).next().unwrap_or_default())
        })
}
