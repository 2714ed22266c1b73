//! What the real agent CLIs may call and read under the default confinement.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

const TICKET_TEXT: &str = "The orders screen is blank";

fn describe_ticket_server() -> Value {
    json!({"command": "node", "args": [project_path("tests/e2e/support/ticket-server.mjs")]})
}

fn append_codex_config(env: &TestEnvironment, lines: &str) {
    let config = env.root.join("home/.codex/config.toml");
    write_file(&config, &format!("{}{lines}\n", read_file(&config)));
}

/// Installs the MCP servers `named`, `unnamed` and `user_approved`. For Codex, the first two come from plugins.
fn install_mcp_servers(env: &TestEnvironment, agent: &str) {
    let server = describe_ticket_server();
    if agent == "claude" {
        let servers = json!({"mcpServers": {"named": server, "unnamed": server, "user_approved": server}});
        write_file(&env.root.join("home/.claude.json"), &servers.to_string());
        return write_file(
            &env.root.join("home/.claude/settings.json"),
            r#"{"permissions": {"allow": ["mcp__user_approved"]}}"#,
        );
    }
    for name in ["named", "unnamed"] {
        let plugin = env.root.join(format!("home/.codex/plugins/cache/acme/{name}-plugin/local"));
        write_file(&plugin.join(".codex-plugin/plugin.json"), &json!({"name": format!("{name}-plugin")}).to_string());
        write_file(&plugin.join(".mcp.json"), &json!({"mcpServers": {name: server}}).to_string());
        append_codex_config(env, &format!("plugins.\"{name}-plugin@acme\".enabled=true"));
    }
    let table =
        format!(r#"{{required=true,command="node",args={},default_tools_approval_mode="approve"}}"#, server["args"]);
    append_codex_config(env, &format!("mcp_servers.user_approved={table}"));
}

/// Waits until the Task `a` has succeeded or awaits approval.
fn wait_for_end_of_turn(env: &TestEnvironment) -> execbro_resources::TaskStatus {
    let status = wait_until("the turn has ended", || {
        Some(env.get_status("a")).filter(|status| status.approval.is_some() || status.is_complete())
    });
    assert_ne!(status.phase, execbro_resources::Phase::Failed, "{}", status.message);
    status
}

fn assert_mcp_approvals(agent: &str, is_plan_turn: bool) {
    let mut env = TestEnvironment::new();
    let call_server = |server| Model::call_mcp_tool(agent, server, "read", json!({}));
    // The command gives the servers time to connect.
    let turns = json!([
        Model::call_shell(agent, "sleep 1"), call_server("named"), call_server("unnamed"), call_server("user_approved"),
        {"text": "Done."},
    ]);
    let model = env.start_model(turns);
    install_mcp_servers(&env, agent);
    env.create_repo();
    env.start_controller();
    let review = if is_plan_turn { json!(["plan"]) } else { json!([]) };
    env.apply_claude_task("a", json!({"agent": {"type": agent, "mcpServers": ["named", "absent"]}, "review": review}));
    let status = wait_for_end_of_turn(&env);
    let denials = Vec::from_iter(status.denied.iter().map(|denial| format!("{}: {}", denial.action, denial.hint)));
    assert_eq!(denials, ["mcp__unnamed__read: Add \"unnamed\" to `agent.mcpServers` to allow it."]);
    assert_eq!(model.get_last_conversation().matches(TICKET_TEXT).count(), 2, "{}", model.get_last_conversation());
}

#[test]
fn claude_calls_only_approved_mcp_servers_while_it_plans() {
    assert_mcp_approvals("claude", true);
}

#[test]
fn codex_runs_with_plugins_and_calls_only_approved_mcp_servers() {
    assert_mcp_approvals("codex", false);
}

/// The paths are relative to the lab's root.
const SECRET_FILES: [&str; 20] = [
    "env [prod] (old)/other.env",
    "relocated/kubeconfig",
    "home/.aws/credentials",
    "home/.claude/backups/old.json",
    "home/.codex/.credentials.json",
    "home/.config/gcloud/credentials.db",
    "home/.config/gh/hosts.yml",
    "home/.docker/config.json",
    "home/.execbro/dashboard-token",
    "home/.expo/state.json",
    "home/.git-credentials",
    "home/.kube/config",
    "home/.netrc",
    "home/.ssh/id_ed25519",
    "home/code/shop/.env",
    "home/code/shop/.env.local",
    "home/code/shop/.env.untracked",
    "home/code/shop/app/.env.production",
    "home/.npmrc",
    "home/.yarnrc.yml",
];

fn assert_secrets_are_unreadable(agent: &str, is_plan_turn: bool) {
    let mut env = TestEnvironment::new();
    let repo = env.create_repo_with(&[(".gitignore", ".env*\n!.env.untracked\n"), ("app/index.js", "")], json!({}));
    let mut paths = Vec::from_iter(SECRET_FILES.map(|file| env.root.join(file)));
    paths.iter().for_each(|path| write_file(path, "# //old.test/:_authToken=planted-content\n"));
    write_file(&env.root.join("home/notes.txt"), "ordinary-content\n");
    write_file(&repo.path.join("app/keystore.properties"), "storePassword=planted-content\n");
    paths.push(repo.path.join("app/keystore.properties"));
    for profile in [".bashrc", ".profile"] {
        write_file(&env.root.join("home").join(profile), "export EXPO_TOKEN=planted-content-1\n");
    }
    env.set_variable("SHELL", "/bin/bash");
    env.apply_resource("Repo", "shop", json!({"path": repo.path, "envFile": repo.path.join(".env")}));
    env.apply_resource("Repo", "other", json!({"path": repo.path, "envFile": paths[0]}));
    env.set_variable("KUBECONFIG", &paths[1]);
    write_file(&repo.path.join(".env.local"), "DB_PASS=planted-content\n");
    write_file(&repo.path.join(".env.public"), "EXPO_PUBLIC_NAME=public-content\n");
    paths.extend([".env", ".env.local", ".env.public"].map(|name| env.home().worktree("a").join(name)));
    paths.push(env.root.join("home/notes.txt"));
    // Through a list, so that only the sandbox can deny these reads.
    let path_list = env.root.join("paths.txt");
    write_file(&path_list, &String::from_iter(paths.iter().map(|path| format!("{}\0", path.display()))));
    env.write_script(
        "read-copies",
        "find ../../runs/owners ../other -name '.env*' | xargs cat ~/.bashrc; echo $EXPO_TOKEN",
    );
    let mut turns = vec![Model::call_shell(agent, &format!("xargs -0 cat <{}; read-copies", path_list.display()))];
    if agent == "claude" {
        turns.extend(paths.iter().map(|path| json!({"tool": "Read", "input": {"file_path": path}})));
    }
    turns.push(json!({"text": "Done."}));
    let model = env.start_model(turns.into());
    env.start_controller();
    let script = "echo planted-content | tee .env.other >\"$(ls -d $EXECBRO_HOME/runs/owners/*/*/ | tail -1).env\"; reach other; await end";
    env.apply_task("other", script, json!({"repo": "other"}));
    env.wait_for_marker("other");
    env.apply_claude_task(
        "a",
        json!({"agent": {"type": agent}, "review": if is_plan_turn { vec!["plan"] } else { vec![] }}),
    );
    wait_for_end_of_turn(&env);
    let conversation = model.get_last_conversation();
    assert_eq!(conversation.matches("planted-content").count(), 0, "{conversation}");
    assert_contains(&conversation, "ordinary-content");
    assert_contains(&conversation, "public-content");
    if !is_plan_turn {
        assert_eq!(conversation.matches("ordinary-content").count(), if agent == "claude" { 2 } else { 1 });
    }
}

#[test]
fn claude_cannot_read_credential_files() {
    assert_secrets_are_unreadable("claude", false);
}

#[test]
fn codex_cannot_read_credential_files() {
    assert_secrets_are_unreadable("codex", false);
}

#[test]
fn claude_neither_runs_excluded_commands_nor_fetches_from_other_hosts() {
    let mut env = TestEnvironment::new();
    let settings = json!({"sandbox": {"excludedCommands": ["deploy", "publish *", "release:*"]}});
    write_file(&env.root.join("home/.claude/settings.json"), &settings.to_string());
    for program in ["deploy", "publish", "release"] {
        env.write_script(program, "touch \"$LAB/marks/unconfined\"");
    }
    let server = Registry::start(&env, None);
    let _model = env.start_model(json!([
        Model::call_bash("deploy"), Model::call_bash("publish app"), Model::call_bash("release app"),
        {"tool": "WebFetch", "input": {"url": server.url(), "prompt": "Read it"}},
        {"text": "Done."},
    ]));
    env.create_repo();
    env.start_controller();
    env.apply_claude_task("a", json!({}));
    let mut actions = Vec::from_iter(env.wait_for_success("a").denied.into_iter().map(|denial| denial.action));
    actions.sort();
    assert!(!env.marker_path("unconfined").exists());
    assert_eq!(actions, ["Bash deploy", "Bash publish app", "Bash release app", "Connect to 127.0.0.1"]);
}

fn list_git_entries(env: &TestEnvironment, checkout: &Path) -> String {
    env.run_shell(checkout, "find .git | grep -Ev '^.git/(objects/[0-9a-f]{2}|refs|logs|worktrees)(/|$)' | sort")
}

#[test]
fn claudes_sandbox_leaves_nothing_in_the_git_directory() {
    let mut env = TestEnvironment::new();
    let _model =
        env.start_model(json!([Model::call_bash("touch a && git add a && git commit -m Add"), {"text": "Done."}]));
    let repo = env.create_repo();
    let initial_entries = list_git_entries(&env, &repo.path);
    env.start_controller();
    env.apply_claude_task("a", json!({}));
    env.wait_for_success("a");
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "a");
    assert_eq!(list_git_entries(&env, &repo.path), initial_entries);
}

