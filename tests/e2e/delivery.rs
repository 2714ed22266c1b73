//! Push, fast-forward and rebase, against a real bare remote.

use execbro_resources::{ConditionType, Phase};
use serde_json::{Value, json};

use crate::support::*;

fn create_env_with_remote(spec: Value) -> (TestEnvironment, Repo, Forge) {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo_with(&[("list.txt", "first\n")], spec);
    let forge = Forge::start_github(&mut env, &repo);
    env.update_config(json!({"retryProvisioner": 0}));
    env.start_controller();
    (env, repo, forge)
}

#[test]
fn retried_delivery_preserves_work_and_foreign_branch() {
    let (mut env, repo, forge) = create_env_with_remote(json!({"checks": ["echo ran >>$LAB/marks/checks"]}));
    forge.run_as_teammate("git commit -q --allow-empty -m theirs; git push -q origin HEAD:task/a");
    env.write_script(
        env.root.join("team/shop.git/hooks/pre-receive"),
        "[ -e $LAB/marks/open ] || { echo 'closed for the night'; exit 1; }",
    );
    env.apply_task("a", "echo one >work.txt", json!({"delivery": "pullRequest"}));
    let failed = env.wait_for_completion("a", Phase::Failed);
    assert!(
        failed.reason.as_str() == "DeliveryFailed" && failed.message.contains("closed for the night"),
        "{}",
        failed.message
    );
    assert_eq!(env.read_file_at(&repo, "task/a", "work.txt").unwrap(), "one");

    env.update_config(json!({"pushOnDone": true}));
    env.simulate_reboot();
    env.apply_task("b", "touch b", json!({}));
    assert!(!env.wait_for_success("b").conditions.is_true(ConditionType::Delivered));
    env.create_marker("open");
    for task in ["a", "b"] {
        env.run_execbro(&["deliver", task]).expect_success();
        assert!(env.wait_for_success(task).conditions.is_true(ConditionType::Delivered));
    }
    assert_eq!(
        forge.run_as_teammate(
            "git show -s --format=%s origin/task/a; git show origin/task/a-2:work.txt origin/task/b:b"
        ),
        "theirs\none"
    );
    assert_eq!(
        (
            &*forge.list_pull_requests()[0][0],
            env.count_agent_runs("a"),
            read_file(env.marker_path("checks")).lines().count()
        ),
        ("task/a-2", 1, 2)
    );
}

#[test]
fn direct_delivery_requires_clean_checkout_and_checks() {
    let (env, repo, _) = create_env_with_remote(json!({"checks": ["git rev-parse HEAD >>$LAB/marks/checked"]}));
    write_file(&repo.path.join("list.txt"), "first\nmine\n");
    env.apply_task("a", "echo one >work.txt", json!({"delivery": "direct"}));
    assert_contains(&env.wait_for_reason("a", "CheckoutBusy").message, "has uncommitted changes");
    assert_eq!(env.run_git(&repo, "log --format=%s"), "start");
    env.run_git(&repo, "commit -qam mine");
    assert_contains(&env.wait_for_success("a").message, "The work has landed on main");
    assert_eq!(
        env.run_git(&repo, "log --format=%s; git status --short; cat work.txt"),
        "Do the work\nmine\nstart\none"
    );
    assert!(read_file(env.marker_path("checked")).trim().ends_with(&env.run_git(&repo, "rev-parse main")));

    env.run_git(&repo, "checkout -q -b elsewhere");
    env.apply_task("b", "touch b", json!({"delivery": "direct", "baseBranch": "main"}));
    assert_eq!(env.wait_for_success("b").commit.unwrap(), env.run_git(&repo, "rev-parse main"));
    assert!(!repo.path.join("b").exists());
}

