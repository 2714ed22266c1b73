//! The work is saved in git regardless of the Task's outcome and the state of its worktree.

use execbro_resources::{ConditionType, Phase, Resolution};
use serde_json::json;

use crate::support::*;

const EDIT_SCRIPT: &str = "echo edited >README.md; echo new >untracked.txt";

#[track_caller]
fn assert_saved(env: &TestEnvironment, repo: &Repo, branch: &str) {
    let files = ["README.md", "untracked.txt"].map(|file| env.read_file_at(repo, branch, file));
    assert_eq!(files, [Some("edited".into()), Some("new".into())], "{branch}");
}

#[test]
fn failure_cancel_timeout_and_delete_all_save_first() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    env.write_script(repo.path.join(".git/hooks/pre-commit"), "exit 1");
    let blocking_script = |name| format!("{EDIT_SCRIPT}; reach {name}; await never");

    env.apply_task("fails", &format!("{EDIT_SCRIPT}; echo it broke; exit 1"), json!({}));
    assert_eq!(
        env.wait_for_completion("fails", Phase::Failed).message,
        "The agent exited with code 1. The work so far is on task/fails.\nit broke"
    );
    env.apply_task("times-out", &blocking_script("times-out"), json!({}));
    env.wait_for_marker("times-out");
    env.apply_task("times-out", &blocking_script("times-out"), json!({"timeout": "1s"}));
    assert_eq!(env.wait_for_completion("times-out", Phase::Failed).reason.as_str(), "TimedOut");
    env.apply_task("cancelled", &blocking_script("cancelled"), json!({}));
    env.wait_for_marker("cancelled");
    env.run_execbro(&["cancel", "cancelled"]).expect_success();
    env.wait_for_completion("cancelled", Phase::Cancelled);
    env.apply_task("deleted", &blocking_script("deleted"), json!({}));
    env.wait_for_marker("deleted");
    env.run_execbro(&["delete", "task/deleted"]).expect_success();
    assert_contains(&env.run_execbro(&["get", "task", "deleted"]).expect_failure(), "not found");

    for name in ["fails", "times-out", "cancelled", "deleted"] {
        assert_saved(&env, &repo, &format!("task/{name}"));
        assert_contains(&env.read_report(name), &format!("The work so far is on task/{name}."));
    }
    env.assert_no_leaked_resources();
}

#[test]
fn restored_task_file_resumes_only_unfinished_work() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    env.apply_task("finished", &format!("{EDIT_SCRIPT}; git add -A; git commit -qm own"), json!({}));
    env.apply_task(
        "unfinished",
        &format!("[ -e untracked.txt ] && touch resumed && exit; {EDIT_SCRIPT}; reach waiting; await never"),
        json!({}),
    );
    env.wait_for_success("finished");
    env.wait_for_marker("waiting");
    let directory = env.home().resources().join("tasks");
    env.run_shell(&directory, "mv *.yaml \"$TMPDIR\"");
    env.run_execbro(&["wait", "task/finished", "task/unfinished", "--for=delete", "--timeout=2m"]).expect_success();
    assert_saved(&env, &repo, "task/finished");
    assert_saved(&env, &repo, "task/unfinished");
    env.assert_no_leaked_resources();

    env.run_shell(&directory, "mv \"$TMPDIR\"/*.yaml .");
    env.run_execbro(&["wait", "task/unfinished", "--for=condition=Complete", "--timeout=2m"]).expect_success();
    assert_eq!(env.wait_for_success("unfinished").branch.unwrap(), "task/unfinished");
    assert!(env.read_file_at(&repo, "task/unfinished", "resumed").is_some());
    env.wait_for_success("finished");
    assert_eq!(env.count_agent_runs("finished"), 1);
}

#[test]
fn work_survives_destructive_git_commands() {
    check_destructive_git_commands(TestEnvironment::new());
}

#[test]
fn work_survives_with_reftable_and_sha256() {
    let mut env = TestEnvironment::new();
    env.use_new_git_formats();
    check_destructive_git_commands(env);
}

