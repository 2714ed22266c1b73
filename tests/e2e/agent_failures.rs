//! Unattended failures with the real Claude Code CLI: usage limits, expired logins, stalls and failing checks.

use execbro_resources::{ConditionType, Phase};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::*;

fn create_claude_env(turns: Value, config: Value, repo: Value) -> (TestEnvironment, Model, Repo) {
    let mut env = TestEnvironment::new();
    env.update_config(config);
    let model = env.start_model(turns);
    let repo = env.create_repo_with(&[], repo);
    env.start_controller();
    (env, model, repo)
}

fn create_two_edit_turns() -> Value {
    json!([Model::call_bash("touch first"), Model::call_bash("touch second"), {"text": "Done."}])
}

pub fn create_usage_limit_error(resets_at: Timestamp) -> Value {
    json!({"error": 429, "headers": {
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-reset": resets_at.as_second().to_string(),
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
    }})
}

#[test]
fn usage_limit_pauses_queue_until_reset() {
    let (mut env, model, repo) =
        create_claude_env(create_two_edit_turns(), json!({"maxDeviceFreeTasks": 1}), json!({}));
    let resets_at = Timestamp::now() + SignedDuration::from_secs(25);
    model.fail_from_turn(1, create_usage_limit_error(resets_at));
    let names = ["a", "b", "c", "d", "e"];
    names.iter().for_each(|name| env.apply_claude_task(name, json!({})));
    let blocked_statuses = names.map(|name| env.wait_for_reason(name, "UsageLimit"));
    let initial_request_count = model.request_count();
    model.clear_failure();
    env.simulate_reboot();
    env.apply_task("other-agent", "touch a", json!({}));
    env.wait_for_success("other-agent");
    wait_until("the model is asked again", || (model.request_count() > initial_request_count).then_some(()));
    assert!(Timestamp::now().as_second() >= resets_at.as_second());
    for name in names {
        assert_eq!(env.wait_for_success(name).attempt, 1);
        assert_eq!(env.run_git(&repo, &format!("diff --name-only main task/{name}")), "first\nsecond");
    }
    assert_eq!(env.get_status("a").session_id, blocked_statuses[0].session_id);
}

#[test]
fn expired_login_pauses_queue_and_notifies_once() {
    let (mut env, model, _) = create_claude_env(create_two_edit_turns(), json!({}), json!({}));
    model.fail_from_turn(0, json!({"error": 401}));
    let names = ["a", "b", "c"];
    names.iter().for_each(|name| env.apply_claude_task(name, json!({})));
    for name in names {
        assert_contains(&env.wait_for_reason(name, "LoginRequired").message, "claude auth login");
    }
    wait_until("the user is told", || env.marker_path("notifications").exists().then_some(()));
    env.simulate_reboot();
    wait_until("it has tried again", || {
        env.get_status("a").progress.backoff.filter(|backoff| backoff.attempt_count >= 2)
    });
    assert_eq!(env.get_status("c").started_at, None);
    model.clear_failure();
    names.iter().for_each(|name| drop(env.wait_for_success(name)));
    assert_eq!(read_file(env.marker_path("notifications")).matches("paused").count(), 1);
}

#[test]
fn overload_is_retried_in_same_session() {
    let (env, model, repo) = create_claude_env(create_two_edit_turns(), json!({}), json!({}));
    model.fail_from_turn(1, json!({"error": 529}));
    env.apply_claude_task("a", json!({}));
    let session = env.wait_for_reason("a", "ProviderUnavailable").session_id;
    model.clear_failure();
    assert_eq!(env.wait_for_success("a").session_id, session);
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "first\nsecond");
}

