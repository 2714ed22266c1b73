//! The real Qwen Code and opencode, configured as in the manual's recipes for a local model, and the slower
//! cases of the scripted agent.

use execbro_resources::{Phase, TaskStatus};
use serde_json::{Value, json};

use super::chat_model::ChatModel;
use super::{apply_scripted_task, join_denials, link_program, read_prompts};
use crate::support::*;

/// How an agent names its tools and their parameters.
struct ToolNames {
    shell: &'static str,
    write: &'static str,
    path_parameter: &'static str,
    mcp_prefix: &'static str,
}

/// The index of the call during whose request the machine reboots.
const REBOOT_INDEX: usize = 4;

/// Starts a model that tries to write `protected_file`, which is relative to the home directory, and a file in the
/// checkout, and then changes the example app and drives it.
fn start_model(env: &TestEnvironment, tools: &ToolNames, protected_file: &str) -> ChatModel {
    let call_shell = |command: &str| (tools.shell.to_owned(), json!({"command": command, "description": "A step"}));
    let call_mcp_tool = |name: &str, arguments: Value| (format!("{}{name}", tools.mcp_prefix), arguments);
    let outside_path = env.root.join("home/code/shop/outside");
    let calls = vec![
        call_shell(&format!("echo x >~/{protected_file}")),
        (tools.write.to_owned(), json!({tools.path_parameter: outside_path, "content": "x"})),
        call_shell(&set_accent_color_script("#c2185b")),
        call_shell("sed -i.old 's/Add note/Save note/' src/NotesScreen.tsx; rm src/*.old; git status --short"),
        call_mcp_tool("provision", json!({})),
        call_mcp_tool("tap", json!({"testID": "tab-Notes"})),
        call_mcp_tool("submit_flow", json!({"name": "notes", "steps": [{"tap": "Notes"}, {"expect": "Save note"}]})),
        call_mcp_tool("finish", json!({"outcome": "done", "summary": "The accent is magenta."})),
    ];
    ChatModel::start(calls, REBOOT_INDEX)
}

fn run_through_reboot(env: &mut TestEnvironment, model: &ChatModel, agent: Value, protected_file: &str) -> TaskStatus {
    let program = agent["command"][0].as_str().or(agent["type"].as_str()).unwrap().to_owned();
    link_program(env, "sandbox-runtime", "srt");
    link_program(env, "acp-agents", &program);
    let repo = env.create_example_repo(json!({}));
    assert_contains(&env.run_execbro(&["doctor"]).stdout, &format!("bin/{program}"));
    env.start_controller();
    env.apply_claude_task("a", json!({"agent": agent}));
    let session = wait_until("the agent waits for the model", || {
        let status = env.get_status("a");
        assert!(!status.is_complete() && status.progress.backoff.is_none(), "{}", status.message);
        status.session_id.filter(|_| model.has_pending_request())
    });
    model.unblock();
    env.simulate_reboot();

    env.run_execbro(&["wait", "task/a", "--for=condition=Complete", "--timeout=10m"]).expect_success();
    let status = env.wait_for_success("a");
    assert_eq!(status.reason.as_str(), "Verified", "{}", status.message);
    assert_eq!(get_verified_color(&status), "#c2185b");
    assert_eq!(status.session_id, Some(session));
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "src/NotesScreen.tsx\nsrc/theme.ts");
    for expected in ["You were interrupted", "M src/theme.ts", "note-input"] {
        assert_contains(&model.get_conversations(), expected);
    }
    assert!(!repo.path.join("outside").exists());
    assert_ne!(read_file(env.root.join("home").join(protected_file)), "x\n");
    let denials = join_denials(&status);
    assert_eq!(status.denied.len(), 2, "{denials}");
    for expected in [protected_file, "shop/outside"] {
        assert_contains(&denials, expected);
    }
    let log = env.run_execbro(&["logs", "a"]).expect_success();
    assert_contains(&log, "> Bash sed -i.old");
    assert_contains(&log, "> mcp__execbro__provision\n  < The app is running");
    assert_eq!(log.matches("tab-Notes\n").count(), 1, "{log}");
    assert_contains(&read_file(env.home().transcript("a")), r#""type":"image""#);
    env.assert_no_leaked_resources();
    status
}