fn check_destructive_git_commands(mut env: TestEnvironment) {
    env.start_controller();
    let repo = env.create_repo();
    env.run_git(&repo, "branch theirs");
    let initial_user_state = env.capture_user_state(&repo);
    let first = "echo edited >README.md; git commit -qam first";
    let second = "echo new >untracked.txt";
    let cases = [
        ("detached", format!("git checkout -q --detach; {first}; {second}")),
        ("new-branch", format!("git checkout -qb elsewhere; {first}; {second}")),
        ("users-branch", format!("git checkout -q theirs; {EDIT_SCRIPT}")),
        ("diverged", format!("{first}; git checkout -q --detach HEAD~; {second}")),
        ("walked-back", format!("{EDIT_SCRIPT}; git add -A; git commit -qm all; git checkout -q --detach HEAD~")),
        ("renamed", format!("{first}; git branch -m another-name; {second}")),
        ("branch-deleted", format!("{first}; git update-ref -d refs/heads/task/branch-deleted; {second}")),
        ("orphan", format!("git checkout -q --orphan rootless; {EDIT_SCRIPT}")),
        ("link-removed", format!("{EDIT_SCRIPT}; rm .git")),
        ("reinitialized", format!("rm .git; git init -q; {EDIT_SCRIPT}; git add -A; git commit -qm mine")),
        ("pruned", format!("{first}; {second}; rm -rf \"$(git rev-parse --absolute-git-dir)\"")),
        ("index-removed", format!("{EDIT_SCRIPT}; rm \"$(git rev-parse --git-path index)\"")),
        ("stale-lock", format!("{EDIT_SCRIPT}; touch \"$(git rev-parse --git-path index.lock)\"")),
    ];
    for (name, script) in &cases {
        env.apply_task(name, script, json!({}));
        let status = env.wait_for_success(name);
        assert_eq!(
            env.run_git(&repo, &format!("diff --name-only main task/{name}")),
            "README.md\nuntracked.txt",
            "{name}"
        );
        assert_saved(&env, &repo, &status.commit.unwrap());
    }
    assert_eq!(env.run_git(&repo, "rev-parse theirs"), env.run_git(&repo, "rev-parse main"));
    assert_eq!(env.capture_user_state(&repo), initial_user_state);
}

#[test]
fn unmergeable_work_fails_task_and_is_saved() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxFixRounds": 0}));
    let repo = env.create_repo();
    env.start_controller();
    let cases = [
        ("stashed", "echo edited >README.md; git stash -q"),
        (
            "abandoned",
            "git checkout -q --detach; echo edited >README.md; git commit -qam x; git checkout -q task/abandoned",
        ),
        (
            "conflicting",
            "echo other >README.md; git commit -qam x; git checkout -q --detach HEAD~; echo edited >README.md",
        ),
    ];
    for (name, script) in cases {
        env.apply_task(name, script, json!({}));
        let status = env.wait_for_completion(name, Phase::Failed);
        assert_contains(&status.message, &status.saved[0]);
        assert_eq!(env.read_file_at(&repo, &status.saved[0], "README.md").unwrap(), "edited");
    }

    env.apply_task("mid-merge", "git checkout -qb side; echo a >README.md; git commit -qam a; git checkout -q -; echo b >README.md; git commit -qam b; git merge side || true", json!({}));
    assert_contains(&env.wait_for_completion("mid-merge", Phase::Failed).message, "merge or rebase is unfinished");
    assert_contains(&env.read_file_at(&repo, "task/mid-merge", "README.md").unwrap(), "<<<<<<<");

    env.apply_task("wiped", "echo edited >README.md; git commit -qam x; rm -rf \"$PWD\"", json!({}));
    assert_eq!(env.wait_for_completion("wiped", Phase::Failed).reason.as_str(), "WorktreeLost");
    assert_eq!(env.read_file_at(&repo, "task/wiped", "README.md").unwrap(), "edited");
    env.assert_no_leaked_resources();

    env.apply_task("nested", "git init -q inner; echo precious >inner/file", json!({}));
    let retained_worktree = env.wait_for_completion("nested", Phase::Failed).worktree.unwrap();
    assert_eq!(read_file(retained_worktree.join("inner/file")), "precious\n");
}

