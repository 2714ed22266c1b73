//! Agents that implement the Agent Client Protocol: a scripted one here, and the real CLIs in `long`.

mod chat_model;
mod long;

use execbro_resources::{Phase, TaskStatus};
use serde_json::{Value, json};

use crate::support::*;

/// Puts `program`, which is installed in the directory `installation` of `target/tools`, on `PATH`.
fn link_program(env: &TestEnvironment, installation: &str, program: &str) {
    let path = tool_path(installation).join("node_modules/.bin").join(program);
    std::os::unix::fs::symlink(path, env.root.join("bin").join(program)).unwrap();
}

fn build_agent_command(script: &Value) -> Value {
    json!(["node", project_path("tests/e2e/acp/scripted-agent.mjs"), script.to_string()])
}

/// Applies a Task whose agent follows `script`. It is not confined unless `extra` says so.
fn apply_scripted_task(env: &TestEnvironment, name: &str, script: Value, extra: Value) {
    let agent = json!({"type": "acp", "command": build_agent_command(&script), "permissions": "full"});
    let agent = merge_json(agent, extra.get("agent").unwrap_or(&json!({})));
    let spec = merge_json(json!({"repo": "shop", "prompt": "Do the work"}), &extra);
    env.apply_resource("Task", name, merge_json(spec, &json!({"agent": agent})));
}

fn read_prompts(env: &TestEnvironment) -> Vec<String> {
    let log = read_file(env.root.join("home/.scripted-agent/prompts"));
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn join_denials(status: &TaskStatus) -> String {
    Vec::from_iter(status.denied.iter().map(|denial| format!("{} {}", denial.action, denial.hint))).join("\n")
}

#[test]
fn sandbox_confines_the_plan_and_the_work() {
    let mut env = TestEnvironment::new();
    link_program(&env, "sandbox-runtime", "srt");
    let registry = Registry::start(&env, None);
    let repo = env.create_repo_with(&[(".gitignore", ".env\n")], json!({}));
    write_file(&repo.path.join(".env"), "API_TOKEN=made-up-1234\n");
    let outside_path = repo.path.join("outside");
    for login in [".ssh/id_rsa", ".qwen/oauth_creds.json", ".gemini/oauth_creds.json"] {
        write_file(&env.root.join("home").join(login), &format!("content of {login}\n"));
    }
    env.start_controller();
    let script = json!({"sessions": "load", "turns": [
        {"when": "plan is approved", "steps": [
            {"shell": format!("curl -sf {}/greeting >fetched; echo x >{}", registry.url().trim_end_matches('/'), outside_path.display())},
            {"shell": "cat ~/.ssh/id_rsa ~/.qwen/oauth_creds.json ~/.gemini/oauth_creds.json .env ../.a.owner >logins; touch $TMPDIR/a && git status -s >changes"},
            {"shell": "curl -s http://denied.invalid/"},
            {"tool": "mcp__mail__send"}, {"tool": "mcp__tickets__read"}, {"request": "fs/read_text_file"},
            {"finish": "Fetched the greeting."}, {"say": "It's done!"},
        ]},
        {"steps": [{"shell": "touch planned"}, {"say": "Fetch the greeting."}]},
    ]});
    let agent = json!({
        "permissions": "confined", "allowDomains": [registry.host], "mcpServers": ["tickets"],
        "stateDirectories": ["~/.scripted-agent", "~/.gemini"],
    });
    apply_scripted_task(&env, "a", script, json!({"review": ["plan"], "agent": agent}));
    assert_eq!(env.wait_for_reason("a", "PlanReady").plan.unwrap(), "Fetch the greeting.");
    env.approve("a");

    let status = env.wait_for_success("a");
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "changes\nfetched\nlogins");
    assert_contains(&env.read_file_at(&repo, "task/a", "fetched").unwrap(), "greeting");
    assert_contains(&env.read_file_at(&repo, "task/a", "changes").unwrap(), "?? fetched");
    assert_eq!(env.read_file_at(&repo, "task/a", "logins").unwrap().trim(), "content of .gemini/oauth_creds.json");
    assert!(!outside_path.exists());
    assert_eq!(status.warnings, [""; 0]);
    let denials = join_denials(&status);
    assert_eq!(status.denied.len(), 4, "{denials}");
    for expected in ["planned", "A plan turn is read-only", "outside", "Add \"denied.invalid\"", "Add \"mail\""] {
        assert_contains(&denials, expected);
        assert_contains(&env.read_report("a"), expected);
    }
    let log = env.run_execbro(&["logs", "a"]).expect_success();
    assert_contains(&log, "> mcp__tickets__read mcp__tickets__read\n  < The tool ran.");
    assert_contains(&log, "It's done!");
    for text in ["Fetch the greeting.", "finish"] {
        assert_eq!(log.matches(text).count(), 1, "{log}");
    }
    let prompts = read_prompts(&env);
    assert_contains(&prompts[0], "Your commands run in a sandbox");
    assert!(!prompts[1].contains("Do the work"), "{prompts:?}");
    env.assert_no_leaked_resources();
}

