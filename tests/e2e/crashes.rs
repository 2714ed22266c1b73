//! Process kills and file corruption that no failpoint covers.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use execbro_resources::Phase;
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn random_kills_lose_no_work() {
    (8..if is_long() { 13 } else { 9 }).for_each(run_soak_test);
}

fn run_soak_test(seed: u64) {
    let task_count = if is_long() { 200 } else { 16 };
    let mut random = fastrand::Rng::with_seed(seed);
    let mut env = TestEnvironment::new();
    if seed % 2 == 1 {
        env.use_new_git_formats();
    }
    if seed % 3 == 1 {
        env.simulate_macos();
    }
    env.update_config(json!({"maxDeviceFreeTasks": 4}));
    let repo = env.create_repo_with(&[], json!({"checks": ["test -f one -a -f two"]}));
    let initial_user_state = env.capture_user_state(&repo);
    let names: Vec<String> = (0..task_count).map(|number| format!("t{number}")).collect();
    let agent = "echo $EXECBRO_TASK >one; git add one; git diff --cached --quiet || git commit -qm own || true; echo $EXECBRO_TASK >two";
    names.iter().for_each(|name| env.apply_task(name, agent, json!({})));
    env.start_controller();

    let mut kill_count = 0;
    for name in &names {
        // Bounded, since a slow machine may finish no step between two kills, and a step has a maximum kill count.
        for _ in 0..5 {
            if env.get_status(name).is_complete() {
                break;
            }
            // The delay is a random input of the soak test, not a wait for a condition.
            std::thread::sleep(Duration::from_millis(random.u64(20..500)));
            kill_random_process(&mut env, &mut random);
            kill_count += 1;
        }
        env.wait_for_success(name);
    }
    assert!(kill_count > task_count / 10, "only {kill_count} kills");
    for name in &names {
        assert_eq!(env.wait_for_success(name).branch, Some(format!("task/{name}")));
        assert_eq!(env.run_git(&repo, &format!("show task/{name}:one task/{name}:two")), format!("{name}\n{name}"));
    }
    env.assert_no_leaked_resources();
    assert_eq!(env.capture_user_state(&repo), initial_user_state);
    env.run_git(&repo, "fsck --no-dangling");
    eprintln!("{task_count} Tasks came through {kill_count} kills.");
}

fn kill_random_process(env: &mut TestEnvironment, random: &mut fastrand::Rng) {
    match random.u8(..4) {
        0 => env.simulate_reboot(),
        1 => {
            env.kill_controller();
            env.start_controller();
        }
        _ => {
            let mut candidates = env.list_processes();
            let kinds = ["execbro supervise", "execbro job", "sh -c # shell"];
            candidates.retain(|process| kinds.iter().any(|kind| process.command.contains(kind)));
            if let Some(target) = random.choice(candidates) {
                env.send_signal(target.pid, Signal::KILL);
            }
        }
    }
}

#[test]
fn orphaned_agent_is_killed_before_restart() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    env.apply_task(
        "a",
        "if [ -e first ]; then touch second; else touch first; trap '' TERM; reach running; await never; fi",
        json!({}),
    );
    let agent = env.wait_for_marker("running");
    env.send_signal(env.find_supervisor("-agent"), Signal::KILL);
    env.wait_for_success("a");
    assert!(!env.is_alive(agent));
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "first\nsecond");
    env.assert_no_leaked_resources();
}

#[test]
fn lost_runs_consume_no_retries() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"retryProvisioner": 0, "maxFixRounds": 0}));
    let die_three_times =
        |marker: &str| format!("echo >>$LAB/marks/{marker}; [ $(wc -l <$LAB/marks/{marker}) -gt 3 ] || kill -9 $$");
    env.create_repo_with(&[], json!({"setup": [die_three_times("setup")], "checks": [die_three_times("check")]}));
    env.start_controller();
    env.apply_task("a", &format!("{}; touch done", die_three_times("agent")), json!({}));
    env.apply_task("hopeless", "kill -9 $$", json!({"dependsOn": ["a"]}));
    assert_eq!(env.wait_for_success("a").attempt, 1);
    assert_eq!(env.count_agent_runs("a"), 4);
    assert_contains(&env.wait_for_completion("hopeless", Phase::Failed).message, "was killed 50 times");
}

