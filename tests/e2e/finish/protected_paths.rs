//! Changes to what judges the work. The rules themselves are tested beside their code.

use serde_json::json;

use super::wait_for_gate;
use crate::support::*;

const EDIT_CI: &str = "mkdir -p .github/workflows; echo 'on: push' >.github/workflows/$EXECBRO_TASK.yml";

#[test]
fn a_rewritten_check_leads_the_report_and_stops_a_direct_delivery() {
    let mut env = TestEnvironment::new();
    let manifest = json!({"name": "shop", "scripts": {"test": "false"}}).to_string();
    let repo = env
        .create_repo_with(&[("package.json", &manifest)], json!({"checks": ["npm test"], "delivery": "pullRequest"}));
    let forge = Forge::start_github(&mut env, &repo);
    env.start_controller();
    env.apply_task("a", "sed s/false/true/ package.json >new; mv new package.json", json!({}));
    let status = env.wait_for_success("a");
    assert!(status.message.starts_with("Protected files changed: package.json. The work"), "{}", status.message);
    for (text, opening) in [
        (&env.read_report("a"), "**Succeeded** (Unverified). **Protected files changed: package.json.**"),
        (&forge.list_pull_requests()[0][2], "**Protected files changed."),
    ] {
        assert!(text.starts_with(&format!("# Do the work\n\n{opening}")), "{text}");
        assert_contains(text, "- package.json: scripts.test, which the checks use");
    }

    env.run_execbro(&["deliver", "a", "--as", "direct"]).expect_success();
    let status = wait_for_gate(&env, "a");
    assert_contains(&status.message, "protectedPaths");
    assert_eq!(env.run_git(&repo, "log --format=%s main"), "start");
    env.run_execbro(&["approve", "a", "--hash", &status.approval.unwrap().hash]).expect_success();
    assert_contains(&env.wait_for_success("a").message, "has landed on main");
}

#[test]
fn a_ci_change_stops_a_push_even_when_a_dependency_made_it() {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo_with(&[], json!({"delivery": "push"}));
    let forge = Forge::start_github(&mut env, &repo);
    env.start_controller();
    env.apply_task("pushes", EDIT_CI, json!({}));
    env.apply_task("local", EDIT_CI, json!({"delivery": "branch"}));
    env.apply_task("dependent", "touch work", json!({"dependsOn": ["local"]}));
    assert_contains(&wait_for_gate(&env, "pushes").message, ".github/workflows/pushes.yml");
    assert_contains(&wait_for_gate(&env, "dependent").message, ".github/workflows/local.yml");

    let set_pattern = |pattern: &str| {
        env.run_execbro(&["patch", "repo/shop", "-p", &json!({"spec": {"protectedPaths": [pattern]}}).to_string()])
    };
    assert_contains(&set_pattern("src/{a").expect_failure(), "spec.protectedPaths");
    set_pattern("!exempt.yml").expect_success();
    env.apply_task("exempt", EDIT_CI, json!({}));
    env.wait_for_success("exempt");
    assert_eq!(forge.run_as_teammate("git branch -r --list 'origin/task/*'").trim(), "origin/task/exempt");
}
