//! The tools' metadata, progress notifications, and withdrawing a flow.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn tools_are_annotated_and_redundant_ones_are_offered_only_if_an_instruction_names_them() {
    let env = TestEnvironment::new();
    write_file(&env.home().templates().join("agent-preamble.md"), "Call ios_screenshot.");
    env.apply_claude_task("a", json!({}));
    let tools = Mcp::start(env.create_execbro_command().env("EXECBRO_TASK", "a")).list_tools();
    let find_tool = |name: &str| tools.iter().find(|tool| tool["name"] == name);
    for (name, is_read_only) in [("get_logs", true), ("screenshot", true), ("tap", false), ("execute_in_app", false)] {
        assert_eq!(find_tool(name).unwrap()["annotations"]["readOnlyHint"] == true, is_read_only, "{name}");
    }
    for name in ["finish", "verdict", "provision", "submit_flow", "get_screen_state"] {
        assert_eq!(find_tool(name).unwrap()["_meta"]["anthropic/alwaysLoad"], true, "{name}");
    }
    assert!(find_tool("scan_metro").is_none() && find_tool("android_screenshot").is_none());
    assert!(find_tool("ios_screenshot").is_some());
}

#[test]
fn provision_reports_progress_while_it_waits() {
    let env = TestEnvironment::new();
    env.apply_task("a", "true", json!({}));
    let mut command = env.create_execbro_command();
    command.arg("mcp").env("EXECBRO_TASK", "a").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = command.spawn().unwrap();
    let initialize =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let call = json!({"name": "provision", "_meta": {"progressToken": "token"}});
    for message in [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": initialize}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call}),
    ] {
        writeln!(server.stdin.as_mut().unwrap(), "{message}").unwrap();
    }
    let line = BufReader::new(server.stdout.take().unwrap()).lines().nth(1).unwrap().unwrap();
    server.kill().and_then(|()| server.wait()).unwrap();
    let notification: Value = serde_json::from_str(&line).unwrap();
    assert_eq!(notification["method"], "notifications/progress");
    assert_eq!(notification["params"]["progressToken"], "token");
}

mod long {
    use super::*;

    #[test]
    fn a_failing_flow_can_be_withdrawn_unless_it_crashed_the_app() {
        let mut env = TestEnvironment::new();
        env.create_example_repo(json!({}));
        env.start_controller();
        let add_crash =
            "sed -i.old 's/draft.trim() }/draft.trim(), x: JSON.parse(\"!\") }/' src/NotesScreen.tsx; rm src/*.old";
        let script = format!("{add_crash}; execbro provision; reach up; await go; git checkout .; touch work");
        env.apply_task("a", &script, json!({}));
        env.wait_for_marker("up");
        let mut mcp = Mcp::start(env.create_execbro_command().env("EXECBRO_TASK", "a"));
        mcp.assert_call_fails(
            "submit_flow",
            json!({"name": "typo", "steps": [{"expect": "Ntoes"}]}),
            "under the same name",
        );
        let steps =
            json!([{"tap": "Notes"}, {"type": "Milk", "into": "note-input"}, {"tap": "Add note"}, {"expect": "Milk"}]);
        mcp.assert_call_fails("submit_flow", json!({"name": "note", "steps": steps}), "Submitted flows: note, typo.");
        mcp.assert_call_fails("withdraw_flow", json!({"name": "note"}), "crashed the app");
        mcp.assert_call_fails("withdraw_flow", json!({"name": "other"}), "there is no flow other");
        mcp.assert_output_contains("withdraw_flow", json!({"name": "typo"}), "Submitted flows: note.");
        env.create_marker("go");
        let flows = env.wait_for_success("a").proof.unwrap().flows;
        assert_eq!(Vec::from_iter(flows.iter().map(|flow| flow.name.as_str())), ["note"]);
    }
}