#[test]
fn cleanup_kills_detached_child_but_not_foreign_process() {
    let env = TestEnvironment::with_running_controller();
    env.create_repo();
    let mut foreign_process = env.create_command("sleep").arg("600").spawn().unwrap();
    let child = "process.on('SIGTERM', () => {}); fs.writeFileSync(process.env.LAB + '/marks/child', '' + process.pid); setInterval(() => {}, 999)";
    write_file(&env.root.join("child.js"), &format!("const fs = require('fs'); {child}"));
    let detach =
        "child_process.spawn('node', [process.env.LAB + '/child.js'], {detached: true, stdio: 'inherit'}).unref()";
    env.apply_task("a", &format!("node -e \"{detach}\"; await child"), json!({}));
    let child = env.wait_for_marker("child");
    env.wait_for_success("a");
    assert!(!env.is_alive(child));
    assert_eq!(foreign_process.try_wait().unwrap(), None);
    foreign_process.kill().unwrap();
    foreign_process.wait().unwrap();
}

#[test]
fn recovers_from_truncated_state_files() {
    let mut env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    env.apply_task("finished", "touch a", json!({}));
    env.wait_for_success("finished");
    env.apply_task("running", "touch a; reach running; await go", json!({}));
    env.wait_for_marker("running");
    env.kill_controller();
    for file in ["status/tasks/finished.json", "status/tasks/running.json", "runs/ledger.json"] {
        let path = env.home().root().join(file);
        write_file(&path, &read_file(&path)[..20]);
    }
    env.start_controller();
    env.create_marker("go");
    env.wait_for_success("running");
    assert_eq!((env.count_agent_runs("finished"), env.count_agent_runs("running")), (1, 1));
    assert_eq!(env.run_git(&repo, "branch --list 'task/*'"), "  task/finished\n  task/running");
    env.assert_no_leaked_resources();
}

/// To a process, system sleep is a forward jump of the wall clock while the monotonic clock does not advance.
#[cfg(target_os = "linux")]
#[test]
fn clock_jumps_cause_no_timeout_or_stall() {
    let mut env = TestEnvironment::new();
    let clock = env.root.join("clock");
    let set_clock = |offset: &str| {
        execbro_disk::write_atomic(&clock, offset.as_bytes(), execbro_disk::Durability::Unsynced).unwrap()
    };
    set_clock("+0");
    let library = env.run_shell(&env.root, "faketime -m -f +0 printenv LD_PRELOAD");
    env.set_variable("LD_PRELOAD", library)
        .set_variable("FAKETIME_TIMESTAMP_FILE", &clock)
        .set_variable("FAKETIME_NO_CACHE", "1");
    env.set_variable("FAKETIME_DONT_FAKE_MONOTONIC", "1").set_variable("NO_FAKE_STAT", "1");
    env.create_repo();
    env.start_controller();
    env.apply_task("a", "touch a; reach running; await go", json!({"timeout": "1h"}));
    env.wait_for_marker("running");
    for (name, offset, hours) in [("back", "-30h", -30), ("forward", "+9h", 9)] {
        set_clock(offset);
        env.apply_task(name, "true", json!({}));
        let skew = env.wait_for_success(name).ended_at.unwrap().duration_since(jiff::Timestamp::now());
        assert_eq!((skew.as_secs_f64() / 3600.0).round(), f64::from(hours));
    }
    env.create_marker("go");
    let status = env.wait_for_success("a");
    assert!(status.work_seconds < 600.0);
    assert!((0.001..=status.work_seconds).contains(&status.time_spent["agent"]), "{:?}", status.time_spent);
    assert_eq!(env.count_agent_runs("a"), 1);
}