#[test]
fn rebase_rewrites_only_task_commits() {
    let (env, _, forge) = create_env_with_remote(json!({"fetch": true, "delivery": "push"}));
    // The agent needs two attempts to resolve a conflict.
    let agent = "prompt=$(cat); case $prompt in *'still conflict markers'*) sed -i.x '/^[<=>]/d' list.txt; rm list.txt.x;; *conflict*) ;; *) echo ours >>list.txt;; esac";
    env.apply_task("a", agent, json!({}));
    env.wait_for_success("a");
    let rebase = |branch: &str, file: &str, line: &str| {
        forge.push_line(branch, file, line);
        env.run_execbro(&["rebase", "a"]).expect_success();
        env.wait_for_success("a");
    };
    rebase("main", "other.txt", "moved");
    assert_eq!(forge.run_as_teammate("git log --format=%s origin/task/a"), "Do the work\nmoved\nstart");
    forge.push_line("task/a", "theirs.txt", "theirs");
    let teammate_commit = forge.run_as_teammate("git rev-parse origin/task/a");
    rebase("main", "other.txt", "again");
    rebase("main", "list.txt", "clash");
    assert_eq!(
        (forge.run_as_teammate("git show origin/task/a:list.txt"), env.count_agent_runs("a")),
        ("first\nours\nclash".to_owned(), 3)
    );
    forge.run_as_teammate(&format!(
        "git merge-base --is-ancestor {teammate_commit} origin/task/a; git merge-base --is-ancestor origin/main origin/task/a"
    ));

    env.run_execbro(&["deliver", "a", "--as", "direct"]).expect_success();
    assert_eq!(env.wait_for_success("a").commit.unwrap(), forge.run_as_teammate("git rev-parse origin/main"));
}

#[test]
fn reply_after_squash_merge_opens_new_pull_request() {
    let (env, _, forge) = create_env_with_remote(json!({"delivery": "pullRequest"}));
    env.apply_task("a", "echo line >>work.txt", json!({}));
    env.wait_for_success("a");
    forge.run_as_teammate("git merge -q --squash origin/task/a; git commit -qm squashed");
    forge.run_as_teammate("echo other >work.txt; git commit -qam later; git push -q origin HEAD:main :task/a");
    env.run_execbro(&["reply", "a", "One more"]).expect_success();
    let status = env.wait_for_success("a");
    assert_eq!((status.branch.unwrap(), status.earlier_branches), ("task/a-2".into(), vec!["task/a".to_owned()]));
    assert_eq!(forge.run_as_teammate("git log --format=%s origin/task/a-2"), "Do the work\nlater\nsquashed\nstart");
    assert!(status.delivery_url.unwrap().ends_with("/pull/2"));
}

#[test]
fn reply_does_not_restore_overwritten_commits() {
    let (env, _, forge) = create_env_with_remote(json!({"delivery": "push"}));
    env.apply_task("a", "if grep -q More; then touch more; else touch work leaked; fi", json!({}));
    env.wait_for_success("a");
    forge.run_as_teammate("git checkout -q task/a; git rm -q leaked; git commit -q --amend -m clean; git push -qf");
    env.run_execbro(&["reply", "a", "More"]).expect_success();
    env.wait_for_success("a");
    assert_eq!(
        forge.run_as_teammate("git log --format=%s --name-only origin/main..origin/task/a"),
        "Do the work\n\nmore\nclean\n\nwork"
    );
}

#[test]
fn reply_uses_current_delivery_policy() {
    let (env, repo, _) = create_env_with_remote(json!({}));
    env.apply_task("a", "echo line >>work.txt", json!({}));
    env.wait_for_success("a");
    env.run_execbro(&["deliver", "a", "--as", "direct"]).expect_success();
    assert_contains(&env.wait_for_success("a").message, "has landed on main");
    env.run_execbro(&["patch", "repo/shop", "-p", "spec: {review: [delivery]}"]).expect_success();
    env.run_execbro(&["reply", "a", "More"]).expect_success();
    env.wait_for_reason("a", "WorkReady");
    env.approve("a");
    assert_contains(&env.wait_for_success("a").message, "The work is on task/a-2");
    assert_eq!(env.read_file_at(&repo, "main", "work.txt").unwrap(), "line");
}

#[test]
fn redacted_report_is_published_after_each_turn() {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo_with(&[(".gitignore", ".env\n")], json!({}));
    write_file(&repo.path.join(".env"), "API_KEY=planted-secret\n");
    env.update_config(json!({"sessionReport": {"publishTo": env.root.join("reports.git")}}));
    env.start_controller();
    env.apply_task("a", "cat .env; date +%N >>work.txt", json!({}));
    assert_contains(&env.wait_for_success("a").warnings[0], "The report's publish stage failed");
    env.run_shell(&env.root, "git init -q --bare reports.git");
    for reply in ["Use planted-secret", "Once more"] {
        env.run_execbro(&["reply", "a", reply]).expect_success();
        assert_contains(&env.wait_for_success("a").report_url.unwrap(), "main:shop/a-");
    }
    let history = env.run_shell(&env.root.join("reports.git"), "git log -p main");
    assert_eq!((history.matches("\ncommit ").count(), history.contains("planted-secret")), (1, false));
    assert_contains(&history, "API_KEY=$API_KEY");

    env.run_shell(&env.root, "rm -r reports.git; git init -q --bare --object-format=sha256 reports.git");
    for name in ["b", "c"] {
        env.apply_task(name, "touch work", json!({}));
        assert_contains(&env.wait_for_success(name).report_url.unwrap(), &format!("main:shop/{name}-"));
    }
}

