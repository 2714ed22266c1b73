//! Order, dependencies and suspension. The rules for devices are tested beside the allocator.

use execbro_resources::Phase;
use serde_json::json;

use crate::support::*;

#[test]
fn tasks_start_in_fifo_order_after_restart() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxDeviceFreeTasks": 1}));
    env.create_repo();
    let names = ["m", "z", "a", "q", "b", "y"];
    names.iter().for_each(|name| env.apply_task(name, "true", json!({})));
    env.start_controller();
    names.iter().for_each(|name| drop(env.wait_for_success(name)));
    assert_eq!(Vec::from_iter(read_file(env.marker_path("order")).lines()), names);
}

#[test]
fn concurrency_limit_uses_last_valid_config() {
    let mut env = TestEnvironment::with_running_controller();
    env.create_repo();
    for name in ["a", "b", "c", "d"] {
        env.apply_task(name, &format!("reach {name}; await go"), json!({}));
    }
    env.wait_for_reason("c", "WaitingForTurn");
    env.update_config(json!({"maxDeviceFreeTasks": 3}));
    env.wait_for_marker("c");
    write_file(&env.home().config(), "{\"maxDeviceFreeTasks\": 3, \"maxDeviceFreeTask\": 9}");
    assert_contains(&env.run_execbro(&["doctor"]).stdout, "did you mean `maxDeviceFreeTasks`?");
    write_file(&env.home().config(), "{\"maxDeviceFreeTasks\": 9,,}");
    assert_contains(&env.run_execbro(&["doctor"]).stdout, "config.json: key must be a string at line 1 column 26");
    env.simulate_reboot();
    wait_until("three run again", || ["a", "b", "c"].iter().all(|name| env.count_agent_runs(name) == 2).then_some(()));
    assert_contains(&env.wait_for_reason("d", "WaitingForTurn").message, "allows 3");
}

#[test]
fn task_starts_from_dependency_commits() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    env.apply_task("last", "cat one two >both", json!({"dependsOn": ["one", "two"]}));
    assert_contains(&env.wait_for_reason("last", "DependencyNotFound").message, "task/one");
    env.apply_task("one", "await go; echo 1 >one", json!({}));
    env.apply_task("two", "test -e $LAB/marks/fixed; echo 2 >two", json!({}));
    env.wait_for_reason("last", "DependencyFailed");
    env.create_marker("fixed");
    env.run_execbro(&["retry", "two"]).expect_success();
    env.wait_for_reason("last", "WaitingForDependency");
    env.create_marker("go");
    let base = env.wait_for_success("last").base_commit.unwrap();
    assert_eq!(env.read_file_at(&repo, "task/last", "both").unwrap(), "1\n2");
    assert_eq!(env.run_git(&repo, &format!("diff --name-only {base} task/last")), "both");
}

#[test]
fn dependency_cycle_or_conflict_blocks_task() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    env.apply_task("one", "echo 1 >README.md", json!({"dependsOn": ["two"]}));
    env.apply_task("two", "echo 2 >README.md", json!({"dependsOn": ["one"]}));
    env.wait_for_reason("one", "DependencyCycle");
    env.wait_for_reason("two", "DependencyCycle");
    env.apply_task("two", "echo 2 >README.md", json!({}));
    env.apply_task("rival", "echo 3 >README.md", json!({}));
    env.apply_task("last", "touch last", json!({"dependsOn": ["one", "rival"]}));
    assert_contains(&env.wait_for_reason("last", "DependencyConflict").message, "they conflict in README.md");
    env.run_shell(
        &repo.path,
        "git checkout -q task/one; git merge -q -X ours task/rival -m settle; git checkout -q main",
    );
    env.wait_for_success("last");
    assert_eq!(env.read_file_at(&repo, "task/last", "README.md").unwrap(), "1");
    env.assert_no_leaked_resources();
}

#[test]
fn suspended_task_resumes_in_same_worktree() {
    let env = TestEnvironment::with_running_controller();
    let agent = TestEnvironment::create_script_agent(
        "if [ -e first ]; then touch second; else touch first; reach running; await never; fi",
    );
    let repo = env.create_repo_with(&[], json!({"agent": agent}));
    let file = env.home().resources().join("a.md");
    let text = "---\n# Mine\nrepo: shop\n---\nDo the work\n";
    write_file(&file, text);
    let agent = env.wait_for_marker("running");
    env.run_execbro(&["suspend", "a"]).expect_success();
    env.wait_for_reason("a", "Suspended");
    wait_until("it holds nothing", || (!env.is_alive(agent) && env.read_grants().is_empty()).then_some(()));
    assert_eq!(env.run_execbro(&["get", "task/a", "-o", "jsonpath={.spec.suspend}"]).expect_success(), "true");
    env.run_execbro(&["resume", "a"]).expect_success();
    assert_eq!(env.wait_for_success("a").warnings, Vec::<String>::new());
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "first\nsecond");
    assert_eq!(read_file(&file), text.replace("shop\n", "shop\nsuspend: false\n"));
}

#[test]
fn task_waits_for_missing_repo() {
    let env = TestEnvironment::with_running_controller();
    env.apply_resource("Repo", "shops", json!({"path": "/no/such/folder"}));
    env.apply_task("a", "touch a", json!({}));
    assert_contains(&env.wait_for_reason("a", "RepoNotFound").message, "Did you mean `repo: shops`?");
    env.apply_task("b", "true", json!({"repo": "shops"}));
    assert_contains(&env.wait_for_reason("b", "RepoUnusable").message, "/no/such/folder does not exist");
    env.run_execbro(&["cancel", "b"]).expect_success();
    env.wait_for_completion("b", Phase::Cancelled);
    assert_contains(&env.read_report("b"), "**Cancelled**");
    env.create_repo();
    env.wait_for_success("a");
}
