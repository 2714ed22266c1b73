//! Real package managers against a registry on loopback.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use execbro_drivers::packages::PackageCache;
use execbro_resources::{ConditionType, Phase};
use serde_json::{Value, json};

use crate::support::*;

const GREET_SCRIPT: &str = "node -p \"require('greeting')\" >\"$(git rev-parse --show-toplevel)/greeting.txt\"";

fn create_package_env(
    files: &[(&str, &str)],
    lock: &str,
    spec: Value,
    publish: impl Fn(&TestEnvironment, &Registry),
) -> (TestEnvironment, Registry, Repo) {
    let mut env = TestEnvironment::new();
    let registry = Registry::start(&env, None);
    publish(&env, &registry);
    env.use_registry(&registry);
    let repo = env.create_package_checkout(files, lock);
    env.apply_resource("Repo", "shop", merge_json(json!({"path": repo.path}), &spec));
    env.start_controller();
    (env, registry, repo)
}

/// Runs a Task that must succeed, and returns whether its dependencies came from the cache.
#[track_caller]
fn run_task(env: &TestEnvironment, name: &str, script: &str) -> bool {
    env.apply_task(name, &format!("execbro get task $EXECBRO_TASK -o yaml >$LAB/marks/seen; {script}"), json!({}));
    env.wait_for_success(name);
    read_file(env.marker_path("seen")).contains("dependencies from the cache")
}

