//! Branch names, empty branches, oversized files and deleted worktrees.

use execbro_resources::Phase;
use serde_json::json;

use super::{EDIT_README, start_env};
use crate::support::*;

#[test]
fn corrected_branch_name_delivers_without_agent_rerun() {
    let env = start_env();
    let repo = env.create_repo_with(&[], json!({"delivery": "push"}));
    env.run_git(&repo, "clone -q --bare . ../shop.git; git remote add origin $PWD/../shop.git");
    let hook = "case $1 in refs/heads/feature/*) ;; *) echo 'only feature/*'; exit 1;; esac";
    env.write_script(repo.path.with_file_name("shop.git/hooks/update"), hook);
    for name in ["a", "b"] {
        env.apply_task(name, EDIT_README, json!({}));
        let message = env.wait_for_completion(name, Phase::Failed).message;
        for expected in ["only feature/*", "Repo.spec.branchTemplate", "Task.spec.branch"] {
            assert_contains(&message, expected);
        }
    }
    env.run_execbro(&["patch", "repo/shop", "-p", "spec: {branchTemplate: 'feature/{name}'}"]).expect_success();
    env.run_execbro(&["patch", "task/b", "-p", "spec: {branch: feature/SHOP-1}"]).expect_success();
    for name in ["a", "b"] {
        env.run_execbro(&["deliver", name]).expect_success();
        assert_eq!(env.wait_for_success(name).warnings, Vec::<String>::new());
        assert_eq!(env.count_agent_runs(name), 1);
    }
    env.apply_task("c", EDIT_README, json!({}));
    assert_eq!(env.wait_for_success("c").branch.unwrap(), "feature/c");
    env.apply_task("taken", "touch other", json!({"branch": "feature/c"}));
    assert_eq!(env.wait_for_success("taken").branch.unwrap(), "feature/c-2");
    assert_eq!(
        env.run_git(&repo, "-C ../shop.git branch --format='%(refname:short)'"),
        "feature/SHOP-1\nfeature/a\nfeature/c\nfeature/c-2\nmain"
    );
    let error = env.run_execbro(&["patch", "repo/shop", "-p", "spec: {branchTemplate: 'my {name}'}"]).expect_failure();
    assert_contains(&error, "not a valid git branch name");
}

#[test]
fn task_without_changes_leaves_no_branch() {
    let env = start_env();
    let repo = env.create_repo();
    env.apply_task("idle", "if grep -q More; then touch more; fi", json!({}));
    env.apply_task("reverted", "touch a; git add a; git commit -qm a; git revert --no-edit HEAD", json!({}));
    assert_eq!(env.wait_for_success("idle").branch, None);
    let saved_ref = env.wait_for_success("reverted").saved.remove(0);
    assert_eq!(env.run_git(&repo, &format!("rev-list --count main..{saved_ref}")), "2");
    env.apply_resource("Repo", "broken", json!({"path": repo.path, "setup": ["false"]}));
    env.apply_task("unprepared", "true", json!({"repo": "broken"}));
    assert_eq!(env.wait_for_completion("unprepared", Phase::Failed).reason.as_str(), "PrepareFailed");
    assert_eq!(env.run_git(&repo, "branch --format='%(refname:short)'"), "main");

    env.apply_task("dependent", EDIT_README, json!({"dependsOn": ["idle"]}));
    env.wait_for_success("dependent");
    env.run_git(&repo, "branch task/idle");
    env.run_execbro(&["reply", "idle", "More"]).expect_success();
    assert_eq!(env.wait_for_success("idle").branch.unwrap(), "task/idle-2");
    assert_eq!(env.run_git(&repo, "diff --name-only task/idle task/idle-2"), "more");
}

#[test]
fn oversized_file_is_never_committed() {
    let env = start_env();
    let repo = env.create_repo();
    let create_file = "dd if=/dev/null of=app.apk bs=1 seek=110000000";
    let commit_file = format!("{create_file}; git add -A; git -c core.compression=0 commit -qm build");
    for (name, first_turn) in [("untracked", create_file), ("committed", &commit_file)] {
        let script = format!("if grep -q 'app.apk is 105 MiB'; then rm app.apk; else {EDIT_README}; {first_turn}; fi");
        env.apply_task(name, &script, json!({}));
        env.wait_for_success(name);
        assert_eq!(env.count_agent_runs(name), 2);
        assert_eq!(env.run_git(&repo, &format!("log --format= --name-only main..task/{name}")), "README.md");
    }
    env.apply_task("stubborn", &format!("{EDIT_README}; {create_file}"), json!({}));
    let status = env.wait_for_completion("stubborn", Phase::Failed);
    assert_contains(&status.message, "app.apk is 105 MiB");
    assert!(status.worktree.unwrap().join("app.apk").exists());
    assert_eq!(env.run_git(&repo, "log --format= --name-only main..task/stubborn"), "README.md");
}

#[test]
fn worktree_deletion_stops_running_agent() {
    let env = start_env();
    let repo = env.create_repo();
    for (name, command) in [
        ("deleted", "rm -rf \"$PWD\""),
        ("unregistered", "git worktree remove --force ."),
        ("recreated", "rm -rf \"$PWD\"; mkdir -p \"$PWD/.expo\""),
    ] {
        env.apply_task(name, &format!("{EDIT_README}; git commit -qam work; {command}; await never"), json!({}));
        assert_eq!(env.wait_for_completion(name, Phase::Failed).reason.as_str(), "WorktreeLost");
        assert_eq!(env.read_file_at(&repo, &format!("task/{name}"), "README.md").unwrap(), "A shop\nline");
    }
    assert_contains(&env.get_status("recreated").warnings[0], ".earlier/recreated.1");
    std::fs::remove_dir_all(env.home().worktrees().join(".earlier")).unwrap();
    env.assert_no_leaked_resources();
}