#[test]
fn api_error_fails_task_despite_exit_code_zero() {
    let (env, model, repo) = create_claude_env(create_two_edit_turns(), json!({}), json!({}));
    env.write_script("claude", &format!("{} \"$@\"; exit 0", tool_path("programs/node_modules/.bin/claude").display()));
    model.fail_from_turn(1, json!({"error": 400}));
    env.apply_claude_task("a", json!({"agent": {"model": "sonnet"}}));
    assert_contains(&env.wait_for_completion("a", Phase::Failed).message, "scripted 400");
    assert_contains(&read_file(env.home().transcript("a")), r#""subtype":"success""#);
    assert!(env.read_file_at(&repo, "task/a", "first").is_some());
}

#[test]
fn cli_hanging_after_result_still_succeeds() {
    let (env, _model, _) = create_claude_env(create_two_edit_turns(), json!({}), json!({}));
    // Only the agent's run hangs, not the later runs that write the report.
    let sleep_script = "case \"$*\" in *stream-json*) sleep 600 ;; esac";
    env.write_script(
        "claude",
        &format!("{} \"$@\"; {sleep_script}", tool_path("programs/node_modules/.bin/claude").display()),
    );
    env.apply_claude_task("a", json!({}));
    assert_eq!(env.wait_for_success("a").agent_summary.unwrap(), "Done.");
    env.assert_no_leaked_resources();
}

#[test]
fn last_result_is_used_after_background_work() {
    // The command runs longer than the CLI's grace period after a final result.
    let background_turn =
        json!({"tool": "Bash", "input": {"command": "sleep 13; touch first", "run_in_background": true}});
    let (env, _model, repo) = create_claude_env(
        json!([background_turn, {"text": "Waiting."}, Model::call_bash("touch second"), {"text": "Done."}]),
        json!({}),
        json!({}),
    );
    env.apply_claude_task("a", json!({}));
    assert_eq!(env.wait_for_success("a").agent_summary.unwrap(), "Done.");
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "first\nsecond");
}

#[test]
fn stalled_agent_is_stopped_and_resumed() {
    let (env, model, repo) = create_claude_env(create_two_edit_turns(), json!({"stuckTimeoutMinutes": 0.4}), json!({}));
    model.fail_from_turn(1, json!({"silence": true}));
    env.apply_claude_task("a", json!({}));
    wait_until("the model goes silent", || (model.count_pending_requests() > 0).then_some(()));
    model.clear_failure();
    // On a loaded machine, a slow start also counts as a stall.
    assert!(env.wait_for_success("a").progress.turn_retries.stall_count >= 1);
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "first\nsecond");
}

#[test]
fn stalled_agent_fails_after_retry_limit() {
    let (env, _model, _) = create_claude_env(json!([]), json!({"stuckTimeoutMinutes": 0.02}), json!({}));
    env.apply_task("a", "await never", json!({}));
    let status = env.wait_for_completion("a", Phase::Failed);
    assert_eq!((status.reason.as_str(), status.progress.turn_retries.stall_count), ("AgentStalled", 4));
    // A run may be stopped before it has logged itself.
    assert!(env.count_agent_runs("a") <= 4);
}

#[test]
fn unstored_session_restarts_with_full_prompt() {
    let (mut env, model, _) = create_claude_env(create_two_edit_turns(), json!({}), json!({}));
    model.fail_from_turn(0, json!({"silence": true}));
    env.apply_claude_task("a", json!({}));
    wait_until("the model is asked", || (model.count_pending_requests() > 0).then_some(()));
    let lost_session_id = env.get_status("a").session_id;
    env.kill_all_processes();
    env.run_shell(&env.root, "rm -rf home/.claude/projects");
    model.clear_failure();
    env.start_controller();
    assert_ne!(env.wait_for_success("a").session_id, lost_session_id);
    assert_contains(&model.get_last_conversation(), "Do the work");
}

#[test]
fn exhausted_budget_stops_agent_and_saves_work() {
    let turns: Vec<Value> = (0..20).map(|step| Model::call_bash(&format!("touch step{step}"))).collect();
    let (env, _model, repo) = create_claude_env(turns.into(), json!({}), json!({}));
    env.apply_claude_task("a", json!({"budgetUsd": 0.012}));
    let status = env.wait_for_completion("a", Phase::Failed);
    assert_eq!(status.reason.as_str(), "BudgetSpent");
    assert!((0.012..0.03).contains(&status.spend.cost_usd), "{}", status.spend.cost_usd);
    assert!(env.read_file_at(&repo, "task/a", "step0").is_some());
}