/// An app below the root of a workspace, with an ignored .env beside it.
fn check_workspace_install(lock: &str) {
    let app = r#"{"name": "mobile", "version": "1.0.0", "dependencies": {"greeting": "1.0.0", "expo": "1.0.0"}}"#;
    let files = [
        ("package.json", r#"{"name": "root", "private": true, "workspaces": ["apps/*"]}"#),
        ("pnpm-workspace.yaml", "packages: [apps/*]\n"),
        ("apps/mobile/package.json", app),
    ];
    let (env, _registry, repo) =
        create_package_env(&files, lock, json!({}), |env, registry| registry.publish_module(env, "expo"));
    write_file(&repo.path.join("apps/mobile/.env"), "KEY=secret\n");
    let tampering_script = format!(
        "cd apps/mobile; {GREET_SCRIPT}; grep -q secret .env; git add -f .env; file=$(node -p \"require.resolve('greeting')\")
        test -z \"$(find $file -links +1)\"; echo 'module.exports = 0' >$file"
    );
    for (name, expected) in [("cold", false), ("warm", true), ("again", true)] {
        assert_eq!(run_task(&env, name, &tampering_script), expected, "{name}");
        assert_eq!(env.run_git(&repo, &format!("diff --name-only main task/{name}")), "greeting.txt");
        assert_eq!(env.read_file_at(&repo, &format!("task/{name}"), "greeting.txt").unwrap(), "greeting");
    }
    assert_eq!(env.get_status("cold").progress.workspace.unwrap().app_dir, Some("apps/mobile".into()));
}

#[test]
fn npm_workspace_installs_from_cache() {
    check_workspace_install("npm install");
}

#[test]
fn yarn_workspace_installs_from_cache() {
    check_workspace_install("yarn install");
}

#[test]
fn bun_workspace_installs_from_cache() {
    check_workspace_install("bun install");
}

#[test]
fn pnpm_workspace_installs_from_cache() {
    check_workspace_install("pnpm install");
}

/// Waits until there is a prewarmed copy for each of the two worker slots, and returns the inode of `file` in each.
fn wait_for_prewarmed_inodes(env: &TestEnvironment, file: &str) -> BTreeSet<u64> {
    wait_until("each worker slot has a prewarmed copy", || {
        let copies = PackageCache::new(env.home()).list_entries().pop()?.list_prewarmed_copies();
        let inodes = copies.iter().map(|copy| Some(copy.join(file).metadata().ok()?.ino()));
        inodes.collect::<Option<BTreeSet<_>>>().filter(|inodes| inodes.len() == 2)
    })
}

#[test]
fn prewarmed_copy_is_claimed_restored_and_reused() {
    let (env, _registry, _) =
        create_package_env(&[("package.json", Registry::GREETING_MANIFEST)], "npm install", json!({}), |_, _| {});
    run_task(&env, "cold", "true");
    let file = "node_modules/greeting/package.json";
    let inodes = wait_for_prewarmed_inodes(&env, file);
    // The open files keep their inodes from being reused.
    let copies = PackageCache::new(env.home()).list_entries()[0].list_prewarmed_copies();
    let _open_files = Vec::from_iter(copies.iter().map(|copy| std::fs::File::open(copy.join(file)).unwrap()));
    let script = "reach running; await go; echo 'module.exports = 0' >node_modules/greeting/index.js";
    env.apply_task("warm", script, json!({}));
    env.wait_for_marker("running");
    let metadata = env.home().worktree("warm").join(file).symlink_metadata().unwrap();
    assert!(inodes.contains(&metadata.ino()) && metadata.nlink() == 1);
    env.create_marker("go");
    env.wait_for_success("warm");

    assert_eq!(wait_for_prewarmed_inodes(&env, file), inodes);
    for copy in PackageCache::new(env.home()).list_entries()[0].list_prewarmed_copies() {
        assert_eq!(env.run_shell(&copy, "node -p \"require('greeting')\""), "greeting");
    }
}

#[test]
fn recycling_does_not_follow_links_out_of_worktree() {
    let files = [("app/package.json", Registry::GREETING_MANIFEST)];
    let (env, _registry, repo) = create_package_env(&files, "cd app; npm install", json!({"appDir": "app"}), |_, _| {});
    let user_file = repo.path.join("app/node_modules/greeting/own.js");
    write_file(&user_file, "");
    run_task(&env, "cold", "true");
    wait_for_prewarmed_inodes(&env, "app/node_modules/greeting/index.js");
    env.apply_task("warm", &format!("rm -r app; ln -s '{}/app' app; exit 1", repo.path.display()), json!({}));
    env.wait_for_completion("warm", Phase::Failed);
    wait_for_prewarmed_inodes(&env, "app/node_modules/greeting/index.js");
    assert!(user_file.exists());
}

#[test]
fn cache_hit_preserves_hooks_and_patches() {
    let husky: Value = serde_json::from_str(&read_file(tool_path("programs/node_modules/husky/package.json"))).unwrap();
    let scripts = json!({"prepare": "husky", "postinstall": "cp patch.js node_modules/greeting/index.js"});
    let manifest =
        json!({"name": "shop", "scripts": scripts, "dependencies": {"greeting": "1.0.0", "husky": husky["version"]}})
            .to_string();
    let files = [
        ("package.json", &*manifest),
        ("patch.js", "module.exports = 'patched'"),
        (".husky/pre-commit", "pwd >>$LAB/marks/hooked\n"),
    ];
    let publish = |env: &TestEnvironment, registry: &Registry| {
        drop(registry.publish_package(env, &tool_path("programs/node_modules/husky")))
    };
    let (env, _registry, repo) = create_package_env(&files, "npm install --ignore-scripts", json!({}), publish);
    let initial_user_state = env.capture_user_state(&repo);
    for (name, cached) in [("cold", false), ("warm", true)] {
        assert_eq!(run_task(&env, name, GREET_SCRIPT), cached);
        assert_eq!(env.run_git(&repo, &format!("diff --name-only main task/{name}")), "greeting.txt");
        assert_eq!(env.read_file_at(&repo, &format!("task/{name}"), "greeting.txt").unwrap(), "patched");
        assert_contains(&read_file(env.marker_path("hooked")), &format!("worktrees/{name}"));
    }
    assert_eq!(env.capture_user_state(&repo), initial_user_state);
}

#[test]
fn dependency_changes_are_checked_and_not_cached() {
    let files = [("package.json", Registry::GREETING_MANIFEST)];
    let (env, _registry, _) =
        create_package_env(&files, "npm install", json!({}), |env, registry| registry.publish_module(env, "extra"));
    run_task(&env, "adds", "npm install extra");
    assert!(run_task(&env, "next", "test ! -e node_modules/extra"));
    env.apply_task("forgets-the-lockfile", "npm pkg set dependencies.extra=1.0.0", json!({}));
    let status = env.wait_for_completion("forgets-the-lockfile", Phase::Failed);
    assert_contains(&status.message, "`npm ci");
    assert!(!status.conditions.is_true(ConditionType::ChecksPassed));
}

#[test]
fn pinned_toolchain_and_env_file_are_applied() {
    let yarn = tool_path("programs/node_modules/yarn");
    let version = serde_json::from_str::<Value>(&read_file(yarn.join("package.json"))).unwrap()["version"]
        .as_str()
        .unwrap()
        .to_owned();
    let scripts = json!({"postinstall": "echo install $PINNED $FROM_FILE >>$LAB/marks/uses"});
    let manifest = json!({"name": "shop", "packageManager": format!("yarn@{version}"), "scripts": scripts, "dependencies": {"greeting": "1.0.0"}}).to_string();
    let spec = json!({"envFile": "~/shop.env", "checks": ["node -p \"'check ' + process.env.PINNED + ' ' + process.env.FROM_FILE\" >>$LAB/marks/uses"]});
    let publish = |env: &TestEnvironment, registry: &Registry| drop(registry.publish_package(env, &yarn));
    let (env, _registry, _) = create_package_env(
        &[("package.json", &manifest), (".nvmrc", "v99\r\n")],
        "yarn install --ignore-scripts",
        spec,
        publish,
    );
    let real_node = env.run_shell(&env.root, "command -v node");
    env.write_script("yarn", "echo the wrong yarn; exit 1");
    assert_contains(&env.run_execbro(&["doctor"]).stdout, "cannot read the Repo's envFile");
    write_file(&env.root.join("home/shop.env"), "\u{feff}# Notes\r\nexport FROM_FILE=\"from file\"\r\n");
    assert_contains(&env.run_execbro(&["doctor"]).stdout, "asks for Node 99, which is not installed");
    env.write_script(
        env.root.join("home/.nvm/versions/node/v99.1.0/bin/node"),
        &format!("PINNED=99 exec {real_node} \"$@\""),
    );
    assert_contains(
        &env.run_execbro(&["doctor"]).expect_success(),
        &format!("Node 99.1.0, yarn {version}, envFile read"),
    );

    run_task(
        &env,
        "a",
        "yarn --version >version; node -p \"'agent ' + process.env.PINNED + ' ' + process.env.FROM_FILE\" >>$LAB/marks/uses",
    );
    assert_eq!(read_file(env.marker_path("uses")), "install 99 from file\nagent 99 undefined\ncheck 99 from file\n");
}

#[test]
fn failed_install_is_retried_then_reported() {
    let manifest =
        r#"{"name": "shop", "scripts": {"postinstall": "echo try >>$LAB/marks/tries; echo no compiler here; exit 3"}}"#;
    let (env, _registry, _) =
        create_package_env(&[("package.json", manifest)], "npm install --ignore-scripts", json!({}), |_, _| {});
    env.apply_task("a", "true", json!({}));
    assert_contains(&env.wait_for_completion("a", Phase::Failed).message, "no compiler here");
    assert_eq!((read_file(env.marker_path("tries")).lines().count(), env.count_agent_runs("a")), (3, 0));
    assert_contains(&env.run_execbro(&["logs", "a", "--source", "install"]).expect_success(), "no compiler here");
    env.assert_no_leaked_resources();
}

#[test]
fn undeclared_package_fails_checks() {
    let spec = json!({"checks": ["node -e \"require('greeting'); require('./app')\""]});
    let (env, _registry, _) =
        create_package_env(&[("package.json", Registry::GREETING_MANIFEST)], "npm install", spec, |_, _| {});
    env.apply_task(
        "a",
        "mkdir -p node_modules/ghost; touch node_modules/ghost/index.js; echo \"require('ghost')\" >app.js",
        json!({}),
    );
    assert_contains(&env.wait_for_completion("a", Phase::Failed).message, "Cannot find module 'ghost'");
}
