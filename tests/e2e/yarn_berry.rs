//! Real Yarn 4 against a registry on loopback.

use serde_json::{Value, json};

use crate::support::*;

/// Prints the result of an install: the packages that resolve, and the output of each install script.
const DESCRIBE_INSTALL: &str = "cd apps/mobile; yarn node -p \"require('greeting') + require('ui')\"; cd ../..; \
                                yarn --version; cat *.out apps/*/*.out 2>/dev/null || true";

/// A workspace that pins Yarn 4, while the `yarn` on `PATH` is Yarn 1.
fn create_workspace(env: &mut TestEnvironment, linker: &str, member_scripts: Value) -> (Registry, Repo) {
    let registry = Registry::start(env, None);
    let package = tool_path("project-tools/node_modules/@yarnpkg/cli-dist");
    let version = registry.publish_package(env, &package);
    registry.publish_module(env, "farewell");
    env.set_variable("npm_config_registry", registry.url()).set_variable("npm_config_audit", "false");
    let scripts = json!({"postinstall": "echo postinstall >> root.out", "prepare": "echo prepare >> root.out"});
    let root = json!({"packageManager": format!("yarn@{version}"), "workspaces": ["apps/*"], "scripts": scripts});
    let mobile = json!({"name": "mobile", "scripts": member_scripts, "dependencies": {"greeting": "1.0.0", "ui": "workspace:*"}});
    let settings = format!(
        "nodeLinker: {linker}\nnpmRegistryServer: {}\nunsafeHttpWhitelist: [127.0.0.1]\nenableTelemetry: false\nnpmMinimalAgeGate: 0\n",
        registry.url()
    );
    let files = [
        ("package.json", &*root.to_string()),
        ("apps/mobile/package.json", &mobile.to_string()),
        ("apps/ui/package.json", r#"{"name": "ui"}"#),
        ("apps/ui/index.js", "module.exports = '+ui';"),
        (".yarnrc.yml", &settings),
        (".gitignore", "node_modules\n.yarn\n.pnp.*\n*.out\n"),
    ];
    let repo = env.create_package_checkout(&files, &format!("node {}/bin/yarn.js install", package.display()));
    (registry, repo)
}

/// Runs two Tasks, whose installs must be equal, and returns whether the second came from the cache.
fn compare_installs(linker: &str, member_scripts: Value, expected_output: &str) -> bool {
    let mut env = TestEnvironment::new();
    let (_registry, repo) = create_workspace(&mut env, linker, member_scripts);
    env.apply_resource("Repo", "shop", json!({"path": repo.path, "checks": [DESCRIBE_INSTALL]}));
    env.start_controller();
    for name in ["cold", "warm"] {
        let script = format!("execbro get task {name} -o yaml >$LAB/marks/status; ({DESCRIBE_INSTALL}) >result");
        env.apply_task(name, &script, json!({}));
        assert_eq!(env.wait_for_success(name).warnings, Vec::<String>::new());
        assert_eq!(env.run_git(&repo, &format!("diff --name-only main task/{name}")), "result");
        let result = env.read_file_at(&repo, &format!("task/{name}"), "result").unwrap();
        assert!(result.starts_with("greeting+ui\n4.") && result.ends_with(expected_output), "{name}: {result}");
        // A cache hit must not depend on Yarn's own cache.
        env.run_shell(&env.root, "rm -r ~/.yarn/berry/cache");
        std::fs::create_dir_all(env.root.join("home/.yarn/berry/cache")).unwrap();
    }
    read_file(env.marker_path("status")).contains("dependencies from the cache")
}

#[test]
fn cache_hit_equals_miss_with_node_modules() {
    assert!(compare_installs("node-modules", json!({}), "\npostinstall"));
}

fn assert_member_script_runs(linker: &str) {
    assert!(!compare_installs(linker, json!({"postinstall": "echo member >> member.out"}), "\npostinstall\nmember"));
}

#[test]
fn plug_n_play_in_an_app_is_named_in_the_repos_status_and_holds_only_a_task_that_needs_a_device() {
    let mut env = TestEnvironment::new();
    let (_registry, repo) = create_workspace(&mut env, "pnp", json!({}));
    write_file(&repo.path.join("apps/expo/package.json"), r#"{"name": "expo", "version": "59.0.0"}"#);
    write_file(
        &repo.path.join("apps/mobile/package.json"),
        r#"{"name": "mobile", "dependencies": {"expo": "workspace:*"}}"#,
    );
    let yarn = tool_path("project-tools/node_modules/@yarnpkg/cli-dist/bin/yarn.js");
    env.run_shell(&repo.path, &format!("node {} install; git add -A; git commit -qm app", yarn.display()));
    env.apply_resource("Repo", "shop", json!({"path": repo.path, "appDir": "apps/mobile"}));
    env.start_controller();
    assert_contains(&crate::preflight::wait_for_repo_reason(&env, "AppCannotRun"), "nodeLinker: node-modules");
    env.apply_task("proved", "touch a", json!({"verify": "required"}));
    assert_contains(&env.wait_for_reason("proved", "RepoUnusable").message, "Plug'n'Play");
    env.apply_task("plain", "touch a", json!({}));
    env.wait_for_success("plain");
}

mod long {
    use super::*;

    #[test]
    fn member_postinstall_runs_with_node_modules() {
        assert_member_script_runs("node-modules");
    }

    #[test]
    fn edited_pnp_map_is_regenerated_before_checks() {
        let mut env = TestEnvironment::new();
        let (_registry, repo) = create_workspace(&mut env, "pnp", json!({}));
        env.apply_resource(
            "Repo",
            "shop",
            json!({"path": repo.path, "checks": ["! grep -q edited-by-agent .pnp.cjs", DESCRIBE_INSTALL]}),
        );
        env.start_controller();
        env.apply_task("a", "touch a; echo '// edited-by-agent' >>.pnp.cjs", json!({}));
        assert_eq!(env.wait_for_success("a").progress.turn_retries.fix_round_count, 0);
    }

    #[test]
    fn sandboxed_agent_adds_package_with_either_linker() {
        for linker in ["node-modules", "pnp"] {
            let mut env = TestEnvironment::new();
            let (_registry, repo) = create_workspace(&mut env, linker, json!({}));
            let model = env.start_model(json!([Model::call_bash("yarn add farewell"), {"text": "Done."}]));
            env.update_config(json!({"maxFixRounds": 0}));
            env.apply_resource(
                "Repo",
                "shop",
                json!({"path": repo.path, "checks": ["yarn node -e \"require('farewell')\""]}),
            );
            env.start_controller();
            env.apply_claude_task("a", json!({}));
            let mut status = env.wait_for_success("a");
            // The agent's install has run `postinstall` again, which appends to that file.
            status.warnings.retain(|warning| !warning.starts_with("Git ignores root.out, so"));
            assert_eq!(
                env.run_git(&repo, "diff --name-only main task/a"),
                "package.json\nyarn.lock",
                "{}",
                model.get_last_conversation()
            );
            assert_eq!((status.denied, status.warnings), (vec![], vec![]), "{linker}");
        }
    }

    #[test]
    fn member_postinstall_runs_with_pnp() {
        assert_member_script_runs("pnp");
    }
}