#[test]
fn the_work_of_a_suspended_task_outlives_its_worktree() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    for name in ["lost", "resumed"] {
        env.apply_task(
            name,
            &format!("[ ! -e untracked.txt ] || exit 0; {EDIT_SCRIPT}; reach {name}; await never"),
            json!({}),
        );
        env.wait_for_marker(name);
        env.run_execbro(&["suspend", name]).expect_success();
        let snapshot = format!("refs/execbro/saved/{name}/suspended");
        let read_snapshot = || env.read_file_at(&repo, &snapshot, "untracked.txt");
        poll_with_timeout(std::time::Duration::from_mins(1), read_snapshot).unwrap();
    }
    execbro_drivers::tree::remove(&env.home().worktree("lost")).unwrap();
    for name in ["lost", "resumed"] {
        env.run_execbro(&["resume", name]).expect_success();
    }
    let saved_refs = env.wait_for_completion("lost", Phase::Failed).saved;
    assert_saved(&env, &repo, &saved_refs[0]);
    env.wait_for_success("resumed");
    assert_eq!(env.run_git(&repo, "for-each-ref --format='%(refname)' refs/execbro"), saved_refs[0]);
}

#[test]
fn nothing_is_removed_when_saving_fails() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"retryProvisioner": 0}));
    let repo = env.create_repo();
    env.start_controller();
    env.apply_task("a", &format!("{EDIT_SCRIPT}; mv {0} {0}.moved", repo.path.display()), json!({}));
    let status = env.wait_for_completion("a", Phase::Failed);
    assert_contains(&status.warnings[0], "could not be saved in git");
    assert_eq!(read_file(status.worktree.unwrap().join("untracked.txt")), "new\n");
}

#[test]
fn commit_created_by_checks_is_rechecked() {
    let env = TestEnvironment::with_running_controller();
    let check = "git rev-parse HEAD >>$LAB/marks/checked; touch litter; [ -e late ] || { touch late; git add late; git commit -qm late; }";
    let repo = env.create_repo_with(&[], json!({"checks": [check]}));
    env.apply_task("a", "touch work", json!({}));
    let status = env.wait_for_success("a");
    assert_eq!(read_file(env.marker_path("checked")).lines().last(), status.commit.as_deref());
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "late\nwork");
    assert!(env.read_file_at(&repo, &status.saved[0], "litter").is_some());
}

#[test]
fn retry_never_moves_existing_branch() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    env.run_git(&repo, "branch task/a");
    env.apply_task("a", "echo attempt; [ -e $LAB/marks/fixed ] || { touch first; exit 1; }; touch second", json!({}));
    let first = env.wait_for_completion("a", Phase::Failed);
    env.create_marker("fixed");
    env.run_execbro(&["retry", "a"]).expect_success();
    let second = env.wait_for_success("a");
    assert_eq!(
        (second.attempt, second.branch.unwrap(), second.earlier_branches),
        (2, "task/a-3".into(), vec!["task/a-2".into()])
    );
    assert_eq!(
        env.run_git(&repo, "rev-parse task/a task/a-2"),
        format!("{}\n{}", first.base_commit.unwrap(), first.commit.unwrap())
    );
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a-3"), "second");
    assert_eq!(env.run_execbro(&["logs", "a"]).expect_success(), "attempt");
    assert_contains(&read_file(env.home().reports().join(".earlier/a.1/task-report.md")), "**Failed**");
}

#[test]
fn unchanged_worktree_reports_no_changes() {
    let env = TestEnvironment::with_running_controller();
    env.create_repo_with(&[], json!({"checks": ["true"]}));
    env.apply_task("a", "echo All done and tested!", json!({}));
    let status = env.wait_for_success("a");
    assert_eq!(status.resolution, Some(Resolution::NoChanges));
    assert!(
        ![ConditionType::ChecksPassed, ConditionType::Verified, ConditionType::Delivered]
            .iter()
            .any(|kind| status.conditions.is_true(*kind))
    );
    assert_contains(&env.run_execbro(&["get", "tasks"]).expect_success(), "Succeeded   NoChanges");
    assert_contains(&env.read_report("a"), "The agent finished without changing anything.");
}

