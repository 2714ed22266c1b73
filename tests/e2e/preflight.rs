//! The Repo's status and `doctor` report each error before an agent starts, and clear it once it is fixed.

use execbro_resources::{ConditionStatus, ConditionType, Phase, RepoSpec};
use serde_json::json;

use crate::support::*;

/// Waits for the Repo `shop` to have the `Ready` reason `expected`, and returns the condition's message.
#[track_caller]
pub fn wait_for_repo_reason(env: &TestEnvironment, expected: &str) -> String {
    wait_until(&format!("repo/shop has the reason {expected}"), || {
        let repo = env.client.store.find::<RepoSpec>("shop").unwrap()?;
        let ready = repo.status.conditions.get(ConditionType::Ready)?.clone();
        record_observation("repo/shop", format!("{}: {}", ready.reason, ready.message));
        (ready.reason == expected).then(|| {
            assert_eq!(ready.status == ConditionStatus::True, ["Found", "AppCannotRun"].contains(&expected));
            ready.message
        })
    })
}

fn install_node(env: &TestEnvironment, version: &str) {
    let node = env.run_shell(&env.root, "command -v node");
    env.write_script(
        env.root.join(format!("home/.nvm/versions/node/v{version}/bin/node")),
        &format!("exec {node} \"$@\""),
    );
}

#[test]
fn missing_node_blocks_repo_until_installed() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo_with(&[("package.json", "{}"), (".nvmrc", "99\n")], json!({}));
    // Only the base commit counts, not the user's working tree.
    write_file(&repo.path.join(".nvmrc"), "");
    env.apply_task("a", "touch a", json!({}));
    let expected = "asks for Node 99, which is not installed";
    assert_contains(&wait_for_repo_reason(&env, "NodeNotInstalled"), expected);
    let status = env.wait_for_reason("a", "RepoUnusable");
    assert_contains(&status.message, expected);
    assert_eq!((status.phase, status.started_at), (Phase::Queued, None));
    let doctor = env.run_execbro(&["doctor"]);
    assert_contains(&doctor.stdout, expected);
    assert_eq!(doctor.code, Some(1));

    install_node(&env, "99.0.0");
    env.wait_for_success("a");
    wait_for_repo_reason(&env, "Found");
}

#[test]
fn task_waits_when_base_becomes_unusable() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo_with(&[("package.json", "{}")], json!({}));
    wait_for_repo_reason(&env, "Found");
    env.run_shell(
        &repo.path,
        "git branch stable; npm pkg set dependencies.ui=file:../ui; git commit -qam 'Link a sibling'",
    );
    env.apply_task("a", "touch a", json!({}));
    let expected = "package.json has \"ui\": \"file:../ui\", which is outside the repository";
    assert_contains(&env.wait_for_reason("a", "RepoUnusable").message, expected);
    assert_contains(&wait_for_repo_reason(&env, "ExternalDependency"), expected);
    assert_eq!(env.run_git(&repo, "branch --list 'task/*'"), "");
    env.apply_task("other-base", "touch b", json!({"baseBranch": "stable"}));
    env.wait_for_success("other-base");

    env.run_git(&repo, "revert --no-edit HEAD");
    assert_eq!(env.wait_for_success("a").base_commit.unwrap(), env.run_git(&repo, "rev-parse main"));
    assert_eq!(env.count_agent_runs("a"), 1);
    env.assert_no_leaked_resources();
}

#[test]
fn spec_errors_report_reason_until_fixed() {
    let env = TestEnvironment::with_running_controller();
    let files = [("package.json", "{}"), ("yarn.lock", "__metadata:\n  version: 8\n"), ("docs/package.json", "{}")];
    let repo = env.create_repo_with(&files, json!({"envFile": "~/missing.env"}));
    env.apply_task("a", "touch a", json!({}));
    assert_contains(&wait_for_repo_reason(&env, "EnvFileUnreadable"), "missing.env");
    env.apply_resource("Repo", "shop", json!({"path": repo.path, "appDir": "mobile"}));
    assert_contains(&wait_for_repo_reason(&env, "AppNotFound"), "appDir, mobile, has no committed package.json");
    env.apply_resource("Repo", "shop", json!({"path": repo.path}));
    assert_contains(&wait_for_repo_reason(&env, "PackageManagerUnavailable"), "`yarn` on PATH is 1.");
    assert_eq!(env.count_agent_runs("a"), 0);
    env.run_shell(&repo.path, "git rm -q yarn.lock; git commit -qm 'Use npm'");
    env.wait_for_success("a");
}

#[test]
fn blocked_checkout_read_does_not_block_reconciles() {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo();
    // Opening a named pipe blocks, as a read does while macOS shows its consent dialog.
    env.run_shell(&repo.path, "mv .git/refs/heads/main .git/main.saved; mkfifo .git/refs/heads/main");
    env.apply_resource("Repo", "other", json!({"path": env.create_checkout("other", &[]).path}));
    env.apply_task("a", "touch a", json!({}));
    env.apply_task("b", "touch b", json!({"repo": "other"}));
    env.start_controller();
    assert_contains(&wait_for_repo_reason(&env, "AccessTimedOut"), "code/shop did not finish within 5 s");
    assert_contains(&env.wait_for_reason("a", "RepoUnusable").message, "did not finish within 5 s");
    assert_contains(&env.run_execbro(&["doctor"]).stdout, "did not finish within 5 s");
    env.wait_for_success("b");
    env.run_shell(&repo.path, "mv .git/main.saved .git/refs/heads/main");
    env.wait_for_success("a");
}

#[test]
fn unavailable_version_pinned_by_agent_fails_checks() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxFixRounds": 0}));
    env.create_repo_with(&[("package.json", "{}")], json!({}));
    env.start_controller();
    env.apply_task("a", "echo 99 >.nvmrc", json!({}));
    let status = env.wait_for_completion("a", Phase::Failed);
    assert_eq!(status.reason.as_str(), "ChecksFailed");
    assert_contains(&status.message, "asks for Node 99");
}
