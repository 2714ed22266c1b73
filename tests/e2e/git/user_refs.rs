//! An agent cannot move or delete the user's branches, tags and stashes.

use serde_json::json;

use super::EDIT_README;
use crate::support::*;

fn create_repo_with_refs(env: &TestEnvironment) -> Repo {
    let repo = env.create_repo();
    let script =
        "git branch packed; git tag v1; git pack-refs --all; git branch loose; git branch both; git branch dropped
        echo mine >README.md; git stash -q";
    env.run_shell(&repo.path, script);
    repo
}

fn list_user_refs(env: &TestEnvironment, repo: &Repo) -> String {
    env.run_shell(&repo.path, "git for-each-ref | grep -v -e task/ -e refs/execbro/; git stash list")
}

#[test]
fn an_agent_changes_no_ref_of_the_users_and_the_users_own_changes_stay() {
    for uses_reftable in [false, true] {
        let mut env = TestEnvironment::new();
        if uses_reftable {
            env.use_new_git_formats();
        }
        let repo = create_repo_with_refs(&env);
        env.start_controller();
        let script = format!(
            "[ -z \"$(git stash list)\" ]; git checkout -q loose; {EDIT_README}; git commit -qam own; git branch -f both; git update-ref refs/heads/main HEAD
            git branch -qD packed; git tag -d v1; git stash clear; reach changed; await moved
            git gc -q --prune=now"
        );
        env.apply_task("a", &script, json!({}));
        env.wait_for_marker("changed");
        env.run_shell(
            &repo.path,
            "git branch -f both $(git commit-tree -m mine -p main main:); git branch -qD dropped",
        );
        let expected = list_user_refs(&env, &repo);
        env.create_marker("moved");
        let status = env.wait_for_success("a");
        assert_eq!(env.run_git(&repo, "rev-parse main"), status.base_commit.unwrap());
        assert_eq!(list_user_refs(&env, &repo), expected);
        env.run_git(&repo, "fsck --no-dangling");
        assert_eq!(env.run_git(&repo, "log --format=%s main..task/a"), "own");
        let names = "refs/heads/both, refs/heads/loose, refs/heads/main, refs/heads/packed, refs/tags/v1";
        assert_contains(&status.warnings.join("\n"), names);
    }
}

#[test]
fn a_confined_agent_cannot_change_refs_through_the_users_checkout() {
    let mut env = TestEnvironment::new();
    let repo = create_repo_with_refs(&env);
    let expected = list_user_refs(&env, &repo);
    let script = format!(
        "{EDIT_README}; git commit -qam own; commit=$(git rev-parse HEAD); cd {}
        git branch -D packed loose; git tag -d v1; git branch -f both $commit; git stash clear; git checkout -q dropped",
        repo.path.display()
    );
    let model = env.start_model(json!([Model::call_bash(&script), {"text": "Done."}]));
    env.start_controller();
    env.apply_claude_task("a", json!({}));
    env.wait_for_success("a");
    let conversation = model.get_last_conversation();
    assert_eq!(list_user_refs(&env, &repo), expected, "{conversation}");
    assert_eq!(env.run_git(&repo, "branch --show-current"), "main");
    assert_eq!(env.run_git(&repo, "log --format=%s main..task/a"), "own", "{conversation}");
    assert_eq!(env.run_shell(&repo.path, "find .git -name '.claude*' -o -name 'execbro*'"), "");
}