#[test]
fn secret_remains_redacted_after_rotation() {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo_with(&[(".gitignore", ".env\n")], json!({"review": ["delivery"]}));
    write_file(&repo.path.join(".env"), "API_KEY=planted-secret\n");
    env.start_controller();
    env.apply_task("a", "cat .env; touch work", json!({"title": "Use planted-secret"}));
    assert_eq!(env.wait_for_reason("a", "WorkReady").agent_summary.unwrap(), "API_KEY=$API_KEY");
    assert!(!read_file(env.home().transcript("a")).contains("planted-secret"));
    assert_eq!(env.run_git(&repo, "log -1 --format=%s task/a"), "Use $API_KEY");
    env.apply_task("b", "cat .env; touch work", json!({}));
    env.wait_for_reason("b", "WorkReady");
    write_file(&repo.path.join(".env"), "API_KEY=its-successor\n");
    env.simulate_reboot();
    env.run_execbro(&["approve", "b"]).expect_success();
    env.wait_for_success("b");
    assert_eq!(env.run_shell(&env.home().report("b"), "grep -rl planted-secret . || true"), "");
}

#[test]
fn relative_remote_resolves_from_user_checkout() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    env.run_git(&repo, "clone -q --bare . ../shop.git; git remote add origin ../shop.git");
    env.apply_task("a", "touch work", json!({"delivery": "push"}));
    assert_eq!(env.wait_for_success("a").commit.unwrap(), env.run_git(&repo, "-C ../shop.git rev-parse task/a"));
}

#[test]
fn remote_only_base_supports_reply_and_rebase() {
    let (env, repo, forge) = create_env_with_remote(json!({"fetch": true}));
    forge.run_as_teammate("git tag -am v1 v1; git push -q origin v1 HEAD:refs/heads/brief");
    let agent = "reach ran-$EXECBRO_TASK; echo more >>work.txt";
    for (name, base) in [("a", "v1"), ("b", "refs/tags/v1"), ("c", "origin/main"), ("d", "brief")] {
        env.apply_task(name, agent, json!({"baseBranch": base}));
        env.wait_for_success(name);
    }
    assert_eq!(env.get_status("c").base_branch.unwrap(), "main");
    forge.run_as_teammate("git push -q origin :brief");
    for name in ["a", "b", "c", "d"] {
        env.run_execbro(&["reply", name, "More"]).expect_success();
        assert_eq!(
            env.read_file_at(&repo, &env.wait_for_success(name).branch.unwrap(), "work.txt").unwrap(),
            "more\nmore"
        );
    }
    env.run_execbro(&["rebase", "a"]).expect_success();
    env.wait_for_success("a");
    env.run_execbro(&["deliver", "a", "--as", "direct"]).expect_success();
    assert_contains(&env.wait_for_completion("a", Phase::Failed).message, "v1 is not a branch of the remote");
    env.run_execbro(&["deliver", "a", "--as", "push"]).expect_success();
    env.wait_for_success("a");

    env.apply_task("typo", agent, json!({"baseBranch": "v9"}));
    assert_contains(&env.wait_for_completion("typo", Phase::Failed).message, "the remote has no branch or tag \"v9\"");
    env.apply_task("tag", agent, json!({"baseBranch": "v1", "delivery": "direct"}));
    assert_contains(&env.wait_for_completion("tag", Phase::Failed).message, "v1 is not a branch of the remote");
    env.run_git(&repo, "tag mine");
    env.apply_resource("Repo", "shop", json!({"path": repo.path}));
    env.apply_task("local", agent, json!({"baseBranch": "mine", "delivery": "direct"}));
    assert_contains(&env.wait_for_reason("local", "NotAllowed").message, "mine is not a local branch");
    assert!(["typo", "tag", "local"].iter().all(|name| !env.marker_path(&format!("ran-{name}")).exists()));
}