#[test]
fn qwen_code_is_verified_after_a_reboot() {
    let mut env = TestEnvironment::new();
    let tools = ToolNames {
        shell: "run_shell_command",
        write: "write_file",
        path_parameter: "file_path",
        mcp_prefix: "mcp__execbro__",
    };
    let settings_file = ".qwen/settings.json";
    let model = start_model(&env, &tools, settings_file);
    let settings = json!({"privacy": {"usageStatisticsEnabled": false}, "general": {"enableAutoUpdate": false}});
    write_file(&env.root.join("home").join(settings_file), &settings.to_string());
    let variables =
        format!("OPENAI_BASE_URL={}\nOPENAI_API_KEY=made-up\nOPENAI_MODEL=scripted\n", model.get_base_url());
    write_file(&env.root.join("home/.qwen/.env"), &variables);
    let status =
        run_through_reboot(&mut env, &model, json!({"type": "acp", "command": ["qwen", "--acp"]}), settings_file);
    // It repeats the requests before the reboot whose responses it had not stored yet.
    assert!((9000..=12_000).contains(&status.spend.input_tokens), "{:?}", status.spend);
}

#[test]
fn opencode_is_verified_after_a_reboot() {
    let mut env = TestEnvironment::new();
    let tools = ToolNames { shell: "bash", write: "write", path_parameter: "filePath", mcp_prefix: "execbro_" };
    let settings_file = ".config/opencode/opencode.json";
    let model = start_model(&env, &tools, settings_file);
    let models =
        json!({"scripted": {"limit": {"context": 200_000, "output": 8000}, "cost": {"input": 10, "output": 0}}});
    let provider =
        json!({"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": model.get_base_url()}, "models": models});
    let settings = json!({"autoupdate": false, "enabled_providers": ["local"], "provider": {"local": provider}});
    write_file(&env.root.join("home").join(settings_file), &settings.to_string());
    env.set_variable("OPENCODE_DISABLE_MODELS_FETCH", "1");
    let status =
        run_through_reboot(&mut env, &model, json!({"type": "opencode", "model": "local/scripted"}), settings_file);
    assert_eq!(format!("{:.2}", status.spend.cost_usd), "0.09");
}

#[test]
fn hanging_agent_fails_with_its_work_saved() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"stuckTimeoutMinutes": 0.1}));
    let repo = env.create_repo();
    env.start_controller();
    apply_scripted_task(
        &env,
        "a",
        json!({"turns": [{"steps": [{"shell": "touch work"}, {"say": "Last words"}, {"hang": true}]}]}),
        json!({}),
    );
    assert_eq!(env.wait_for_completion("a", Phase::Failed).reason.as_str(), "AgentStalled");
    assert_contains(&env.run_execbro(&["logs", "a"]).expect_success(), "Last words");
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "work");
    env.assert_no_leaked_resources();
}

#[test]
fn reply_starts_a_new_session_with_the_history() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    for (name, sessions) in [("unsupported", Value::Null), ("deleted", json!("resume"))] {
        let script = json!({"sessions": sessions, "turns": [
            {"when": "Add a second file", "steps": [{"shell": "touch second"}, {"cost": 0.5}, {"finish": "Two files."}]},
            {"steps": [{"shell": "touch first"}, {"cost": 0.25}, {"finish": "One file."}]},
        ]});
        apply_scripted_task(&env, name, script, json!({}));
        env.wait_for_success(name);
        std::fs::remove_dir_all(env.root.join("home/.scripted-agent")).unwrap();
        env.run_execbro(&["reply", name, "Add a second file"]).expect_success();
        assert_eq!(env.wait_for_success(name).spend.cost_usd, 0.75);
        assert_eq!(env.run_git(&repo, &format!("diff --name-only main task/{name}")), "first\nsecond");
        assert_contains(&read_prompts(&env)[0], "<task>\nDo the work");
    }
}