#[test]
fn hook_and_check_failures_resume_agent_session() {
    let turns = json!([
        Model::call_bash("touch draft"), {"text": "One."},
        Model::call_bash("touch for-hook"), {"text": "Two."},
        Model::call_bash("touch for-check"), {"text": "Three."},
    ]);
    let (env, model, repo) = create_claude_env(
        turns,
        json!({}),
        json!({"checks": ["test -e for-check -o ! -e for-hook || { echo the $((1+1))nd; exit 1; }"]}),
    );
    env.write_script(repo.path.join(".git/hooks/pre-commit"), "test -e for-hook || { echo the hook objects; exit 1; }");
    env.apply_claude_task("a", json!({}));
    let status = env.wait_for_success("a");
    assert!(status.conditions.is_true(ConditionType::ChecksPassed));
    assert_eq!(status.spend.input_tokens, 6000);
    assert_contains(&model.get_last_conversation(), "the hook objects");
    assert_contains(&model.get_last_conversation(), "the 2nd");

    env.apply_task("never", "touch for-hook", json!({}));
    let status = env.wait_for_completion("never", Phase::Failed);
    assert_eq!((status.reason.as_str(), env.count_agent_runs("never")), ("ChecksFailed", 3));
    assert_contains(&env.read_report("never"), "    the 2nd");
}

#[test]
fn failed_mcp_server_is_reported() {
    let (env, _model, _) = create_claude_env(create_two_edit_turns(), json!({}), json!({}));
    let link = env.home().bin().join("execbro");
    wait_until("the controller has made its link", || std::fs::remove_file(&link).ok());
    env.apply_claude_task("a", json!({}));
    assert_contains(&env.wait_for_success("a").warnings[0], "could not reach execbro's MCP server (failed)");
    assert_contains(&env.read_report("a"), "could not reach execbro's MCP server");
}

/// Resumes the real CLI without a terminal, to simulate an interactive user.
fn attach_as_user(env: &TestEnvironment, task: &str) {
    let claude = tool_path("programs/node_modules/.bin/claude").display().to_string();
    let user_script = format!(
        "pwd >$LAB/marks/attached-in; touch by-hand; git config attached.key value; echo 'A word from me' | {claude} --print \"$@\""
    );
    env.write_script("claude", &format!("if [ \"$1\" = --resume ]; then {user_script}; else exec {claude} \"$@\"; fi"));
    env.run_execbro(&["attach", task]).expect_success();
    assert_eq!(read_file(env.marker_path("attached-in")).trim(), env.home().worktree(task).to_str().unwrap());
}

#[test]
fn attach_saves_user_edits_as_unverified() {
    let (env, model, repo) = create_claude_env(create_two_edit_turns(), json!({}), json!({"checks": ["true"]}));
    env.apply_claude_task("a", json!({}));
    assert_eq!(env.wait_for_success("a").worktree, None);
    attach_as_user(&env, "a");
    assert!(
        model.get_last_conversation().contains("touch second")
            && model.get_last_conversation().contains("A word from me")
    );
    assert!(!env.wait_for_success("a").conditions.is_true(ConditionType::ChecksPassed));
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "by-hand\nfirst\nsecond");
    assert!(!read_file(repo.path.join(".git/config")).contains("[attached]"));
    env.assert_no_leaked_resources();
}

#[test]
fn attach_interrupts_and_resumes_running_agent() {
    let (env, model, repo) =
        create_claude_env(json!([Model::call_bash("touch first"), {"text": "Done."}]), json!({}), json!({}));
    model.fail_from_turn(1, json!({"silence": true}));
    env.apply_claude_task("a", json!({}));
    wait_until("the model goes silent", || (model.count_pending_requests() > 0).then_some(()));
    model.clear_failure();
    attach_as_user(&env, "a");
    env.wait_for_success("a");
    assert_contains(&model.get_last_conversation(), "You were interrupted");
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "by-hand\nfirst");
}