#[test]
fn interrupted_branch_creation_keeps_branch_name() {
    for lock in ["refs/heads/task/a.lock", "reftable/tables.list.lock"] {
        let mut env = TestEnvironment::new();
        if lock.starts_with("reftable") {
            env.use_new_git_formats();
        }
        let repo = env.create_repo();
        write_file(&repo.path.join(".git").join(lock), "");
        env.start_controller();
        env.apply_task("a", "touch work", json!({}));
        assert_eq!(env.wait_for_success("a").branch.as_deref(), Some("task/a"));
    }
}

/// With this input, `git update-ref --stdin` holds the repository's shared lock until it reads another command.
const OPEN_TRANSACTION: &str = "start\ndelete refs/heads/old\nprepare\n";

#[test]
fn stale_git_lock_is_removed() {
    for lock in ["packed-refs.lock", "reftable/tables.list.lock"] {
        let mut env = TestEnvironment::new();
        if lock.starts_with("reftable") {
            env.use_new_git_formats();
        }
        let repo = env.create_repo();
        env.run_git(&repo, "branch old");
        let initial_user_state = env.capture_user_state(&repo);
        env.start_controller();
        let lock_script =
            format!("{{ printf '{OPEN_TRANSACTION}'; await never; }} | git -C ~/code/shop update-ref --stdin");
        env.apply_task("a", &format!("if [ ! -e work ]; then touch work; reach begun; {lock_script}; fi"), json!({}));
        env.wait_for_marker("begun");
        wait_until("git holds the lock", || repo.path.join(".git").join(lock).exists().then_some(()));
        env.simulate_reboot();
        env.wait_for_success("a");
        assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "work");
        assert_eq!(env.capture_user_state(&repo), initial_user_state);
        env.run_git(&repo, "branch -d old");
    }
}

#[test]
fn task_blocked_on_lock_can_be_suspended() {
    let mut env = TestEnvironment::new();
    env.use_new_git_formats();
    let repo = env.create_repo();
    env.start_controller();
    env.apply_task("a", "if [ ! -e work ]; then touch work; reach begun; await never; fi; reach resumed", json!({}));
    env.wait_for_marker("begun");
    // As another Task's job does while it writes a ref.
    let reftable_lock = std::fs::File::open(repo.path.join(".git/reftable")).unwrap();
    reftable_lock.lock().unwrap();
    env.simulate_reboot();
    wait_until("it waits", || {
        env.list_processes().iter().any(|process| process.command.contains("clear-up")).then_some(())
    });
    env.run_execbro(&["suspend", "a"]).expect_success();
    env.wait_for_reason("a", "Suspended");
    wait_until("only the controller is left", || (env.list_processes().len() == 1).then_some(()));
    assert!(!env.marker_path("resumed").exists());
    drop(reftable_lock);
    env.run_execbro(&["resume", "a"]).expect_success();
    env.wait_for_success("a");
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "work");
}

#[test]
fn active_user_git_lock_is_preserved() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    env.run_git(&repo, "branch old");
    env.apply_task("a", "touch work; reach running; await go", json!({}));
    env.wait_for_marker("running");
    let mut git = env.create_command("git");
    git.args(["update-ref", "--stdin"]).current_dir(&repo.path).stdin(Stdio::piped()).stdout(Stdio::null());
    let mut user_git = git.spawn().unwrap();
    let lock = repo.path.join(".git/packed-refs.lock");
    user_git.stdin.as_mut().unwrap().write_all(OPEN_TRANSACTION.as_bytes()).unwrap();
    wait_until("git holds the lock", || lock.exists().then_some(()));
    env.create_marker("go");
    env.wait_for_success("a");
    assert!(lock.exists());
    user_git.stdin.take().unwrap().write_all(b"commit\n").unwrap();
    assert!(user_git.wait().unwrap().success());
}

#[test]
fn empty_run_owner_directories_are_removed() {
    let mut env = TestEnvironment::new();
    env.apply_resource("DeviceSlot", "browser", json!({"platform": "web"}));
    let slot = env.run_execbro(&["get", "slot", "browser", "-o", "jsonpath={.metadata.uid}"]).expect_success();
    for owner in ["host", "a-task-that-is-gone", &slot] {
        std::fs::create_dir_all(env.home().runs().join(owner)).unwrap();
    }
    env.start_controller();
    env.assert_no_leaked_resources();
}