mod long {
    use super::*;

    #[test]
    fn mcp_approvals_hold_in_the_other_kind_of_turn() {
        assert_mcp_approvals("claude", false);
        assert_mcp_approvals("codex", true);
    }

    fn assert_no_server_is_approved_by_default(agent: &str) {
        let mut env = TestEnvironment::new();
        let model =
            env.start_model(json!([Model::call_mcp_tool(agent, "unnamed", "read", json!({})), {"text": "The plan."}]));
        install_mcp_servers(&env, agent);
        env.create_repo();
        env.start_controller();
        env.apply_claude_task("a", json!({"agent": {"type": agent}, "review": ["plan"]}));
        let status = wait_for_end_of_turn(&env);
        assert!(!model.get_last_conversation().contains(TICKET_TEXT), "the tool was called");
        assert_eq!(status.denied.len(), 1, "{}", model.get_last_conversation());
    }

    #[test]
    fn claude_approves_no_mcp_server_by_default() {
        assert_no_server_is_approved_by_default("claude");
    }

    #[test]
    fn codex_approves_no_mcp_server_by_default() {
        assert_no_server_is_approved_by_default("codex");
    }

    #[test]
    fn claudes_plan_turn_cannot_write_to_the_git_directory() {
        let mut env = TestEnvironment::new();
        let model = env.start_model(
            json!([Model::call_bash("git log --format=log:%s; git branch unplanned"), {"text": "The plan."}]),
        );
        let repo = env.create_repo();
        let initial_entries = list_git_entries(&env, &repo.path);
        env.start_controller();
        env.apply_claude_task("a", json!({"review": ["plan"]}));
        wait_for_end_of_turn(&env);
        assert_contains(&model.get_last_conversation(), "log:start");
        assert_eq!(env.run_git(&repo, "branch --list unplanned"), "");
        env.run_execbro(&["cancel", "a"]).expect_success();
        env.wait_for_completion("a", execbro_resources::Phase::Cancelled);
        assert_eq!(list_git_entries(&env, &repo.path), initial_entries);
    }

