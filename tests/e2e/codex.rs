//! The real Codex CLI meets the same requirements as Claude Code, and either can resume a user's session.

use serde_json::{Value, json};

use crate::support::*;

fn create_codex_spec() -> Value {
    json!({"agent": {"type": "codex"}})
}

#[test]
fn sandboxed_codex_accesses_registry_and_mcp_servers() {
    let mut env = TestEnvironment::new();
    let registry = Registry::start(&env, None);
    let repo = env.create_repo();
    let outside_path = repo.path.join("outside");
    let model = env.start_model(json!([
        Model::call_mcp_tool("codex", "tickets", "read", json!({})),
        Model::call_mcp_tool("codex", "execbro", "verdict", json!({"verdict": "proceed", "text": "Fetch it."})),
        // Codex's stream does not always report a denial for a command that exits immediately.
        Model::call_shell("codex", &format!("curl -sf {}/greeting >fetched; sleep 1; echo x >{}; sleep 1", registry.url().trim_end_matches('/'), outside_path.display())),
        Model::call_shell("codex", &format!("curl -sf {}", registry.url().replace("127.0.0.1", "localhost"))),
        {"text": "Done."},
    ]));
    let server = format!(
        "mcp_servers.tickets={{required=true,command=\"node\",args=[{:?}]}}\n",
        project_path("tests/e2e/support/ticket-server.mjs")
    );
    let config = env.root.join("home/.codex/config.toml");
    write_file(&config, &(read_file(&config) + &server));
    // Codex may always write in /tmp, which contains the test environment.
    write_file(&config, &(read_file(&config) + "sandbox_workspace_write.exclude_slash_tmp=true\n"));
    env.start_controller();
    env.apply_claude_task(
        "a",
        json!({"agent": {"type": "codex", "allowDomains": [registry.host], "mcpServers": ["tickets"]}}),
    );
    let status = env.wait_for_success("a");
    assert_contains(&model.get_last_conversation(), "The orders screen is blank");
    assert_contains(&env.read_file_at(&repo, "task/a", "fetched").unwrap(), "greeting");
    assert!(!outside_path.exists() && !status.verdict.unwrap().after_edits);
    assert_eq!(
        (status.spend.input_tokens, env.run_git(&repo, "diff --name-only main task/a")),
        (5000, "fetched".into())
    );
    assert_contains(&env.read_report("a"), "outside: Read-only file system");
    assert_contains(&env.read_report("a"), "Add \"localhost\" to `agent.allowDomains`");
    assert_contains(
        &env.run_execbro(&["logs", "a"]).expect_success(),
        "> mcp__tickets__read\n  < The orders screen is blank",
    );
    let analysis: Value = serde_json::from_str(&read_file(env.home().report("a").join("analysis.json"))).unwrap();
    assert!(
        analysis["tools"]["Bash"]["calls"] == 2
            && analysis["tools"]["mcp__execbro__verdict"]["totalMs"].as_u64() > Some(0),
        "{analysis}"
    );
}

#[test]
fn codex_resumes_after_reboot_and_provider_errors() {
    let mut env = TestEnvironment::new();
    let model = env.start_model(
        json!([Model::call_shell("codex", "echo 1 >first"), Model::call_shell("codex", "echo 2 >second"), {"text": "Done."}]),
    );
    let repo = env.create_repo();
    model.fail_from_turn(1, json!({"silence": true}));
    env.start_controller();
    env.apply_claude_task("a", create_codex_spec());
    wait_until("it waits for the model", || (model.count_pending_requests() > 0).then_some(()));
    let session = wait_until("its session is known", || env.get_status("a").session_id);
    model.fail_from_turn(
        0,
        json!({"error": 429, "cause": {"type": "usage_limit_reached", "message": "The usage limit has been reached"}}),
    );
    env.simulate_reboot();
    env.wait_for_reason("a", "UsageLimit");
    model.fail_from_turn(0, json!({"error": 401}));
    assert_contains(&env.wait_for_reason("a", "LoginRequired").message, "codex login");
    model.fail_from_turn(0, json!({"error": 529}));
    env.wait_for_reason("a", "ProviderUnavailable");
    model.clear_failure();
    assert_eq!(env.wait_for_success("a").session_id, Some(session));
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "first\nsecond");
    assert_eq!(read_file(env.marker_path("notifications")).matches("execbro has paused its codex tasks").count(), 2);
    env.assert_no_leaked_resources();
}

#[test]
fn task_resumes_user_session() {
    for (agent, start_command) in [("claude", "claude -p"), ("codex", "codex exec -")] {
        let mut env = TestEnvironment::new();
        let model = env.start_model(
            json!([{"text": "The cart is in cart.js."}, Model::call_shell(agent, "touch cart.js"), {"text": "Done."}]),
        );
        let repo = env.create_repo();
        env.run_shell(&repo.path, &format!("echo 'Where is the cart?' | {start_command}"));
        let session_list = env.run_execbro(&["sessions"]).expect_success();
        let row: Vec<&str> =
            session_list.lines().nth(1).unwrap().split("   ").map(str::trim).filter(|cell| !cell.is_empty()).collect();
        assert_eq!([row[0], row[3], row[4]], [agent, repo.path.to_str().unwrap(), "Where is the cart?"]);
        env.start_controller();
        env.apply_claude_task(
            "gone",
            json!({"agent": {"type": agent, "session": "00000000-0000-4000-8000-000000000000"}}),
        );
        assert_contains(&env.wait_for_reason("gone", "AgentUnavailable").message, "no such session");
        env.apply_claude_task("a", json!({"agent": {"type": agent, "session": row[1]}}));
        assert_eq!(env.wait_for_success("a").session_id.unwrap(), row[1]);
        ["Where is the cart?", "Do the work", "do not commit"]
            .iter()
            .for_each(|part| assert_contains(&model.get_last_conversation(), part));
        assert!(env.read_file_at(&repo, "task/a", "cart.js").is_some() && !repo.path.join("cart.js").exists());
    }
}
