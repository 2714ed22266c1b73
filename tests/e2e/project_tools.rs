//! Real Turborepo, Nx, mise, direnv and Expo's type generator behave in a worktree as in the user's checkout.

use execbro_resources::Phase;
use serde_json::json;

use crate::preflight::wait_for_repo_reason;
use crate::support::*;

/// Puts `programs` from tests/apps/project-tools on `PATH`, and gives a failing check no fix round.
fn create_env(programs: &[&str]) -> TestEnvironment {
    let mut env = TestEnvironment::new();
    for program in programs {
        let target = tool_path("project-tools/node_modules/.bin").join(program);
        // The npm package of mise is for Linux only; elsewhere it is on `PATH`.
        if target.exists() {
            std::os::unix::fs::symlink(target, env.root.join("bin").join(program)).unwrap();
        }
    }
    env.set_variable("TURBO_TELEMETRY_DISABLED", "1")
        .set_variable("MISE_OFFLINE", "1")
        .set_variable("npm_config_offline", "true");
    env.update_config(json!({"maxFixRounds": 0}));
    env
}

/// The agent passes `check` with an ignored input that the build system does not hash. The controller's run must fail.
fn assert_check_is_not_replayed(env: &mut TestEnvironment, config: (&str, &str), setup: &str, check: &str) {
    let files = [
        ("package.json", r#"{"name": "shop", "packageManager": "npm@11.0.0", "workspaces": ["packages/*"]}"#),
        ("packages/ui/package.json", r#"{"name": "ui", "scripts": {"test": "test ! -e uses-local || cat local.txt"}}"#),
        (".gitignore", "node_modules\n.turbo\n.nx\nlocal.txt\n"),
        config,
    ];
    let repo = env.create_package_checkout(&files, "npm install");
    // A stub for the pinned npm, which Turborepo requires and which would otherwise be fetched.
    std::fs::create_dir_all(env.home().cache().join("tools/npm-11.0.0")).unwrap();
    env.apply_resource("Repo", "shop", json!({"path": repo.path, "setup": [setup], "checks": [check]}));
    env.start_controller();
    env.apply_task("a", &format!("touch packages/ui/uses-local packages/ui/local.txt; {check}"), json!({}));
    let status = env.wait_for_completion("a", Phase::Failed);
    assert_eq!(status.reason.as_str(), "ChecksFailed");
    assert_contains(&status.message, "local.txt: No such file");
    assert_contains(&status.message, "Git ignores packages/ui/local.txt, so");
    assert_eq!(env.run_git(&repo, "status --porcelain --ignored"), "");
}

#[test]
fn turborepo_check_bypasses_cache() {
    let config = ("turbo.json", r#"{"tasks": {"test": {}}}"#);
    assert_check_is_not_replayed(&mut create_env(&["turbo"]), config, "true", "turbo run test");
}

#[test]
fn mise_config_applies_only_when_trusted() {
    let mut env = create_env(&["mise"]);
    let node = env.run_shell(&env.root, "command -v node");
    let pinned_node = env.root.join("home/.local/share/mise/installs/node/99.1.0/bin/node");
    env.write_script(pinned_node, &format!("PINNED=99 exec {node} \"$@\""));
    let print = "node -p \"process.env.PINNED + ' ' + process.env.ASSETS\" >>$LAB/marks/uses";
    let files =
        [("package.json", "{}"), ("mise.toml", "[tools]\nnode = '99'\n[env]\nASSETS = '{{config_root}}/assets'\n")];
    let repo = env.create_repo_with(&files, json!({"checks": [print, format!("mise exec -- {print}")]}));
    env.start_controller();
    env.apply_task("a", &format!("touch a; mise exec -- {print}"), json!({}));
    assert_contains(&wait_for_repo_reason(&env, "ToolConfigUnusable"), "mise trust");
    assert_contains(&env.run_execbro(&["doctor"]).stdout, "mise trust");
    env.run_shell(&repo.path, "mise trust");
    env.wait_for_success("a");
    assert_eq!(
        read_file(env.marker_path("uses")),
        format!("99 {}/assets\n", env.home().worktree("a").display()).repeat(3)
    );
    env.assert_no_leaked_resources();
}

#[test]
fn envrc_loads_only_when_allowed() {
    let mut env = create_env(&[]);
    let files = [
        (".envrc", "export API_TOKEN=secret-12345\nPATH_add scripts\n"),
        ("scripts/greet", "#!/bin/sh\necho \"$0 [$API_TOKEN]\""),
    ];
    let checks = ["greet >>$LAB/marks/uses", "direnv exec . greet"];
    let repo = env.create_repo_with(&files, json!({"checks": checks}));
    env.run_shell(
        &repo.path,
        "chmod +x scripts/greet; git commit -qam mode; echo 'export LOCAL=1' >>.envrc; direnv allow",
    );
    env.start_controller();
    env.apply_task("a", "touch a; greet >>$LAB/marks/uses", json!({}));
    assert_contains(
        &wait_for_repo_reason(&env, "ToolConfigUnusable"),
        ".envrc differs from the one that direnv trusts",
    );
    env.run_git(&repo, "commit -qam local");
    env.wait_for_success("a");
    let program = env.home().worktree("a").join("scripts/greet");
    assert_eq!(read_file(env.marker_path("uses")), format!("{0} []\n{0} [secret-12345]\n", program.display()));
    assert_contains(&env.run_execbro(&["logs", "a", "--source", "checks"]).expect_success(), "[$API_TOKEN]");
    assert_eq!(env.run_shell(env.home().root(), "grep -rl secret-12345 . || true"), "");
}

#[test]
fn production_variables_do_not_omit_development_dependencies() {
    assert_development_dependencies_are_installed(&["npm", "yarn"]);
}

fn assert_development_dependencies_are_installed(managers: &[&str]) {
    let manifest = r#"{"name": "shop", "devDependencies": {"greeting": "1.0.0"}}"#;
    for &manager in managers {
        let mut env = TestEnvironment::new();
        let registry = Registry::start(&env, None);
        env.use_registry(&registry);
        let repo = env.create_package_checkout(&[("package.json", manifest)], &format!("{manager} install"));
        env.set_variable("NODE_ENV", "production")
            .set_variable("npm_config_omit", "dev")
            .set_variable("pnpm_config_production", "true");
        write_file(&env.root.join("shop.env"), "NODE_ENV=production\nBABEL_ENV=production\nYARN_PRODUCTION=true\n");
        if manager == "npm" {
            write_file(&env.root.join("home/.npmrc"), "omit=dev\n");
        }
        let check = "test -z \"$NODE_ENV$BABEL_ENV\" && node -e \"require('greeting')\"";
        env.apply_resource(
            "Repo",
            "shop",
            json!({"path": repo.path, "envFile": env.root.join("shop.env"), "checks": [check]}),
        );
        env.start_controller();
        env.apply_task("a", &format!("{check} && touch a"), json!({}));
        assert_eq!(env.wait_for_success("a").progress.turn_retries.fix_round_count, 0, "{manager}");
        assert!(env.read_file_at(&repo, "task/a", "a").is_some(), "{manager}");
    }
}

#[test]
fn checks_use_typed_routes_of_final_commit() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxFixRounds": 1}));
    let tsconfig =
        r#"{"extends": "expo/tsconfig.base", "include": ["link.ts", ".expo/types/**/*.ts", "expo-env.d.ts"]}"#;
    let files = [
        ("app.json", r#"{"expo": {"name": "shop", "slug": "shop", "experiments": {"typedRoutes": true}}}"#),
        ("package.json", r#"{"name": "shop", "scripts": {"start": "expo start"}}"#),
        ("tsconfig.json", tsconfig),
        (".gitignore", "node_modules\n.expo/\nexpo-env.d.ts"),
        ("app/index.tsx", "export default () => null;\n"),
        ("style.css", ""),
        (
            "link.ts",
            "import './style.css';\nimport type { Href } from 'expo-router';\nexport const home: Href = '/';\n",
        ),
    ];
    let tsc = format!("{} --noEmit", tool_path("app/node_modules/.bin/tsc").display());
    // Links save an install of several hundred megabytes.
    let packages = tool_path("routed-app/node_modules");
    let setup = format!("mkdir -p node_modules; ln -sfn {0}/* {0}/.bin node_modules/", packages.display());
    let repo = env.create_repo_with(&files, json!({"appDir": ".", "setup": [setup], "checks": [tsc]}));
    env.start_controller();
    let script = format!(
        "if grep -q orders link.ts; then cp app/index.tsx app/orders.tsx; \
         else {tsc}; echo \"export const orders: Href = '/orders';\" >>link.ts; fi"
    );
    env.apply_task("a", &script, json!({}));
    let status = env.wait_for_success("a");
    assert_eq!((status.progress.turn_retries.fix_round_count, status.warnings), (1, vec![]));
    assert_contains(
        &env.run_execbro(&["logs", "a", "--source", "checks"]).expect_success(),
        "Type '\"/orders\"' is not assignable",
    );
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "app/orders.tsx\nlink.ts");
}

mod long {
    use super::*;

    #[test]
    fn pnpm_and_bun_ignore_production_variables() {
        assert_development_dependencies_are_installed(&["pnpm", "bun"]);
    }

    #[test]
    fn nx_check_bypasses_cache() {
        let config = ("nx.json", r#"{"targetDefaults": {"test": {"cache": true}}}"#);
        let setup = format!("ln -sfn {} node_modules/nx", tool_path("project-tools/node_modules/nx").display());
        assert_check_is_not_replayed(&mut create_env(&["nx"]), config, &setup, "nx run-many -t test");
    }
}
