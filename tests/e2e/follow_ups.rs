//! Requests on an ended Task, and what a failed check reports.

use execbro_drivers::tree;
use execbro_resources::Phase;
use serde_json::json;

use crate::support::*;

#[test]
fn offline_requests_apply_in_order() {
    let mut env = TestEnvironment::with_running_controller();
    env.create_repo();
    env.apply_task("t", "echo work >>work", json!({}));
    env.wait_for_success("t");
    env.kill_all_processes();
    for verb in ["retry", "rebase", "cancel"] {
        env.client
            .send_request(&env.client.get_task("t").unwrap(), serde_json::from_value(json!(verb)).unwrap())
            .unwrap();
    }
    env.start_controller();
    wait_until("the retry is served", || (env.get_status("t").attempt == 2).then_some(()));
    assert_contains(&env.wait_for_completion("t", Phase::Cancelled).warnings.concat(), "`execbro rebase` was refused");
}

#[test]
fn deleting_queued_retry_removes_previous_worktree() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"cleanupWorktree": "onSuccess"}));
    env.start_controller();
    let repo = env.create_repo();
    env.apply_task("t", "echo work >work; exit 1", json!({}));
    env.wait_for_completion("t", Phase::Failed);
    env.apply_task("t", "echo work >work; exit 1", json!({"suspend": true}));
    for arguments in [&["retry", "t"][..], &["delete", "task", "t"]] {
        env.run_execbro(arguments).expect_success();
    }
    assert!(tree::list_children(&env.home().worktrees()).is_empty());
    assert_eq!(env.read_file_at(&repo, "task/t", "work").unwrap(), "work");
}

#[test]
fn failed_check_is_reported_and_correctable() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxFixRounds": 0}));
    env.start_controller();
    let check = r#"echo run >>"$LAB/marks/checks"; printf 'error: %s\n' TS2304; yes warning: unused variable | head -400; exit 137"#;
    let repo = env.create_repo_with(&[], json!({"checks": [check]}));
    env.apply_task("t", "echo work >work", json!({}));
    let status = env.wait_for_completion("t", Phase::Failed);
    assert_eq!((status.reason.as_str(), read_file(env.marker_path("checks")).lines().count()), ("ChecksFailed", 4));
    for expected in ["error: TS2304", "lines omitted]", env.home().task_log("t", "checks").to_str().unwrap()] {
        assert_contains(&status.message, expected);
    }

    env.apply_resource("Repo", "shop", json!({"path": repo.path, "checks": ["test -e work"]}));
    env.run_execbro(&["deliver", "t"]).expect_success();
    assert_eq!(env.wait_for_success("t").commit, status.commit);
    assert_eq!(env.count_agent_runs("t"), 1);
}
