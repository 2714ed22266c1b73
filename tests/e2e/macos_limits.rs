//! The behaviour that differs on macOS, selected on any system by `EXECBRO_SIMULATE_MACOS`.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

fn create_macos_environment() -> TestEnvironment {
    let mut env = TestEnvironment::new();
    env.simulate_macos();
    env
}

/// Blocks a session leader until the supervisor has recorded it, and then changes directory out of the worktree.
const AWAIT_RECORD: &str =
    "until grep -qsw $$ \"$EXECBRO_HOME\"/runs/owners/*/*/descendants.json; do sleep 0.05; done; cd /";

/// An agent's command that runs `leader_script` in a new session and then leaves `orphan_script` behind in a system
/// shell, as Claude Code's Bash tool does with a background command.
fn start_orphan(env: &TestEnvironment, name: &str, leader_script: &str, orphan_script: &str) -> String {
    let functions = include_str!("support/agent.sh").split("# Every run").next().unwrap();
    write_file(&env.root.join(format!("{name}-orphan.sh")), &format!("{functions}{orphan_script}"));
    write_file(&env.root.join(format!("{name}.sh")), &format!("{leader_script}\n/bin/sh $LAB/{name}-orphan.sh &"));
    format!("node -e \"child_process.spawn('/bin/sh', ['$LAB/{name}.sh'], {{detached: true, stdio: 'inherit'}})\"")
}

#[test]
fn run_exit_kills_only_its_orphaned_shells() {
    let mut env = create_macos_environment();
    env.create_repo();
    env.start_controller();
    let recorded = start_orphan(&env, "recorded", AWAIT_RECORD, "trap '' TERM; reach recorded; await never");
    let unrecorded = start_orphan(&env, "unrecorded", "", "reach unrecorded; await never");
    env.apply_task("a", &format!("{recorded}; await go; {unrecorded}; await unrecorded; touch work"), json!({}));
    let recorded_pid = env.wait_for_marker("recorded");
    let mut unrelated = env.create_command("sleep").arg("600").current_dir(env.home().worktree("a")).spawn().unwrap();
    env.create_marker("go");
    env.wait_for_success("a");
    assert_eq!([recorded_pid, env.wait_for_marker("unrecorded")].map(|pid| env.is_alive(pid)), [false, false]);
    assert_eq!(unrelated.try_wait().unwrap(), None);
    unrelated.kill().unwrap();
    unrelated.wait().unwrap();
}

#[test]
fn orphaned_shell_is_killed_after_supervisor_crash() {
    let mut env = create_macos_environment();
    env.create_repo();
    env.start_controller();
    let orphan = start_orphan(&env, "leader", AWAIT_RECORD, "reach orphan; await never");
    let agent = format!("[ ! -e work ] || exit 0; touch work; {orphan}; (sleep 600 &); reach running; await never");
    env.apply_task("a", &agent, json!({}));
    env.wait_for_marker("running");
    let orphan_pid = env.wait_for_marker("orphan");
    let find_record = format!("grep -lw {orphan_pid} \"$EXECBRO_HOME\"/runs/owners/*/*/descendants.json");
    wait_until("the orphan is recorded", || (env.run_command_line(&find_record).code == Some(0)).then_some(()));
    env.send_signal(env.find_supervisor("-agent"), Signal::KILL);
    env.wait_for_success("a");
    env.assert_no_leaked_resources();
}

#[test]
fn orphaned_agent_process_cannot_approve() {
    let mut env = create_macos_environment();
    env.create_repo();
    env.start_controller();
    env.apply_task("gated", "touch work", json!({"review": ["delivery"], "delivery": "direct"}));
    env.wait_for_reason("gated", "WorkReady");
    let approve = format!(
        "await orphaned; execbro approve gated; {AWAIT_RECORD}
        env -i HOME=\"$HOME\" \"$(command -v execbro)\" approve gated; reach tried"
    );
    let orphan = start_orphan(&env, "leader", AWAIT_RECORD, &approve);
    env.apply_task("a", &format!("{orphan}; reach orphaned; await tried"), json!({}));
    env.wait_for_success("a");
    assert_eq!(read_file(env.home().transcript("a")).matches("only a person can approve").count(), 2);
    env.run_execbro(&["approve", "gated"]).expect_success();
}

#[test]
fn shared_emulator_daemon_outlives_run() {
    let env = TestEnvironment::with_running_controller();
    env.create_repo();
    env.run_shell(&env.root, "cp /bin/sleep bin/netsimd");
    let agent =
        "netsimd 600 & until ps -o comm= -p $! | grep -q netsimd; do sleep 0.05; done; echo $! >$LAB/marks/daemon";
    env.apply_task("a", agent, json!({}));
    env.wait_for_success("a");
    assert!(env.is_alive(env.wait_for_marker("daemon")));
}

#[test]
fn reinstall_replaces_running_launch_agent() {
    let mut env = create_macos_environment();
    env.write_script("launchctl", include_str!("support/launchctl.sh"));
    env.run_execbro(&["service", "install"]).expect_success();
    env.set_variable("GEM_HOME", "/gems/home")
        .set_variable("GEM_PATH", "/gems/path")
        .set_variable("RBENV_ROOT", "/rbenv");
    env.run_execbro(&["service", "install"]).expect_success();
    let loaded_plist = read_file(env.marker_path("launchd/dev.execbro.controller.plist"));
    ["/gems/home", "/gems/path", "/rbenv"].iter().for_each(|value| assert_contains(&loaded_plist, value));
    assert_contains(&env.run_execbro(&["service", "status"]).expect_success(), "is running");
    env.run_execbro(&["service", "uninstall"]).expect_success();
    assert_contains(&env.run_execbro(&["service", "status"]).stdout, "not installed");
}

/// On Linux, the kernel lists the inodes that a process watches.
#[cfg(target_os = "linux")]
#[test]
fn changes_are_detected_without_state_directory_watch() {
    let mut env = create_macos_environment();
    env.update_config(json!({"minFreeDiskGb": 1_000_000}));
    env.create_repo_with(&[], json!({"agent": TestEnvironment::create_script_agent("reach $EXECBRO_TASK")}));
    env.start_controller();
    write_file(&env.home().resources().join("a.yaml"), &format_task_yaml("a", "", ""));
    env.wait_for_reason("a", "LowDiskSpace");
    let controller_pid = env.wait_for_process("execbro controller").pid;
    let count_watches = |directory: &str| {
        let script = format!(
            "cat /proc/{controller_pid}/fdinfo/* | grep -c \" ino:$(printf %x $(stat -c %i {directory})) \" || true"
        );
        env.run_shell(env.home().root(), &script)
    };
    assert_eq!([count_watches("."), count_watches("resources")], ["0", "1"]);

    env.update_config(json!({"minFreeDiskGb": 0}));
    env.wait_for_marker("a");
    env.run_shell(env.home().root(), "cp -R resources new; mv resources old; mv new resources");
    write_file(&env.home().resources().join("b.yaml"), &format_task_yaml("b", "", ""));
    env.wait_for_marker("b");
}