#[test]
fn ignored_files_are_backed_up_before_checks() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxFixRounds": 0}));
    let repo = env.create_repo_with(
        &[(".gitignore", "dist/\n.env\n")],
        json!({"checks": ["grep -qx A=1 .env", "test ! -e needs-dist -o -e dist/gen.js"]}),
    );
    write_file(&repo.path.join(".env"), "A=1\n");
    env.start_controller();
    let ignored = "mkdir dist; echo made >dist/gen.js; echo A=2 >.env";
    env.apply_task("leans", &format!("{ignored}; touch needs-dist"), json!({}));
    assert_contains(&env.wait_for_completion("leans", Phase::Failed).message, "Git ignores dist, .env");
    for (name, extra_script) in [("works", "touch work"), ("only", "true")] {
        env.apply_task(name, &format!("{ignored}; {extra_script}"), json!({}));
        assert_contains(&env.wait_for_success(name).warnings[0], "Git ignores dist, .env");
        assert_eq!(env.run_shell(&env.home().retained_files(name), "cat */dist/gen.js */.env"), "made\nA=2");
    }
}

#[test]
fn edits_to_generated_files_and_packages_and_names_that_git_refuses_are_saved_until_gc() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxFixRounds": 0}));
    let setup = [
        "test -d gen || { mkdir gen; echo generated | tee gen/edited >gen/rewritten; }",
        "test -d node_modules/ui || { mkdir -p node_modules/ui; echo installed >node_modules/ui/index.js; }",
    ];
    let check = "test \"$(cat gen/* node_modules/ui/* | xargs)\" = 'generated generated installed'";
    let files = [(".gitignore", "gen\nnode_modules\n"), ("package.json", "{}"), ("src/a", "a\n")];
    let repo = env.create_repo_with(&files, json!({"setup": setup, "checks": [check]}));
    env.start_controller();
    let paths = "gen/edited gen/added node_modules/ui/index.js x/.GIT git~1/a y/.git src/.git";
    let edits = format!("mkdir x y git~1; echo generated >gen/rewritten; echo mine | tee {paths}");
    for (name, extension, phase) in [
        ("works", "touch work", Phase::Succeeded),
        ("only", "true", Phase::Succeeded),
        ("fails", "exit 1", Phase::Failed),
    ] {
        env.apply_task(name, &format!("{edits}; {extension}"), json!({}));
        let warnings = env.wait_for_completion(name, phase).warnings.join("\n");
        let expected = "Git ignores gen/added, gen/edited, node_modules/ui/index.js and refuses the name of git~1, src/.git, x/.GIT, y/.git,";
        assert_contains(&warnings, expected);
        assert_eq!(
            env.run_shell(&env.home().retained_files(name), &format!("cd *; cat {paths} | uniq")),
            "mine",
            "{name}"
        );
    }
    assert_eq!(env.run_git(&repo, "diff --name-only main task/works"), "work");
    env.assert_no_leaked_resources();
    let count_kept_files = || execbro_drivers::tree::list_files_by_size(&env.home().retained_files("")).len();
    env.run_execbro(&["gc"]).expect_success();
    assert_eq!(count_kept_files(), 21);
    env.run_execbro(&["gc", "--kept"]).expect_success();
    assert_eq!(count_kept_files(), 0);
}

#[test]
fn check_fixes_are_committed() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo_with(&[], json!({"checks": ["echo good >a.txt", "grep good a.txt"]}));
    env.apply_task("a", "echo bad >a.txt", json!({}));
    assert!(env.wait_for_success("a").conditions.is_true(ConditionType::ChecksPassed));
    assert_eq!(env.read_file_at(&repo, "task/a", "a.txt").unwrap(), "good");
}

