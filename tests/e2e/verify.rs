//! `execbro verify`, and Tasks with `verifyCommit`.

use execbro_resources::Reason;
use serde_json::json;

use crate::support::*;

/// Commits what `script` changes on a new branch from main, and returns that commit.
fn create_branch(env: &TestEnvironment, repo: &Repo, name: &str, script: &str) -> String {
    let commit = "git add -A && git -c user.name=Test -c user.email=test@example.test commit -qm change";
    env.run_shell(&repo.path, &format!("git switch -qc {name} main && {script} && {commit} && git switch -q main"));
    env.run_git(repo, &format!("rev-parse {name}"))
}

fn run_verify(env: &TestEnvironment, repo: &Repo, arguments: &[&str]) -> Output {
    Output::from_command(env.create_execbro_command().arg("verify").args(arguments).current_dir(&repo.path), "")
}

#[test]
fn check_regression_exits_with_1_and_changes_no_branch() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo_with(&[], json!({"checks": ["test ! -e broken"], "delivery": "direct"}));
    create_branch(&env, &repo, "feature", "touch broken");
    env.run_git(&repo, "switch -q feature");
    let capture_state = || env.capture_user_state(&repo) + &env.run_git(&repo, "branch -v");
    let state = capture_state();
    let output = run_verify(&env, &repo, &["HEAD"]);
    assert_eq!(output.code, Some(1), "{}{}", output.stdout, output.stderr);
    assert_contains(&output.stdout, "ChecksFailed");
    assert_eq!(capture_state(), state);
}

#[test]
fn errors_exit_with_2_and_name_the_cause() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    create_branch(&env, &repo, "feature", "touch new");
    for (arguments, expected) in [
        (&["missing"][..], "no branch, tag or commit \"missing\""),
        (&["main"], "main has no commit that main lacks"),
        (&["feature", "--base", "missing"], "no branch, tag or commit \"missing\""),
        (&["https://github.com/team/other/pull/7"], "has no remote for https://github.com/team/other"),
        (&["feature"], "NotVerified"),
    ] {
        let output = run_verify(&env, &repo, arguments);
        assert_eq!(output.code, Some(2), "{arguments:?}: {}{}", output.stdout, output.stderr);
        assert_contains(&(output.stdout + &output.stderr), expected);
    }
}

#[test]
fn edits_by_the_agent_and_the_checks_are_not_verified() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo_with(&[], json!({"checks": ["grep -qx original file && echo formatted >README.md"]}));
    let fork_point = env.run_git(&repo, "rev-parse main");
    let commit = create_branch(&env, &repo, "feature", "echo original >file");
    create_branch(&env, &repo, "later", "touch later");
    let script = "echo edited >file; git -c user.name=A -c user.email=a@example.test commit -qam edit; touch extra";
    env.apply_task("a", script, json!({"verifyCommit": commit, "baseBranch": "later", "verify": "onRequest"}));
    let status = env.wait_for_success("a");
    assert_eq!(status.reason, Reason::Unverified);
    assert_eq!(status.commit, Some(commit));
    assert_eq!(status.base_commit, Some(fork_point));
    assert_eq!(env.run_git(&repo, "branch --list 'task/*'"), "");
    assert_contains(&env.run_execbro(&["deliver", "a"]).expect_failure(), "only verifies a commit");
}

mod long {
    use super::*;

    #[test]
    fn branch_is_judged_by_its_flows() {
        let mut env = TestEnvironment::with_running_controller();
        let repo = env.create_example_repo(json!({}));
        let write_flow = |name: &str, text: &str| {
            format!(
                "mkdir -p .maestro && printf 'appId: shop\\n---\\n- launchApp\\n- assertVisible: {text}\\n' >.maestro/{name}.yaml"
            )
        };
        create_branch(&env, &repo, "flows", &write_flow("tabs", "About"));
        env.run_git(&repo, "merge -q flows");
        let rename_tab =
            |name: &str| format!("sed -i.old 's/\\b{name}\\b/Renamed/g' src/App.tsx && rm src/App.tsx.old");
        create_branch(&env, &repo, "good", &format!("{} && {}", rename_tab("Notes"), write_flow("renamed", "Renamed")));
        create_branch(&env, &repo, "bad", &rename_tab("About"));
        assert_contains(&run_verify(&env, &repo, &["good"]).expect_success(), "(Verified)");
        let output = run_verify(&env, &repo, &["bad"]);
        assert_eq!(output.code, Some(1), "{}{}", output.stdout, output.stderr);
        assert_contains(&output.stdout, "tabs");
    }
}