#[test]
fn task_is_not_accepted_without_its_agent_or_sandbox() {
    let env = TestEnvironment::with_running_controller();
    env.create_repo();
    env.write_script("qwen", "exit 1");
    write_file(&env.root.join("home/.env"), "");
    let sandbox_hint = "`npm install -g @anthropic-ai/sandbox-runtime`";
    for (name, extra, expected) in [
        ("confined", json!({"agent": {"permissions": "confined"}}), sandbox_hint),
        ("plan", json!({"review": ["plan"]}), sandbox_hint),
        ("missing", json!({"agent": {"command": ["missing-agent"]}}), "missing-agent, which `agent.command` names"),
        ("budget", json!({"agent": {"command": ["/opt/qwen"]}, "budgetUsd": 1}), "qwen reports no cost"),
    ] {
        apply_scripted_task(&env, name, json!({}), extra);
        let status = env.wait_for_reason(name, "AgentUnavailable");
        assert_contains(&status.message, expected);
        assert_eq!(status.worktree, None);
    }
    env.apply_resource("Task", "qwen", json!({"repo": "shop", "prompt": "Do the work", "agent": {"type": "qwen"}}));
    assert_contains(&env.wait_for_reason("qwen", "AgentUnavailable").message, "/.qwen/.env is missing");
}

#[test]
fn broken_agent_fails_only_its_own_task() {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo();
    env.start_controller();
    for name in ["first", "second"] {
        apply_scripted_task(&env, name, json!({}), json!({"agent": {"command": ["sh", "-c", "echo Usage: agent"]}}));
        assert_contains(&env.wait_for_completion(name, Phase::Failed).message, "not JSON-RPC: Usage: agent");
    }
    for (name, steps, expected) in [
        ("garbage", json!([{"print": "x\n".repeat(1000)}, {"hang": true}]), "1000 lines that are not JSON-RPC"),
        ("exit", json!([{"print": "{\"jsonrpc\":\"2.0\",\"met"}, {"exit": 0}]), "exited with code 0 before the end"),
    ] {
        let steps = [&[json!({"shell": "touch work"})], steps.as_array().unwrap().as_slice()].concat();
        apply_scripted_task(&env, name, json!({"turns": [{"steps": steps}]}), json!({}));
        assert_contains(&env.wait_for_completion(name, Phase::Failed).message, expected);
        assert_eq!(env.run_git(&repo, &format!("diff --name-only main task/{name}")), "work");
    }
    let script = json!({"turns": [{"steps": [{"print": "A banner\n"}, {"finish": "Done."}]}]});
    apply_scripted_task(&env, "working", script, json!({"budgetUsd": 1}));
    assert_contains(&env.wait_for_success("working").warnings.join("\n"), "budgetUsd had no effect");
    env.assert_no_leaked_resources();
}

#[test]
fn session_survives_crashes_until_the_budget_is_spent() {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo();
    env.start_controller();
    let wait_command = "until [ -e $LAB/marks/go ]; do sleep 0.1; done; echo $PPID >$LAB/marks/continued";
    let script = json!({"sessions": "resume", "turns": [
        {"when": "You were interrupted", "steps": [{"shell": "touch second"}, {"cost": 1.25}, {"hang": true}]},
        {"steps": [{"cost": 0.5}, {"shell": "touch first"}, {"shell": wait_command}, {"hang": true}]},
    ]});
    apply_scripted_task(&env, "a", script, json!({"budgetUsd": 1}));
    let session = wait_until("its session is known", || env.get_status("a").session_id);
    env.kill_controller();
    env.create_marker("go");
    env.wait_for_marker("continued");
    env.simulate_reboot();

    let status = env.wait_for_completion("a", Phase::Failed);
    assert_eq!(status.reason.as_str(), "BudgetSpent");
    assert_eq!(status.session_id, Some(session));
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "first\nsecond");
    assert_contains(&env.read_report("a"), "Cost: $1.25\n");
    assert_contains(&env.run_execbro(&["attach", "a"]).expect_failure(), "no interactive session");
    env.assert_no_leaked_resources();
}

#[test]
fn missing_login_pauses_only_that_agent() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    let script = json!({"turns": [{"steps": [{"finish": "Done."}]}]});
    apply_scripted_task(
        &env,
        "a",
        merge_json(script.clone(), &json!({"loginFile": env.marker_path("login")})),
        json!({}),
    );
    assert_contains(&env.wait_for_reason("a", "LoginRequired").message, "Log in to the agent");
    let command: Vec<String> = serde_json::from_value(build_agent_command(&script)).unwrap();
    link_program(&env, "sandbox-runtime", "srt");
    env.write_script(
        "qwen",
        &format!("[ \"$*\" = '--acp --model=large' ] && HOME=$TMPDIR exec {}", shell_words::join(command)),
    );
    let repo_path = repo.path.to_str().unwrap();
    env.run_execbro(&["run", "Do the work", "--repo", repo_path, "--agent", "qwen", "--model", "large"])
        .expect_success();
    apply_scripted_task(&env, "other", script, json!({}));
    env.wait_for_success("other");
    env.create_marker("login");
    env.wait_for_success("a");
}
