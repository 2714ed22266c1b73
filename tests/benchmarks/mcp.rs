//! From starting an MCP server to its list of tools, against an empty Node server on the official SDK, in one run.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::{TestEnvironment, tool_path};
use serde_json::{Value, json};

const ROUNDS: usize = 21;
const EMPTY_SERVER: &str = "
    import { McpServer } from '@modelcontextprotocol/server';
    import { StdioServerTransport } from '@modelcontextprotocol/server/stdio';
    await new McpServer({ name: 'empty', version: '1' }, { capabilities: { tools: {} } }).connect(new StdioServerTransport());";

/// Returns the elapsed time and the tool list.
fn list_tools(command: &mut Command) -> (Duration, Value) {
    let started_at = Instant::now();
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = server.stdin.take().unwrap();
    let mut responses = BufReader::new(server.stdout.take().unwrap()).lines();
    let initialize_params =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}});
    writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": initialize_params}))
        .unwrap();
    responses.next().unwrap().unwrap();
    writeln!(input, "{}", json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).unwrap();
    writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": 2, "method": "tools/list"})).unwrap();
    let response = responses.next().unwrap().unwrap();
    let elapsed = started_at.elapsed();
    drop(input);
    server.wait().unwrap();
    (elapsed, serde_json::from_str::<Value>(&response).unwrap()["result"]["tools"].take())
}

pub fn bench_mcp_startup() {
    let env = TestEnvironment::new();
    let mut node = env.create_command("node");
    let mut standalone = env.create_execbro_command();
    let mut in_task = env.create_execbro_command();
    node.args(["--input-type=module", "--eval", EMPTY_SERVER]).current_dir(tool_path("programs"));
    standalone.arg("mcp");
    in_task.arg("mcp").env("EXECBRO_TASK", "a");
    let mut servers =
        [("an empty Node server", node), ("execbro mcp", standalone), ("execbro mcp, in a Task", in_task)];
    // Interleaved, so that a load spike affects all servers equally.
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| servers.each_mut().map(|(_, command)| list_tools(command))));
    let median = |server: usize| {
        let mut times = Vec::from_iter(rounds.iter().map(|round| round[server].0));
        times.sort();
        times[ROUNDS / 2].as_secs_f64()
    };
    for (index, (name, _)) in servers.iter().enumerate() {
        let time = median(index);
        let tools = &rounds[0][index].1;
        let count = tools.as_array().unwrap().len();
        let bytes = tools.to_string().len();
        println!("{name:<26}{:>8.1} ms{:>7.1}x{count:>5} tools{bytes:>8} bytes", time * 1e3, median(0) / time);
    }
}