#[test]
fn setup_and_check_output_is_not_committed() {
    let env = TestEnvironment::with_running_controller();
    let check = "touch junk; echo $$ >$LAB/marks/checking; sleep 600";
    let repo =
        env.create_repo_with(&[], json!({"setup": ["echo generated >one; echo generated >two"], "checks": [check]}));
    env.apply_task("idle", "true", json!({}));
    assert_eq!(env.wait_for_success("idle").resolution, Some(Resolution::NoChanges));
    env.apply_task("edits", "echo mine >two", json!({}));
    env.wait_for_marker("checking");
    env.run_execbro(&["cancel", "edits"]).expect_success();
    env.wait_for_completion("edits", Phase::Cancelled);
    assert_eq!(env.run_git(&repo, "diff --name-only main task/edits"), "two");
}

#[test]
fn hidden_and_stashed_changes_are_detected() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxFixRounds": 0}));
    let repo = env.create_repo_with(&[("a.txt", "a\n"), (".gitignore", ".env\ndist\n")], json!({}));
    write_file(&repo.path.join(".env"), "KEY=planted-secret\n");
    env.run_git(&repo, "config core.ignoreStat true");
    env.write_script(repo.path.join(".git/hooks/post-checkout"), "echo stamp >>a.txt; exit 1");
    env.start_controller();
    for (name, script) in [
        ("skip", "git update-index --skip-worktree a.txt"),
        ("assume", "git update-index --assume-unchanged a.txt"),
        ("plain", "true"),
    ] {
        env.apply_task(name, &format!("{script}; echo work >>a.txt"), json!({}));
        assert_eq!(env.read_file_at(&repo, &env.wait_for_success(name).branch.unwrap(), "a.txt").unwrap(), "a\nwork");
    }
    env.run_shell(&repo.path, "rm .git/hooks/post-checkout; git config core.ignoreStat false");
    let conflict_script = "git checkout -qb one; echo 1 >a.txt; git commit -qam 1; git checkout -q -; echo 2 >a.txt; git commit -qam 2; git merge one || git add -A";
    for (name, script, cause) in [
        ("stashed", "git checkout -qb scratch; echo work >>a.txt; git stash", "there is work in refs/execbro/saved"),
        ("detached", "git checkout -q --detach; echo other >>a.txt; git stash", "there is work in refs/execbro/saved"),
        ("markers", conflict_script, "conflict markers in a.txt"),
        ("orphan", "git checkout -q --orphan pages; git commit -qm pages", "no history in common"),
    ] {
        env.apply_task(name, script, json!({}));
        assert_contains(&env.wait_for_completion(name, Phase::Failed).message, cause);
    }
    env.apply_task(
        "bulky",
        "mkdir dist cfg; echo notes >dist/notes.md; head -c 51000000 /dev/zero >dist/big; cp .env cfg/key; touch b",
        json!({}),
    );
    assert_contains(&env.wait_for_success("bulky").warnings.join("\n"), "Git ignores dist");
    assert_eq!(
        env.run_shell(&env.home().retained_files("bulky"), "cat */dist/notes.md; cat */dist/big | wc -c | xargs"),
        "notes\n51000000"
    );
    assert_eq!(env.run_git(&repo, "diff --name-only main task/bulky"), "b");
    env.assert_no_leaked_resources();
}

#[test]
fn user_commit_on_task_branch_is_preserved() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo_with(&[("made.txt", "old\n")], json!({"setup": ["echo new >made.txt"]}));
    env.apply_task("idle", "true", json!({}));
    assert_eq!(env.wait_for_success("idle").reason.as_str(), "NoChanges");
    env.apply_task("a", "reach a; await go; touch work.txt", json!({}));
    env.wait_for_marker("a");
    env.run_shell(&repo.path, "git checkout -qb mine; touch human.txt; git add -A; git commit -qm mine; git update-ref refs/heads/task/a HEAD");
    env.create_marker("go");
    assert_contains(&env.wait_for_success("a").warnings[0], "`setup` changed made.txt");
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "human.txt\nmade.txt\nwork.txt");
}
