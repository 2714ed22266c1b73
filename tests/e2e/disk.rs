use execbro_drivers::packages::PackageCache;
use execbro_resources::Phase;
use serde_json::json;

use crate::support::*;

#[test]
fn retry_preserves_retained_worktree() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"cleanupWorktree": "onSuccess"}));
    let repo = env.create_repo();
    env.start_controller();
    env.apply_task("good", "touch a", json!({}));
    assert_eq!(env.wait_for_success("good").worktree, None);
    env.apply_task("bad", "touch a; exit 1", json!({}));
    let retained_worktree = env.wait_for_completion("bad", Phase::Failed).worktree.unwrap();
    write_file(&retained_worktree.join("by-hand"), "one");
    env.run_execbro(&["retry", "bad"]).expect_success();
    env.wait_for_completion("bad", Phase::Failed);
    assert_eq!(
        env.run_shell(&env.home().worktrees().join(".earlier/bad.1"), "git status --short --branch"),
        "## task/bad\n?? by-hand"
    );

    write_file(&retained_worktree.join("by-hand"), "two");
    env.run_execbro(&["delete", "task", "bad"]).expect_success();
    assert!(!retained_worktree.exists());
    assert_eq!(env.read_file_at(&repo, "task/bad-2", "by-hand").unwrap(), "two");
}

#[test]
fn low_disk_evicts_caches_and_blocks_tasks() {
    let mut env = TestEnvironment::new();
    let registry = Registry::start(&env, None);
    env.use_registry(&registry);
    let repo = env.create_package_checkout(&[("package.json", Registry::GREETING_MANIFEST)], "npm install");
    env.apply_resource("Repo", "shop", json!({"path": repo.path}));
    env.start_controller();
    env.apply_task("running", "reach running; await go; touch a", json!({}));
    env.wait_for_marker("running");
    let home = env.home().clone();
    assert_eq!(PackageCache::new(&home).list_entries().len(), 1);
    let sizes = env.run_execbro(&["gc"]).expect_success();
    assert!(sizes.lines().any(|line| line.starts_with("Dependencies") && line.contains(" kB ")), "{sizes}");

    env.update_config(json!({"minFreeDiskGb": 1e9}));
    wait_until("the cache is evicted", || PackageCache::new(&home).list_entries().is_empty().then_some(()));
    env.apply_task("new", "true", json!({}));
    assert_contains(&env.wait_for_reason("new", "LowDiskSpace").message, "minFreeDiskGb");
    env.create_marker("go");
    env.wait_for_success("running");
    env.update_config(json!({"minFreeDiskGb": 0}));
    env.wait_for_success("new");
}

/// Re-executes the test in a separate mount namespace with a small file system.
#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_waited_out() {
    let Some(disk) = std::env::var_os("SMALL_DISK").map(std::path::PathBuf::from) else {
        let directory = tempfile::tempdir().unwrap();
        let mut sandbox_command = std::process::Command::new("bwrap");
        sandbox_command
            .args(["--dev-bind", "/", "/", "--size", "67108864", "--tmpfs"])
            .arg(directory.path())
            .env("SMALL_DISK", directory.path());
        sandbox_command.arg(std::env::current_exe().unwrap()).args(["--exact", "disk::a_full_disk_is_waited_out"]);
        return assert_contains(&Output::from_command(&mut sandbox_command, "").expect_success(), "1 passed");
    };
    let mut env = TestEnvironment::with_state_directory(disk.join("state"));
    let repo = env.create_repo();
    env.start_controller();
    let fill = format!("cat /dev/zero >{} || true", disk.join("filler").display());
    let script = format!("[ -e before ] || {{ echo 1 >before; {fill}; reach full; }}; echo 2 >after");
    env.apply_task("a", &script, json!({}));
    let agent = env.wait_for_marker("full");
    wait_until("the agent has failed", || (!env.is_alive(agent)).then_some(()));
    env.kill_controller();
    env.start_controller();
    std::fs::remove_file(disk.join("filler")).unwrap();
    env.wait_for_success("a");
    assert_eq!(env.run_git(&repo, "show task/a:before task/a:after"), "1\n2");
    env.assert_no_leaked_resources();
}
