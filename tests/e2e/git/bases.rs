//! Which commits are under a Task's branch: none that the user has not pushed, and none that were removed.

use execbro_resources::Phase;
use serde_json::{Value, json};

use super::start_env;
use crate::support::*;

const COMMIT_NOTES: &str = "echo private >notes.txt; git add notes.txt; git commit -qm 'WIP, do not push'";

/// Creates the Repo `shop`, whose `origin` is `$LAB/origin.git`.
fn create_repo_with_remote(env: &TestEnvironment, spec: Value) -> Repo {
    let repo = env.create_repo_with(&[("list.txt", "first\n")], spec);
    env.run_git(&repo, "clone -q --bare . $LAB/origin.git; git remote add origin $LAB/origin.git; git fetch -q");
    repo
}

fn list_remote_subjects(env: &TestEnvironment, revision: &str) -> String {
    env.run_shell(&env.root.join("origin.git"), &format!("git log --topo-order --format=%s {revision}"))
}

#[test]
fn unpushed_commits_are_left_out_and_listed_unless_the_repo_includes_them() {
    let env = start_env();
    let repo = create_repo_with_remote(&env, json!({"delivery": "push"}));
    env.run_shell(&repo.path, COMMIT_NOTES);
    env.apply_task("a", "test ! -e notes.txt; touch a", json!({}));
    let status = env.wait_for_success("a");
    assert_eq!(list_remote_subjects(&env, "--all"), "Do the work\nstart");
    assert_eq!(status.excluded_commits, [format!("{:.10} WIP, do not push", env.run_git(&repo, "rev-parse main"))]);
    assert_contains(&status.warnings.concat(), "includeUnpushedCommits: true");
    assert!(!status.warnings.concat().contains("WIP"));

    env.run_execbro(&["patch", "repo/shop", "-p", "spec: {includeUnpushedCommits: true}"]).expect_success();
    env.apply_task("b", "touch b", json!({}));
    env.wait_for_success("b");
    assert_eq!(list_remote_subjects(&env, "task/b"), "Do the work\nWIP, do not push\nstart");
}

#[test]
fn a_base_that_the_remote_lacks_blocks_the_task() {
    let env = start_env();
    let repo = create_repo_with_remote(&env, json!({"delivery": "push"}));
    env.run_shell(&repo.path, &format!("git checkout -qb local; {COMMIT_NOTES}; git tag local-tag"));
    let commit = env.run_git(&repo, "rev-parse HEAD");
    for (name, base, expected) in [
        ("branch", "local", "the remote has no branch or tag \"local\""),
        ("tag", "local-tag", "the remote has no branch or tag \"local-tag\""),
        ("commit", &commit, "the remote does not have the base commit"),
    ] {
        env.apply_task(name, "touch work", json!({"baseBranch": base}));
        assert_contains(&env.wait_for_reason(name, "RepoUnusable").message, expected);
        assert_eq!(env.count_agent_runs(name), 0);
    }
    assert_eq!(list_remote_subjects(&env, "--all"), "start");
}

#[test]
fn a_later_delivery_a_dependent_and_a_merge_publish_no_unpushed_commit() {
    let env = start_env();
    let repo = create_repo_with_remote(&env, json!({}));
    env.run_shell(&repo.path, COMMIT_NOTES);
    env.apply_task("a", "touch a", json!({"title": "A"}));
    env.apply_task("b", "test -e a; touch b", json!({"title": "B", "dependsOn": ["a"], "delivery": "push"}));
    env.apply_task("merges", "git merge -q main; touch c", json!({"title": "C", "delivery": "push"}));
    env.apply_task("edits", "echo more >>notes.txt", json!({}));
    for name in ["b", "merges", "edits"] {
        env.wait_for_success(name);
    }
    assert_eq!(list_remote_subjects(&env, "task/b"), "B\nA\nstart");
    assert_eq!(list_remote_subjects(&env, "task/merges"), "C\nstart");

    env.run_execbro(&["deliver", "a", "--as", "push"]).expect_success();
    assert_eq!(env.wait_for_success("a").excluded_commits.len(), 1);
    assert_eq!(list_remote_subjects(&env, "task/a"), "A\nstart");
    env.run_execbro(&["deliver", "edits", "--as", "push"]).expect_success();
    assert_contains(&env.wait_for_completion("edits", Phase::Failed).message, "the work depends on 1 commit");
    assert!(!list_remote_subjects(&env, "--all").contains("WIP"));

    env.run_git(&repo, "push -q origin main");
    env.run_execbro(&["deliver", "edits"]).expect_success();
    env.wait_for_success("edits");
    assert_eq!(env.run_git(&repo, "-C $LAB/origin.git show task/edits:notes.txt"), "private\nmore");
}

#[test]
fn a_credential_in_an_unpushed_commit_is_still_kept_out_of_a_push() {
    let env = start_env();
    let repo = create_repo_with_remote(&env, json!({"delivery": "push"}));
    write_file(&repo.path.join(".git/info/exclude"), ".env\n");
    write_file(&repo.path.join(".env"), "API_KEY=planted-secret-4711\n");
    env.run_shell(&repo.path, "echo planted-secret-4711 >local.txt; git add local.txt; git commit -qm local");
    env.apply_task("a", "echo key=planted-secret-4711 >config.txt", json!({}));
    assert_contains(&env.wait_for_completion("a", Phase::Failed).message, "API_KEY");
    assert_eq!(list_remote_subjects(&env, "--all"), "start");
}