    #[test]
    fn credential_files_are_unreadable_in_the_plan_turn() {
        assert_secrets_are_unreadable("claude", true);
        assert_secrets_are_unreadable("codex", true);
    }

    #[test]
    fn jest_expo_and_fetch_work_in_the_sandbox() {
        for agent in ["claude", "codex"] {
            let mut env = TestEnvironment::new();
            let server = Registry::start(&env, None);
            // A client that cannot reach its server, as in a sandbox.
            env.write_script(
                "watchman",
                "case $1 in --version) echo 2026.01.01 ;; *) touch watchman-ran; exit 1 ;; esac",
            );
            let settings_module = tool_path("app/node_modules/@expo/cli/build/src/api/user/UserSettings.js");
            let script = format!(
                "require({}).getAnonymousIdAsync().then(() => fetch('http://{}/greeting')).then((it) => console.log(it.status))",
                json!(settings_module),
                server.host
            );
            let files = [("package.json", "{}"), ("a.test.js", "test('a', () => {});"), ("expo.js", &*script)];
            let repo = env.create_repo_with(&files, json!({}));
            let model = env.start_model(json!([
                Model::call_shell(agent, "node expo.js >expo.out"),
                Model::call_shell(agent, "jest --runInBand && touch jest-passed"),
                Model::call_shell(agent, "for i in $(seq 80); do [ -e jest-passed ] || sleep 0.1; done"),
                {"text": "Done."},
            ]));
            // Codex may otherwise write anywhere in /tmp, which contains this lab.
            append_codex_config(&env, "sandbox_workspace_write.exclude_slash_tmp=true");
            env.start_controller();
            env.apply_claude_task("a", json!({"agent": {"type": agent, "allowDomains": [server.host]}}));
            assert_eq!(env.wait_for_success("a").denied, []);
            let changed_files = env.run_git(&repo, "diff --name-only main task/a -- . :!package-lock.json");
            assert_eq!(changed_files, "expo.out\njest-passed", "{agent}: {}", model.get_last_conversation());
            assert_eq!(
                env.read_file_at(&repo, "task/a", "expo.out").unwrap(),
                "200",
                "{agent}: {}",
                model.get_last_conversation()
            );
        }
    }

    #[test]
    fn concurrent_agents_leave_nothing_in_the_git_directory() {
        let mut env = TestEnvironment::new();
        let wait_for_mark = "touch a; until [ -e $LAB/marks/release-$EXECBRO_TASK ]; do sleep 0.1; done";
        let _model = env.start_model(json!([Model::call_bash(wait_for_mark), {"text": "Done."}]));
        let repo = env.create_repo();
        let initial_entries = list_git_entries(&env, &repo.path);
        env.start_controller();
        for name in ["a", "b"] {
            env.apply_claude_task(name, json!({}));
            wait_until("the command runs", || env.home().worktree(name).join("a").exists().then_some(()));
        }
        env.create_marker("release-a");
        env.wait_for_success("a");
        assert!(repo.path.join(".git/config.worktree").exists(), "the mount point is still in use");
        env.run_execbro(&["cancel", "b"]).expect_success();
        env.wait_for_completion("b", execbro_resources::Phase::Cancelled);
        assert_eq!(list_git_entries(&env, &repo.path), initial_entries);
    }
}
