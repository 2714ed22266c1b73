//! Errors that concern an agent CLI's account or installation pause its Tasks instead of failing them.

use execbro_resources::Phase;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::support::*;

/// Returns a lab that runs one Task at a time, and whose model ends each at once.
fn create_serial_environment() -> (TestEnvironment, Model) {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxDeviceFreeTasks": 1, "sessionReport": {"enabled": false}}));
    let model = env.start_model(json!([Model::call_bash("touch a"), {"text": "Done."}]));
    env.create_repo();
    env.start_controller();
    (env, model)
}

fn count_pause_notifications(env: &TestEnvironment) -> usize {
    read_file(env.marker_path("notifications")).matches("execbro has paused").count()
}

#[test]
fn an_old_cli_a_broken_sandbox_and_a_broken_config_pause_the_queue_with_one_notification() {
    let (env, _model) = create_serial_environment();
    let wait_for_cause = |cause: &str| {
        wait_until(cause, || {
            let status = env.get_status("a");
            assert!(!status.is_complete(), "{}: {}", status.reason, status.message);
            (status.reason.as_str() == "AgentUnavailable" && status.message.contains(cause)).then_some(())
        });
    };
    env.write_script("claude", "echo '2.0.1 (Claude Code)'");
    env.write_script("bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1");
    write_file(&env.root.join("home/.claude.json"), "{");
    env.apply_claude_task("a", json!({}));
    wait_for_cause("claude 2.0.1 is older than");
    env.apply_claude_task("b", json!({}));
    assert_eq!(env.wait_for_reason("b", "AgentUnavailable").started_at, None);
    env.run_execbro(&["cancel", "b"]).expect_success();
    env.run_shell(&env.root, "rm bin/claude");
    wait_for_cause("setting up uid map");
    env.run_shell(&env.root, "rm bin/bwrap");
    wait_for_cause("config_file_invalid");
    env.run_shell(&env.root, "rm home/.claude.json");
    env.wait_for_success("a");
    assert_eq!(count_pause_notifications(&env), 1);
}

#[test]
fn the_second_consecutive_failure_before_an_answer_pauses_the_queue() {
    let (env, _model) = create_serial_environment();
    env.write_script("claude", "[ \"$1\" = --version ] || { echo 'an unknown error' >&2; exit 1; }");
    ["a", "b", "c"].iter().for_each(|name| env.apply_claude_task(name, json!({})));
    assert_eq!(env.wait_for_completion("a", Phase::Failed).reason.as_str(), "AgentFailed");
    assert_contains(&env.wait_for_reason("b", "AgentUnavailable").message, "an unknown error");
    env.wait_for_reason("c", "AgentUnavailable");
    env.run_shell(&env.root, "rm bin/claude");
    env.wait_for_success("b");
    env.wait_for_success("c");
    assert_eq!(count_pause_notifications(&env), 1);
}

#[test]
fn a_command_agents_json_output_is_in_its_log() {
    let mut env = TestEnvironment::new();
    env.create_repo();
    env.start_controller();
    let lines = "{\"type\":\"error\",\"message\":\"boom\"}\n{\"type\":\"result\"}\n{\"type\":\"torn";
    env.apply_task("a", &format!("touch a; echo '{lines}'"), json!({}));
    env.wait_for_success("a");
    assert_eq!(env.run_execbro(&["logs", "a"]).expect_success(), lines);
}

mod long {
    use super::*;

    #[test]
    fn one_models_weekly_limit_is_retried_hourly_and_holds_no_other_task() {
        let (env, model) = create_serial_environment();
        let mut limit =
            crate::agent_failures::create_usage_limit_error(Timestamp::now() + SignedDuration::from_hours(100));
        limit["headers"]["anthropic-ratelimit-unified-representative-claim"] = json!("seven_day_opus");
        model.fail_from_turn(0, limit);
        env.apply_claude_task("a", json!({"agent": {"model": "opus"}}));
        let hold = wait_until("the Task is held", || env.get_status("a").progress.backoff);
        assert!(hold.retry_at <= Timestamp::now() + SignedDuration::from_hours(1), "{}", hold.retry_at);
        env.wait_for_reason("a", "ModelLimit");
        model.clear_failure();
        env.apply_claude_task("b", json!({"agent": {"model": "sonnet"}}));
        env.wait_for_success("b");
        assert_eq!(count_pause_notifications(&env), 1);
    }

    #[test]
    fn a_turn_that_a_hook_stopped_is_no_success() {
        let (env, _model) = create_serial_environment();
        let hook = json!({"type": "command", "command": "echo '{\"continue\": false}'"});
        write_file(
            &env.root.join("home/.claude/settings.json"),
            &json!({"hooks": {"PostToolUse": [{"hooks": [hook]}]}}).to_string(),
        );
        env.apply_claude_task("a", json!({}));
        assert_contains(&env.wait_for_completion("a", Phase::Failed).message, "hook_stopped");
    }

    #[test]
    fn a_codex_spend_limit_pauses_the_queue() {
        let (env, model) = create_serial_environment();
        let cause = json!({"type": "usage_limit_reached", "message": "The usage limit has been reached"});
        let headers = json!({"x-codex-rate-limit-reached-type": "workspace_owner_usage_limit_reached"});
        model.fail_from_turn(0, json!({"error": 429, "cause": cause, "headers": headers}));
        env.apply_claude_task("a", json!({"agent": {"type": "codex"}}));
        assert_contains(&env.wait_for_reason("a", "UsageLimit").message, "spend cap");
    }
}
