//! What pull requests, published reports and commit messages leave out.

use serde_json::json;

use super::{assert_not_contains, wait_for_gate};
use crate::support::*;

#[test]
fn replies_rejections_and_local_paths_are_not_published() {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo_with(&[], json!({"delivery": "pullRequest", "review": ["delivery"]}));
    let forge = Forge::start_github(&mut env, &repo);
    env.run_shell(&env.root, "git init -q --bare reports.git");
    env.update_config(json!({"sessionReport": {"publishTo": env.root.join("reports.git")}}));
    env.start_controller();
    let script = r#"prompt=$(cat); echo $$ >>work.txt
        case $prompt in *made-up-99*)
            if execbro finish --outcome done --summary Done --commit-message 'Use made-up-99'; then exit 1; fi
            execbro finish --outcome done --summary "Signed in with made-up-99. See $PWD/work.txt and $HOME/notes. $prompt" \
                --commit-message "Edit $PWD/work.txt";;
        esac"#;
    env.apply_task("a", script, json!({}));
    let approve_turn = || {
        let hash = wait_for_gate(&env, "a").approval.unwrap().hash;
        env.run_execbro(&["approve", "a", "--hash", &hash]).expect_success();
        env.wait_for_success("a");
    };
    wait_for_gate(&env, "a");
    env.run_execbro(&["reject", "a", "-m", "This is sloppy, like most of Dana's code"]).expect_success();
    approve_turn();
    assert_not_contains(&forge.list_pull_requests().concat().concat(), "sloppy");
    env.run_execbro(&["reply", "a", "Sign in as ann@example.com with made-up-99, and fix the cart"]).expect_success();
    approve_turn();

    let messages = forge.run_as_teammate("git log --format=%s origin/main..origin/task/a");
    assert_eq!(messages, "Edit ./work.txt\nDo the work\nDo the work");
    let pull_request = forge.list_pull_requests().concat().concat();
    assert_contains(&pull_request, "> Signed in with (redacted). See ./work.txt and ~/notes.");
    for text in [pull_request, env.run_shell(&env.root.join("reports.git"), "git log -p main")] {
        for private_text in ["sloppy", "ann@example.com", "made-up-99", env.root.to_str().unwrap()] {
            assert_not_contains(&text, private_text);
        }
    }
    assert_contains(&env.read_report("a"), "sloppy");
}

#[test]
fn a_denied_command_is_in_the_owners_report_only() {
    let mut env = TestEnvironment::new();
    let _model =
        env.start_model(json!([Model::call_bash("touch work; touch ~/outside-the-worktree"), {"text": "Done."}]));
    let repo = env.create_repo_with(&[], json!({"delivery": "pullRequest"}));
    let forge = Forge::start_github(&mut env, &repo);
    env.update_config(json!({"sessionReport": {"enabled": false}}));
    env.start_controller();
    env.apply_claude_task("a", json!({}));
    env.wait_for_success("a");
    assert_contains(&env.read_report("a"), "outside-the-worktree");
    assert_not_contains(&forge.list_pull_requests()[0][2], "outside-the-worktree");
}

#[test]
fn local_paths_in_the_agents_own_commit_messages_are_removed() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    env.apply_task("a", r#"touch a; git add a; git commit -qm "Edit $PWD/a, see $HOME/notes""#, json!({}));
    env.wait_for_success("a");
    assert_eq!(env.run_git(&repo, "log --format=%B main..task/a").trim(), "Do the work\n\n- Edit ./a, see ~/notes");
}
