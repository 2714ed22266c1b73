//! A sandboxed agent can perform normal development work, and nothing outside its worktree.

mod permissions;

use serde_json::json;

use crate::support::*;

#[test]
fn sandboxed_agent_receives_only_registry_token() {
    let mut env = TestEnvironment::new();
    let registry = Registry::start(&env, Some("s3cret"));
    let _model = env.start_model(
        json!([Model::call_bash("npm install greeting && echo \"[$DATABASE_URL]\" >seen"), {"text": "Done."}]),
    );
    let npmrc = format!("registry={}\n//{}/:_authToken=${{NPM_TOKEN}}\naudit=false\n", registry.url(), registry.host);
    let repo =
        env.create_package_checkout(&[("package.json", r#"{"name": "shop"}"#), (".npmrc", &npmrc)], "npm install");
    write_file(&env.root.join("shop.env"), "NPM_TOKEN=s3cret\nDATABASE_URL=private\n");
    env.apply_resource(
        "Repo",
        "shop",
        json!({"path": repo.path, "envFile": env.root.join("shop.env"), "checks": ["node -e \"require('greeting')\""]}),
    );
    env.start_controller();
    env.apply_claude_task("a", json!({}));
    assert_eq!(env.wait_for_success("a").denied, []);
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "package-lock.json\npackage.json\nseen");
    assert_eq!(env.read_file_at(&repo, "task/a", "seen").unwrap(), "[]");
    assert_eq!(env.run_shell(env.home().root(), "grep -rl s3cret . || true"), "");
}

#[test]
fn sandboxed_npm_has_the_token_of_its_registry_and_no_other() {
    let mut env = TestEnvironment::new();
    let registry = Registry::start(&env, Some("s3cret"));
    let script = "npm install greeting; cat ~/.npmrc $npm_config_userconfig; env";
    let model = env.start_model(json!([Model::call_bash(script), {"text": "Done."}]));
    let npmrc = format!(
        "registry={}\n//{}/:_authToken=s3cret\n//registry.npmjs.org/:_authToken=publish-1234\naudit=false\n",
        registry.url(),
        registry.host
    );
    write_file(&env.root.join("home/.npmrc"), &npmrc);
    let repo = env.create_repo_with(&[("package.json", "{}"), (".gitignore", "node_modules\n")], json!({}));
    env.start_controller();
    env.apply_claude_task("a", json!({}));
    env.wait_for_success("a");
    let conversation = model.get_last_conversation();
    assert!(!conversation.contains("publish-1234"), "{conversation}");
    assert_contains(&env.read_file_at(&repo, "task/a", "package.json").unwrap(), "greeting");
    assert_eq!(env.run_shell(env.home().root(), "grep -rl s3cret . || true"), "");
}

#[test]
fn sandboxed_pnpm_uses_user_registry_settings() {
    // As on a Mac or a server, and as on a Linux desktop.
    for has_runtime_directory in [false, true] {
        let mut env = TestEnvironment::new();
        if has_runtime_directory {
            env.run_shell(&env.root, "mkdir -m 700 run");
            env.set_variable("XDG_RUNTIME_DIR", env.root.join("run"));
        }
        let registry = Registry::start(&env, Some("s3cret"));
        registry.publish_module(&env, "farewell");
        let script = "pnpm add farewell && pnpm remove greeting && rm -r node_modules && pnpm exec touch ran";
        let model = env.start_model(json!([Model::call_bash(script), {"text": "Done."}]));
        let url = registry.url();
        let host = &registry.host;
        env.run_shell(
            &env.root,
            &format!("pnpm config set registry {url}; pnpm config set //{host}/:_authToken s3cret"),
        );
        let repo = env.create_package_checkout(&[("package.json", Registry::GREETING_MANIFEST)], "pnpm install");
        env.apply_resource("Repo", "shop", json!({"path": repo.path, "checks": ["node -e \"require('farewell')\""]}));
        env.start_controller();
        env.apply_claude_task("a", json!({}));
        assert_eq!(env.wait_for_success("a").denied, []);
        let changed = env.run_git(&repo, "diff --name-only main task/a");
        assert_eq!(changed, "package.json\npnpm-lock.yaml\nran", "{}", model.get_last_conversation());
    }
}

#[test]
fn denials_are_reported_with_setting_hint() {
    let mut env = TestEnvironment::new();
    let server = Registry::start(&env, None);
    let repo = env.create_repo();
    let outside = [repo.path.join("by-tool"), repo.path.join("by-shell")];
    let _model = env.start_model(json!([
        {"tool": "Write", "input": {"file_path": outside[0], "content": "x"}},
        Model::call_bash(&format!("echo x >{}", outside[1].display())),
        Model::call_bash(&format!("NO_PROXY= no_proxy= npm view greeting version --registry {} >fetched", server.url())),
        {"text": "Done."},
    ]));
    env.start_controller();
    env.apply_claude_task("a", json!({}));
    env.wait_for_success("a");
    assert!(outside.iter().all(|path| !path.exists()));
    let report = env.read_report("a");
    assert_contains(&report, &format!("Write {}. `agent.permissions: full` would allow it.", outside[0].display()));
    assert_contains(&report, "by-shell: Read-only file system");
    assert_contains(&report, &format!("Add \"{}\" to `agent.allowDomains`", server.host));

    env.apply_claude_task("allowed", json!({"agent": {"allowDomains": [server.host]}}));
    env.wait_for_success("allowed");
    assert_eq!(env.read_file_at(&repo, "task/allowed", "fetched").unwrap(), "1.0.0");
}

#[test]
fn cancelled_run_reports_denials_and_incomplete_cost() {
    let mut env = TestEnvironment::new();
    let outside = env.create_repo().path.join("outside");
    let model = env.start_model(json!([
        {"tool": "Write", "input": {"file_path": outside, "content": "x"}},
        Model::call_bash(&format!("echo x >{}; true", outside.display())),
    ]));
    model.fail_from_turn(2, json!({"silence": true}));
    env.start_controller();
    env.apply_claude_task("a", json!({}));
    wait_until("both are denied", || (env.get_status("a").denied.len() == 2).then_some(()));
    env.run_execbro(&["cancel", "a"]).expect_success();
    assert_contains(
        &env.wait_for_completion("a", execbro_resources::Phase::Cancelled).warnings[0],
        "cost and tokens are too low",
    );
}
