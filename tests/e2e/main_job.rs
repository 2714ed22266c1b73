//! A Task file becomes a branch proved on a running app.

use execbro_resources::{ConditionType, Resolution};
use serde_json::{Value, json};

use crate::support::*;

/// Starts an agent that writes one file, blocks in a command until the `go` marker exists, then writes another.
fn start_blocked_claude_task() -> (TestEnvironment, Model, Repo) {
    let mut env = TestEnvironment::new();
    let pause = format!("touch waiting; until [ -e {} ]; do sleep 0.1; done", env.marker_path("go").display());
    let model = env.start_model(json!([Model::call_bash("echo 1 >first"), Model::call_bash(&pause), Model::call_bash("rm waiting; echo 2 >second"), {"text": "Done."}]));
    let repo = env.create_repo();
    env.start_controller();
    env.apply_claude_task("a", json!({}));
    wait_until("the agent waits", || env.home().worktree("a").join("waiting").exists().then_some(()));
    (env, model, repo)
}

#[test]
fn agent_process_survives_controller_crash() {
    let (mut env, _model, repo) = start_blocked_claude_task();
    let agent = env.wait_for_process("--session-id").pid;
    env.kill_controller();
    env.start_controller();
    env.apply_task("other", "true", json!({}));
    env.wait_for_success("other");
    assert!(env.is_alive(agent));
    env.create_marker("go");
    env.wait_for_success("a");
    assert_eq!(read_file(env.home().transcript("a")).matches(r#""subtype":"init""#).count(), 1);
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "first\nsecond");
    env.assert_no_leaked_resources();
}

#[test]
fn session_resumes_with_edits_after_reboot() {
    let (mut env, model, repo) = start_blocked_claude_task();
    let session = env.get_status("a").session_id.unwrap();
    env.wait_for_stored_session(&session, "toolu_turn_1");
    env.simulate_reboot();
    assert_eq!(env.wait_for_success("a").session_id, Some(session));
    assert_contains(&model.get_last_conversation(), "You were interrupted");
    // No file from the killed sandbox is committed, or remains in the user's repository.
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "first\nsecond");
    assert!(!repo.path.join(".git/config.lock").exists());
    env.assert_no_leaked_resources();
}

#[test]
fn task_file_runs_despite_invalid_sibling() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo_with(&[], json!({"agent": TestEnvironment::create_script_agent("cat >prompt.txt")}));
    let directory = env.home().resources().join("my tasks");
    write_file(
        &directory.join("broken.yaml"),
        "apiVersion: execbro.dev/v1alpha1\nkind: Task\nmetadata: {name: b}\nspec:\n  repo: shop\n  promt: x\n",
    );
    let file = directory.join("Réparer Orders.md");
    write_file(&file, "---\nrepo: shop\n---\nFix the orders\n");

    assert_eq!(env.wait_for_success("reparer-orders").resolution, Some(Resolution::Changed));
    assert_eq!(env.read_file_at(&repo, "task/reparer-orders", "prompt.txt").unwrap(), "Fix the orders");
    assert_eq!(read_file(&file), "---\nrepo: shop\n---\nFix the orders\n");
    let expected_error =
        format!("{}:6:3: unknown field `promt`; did you mean `prompt`?", directory.join("broken.yaml").display());
    assert_contains(&env.run_execbro(&["get", "tasks"]).stderr, &expected_error);
    wait_until("the controller reports it", || {
        read_file(env.root.join("controller.log")).contains(&expected_error).then_some(())
    });
}

#[test]
fn demo_runs_without_setup_or_leaks() {
    let mut env = TestEnvironment::new();
    env.warm_cache();
    std::fs::remove_file(env.root.join("home/.gitconfig")).unwrap();
    let output = env.run_execbro(&["demo"]);
    assert_contains(&output.stderr, "Loading the final commit on the device.");
    let shown = output.expect_success();
    for part in [
        "+        Total: {price(",
        "**Succeeded** (Verified)",
        "Checks passed: yes",
        "proof-browser.png",
        "Flow total: shows the change. On the base commit it fails at step 2.",
        "-before.png",
        "-after.png",
        "Branch:     task/demo-",
    ] {
        assert_contains(&shown, part);
    }
    env.assert_no_leaked_resources();
}

#[test]
fn demo_reports_missing_prerequisites() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"browserPath": "/no/such/browser"}));
    assert_contains(&env.run_execbro(&["demo"]).expect_failure(), "browserPath in config.json names /no/such/browser");
    env.set_variable("PATH", "/nowhere");
    assert_contains(&env.run_execbro(&["demo"]).expect_failure(), "install it from https://nodejs.org");
}

mod long {
    use super::*;

    #[test]
    fn claude_commit_is_verified_in_browser() {
        let mut env = TestEnvironment::new();
        let theme = env.home().worktree("rebrand").join("src/theme.ts");
        let model = env.start_model(json!([
            {"tool": "Read", "input": {"file_path": theme}},
            {"tool": "Edit", "input": {"file_path": theme, "old_string": "#0b6e4f", "new_string": "#c2185b"}},
            {"tool": "mcp__execbro__provision", "input": {}},
            {"text": "The accent is magenta now."},
        ]));
        env.use_npm_cache();
        let repo = env.create_example_checkout();
        let initial_user_state = env.capture_user_state(&repo);
        env.start_controller();
        for file in ["shop.yaml", "rebrand.yaml"] {
            env.run_execbro(&["apply", "-f", project_path("examples/resources").join(file).to_str().unwrap()])
                .expect_success();
        }
        env.run_execbro(&["wait", "task/rebrand", "--for=condition=Complete", "--timeout=10m"]).expect_success();

        let status = env.wait_for_success("rebrand");
        assert!(
            status.conditions.is_true(ConditionType::Verified)
                && status.conditions.is_true(ConditionType::ChecksPassed)
        );
        assert_eq!(env.run_git(&repo, "diff --name-only main task/rebrand"), "src/theme.ts");
        let proof = status.proof.unwrap();
        assert_eq!(proof.commit, env.run_git(&repo, "rev-parse task/rebrand"));
        assert_eq!(TestEnvironment::read_header_color(&proof.screenshots[0]), "#c2185b");
        std::fs::copy(&proof.screenshots[0], concat!(env!("CARGO_TARGET_TMPDIR"), "/rebrand.png")).unwrap();
        assert_contains(&model.get_last_conversation(), r#""type":"image""#);
        assert_eq!((status.spend.input_tokens, status.spend.output_tokens), (4000, 200));
        assert_eq!((status.warnings, status.denied), (vec![], vec![]));

        let outcome: Value =
            serde_json::from_str(&read_file(env.home().report("rebrand").join("outcome.json"))).unwrap();
        assert_eq!((&outcome["phase"], &outcome["verified"]), (&json!("Succeeded"), &json!(true)));
        assert_contains(&env.read_report("rebrand"), "The accent is magenta now.");
        assert_contains(
            &env.run_execbro(&["logs", "rebrand"]).expect_success(),
            "> mcp__execbro__provision\n  < The app is running",
        );
        env.assert_no_leaked_resources();
        assert_eq!(env.capture_user_state(&repo), initial_user_state);
    }
}