#[test]
fn a_commit_that_was_removed_from_the_base_does_not_return() {
    let env = start_env();
    let repo = create_repo_with_remote(&env, json!({"delivery": "direct"}));
    // While the agent works, and again between the rebase and the landing.
    env.run_shell(&repo.path, &format!("git commit -q --allow-empty -m older; {COMMIT_NOTES}"));
    env.apply_task("a", "reach working; await go; touch a", json!({"review": ["delivery"]}));
    env.wait_for_marker("working");
    env.run_git(&repo, "reset -q --hard HEAD~");
    env.create_marker("go");
    env.wait_for_reason("a", "WorkReady");
    assert_eq!(env.run_git(&repo, "log --format=%s task/a"), "Do the work\nolder\nstart");
    env.run_git(&repo, "reset -q --hard HEAD~");
    for _ in 0..2 {
        env.wait_for_reason("a", "WorkReady");
        env.approve("a");
    }
    env.wait_for_success("a");
    assert_eq!(env.run_git(&repo, "log --format=%s main"), "Do the work\nstart");
}

#[test]
fn a_conflict_with_a_force_pushed_base_is_resolved_without_the_removed_commit() {
    let env = start_env();
    let repo = create_repo_with_remote(&env, json!({"delivery": "direct", "fetch": true}));
    env.run_shell(&repo.path, &format!("echo old >list.txt; git add -u; {COMMIT_NOTES}; git push -q origin main"));
    let agent = "case $(cat) in *conflict*) echo resolved >list.txt;; \
                 *) reach working; await go; echo ours | tee -a list.txt notes.txt a;; esac";
    env.apply_task("a", agent, json!({}));
    env.wait_for_marker("working");
    env.run_shell(
        &repo.path,
        "git rm -q notes.txt; echo new >list.txt; git commit -qa --amend -m amended; git push -qf origin main",
    );
    env.create_marker("go");
    assert_contains(&env.wait_for_success("a").warnings.concat(), "which main no longer has");
    assert_eq!(list_remote_subjects(&env, "main"), "Do the work\namended\nstart");
    let files = env.run_shell(&env.root.join("origin.git"), "git ls-tree --name-only main; git show main:list.txt");
    assert_eq!(files, "README.md\na\nlist.txt\nresolved");
}

#[test]
fn a_dependent_waits_while_its_dependencys_work_is_missing() {
    let env = start_env();
    let repo = env.create_repo();
    env.apply_task("a", "touch a", json!({}));
    let commit = env.wait_for_success("a").commit.unwrap();
    let wait_for_message = |expected: &str| {
        wait_until(expected, || {
            env.wait_for_reason("b", "DependencyWorkMissing").message.contains(expected).then_some(())
        });
    };
    env.run_git(&repo, "branch -f task/a main");
    env.apply_task("b", "test -e a", json!({"dependsOn": ["a"]}));
    wait_for_message("task/a no longer contains its commit");

    let other = env.create_checkout("other", &[("other.txt", "")]);
    env.apply_resource("Repo", "shop", json!({"path": other.path}));
    wait_for_message("is not in");

    env.run_git(&repo, &format!("branch -f task/a {commit}"));
    env.apply_resource("Repo", "shop", json!({"path": repo.path}));
    env.wait_for_success("b");
}

#[test]
fn merged_local_branch_is_not_published() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"retryProvisioner": 0}));
    env.start_controller();
    let repo = create_repo_with_remote(&env, json!({"delivery": "push"}));
    let date = "export GIT_COMMITTER_DATE=2020-01-01T00:00:00Z";
    env.run_shell(&repo.path, &format!("{date}; git checkout -qb private; {COMMIT_NOTES}; git checkout -q main"));
    env.apply_task("a", "git merge -q private; touch a", json!({}));
    assert_contains(&env.wait_for_completion("a", Phase::Failed).message, "of the local branch \"private\"");
    env.apply_task(
        "later",
        "reach up; await committed; git fetch -q $HOME/code/shop experiment; git merge -q FETCH_HEAD",
        json!({}),
    );
    env.wait_for_marker("up");
    env.run_shell(&repo.path, &format!("git checkout -qb experiment; {COMMIT_NOTES}; git checkout -q main"));
    env.create_marker("committed");
    assert_contains(&env.wait_for_completion("later", Phase::Failed).message, "of the local branch \"experiment\"");
    env.run_shell(&repo.path, &format!("{COMMIT_NOTES} --date=2020-01-02T00:00:00Z"));
    env.apply_task("amends", "git merge -q main; touch a; git add a; git commit -q --amend -m Add", json!({}));
    assert_contains(&env.wait_for_completion("amends", Phase::Failed).message, "of the local branch \"main\"");
    assert_eq!(list_remote_subjects(&env, "--all"), "start");
}

#[test]
fn squash_does_not_absorb_unpushed_commits() {
    let env = start_env();
    let repo = create_repo_with_remote(&env, json!({"delivery": "push"}));
    env.run_shell(
        &repo.path,
        &format!("{COMMIT_NOTES}; echo .env >>.git/info/exclude; echo API_KEY=planted-1234 >.env"),
    );
    env.apply_task("a", "git merge -q main; touch a; git add a; git commit -qm 'Use planted-1234'", json!({}));
    env.wait_for_success("a");
    assert_eq!(env.run_shell(&env.root.join("origin.git"), "git diff --name-only main task/a"), "a");
    assert!(!env.run_shell(&env.root.join("origin.git"), "git log --all").contains("WIP"));
}
