//! `done`, `blocked`, and an agent that declares neither.

use execbro_resources::Phase;
use serde_json::json;

use crate::support::*;

#[test]
fn a_blocked_task_is_saved_and_not_delivered_until_a_reply_continues_it() {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo_with(&[], json!({"checks": ["touch $LAB/marks/checked"], "delivery": "push"}));
    let forge = Forge::start_github(&mut env, &repo);
    env.start_controller();
    let script = "if grep -q 'Try again'; then touch second; exit; fi
        touch first; execbro finish --outcome blocked --summary 'The registry is down.'";
    env.apply_task("a", script, json!({}));
    env.apply_task("next", "ls first second >seen", json!({"dependsOn": ["a"], "delivery": "branch"}));

    let status = env.wait_for_completion("a", Phase::Failed);
    assert_eq!(status.reason.as_str(), "Blocked");
    assert_contains(&status.message, "The registry is down; `execbro reply a");
    assert!(env.read_file_at(&repo, "task/a", "first").is_some() && !env.marker_path("checked").exists());
    assert_eq!(forge.run_as_teammate("git branch -r --list 'origin/task/*'"), "");
    assert_contains(&env.run_execbro(&["deliver", "a"]).expect_failure(), "has no finished work");
    assert_contains(&env.wait_for_reason("next", "DependencyFailed").message, "execbro reply a");

    env.run_execbro(&["reply", "a", "Try again"]).expect_success();
    env.wait_for_success("a");
    let log = forge.run_as_teammate("git log --format=%s --name-only origin/main..origin/task/a");
    assert_eq!(log, "Do the work\n\nfirst\nsecond");
    env.wait_for_success("next");
}

#[test]
fn run_exits_with_a_failure_for_a_blocked_agent_and_finish_rejects_bad_input() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    let script = "execbro finish --outcome blocked --summary '- No access'; exit 3";
    let output = Output::from_command(
        env.create_execbro_command()
            .args(["run", "Migrate", "--name", "a", "--", "sh", "-c", script])
            .current_dir(&repo.path),
        "",
    );
    assert_eq!(output.code, Some(1));
    assert_contains(&output.stdout, "**Failed** (Blocked)");
    env.apply_task("b", "touch half; execbro finish --outcome partial", json!({}));
    assert_eq!(env.wait_for_completion("b", Phase::Failed).reason.as_str(), "Blocked");

    for (arguments, expected) in [
        (["--outcome", "maybe", "--summary", "Half"], "the outcomes are done and blocked"),
        (["--outcome", "done", "--summary", " "], "summary is empty"),
        (["--outcome", "done", "--summary", "Late"], "has no running agent"),
    ] {
        assert_contains(
            &Output::from_command(env.create_execbro_command().args(["finish", "a"]).args(arguments), "")
                .expect_failure(),
            expected,
        );
    }
}

fn assert_reminder_is_sent_once(agent: &str) {
    let mut env = TestEnvironment::new();
    let model = env.start_model(json!([
        {"text": "I could not do it.", "finish": false},
        Model::call_mcp_tool(agent, "execbro", "finish", json!({"outcome": "blocked", "summary": "The API key is missing."})),
        {"text": "Reported."},
        Model::call_shell(agent, "touch work"),
        {"text": "Added the file.", "finish": false},
        {"text": "I already said so.", "finish": false},
    ]));
    env.update_config(json!({"sessionReport": {"enabled": false}}));
    env.create_repo();
    env.start_controller();
    env.apply_claude_task("a", json!({"agent": {"type": agent}}));
    let status = env.wait_for_completion("a", Phase::Failed);
    assert_eq!(status.reason.as_str(), "Blocked");
    assert_eq!(status.agent_summary.unwrap(), "The API key is missing.");

    env.run_execbro(&["reply", "a", "It is there now."]).expect_success();
    let status = env.wait_for_success("a");
    assert_eq!(model.get_last_conversation().matches("You ended without calling").count(), 2);
    assert_eq!(status.agent_summary.unwrap(), "Added the file.");
    assert_contains(&status.warnings.concat(), "ended without calling `finish`");
}

mod long {
    #[test]
    fn claude_is_asked_once_per_turn_to_call_finish() {
        super::assert_reminder_is_sent_once("claude");
    }
}

#[test]
fn codex_is_asked_once_per_turn_to_call_finish() {
    assert_reminder_is_sent_once("codex");
}
